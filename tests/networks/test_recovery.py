import numpy as np
import onnxruntime
import pytest
import torch

from waddler.board.observation import COMMAND, GRAVITY, LAST_ACTION, VELOCITIES
from waddler.configs import Config, NetworkConfig
from waddler.envs import config_for
from waddler.export.fusion import FusedActor
from waddler.export.graph import build_onnx_model
from waddler.networks.actor import Actor
from waddler.networks.wrappers.walk import WalkParameters

UP = (0, 0, -1)
DOWN = (1, 0, 0)
TWO_NETWORKS = Config(network=NetworkConfig(use_recovery_policy=True))


@pytest.fixture
def detect_recovery():
    """Runs (gravity, joint velocity) steps through the exported file. True where recovery drove."""
    config = TWO_NETWORKS
    actor = Actor(config).requires_grad_(False)
    actor.recovery.policy.network[-1].bias[6] = 0.9  # head pitch, which the gait rate limits
    session = onnxruntime.InferenceSession(build_onnx_model(FusedActor(actor), config, 0))

    def run_steps(*ticks):
        observation, is_recovering = np.zeros((1, 61), np.float32), []
        for gravity, speed in ticks:
            observation[:, GRAVITY], observation[:, VELOCITIES] = gravity, speed
            before = observation[0, LAST_ACTION][6]
            observation[:, LAST_ACTION] = action = session.run(None, {"obs": observation})[0]
            is_recovering.append(
                bool(action[0, 6] > 0.95 and action[0, 6] > before - WalkParameters.head_rate_limit[1] / 2)
            )
        return is_recovering

    return run_steps


def test_the_recovery_policy_drives_from_a_fall_until_the_robot_is_at_rest_and_not_otherwise(detect_recovery):
    moving, still = (UP, 3.0), (UP, 0.0)
    ticks = (moving, (DOWN, 0.0), moving, moving, still, moving)
    assert detect_recovery(*ticks) == [False, True, True, True, False, False]


def test_the_recovery_policy_gives_the_same_targets_at_the_gaits_scale_and_ignores_the_command():
    actor, observation = Actor(TWO_NETWORKS), torch.randn(5, 61)
    observation[:, GRAVITY] = torch.tensor(DOWN)
    alone = observation.clone()
    alone[:, COMMAND], alone[:, LAST_ACTION] = 0, 0.9 * observation[:, LAST_ACTION]
    assert (0.9 * actor(observation) - actor.recovery.policy(alone)).abs().max() < 3e-4


def test_a_skill_clips_commands_to_its_range_and_ignores_them_lying_down():
    actor, observation = Actor(config_for("standup")), torch.zeros(4, 61)
    observation[:, GRAVITY] = torch.tensor([UP, UP, DOWN, DOWN], dtype=torch.float32)
    observation[:, COMMAND.start + 5] = torch.tensor([0.9, 2.5, 2.5, 0])  # the head's yaw
    limit, beyond, lying, lying_uncommanded = actor(observation).detach()
    assert limit[7] == pytest.approx(0.9, abs=0.05)
    assert beyond == pytest.approx(limit, abs=1e-6) and lying == pytest.approx(lying_uncommanded, abs=1e-6)
