import pytest
import torch

from waddler.board.joints import JOINT_NAMES, MIRROR_ORDER, MIRROR_SIGNS
from waddler.board.observation import COMMAND, GRAVITY, LAST_ACTION, POSITIONS
from waddler.envs import config_for
from waddler.networks.actor import Actor


def make_upright_observation(throttle=0.0, turn=0.0):
    observation = torch.zeros(1, 61)
    observation[0, GRAVITY.stop - 1] = -1
    observation[0, COMMAND.start] = throttle
    observation[0, COMMAND.start + 2] = turn
    return observation


@torch.no_grad()
def test_the_heading_integrator_sums_the_yaw_rate_error_within_its_range_and_clears_when_coasting():
    actor, observation, roll = (
        Actor(config_for("rollers")),
        make_upright_observation(0.6, 0.1),
        JOINT_NAMES.index("head_roll"),
    )
    observation[0, 2], errors = -0.2, []
    for _ in range(100):
        observation[:, LAST_ACTION] = actor(observation)
        errors.append(float(observation[0, LAST_ACTION][roll]) / 0.05)
    ramping = 0.02 * sum(0.1 - 0.008 * tick for tick in range(1, 13))
    assert errors[49] == pytest.approx(0.3 - ramping, abs=1e-4) and errors[-1] == pytest.approx(0.4, abs=0.01)
    observation[0, COMMAND] = 0
    assert actor(observation)[0, roll] == 0


@torch.no_grad()
def test_a_skating_gait_is_its_own_mirror_image_and_limits_any_command():
    actor = Actor(config_for("rollers"))
    left, right = (actor(make_upright_observation(0.6, turn))[0] for turn in (0.5, -0.5))
    assert left[list(MIRROR_ORDER)] * torch.tensor(MIRROR_SIGNS) == pytest.approx(right, abs=1e-6)
    assert actor(make_upright_observation(9.0, -9.0)).equal(actor(make_upright_observation(0.6, -0.6)))


@torch.no_grad()
def test_backwards_the_network_sees_a_forward_stroke_and_the_heading_error_keeps_its_sign():
    wrapper, output = Actor(config_for("swizzle")).wrapper, torch.ones(1, 10)
    forwards, backwards = make_upright_observation(0.6, 0.0), make_upright_observation(-0.6, 0.0)
    for sign, observation in ((1, forwards), (-1, backwards)):
        observation[0, POSITIONS.start], observation[0, 2] = 0.3 * sign, -0.2 * sign
        for _ in range(10):
            observation[:, LAST_ACTION] = wrapper.compute_action(
                wrapper.compute_features(observation), output
            )
    all_features = [wrapper.compute_features(observation) for observation in (forwards, backwards)]
    assert (all_features[0] != all_features[1]).nonzero()[:, 1].tolist() == [
        39,
        57,
    ]  # the ramp's counts, and the flag
    ahead, back = (wrapper.compute_action(features, output)[0] for features in all_features)
    assert (ahead != back).nonzero()[:, 0].tolist() == [0, 5, 8, 9] and ahead[8] == -back[8] > 0


@torch.no_grad()
def test_a_swizzle_turns_only_once_its_backward_throttle_has_ramped_down():
    wrapper, observation, turns = (
        Actor(config_for("swizzle")).wrapper,
        make_upright_observation(-0.6, 0.6),
        [],
    )
    for tick in range(180):
        observation[0, COMMAND.start] = -0.6 if tick < 80 else 0.6
        features = wrapper.compute_features(observation)
        observation[:, LAST_ACTION] = wrapper.compute_action(features, torch.zeros(1, 10))
        turns.append(float(features[0, COMMAND.start + 2]))
    assert not any(turns[:145]) and 0.15 < turns[-1] < 0.3  # the throttle takes 75 ticks to get back to 0
