import math

import numpy as np
import pytest
import torch

from waddler.board import observation as obs
from waddler.board.falling import is_toppling
from waddler.board.joints import HOME, JOINT_NAMES, MIRROR_ORDER, MIRROR_SIGNS
from waddler.board.layout import LEGACY_LAYOUT, MOUTH_LAYOUT
from waddler.board.settings import UNFILTERED, TickSettings
from waddler.board.tick import Battery, ImuMedian, Tick
from waddler.board.wire import SERVO_IDS, WIRE_NAMES, from_wire, mouth_angle, to_wire

ONE = np.zeros(1)


def test_each_value_has_its_observation_index():
    tick, counting = Tick(TickSettings(), ONE), np.arange(61.0)[None]
    tick.act(counting[:, 34:48])
    built = tick.observe(counting[:, :6], counting[:, 6:20] + HOME, counting[:, 20:34], counting[:, 48:])
    np.testing.assert_allclose(built, counting)
    blocks = obs.GYRO, obs.GRAVITY, obs.POSITIONS, obs.VELOCITIES, obs.LAST_ACTION, obs.COMMAND
    assert [block.start for block in blocks] == [0, 3, 6, 20, 34, 48]


def test_the_first_target_is_unfiltered_and_the_head_then_lags_more_than_the_legs():
    tick = Tick(TickSettings(), ONE)
    np.testing.assert_allclose(tick.act(np.ones((1, 14)))[0] - HOME, 0.9)
    np.testing.assert_allclose(tick.act(np.zeros((1, 14)))[0] - HOME, [0.27] * 5 + [0.45] * 4 + [0.27] * 5)
    tick.reset(np.array([True]))
    np.testing.assert_allclose(tick.act(np.zeros((1, 14)))[0], HOME)


def test_the_filter_remembers_the_target_from_before_the_clamp():
    tick = Tick(TickSettings(), ONE)
    assert tick.act(np.full((1, 14), 10.0))[0, 0] == math.pi
    assert tick.act(np.zeros((1, 14)))[0, 0] == pytest.approx(2.7)


def test_unfiltered_targets_are_home_plus_the_action():
    tick = Tick(TickSettings(**UNFILTERED), ONE)
    tick.battery.sample(np.array([8.2]))
    for action in (0.3, -0.2):
        np.testing.assert_allclose(tick.act(np.full((1, 14), action))[0] - HOME, action)


def test_smoothing_skips_values_that_are_not_finite():
    tick, requested = Tick(TickSettings(head_alpha=0.5), ONE), np.ones((1, 13))
    tick.smooth(requested)
    requested[0, :2] = np.nan, np.inf
    tick.smooth(requested)
    np.testing.assert_allclose(tick.command[0, :4], [0.2, 0.2, 0.36, 0.75])


def test_the_battery_average_starts_at_its_first_sample_and_its_factor_is_bounded():
    battery = Battery(TickSettings(), np.zeros(3))
    battery.sample(np.array([8.0, 5.0, 12.0]))
    battery.sample(np.array([7.0, 5.0, 12.0]))
    np.testing.assert_allclose(battery.factor, [7.4 / 7.9, 7.4 / 6, 7.4 / 9.5])


def test_the_imu_median_is_that_of_the_last_three_samples():
    samples, median = np.random.default_rng(0).normal(size=(9, 1, 6)), ImuMedian(ONE)
    history = np.concatenate([np.tile([0, 0, 0, 0, 0, -1], (2, 1, 1)), samples])
    for index, sample in enumerate(samples):
        np.testing.assert_array_equal(median(sample), np.median(history[index : index + 3], axis=0))


def test_toppling_needs_tilt_and_speed_in_the_direction_of_the_tilt():
    tilted, slightly = (0.5, 0, -0.866), (0.3, 0, -0.954)
    imu = np.array([(0, 3, 0, *tilted), (0, 2, 0, *tilted), (0, -3, 0, *tilted), (0, 9, 0, *slightly)])
    assert is_toppling(imu).tolist() == [True, False, False, False]


@pytest.mark.parametrize("layout", [LEGACY_LAYOUT, MOUTH_LAYOUT], ids=str)
def test_numpy_and_torch_agree(layout):
    def run(convert):
        random, like = np.random.default_rng(1), convert(np.zeros(4))
        tick, median, results = Tick(TickSettings(), like, layout), ImuMedian(like), []
        for _ in range(10):
            imu, joints, requested = (
                convert(random.normal(size=(4, width)))
                for width in (6, layout.num_actions, layout.num_commands)
            )
            tick.battery.sample(convert(random.uniform(6, 9, 4)))
            tick.smooth(requested, convert(np.array([0.02, np.inf, 0.1])))
            results += [tick.observe(median(imu), joints, joints), tick.act(joints), is_toppling(imu)]
            env_mask = convert(random.random(4) < 0.3)
            tick.reset(env_mask)
            median.reset(env_mask)
        return np.concatenate([np.asarray(result).ravel() for result in results])

    np.testing.assert_allclose(run(np.asarray), run(torch.from_numpy), atol=1e-12)


def test_home_is_its_own_mirror_image_and_mirroring_twice_changes_nothing():
    np.testing.assert_allclose(np.take(HOME, MIRROR_ORDER) * MIRROR_SIGNS, HOME)
    once = np.take(np.arange(61), obs.OBSERVATION_MIRROR_ORDER) * obs.OBSERVATION_MIRROR_SIGNS
    assert once[[0, 1, 6, 11, 48, 49]].tolist() == [0, 1, -15, 11, 48, -49]
    assert (np.take(once, obs.OBSERVATION_MIRROR_ORDER) * obs.OBSERVATION_MIRROR_SIGNS == np.arange(61)).all()


def test_the_mouth_is_tenth_on_the_wire_and_not_a_joint():
    wire = to_wire(np.arange(14), -1)
    assert wire.tolist() == [*range(9), -1, *range(9, 14)]
    assert from_wire(wire).tolist() == list(range(14))
    assert tuple(from_wire(WIRE_NAMES)) == JOINT_NAMES
    ids = dict(zip(WIRE_NAMES, SERVO_IDS, strict=True))
    assert (ids["left_knee"], ids["mouth"], ids["right_knee"]) == (23, 34, 13)
    np.testing.assert_allclose(mouth_angle(np.array([0, 1, 7])), [-0.0873, 0.5236, 0.5236], atol=1e-4)


def test_the_mouth_layout_inserts_the_mouth_unsmoothed_and_unfiltered():
    tick, values = Tick(TickSettings(), ONE, MOUTH_LAYOUT), np.arange(65.0)[None]
    tick.act(np.zeros((1, 15)))
    tick.smooth(np.ones((1, 14)))
    np.testing.assert_allclose(tick.command[0], [0.2] * 13 + [1])
    np.testing.assert_allclose(tick.act(np.ones((1, 15)))[0, 8:11], [0.45, 0.9, 0.63])
    tick.act(values[:, 36:51])
    positions = values[:, 6:21] + to_wire(HOME, 0.0)
    np.testing.assert_allclose(
        tick.observe(values[:, :6], positions, values[:, 21:36], values[:, 51:]), values
    )
    assert MOUTH_LAYOUT.mouth_columns == (15, 30, 45, 64)


def test_the_mouth_layout_mirrors_like_the_legacy_one_with_the_mouth_unchanged():
    layout, values = MOUTH_LAYOUT, np.arange(1, 66)
    mirrored = values.take(layout.observation_mirror_order) * layout.observation_mirror_signs
    expected = (
        values.take(layout.legacy_columns).take(obs.OBSERVATION_MIRROR_ORDER) * obs.OBSERVATION_MIRROR_SIGNS
    )
    assert mirrored.take(layout.legacy_columns).tolist() == expected.tolist()
    assert mirrored.take(layout.mouth_columns).tolist() == [16, 31, 46, 65]
    actions = values.take(layout.action_mirror_order) * layout.action_mirror_signs
    assert actions.tolist() == [-11, -12, -13, -14, -15, 6, 7, -8, -9, 10, -1, -2, -3, -4, -5]
