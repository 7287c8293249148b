"""The trials of rough ground, the roll and the skates, on hand-built recordings."""

import numpy as np
import pytest
from recordings import at, recording

from waddler.envs.tasks import TASKS
from waddler.envs.tasks.specs.skating import has_coasted
from waddler.evaluate.verdict import score


def set_rotation(r, axis, times, degrees):
    half = np.radians(np.interp(np.arange(r.qpos.shape[1]) / 50, times, degrees)) / 2
    r.qpos[..., 3:7], r.qpos[..., 3], r.qpos[..., 4 + axis] = 0, np.cos(half), np.sin(half)


def make_passing_recording(task):
    """Each value is just inside the spec's limit."""
    r = recording(TASKS[task].spec.trials(np.random.default_rng(0), 1))
    r.qpos[..., 3], r.foot_forces[:] = 1, 4
    if task == "walk_rough":
        r.qpos[..., 0] = 1.41
    if task == "roulade":
        set_rotation(r, 1, (2.5, 3.48), (0, 320))
        r.head_force[at(3, 3.1)] = 8
    if task == "rollers":
        r.twist[..., 0] = np.interp(
            np.arange(r.twist.shape[1]) / 50, (11.4, 12.4, 15, 17), (0.31, 0.1, 0.3, 0.04)
        )
        set_rotation(r, 2, (1, 11), (0, 19))
    if task == "swizzle":
        r.twist[..., 0][at(0, 8)], r.twist[..., 0][at(8)] = 0.21, -0.11
    if task == "roller_crouch":
        r.height[at(2.4, 2.6)] = 0.089
    if task == "roller_slope":
        r.qpos[..., 0] = 2
    if task == "roller_standup":
        r.upright[at(4.9)], r.height[at(4.9)] = 0.91, 0.111
    if task == "spin":
        set_rotation(r, 2, (1.5, 4), (0, 320))
    return r


def make_setter(field, index, value):
    return lambda r: getattr(r, field).__setitem__(index, value)


@pytest.mark.parametrize(
    ("task", "row", "corrupt"),
    [
        ("walk_rough", "upstairs", make_setter("qpos", (..., slice(0, 2)), (1.39, 1.0))),
        ("walk_rough", "grid", make_setter("fell", ..., True)),
        ("roulade", "success", lambda r: set_rotation(r, 1, (2.5, 3.48), (0, 310))),
        ("roulade", "success", lambda r: set_rotation(r, 1, (2.5, 3.48), (0, -360))),
        ("roulade", "success", lambda r: set_rotation(r, 0, (2.5, 3.48), (0, 360))),
        ("roulade", "success", make_setter("head_force", ..., 0)),
        ("roulade", "success", make_setter("upright", at(3.8, 4), 0.2)),  # falls, and the gait gets it up
        ("rollers", "success", make_setter("twist", at(9, 11), 0.29)),
        ("rollers", "success", make_setter("twist", at(11.9, 12.4), -0.04)),  # worse than the worst bearings
        ("rollers", "success", make_setter("joint_speeds", at(11, 12.4), 0.6)),  # pushes on
        ("rollers", "success", make_setter("twist", at(16), -0.06)),  # brakes into reverse
        ("rollers", "success", lambda r: set_rotation(r, 2, (1, 5, 11), (0, -21, 0))),
        ("swizzle", "success", make_setter("twist", at(0, 8), 0.19)),
        ("swizzle", "success", make_setter("twist", at(8), -0.09)),
        ("swizzle", "success", make_setter("foot_forces", at(9, 10), (0, 7))),
        ("roller_crouch", "brisk", make_setter("height", at(2.4, 2.6), 0.091)),
        ("roller_crouch", "slow", make_setter("height", at(4.9, 5.1), 0.108)),
        ("roller_slope", "success", make_setter("qpos", (..., 0), 0)),
        ("roller_standup", "rises", make_setter("height", at(4.9), 0.109)),
        ("spin", "success", lambda r: set_rotation(r, 2, (1.5, 4), (0, 410))),
        ("spin", "success", lambda r: set_rotation(r, 2, (1.5, 4), (0, 0))),
        ("spin", "success", make_setter("qpos", (*at(3, 3.5), 1), 0.21)),
    ],
)
def test_a_success_metric_passes_a_valid_recording_and_fails_each_corruption(task, row, corrupt):
    r, metrics = make_passing_recording(task), [x for x in TASKS[task].spec.measures if x.name == row]
    assert score(r, metrics)[0].value == 1
    corrupt(r)
    assert score(r, metrics)[0].value == 0


def test_only_a_robot_with_frictionless_bearings_must_keep_half_of_its_speed():
    r = make_passing_recording("rollers")
    r.twist[at(11.9, 12.4)] = 0.15
    bearings = np.array([trial.variation.bearing_friction[0] for trial in r.trials])
    assert not has_coasted(r)[bearings == 0].any() and has_coasted(r)[bearings > 1e-4].all()
