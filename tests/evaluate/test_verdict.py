import json
from dataclasses import replace

import pytest
from recordings import recording

from waddler.configs import NOMINAL, VARIED
from waddler.envs.tasks.specs.walk import WALK_ROWS
from waddler.envs.trial import Trial
from waddler.evaluate import Evaluation, Row
from waddler.evaluate.summary import build_spec_table
from waddler.evaluate.verdict import Tracking, WorstTrial, find_worst_trial

TRIALS = [
    Trial("stand", NOMINAL, 8.5),
    *(Trial("track", VARIED, 8.5, ((1.5, (vx, 0, 0)),)) for vx in (0.1, 0.2, 0.3)),
    Trial("look", NOMINAL, 8.5, ((1.5, (0, 0, 0, 0, 0, 0.9)),)),
]


def make_row(name, category, value, at_most=1.0):
    return Row(name, name.title(), category, value, at_most, None)


def test_a_stall_names_its_trial_robot_and_joint():
    r = recording(TRIALS)
    r.torques[1, 100:155, 0] = 0.5
    r.torques[3, 100:200, 12] = 0.5
    worst_trial, worst_recording = find_worst_trial(r, WALK_ROWS["stall"])
    assert str(worst_trial) == "track trial 2 (vx +0.30) on a test robot, joint right_knee"
    assert worst_recording.trials.tolist() == [TRIALS[3]]


def test_a_fall_names_its_time_also_in_a_row_that_has_no_trial_left():
    r = recording(TRIALS)
    r.fell[4] = True
    r.live[4, 110:] = False
    for name in ("falls", "head_error"):
        worst_trial, _ = find_worst_trial(r, WALK_ROWS[name])
        assert str(worst_trial) == "look trial 0 (head yaw +0.90) on a test robot, fell at 2.2 s"


def test_a_trial_that_a_metric_does_not_cover_is_never_its_worst():
    r = recording(TRIALS)
    r.foot_clearances[3] *= 0.5
    assert find_worst_trial(r, WALK_ROWS["lift"])[0].description == "vx +0.30"


@pytest.mark.parametrize(
    ("category", "expected"),
    [
        ("safe", "is NOT SAFE, and does not meet the walk spec (missed: a)"),
        ("caution", "is safe, but does not meet the walk spec (missed: a)"),
        ("good", "is safe, but does not meet the walk spec (missed: a)"),
    ],
)
def test_only_a_missed_safe_row_makes_a_policy_unsafe(category, expected):
    assert Evaluation("walk", 1, (make_row("a", category, 2.0),), ()).verdict == expected


def test_without_a_task_the_verdict_claims_no_spec():
    evaluation = Evaluation("", 1, (make_row("a", "safe", 0.0),), (), slot="wave")
    assert evaluation.verdict == "is safe as wave; no task's spec was run"


def test_an_evaluation_survives_a_json_round_trip():
    row = replace(
        make_row("a", "safe", 2.0),
        worst_trial=WorstTrial("track", 3, "vx +0.10", "a robot", "left_knee", 1.5),
    )
    evaluation = Evaluation(
        "walk", 7, (row,), (Tracking([0.1, 0, 0], None),), ("note",), "ab", slot="walk", robot="r"
    )
    assert Evaluation.from_json(json.loads(json.dumps(evaluation.as_json()))) == evaluation


def test_an_evaluation_stored_in_a_format_2_checkpoint_is_read():
    row = {
        "name": "a",
        "label": "A",
        "verdict": "good",
        "value": 2.0,
        "at_most": 1.0,
        "at_least": None,
        "room": 0.0,
    }
    stored = {
        "task": "walk",
        "trials": 1,
        "rows": [row],
        "tracking": [],
        "notes": [],
        "sha256": "",
        "traces": None,
    }
    assert Evaluation.from_json(stored) == Evaluation("walk", 1, (make_row("a", "good", 2.0),), ())


def test_the_spec_table_is_the_union_of_the_rows_by_category():
    first = Evaluation("a", 1, (make_row("falls", "safe", 0.0), make_row("lift", "good", 0.5)), ())
    second = Evaluation(
        "b", 1, (make_row("stall", "safe", 0.2), make_row("lift", "good", 0.7, at_most=2.0)), ()
    )
    table = [
        (row.label, row.limit, [cell and cell.value for cell in row.cells])
        for row in build_spec_table({"a": first, "b": second})
    ]
    assert table == [
        ("Falls", "<= 1", [0.0, None]),
        ("Stall", "<= 1", [None, 0.2]),
        ("Lift", "<= 1", [0.5, None]),
        ("Lift", "<= 2", [None, 0.7]),
    ]
