from dataclasses import replace

import numpy as np
import onnxruntime
import pytest
import torch

from waddler.configs import Config
from waddler.envs.tasks import config_for
from waddler.export.fusion import FusedActor
from waddler.export.graph import build_onnx_model
from waddler.networks.actor import Actor
from waddler.networks.wrappers.action_state import encode_recovery_flag


def compute_closed_loop_features(commands, config=None, exported=False):
    """The features on each tick of an upright robot that receives its last action."""
    config = config or Config()
    actor, observation, rows = Actor(config).requires_grad_(False), torch.zeros(1, 61), []
    session = exported and onnxruntime.InferenceSession(build_onnx_model(FusedActor(actor), config, 0))
    observation[0, 5] = -1
    for command in commands:
        observation[0, 48 : 48 + len(command)] = torch.tensor(command)
        rows.append(actor.wrapper.compute_features(observation)[0].numpy())
        action = session.run(None, {"obs": observation.numpy()})[0] if session else actor(observation)
        observation[:, 34:48] = torch.as_tensor(action)
    return np.array(rows)


@pytest.mark.parametrize("exported", [False, True])
def test_the_twist_ramps_at_its_acceleration_and_then_is_exactly_the_command(exported):
    twists = compute_closed_loop_features([(0.1, -0.05, 0.3, 0.1, -0.1, 0.2)] * 30, exported=exported)[
        :, 48:51
    ]
    assert twists[4] == pytest.approx([0.038, -0.033, 0.22], abs=1e-6)  # after 0.1 s
    assert twists[20:] == pytest.approx(np.tile([0.1, -0.05, 0.3], (10, 1)), abs=1e-6)


def test_it_keeps_stepping_through_a_reversal_and_until_it_has_stopped():
    features = compute_closed_loop_features([(5.0,)] * 60 + [(-5.0,)] * 100 + [(0.0,)] * 40)
    speed, moving = features[:, 48], features[:, 61]
    assert speed[[59, 159]] == pytest.approx([0.34, -0.26])
    assert np.abs(np.diff(speed)).max() < 1.5 * 0.38 / 50
    assert moving[:193].all() and not moving[194:].any() and not speed[194:].any()


def test_a_command_inside_the_dead_zone_never_starts_it():
    assert not compute_closed_loop_features([(0.01, 0.004, 0.02)] * 20)[:, [48, 49, 50, 61]].any()


def test_a_limit_beyond_the_count_range_is_reached_faster_and_does_not_wrap_around():
    config = Config()
    config = replace(config, walk=replace(config.walk, limits=replace(config.walk.limits, forward=5.0)))
    speed = compute_closed_loop_features([(9.0,)] * 140, config)[:, 48]
    assert (np.diff(speed) >= 0).all() and speed[126:] == pytest.approx(5.0)


def test_another_networks_last_action_reads_as_rest():
    observations = torch.zeros(20_000, 61)
    observations[:, 5] = -1
    observations[:, 34:48] = 0.3 * torch.randn(20_000, 14, generator=torch.Generator().manual_seed(0))
    observations[::2, 34:48] = encode_recovery_flag(observations[::2, 34:48])
    assert not Actor(Config()).wrapper.compute_features(observations)[:, [48, 49, 50, 61]].any()


def test_the_stored_counts_move_the_head_by_less_than_a_servo_resolves():
    heads = [compute_closed_loop_features([(speed,)] * 60)[:, 39:43] for speed in (0.0, 0.3)]
    assert 0 < np.abs(heads[1] - heads[0]).max() < 1.5e-3 / 2


def test_on_skates_only_the_turn_ramps_and_a_brake_goes_straight():
    twists = compute_closed_loop_features([(0.5, 0.0, 0.6)] * 25 + [(-0.5, 0.0, 0.6)], config_for("rollers"))[
        :, 48:51
    ]
    assert twists[[0, 24, 25]] == pytest.approx(np.array([[0.5, 0, 0.008], [0.5, 0, 0.2], [-0.5, 0, 0]]))
