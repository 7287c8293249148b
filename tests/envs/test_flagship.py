"""The flagship recipe's limits, wrapper, pushes and filter bypass, against hand-worked values."""

import math

import numpy as np
import pytest
import torch

from waddler.board.joints import HOME
from waddler.board.observation import COMMAND, GRAVITY, LAST_ACTION, OBSERVATIONS, POSITIONS
from waddler.configs import NOMINAL
from waddler.configs.command_limiter import CommandLimiter, get_command_bounds
from waddler.configs.commands import POSTURE
from waddler.configs.document import merge_document
from waddler.configs.presets import PRESETS
from waddler.envs import config_for
from waddler.envs.env import RobotEnv
from waddler.envs.mdp import adaptive_pushes
from waddler.envs.task import PAST_EVERY_CURRICULUM
from waddler.networks.wrappers.direct import DirectWrapper

CONFIG = merge_document(config_for("walk"), PRESETS["flagship"] | {"threads": 1})


def create_env(num_envs, **changes):
    env = RobotEnv(merge_document(CONFIG, changes), num_envs)
    env.task.steps = PAST_EVERY_CURRICULUM
    return env


@pytest.mark.parametrize(
    ("twist", "expected"),
    [
        ((0.02, 0, 0), (0, 0, 0)),
        ((0.4, 0, 0), (0.4, 0, 0)),
        ((-2, 0, 0), (-0.35, 0, 0)),
        ((2, -2, 0), (0.56 * 1.25 / math.sqrt(2), -0.25 * 1.25 / math.sqrt(2), 0)),
    ],
)
def test_a_twist_is_zeroed_clipped_or_scaled(twist, expected):
    limiter = CommandLimiter(*get_command_bounds(CONFIG.walk.limits), np.zeros(1))
    command, is_commanded = limiter(np.array([[*twist, *[2.5] * 10]]))
    assert command[0] == pytest.approx([*expected, 0.65, 0.95, 1.4, 0.31, 0, 0, 0.008, 0.26, 0.26, 0])
    assert is_commanded.item() == any(expected)


def test_a_robot_that_holds_the_commanded_body_pose_reads_as_one_at_home():
    wrapper = DirectWrapper(DirectWrapper.get_parameters(CONFIG))
    command = torch.tensor([*[0.0] * 9, -0.02, 0.1, -0.15, 0.0])
    offsets = command @ torch.tensor(POSTURE)
    observation = torch.zeros(1, OBSERVATIONS)
    observation[0, GRAVITY] = torch.tensor([-0.15, -0.1, -0.98])
    observation[0, POSITIONS], observation[0, LAST_ACTION] = offsets, offsets / 0.9
    observation[0, COMMAND] = command
    features = wrapper.compute_features(observation)
    assert features[0, : COMMAND.start].tolist() == pytest.approx([*[0] * 5, -0.98, *[0] * 42], abs=1e-6)
    torch.testing.assert_close(wrapper.compute_action(features, torch.zeros(1, 14))[0], offsets / 0.9)

    observation[0, GRAVITY] = torch.tensor([1.0, 0.0, 0.0])
    fallen_action = wrapper.compute_action(wrapper.compute_features(observation), torch.ones(1, 14))
    torch.testing.assert_close(fallen_action[0], 0.85 * offsets / 0.9)


def test_push_speeds_settle_where_the_target_fraction_survives():
    """A robot falls above 0.5 m/s, so a sector of speed s survives ((0.5 / s - 0.55) / 0.55)² of pushes."""
    pushes = create_env(256).task.pushes
    for _ in range(250):
        pushes.record_falls(pushes.push(torch.ones(256, dtype=torch.bool)) > 0.5)
    expected = 0.5 / (0.55 + 0.55 * math.sqrt(adaptive_pushes.TARGET_SURVIVAL_RATE))
    assert pushes.speeds.tolist() == pytest.approx([expected] * 5, abs=0.02)


def test_an_unfiltered_environment_gets_home_plus_the_action_and_the_raw_imu():
    env = create_env(2, randomization=vars(NOMINAL))
    env.task.is_unfiltered[:] = torch.tensor([True, False])
    for action in (0.0, 0.0, 0.3, -0.3):
        env.step(torch.full((2, 14), action))
    unfiltered_targets, filtered_targets = env.tick.filtered - torch.tensor(HOME)
    assert unfiltered_targets.tolist() == pytest.approx([-0.3] * 14, abs=1e-6)
    assert filtered_targets[0] == pytest.approx(0.7 * -0.27 + 0.3 * 0.7 * 0.27, abs=1e-3)
    is_raw = torch.isclose(env.observation[:, :6], env.privileged[:, :6], atol=1e-6).all(1)
    assert is_raw.tolist() == [True, False]


def test_only_balance_and_regularization_are_rewarded_after_a_push():
    env = create_env(2)
    env.task.push_timer[:] = torch.tensor([0.5, 0.0])
    terms = env.step(torch.full((2, 14), 0.1)).terms
    assert {name for name, term in terms.items() if term[0]} == {
        "push_recovery",
        "action_rate",
        "joint_torques",
    }
    assert terms["push_recovery"].tolist() == pytest.approx([140, 0], abs=0.5)
    assert terms["track_head"][1] > 60


@pytest.mark.parametrize("drives_mouth", [False, True])
def test_a_body_pose_is_commanded_only_with_a_zero_twist(drives_mouth):
    env = create_env(512, network={"drives_mouth": drives_mouth})
    sampler = env.task.command_sampler
    for _ in range(3):
        sampler.resample(dt=10.0, level=1.0)
    is_posing = sampler.raw_command[:, 7:].any(1)
    assert 0.04 < is_posing.float().mean() < 0.14
    assert not sampler.raw_command[is_posing, :3].any() and not env.tick.command[is_posing, :3].any()
