"""Each row of the walk spec, on recordings whose answer is worked out by hand. A tick is 0.02 s."""

import numpy as np
import pytest
from recordings import recording

from waddler.configs import NOMINAL, VARIED
from waddler.envs.tasks.specs.walk import WALK_SPEC
from waddler.envs.trial import Trial
from waddler.evaluate.verdict import score


def make_tracking_trial(twist, robot=NOMINAL):
    return Trial("track", robot, 12.0, ((1.5, twist), (8.5, ())))


TRIALS = [
    make_tracking_trial((0.2, 0, 0)),
    make_tracking_trial((0.05, 0, 0)),
    make_tracking_trial((0, 0, 1.0)),
    make_tracking_trial((0.4, 0, 0), VARIED),
    Trial("stand", NOMINAL, 8.5),
    Trial("look", NOMINAL, 8.5, ((1.5, (0, 0, 0, 0, 0.3, -0.9, 0)),)),
    Trial("tilted", NOMINAL, 8.5),
    Trial("gamepad", NOMINAL, 8.5),
    Trial("lying", NOMINAL, 3.5, lying=(0, 1, 0, 0)),
    Trial("start", VARIED, 3.5, ((1.5, (0.1,)),)),
    *[Trial("push", NOMINAL, 5.0)] * 20,
    *[Trial("push", VARIED, 5.0)] * 20,
]
WALK, SLOW, SPIN, FAST, STAND, LOOK, TILTED, GAMEPAD, LYING, START, PUSH = range(11)
at = np.s_
ALTERNATING = np.resize([1.0, -1.0], 600)


def make_lift_edits(trial, ticks, height, foot=0):
    return [("foot_clearances", at[trial, ticks, foot], height), ("foot_forces", at[trial, ticks, foot], 0)]


def score_edited_recording(edits):
    r = recording(TRIALS)
    for name, index, value in edits:
        getattr(r, name)[index] = value
    return {row.name: row for row in score(r, WALK_SPEC.measures)}


GROUNDED = [("foot_clearances", at[WALK, :, 0], 0), ("foot_forces", at[WALK, :, 0], 4)]
STALLED = ("torques", at[STAND, 100:160, 3], 0.5)
FAILING_CASES = [
    *(("falls", 1, [("fell", trial, True)]) for trial in (WALK, STAND, LOOK, TILTED)),
    ("idle_steps", 1, make_lift_edits(STAND, at[110:112], 0.003)),
    ("idle_steps", 1, make_lift_edits(WALK, at[530:535], 0.001)),  # a shuffle, 2.1 s after the stop
    ("idle_steps", 1, make_lift_edits(WALK, at[515:], 0.01)),  # a foot that never comes down
    ("rms_torque", 0.26, [("torques", at[WALK, 175:425], 0.26)]),
    ("rms_torque", 0.3, [("torques", at[LYING], 0.3)]),
    ("stall", 1.2, [STALLED]),
    ("stall", 1.2, [STALLED, ("joint_speeds", at[STAND, 130:132, 3], 1.0)]),
    ("speed_error", 0.04, [("twist", at[FAST, :, 0], 0.36)]),
    ("speed_error", 0.035, [("twist", at[WALK, :, 1], 0.05), ("twist", at[SLOW, :, 0], 0.03)]),
    ("worst_speed", 0.05 / 0.03, [("twist", at[SLOW], 0)]),
    ("worst_speed", 0.13 / 0.12, [("twist", at[FAST, :, 0], 0.27)]),
    ("stuck", 1, [("foot_clearances", at[START, 140:], 0), ("foot_forces", at[START, 140:], 4)]),
    ("turn_error", 0.09, [("twist", at[FAST, :, 2], 0.09)]),
    ("worst_turn", 0.18 / 0.15, [("twist", at[WALK, :, 2], -0.18)]),
    ("worst_turn", 1.1, [("twist", at[SPIN, :, 2], 0.67)]),
    ("pushes", 0.9, [("fell", at[-2:], True)]),
    ("pushes", 0.925, [("fell", at[PUSH : PUSH + 3], True)]),
    ("lift", 0.0, GROUNDED),
    ("lift", 0.009, [*GROUNDED, *make_lift_edits(WALK, at[::20], 0.009)]),
    ("cadence", 5.0, [*GROUNDED, *make_lift_edits(WALK, at[::10], 0.012)]),
    ("flight", 0.06, [("foot_forces", at[SPIN, 200:215], 0)]),
    ("height", 0.099, [("height", at[SPIN], 0.099)]),
    ("head_error", 0.2, [("joint_angles", at[LOOK, :, 7], -0.7)]),
    ("head_sway", 0.16, [("joint_angles", at[LOOK, :, 8], 0.16 * ALTERNATING)]),
    ("gamepad_falls", 1, [("fell", GAMEPAD, True)]),
    ("thrashing", 1.5, [("joint_speeds", at[LYING, 120, 7], -1.5)]),
    (
        "thrashing",  # upright for a moment, then down again
        3.0,
        [
            ("joint_speeds", at[LYING, 120], 3),
            ("upright", at[LYING, 120], 1),
            ("height", at[LYING, 120], 0.1),
        ],
    ),
]
PASSING_CASES = [
    ("idle_steps", 0, make_lift_edits(WALK, at[510:520], 0.01)),
    ("idle_steps", 0, make_lift_edits(STAND, at[200:], 0.0002)),  # weight on the other foot
    ("rms_torque", 0.1, [("torques", at[LYING, 175:], 0.6)]),  # after the trial's end
    ("stall", 0.6, [STALLED, ("joint_speeds", at[STAND, 130:133, 3], 1.0)]),
    ("stall", 0.5, [("torques", at[STAND, 1:26, 3], 0.5)]),
    ("speed_error", 0, [("twist", at[WALK, :175], 0), ("twist", at[WALK, 425:], 1)]),
    ("pushes", 0.95, [("fell", -1, True)]),
    ("lift", 0.015, [("foot_clearances", SLOW, 0)]),
    ("cadence", 2.6, []),
    ("thrashing", 0, [("joint_speeds", at[LYING, :100], 5)]),
    ("thrashing", 0, [("joint_speeds", LYING, 5), ("upright", LYING, 1), ("height", LYING, 0.12)]),
    ("action_change", 0.1, [("actions", at[WALK], 0.1 * ALTERNATING[:, None])]),
    ("jitter", 0.2, [("joint_speeds", STAND, 0.2)]),
    ("peak_torque", 0.6, [("torques", at[LOOK, 10, 2], -0.6)]),
    ("on_stops", 0.25, [("on_stop", WALK, True)]),
]


def test_perfect_tracking_passes_every_row():
    assert [name for name, row in score_edited_recording([]).items() if not row.passed] == []


@pytest.mark.parametrize(("name", "value", "edits"), FAILING_CASES)
def test_a_fault_misses_its_row(name, value, edits):
    row = score_edited_recording(edits)[name]
    assert row.value == pytest.approx(value) and not row.passed


@pytest.mark.parametrize(("name", "value", "edits"), PASSING_CASES)
def test_what_the_spec_allows_passes(name, value, edits):
    row = score_edited_recording(edits)[name]
    assert row.value == pytest.approx(value) and row.passed


def test_every_gated_row_is_shown_to_fail():
    assert {name for name, *_ in FAILING_CASES} == {
        m.name for m in WALK_SPEC.measures if m.verdict != "report"
    }


def test_a_row_with_nothing_left_to_measure_or_with_nan_is_missed():
    assert not score_edited_recording([("fell", LOOK, True)])["head_error"].passed
    assert not score_edited_recording([("height", WALK, np.nan)])["height"].passed
