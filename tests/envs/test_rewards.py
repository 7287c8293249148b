"""Reward terms against values that are worked out by hand, and the rules that all terms follow."""

import copy
import math
from dataclasses import fields, replace
from pathlib import Path

import pytest
import torch
from torch.utils._pytree import tree_leaves

from waddler.board.joints import HOME
from waddler.configs import NOMINAL
from waddler.configs.document import merge_document
from waddler.envs import config_for
from waddler.envs.env import RobotEnv
from waddler.envs.mdp.curricula import LinearSchedule, StepSchedule
from waddler.envs.snapshot import take_snapshot
from waddler.envs.task import PAST_EVERY_CURRICULUM
from waddler.envs.tasks import TASKS
from waddler.sim.contact import ContactState
from waddler.sim.state import Motion

exp = math.exp
ACTION_CHANGE = torch.full((1, 14), 0.5)


def create_task(name, steps=PAST_EVERY_CURRICULUM, **changes):
    """One nominal robot at HOME with zero commands, torques and actions."""
    config = replace(merge_document(config_for(name), changes), threads=1, randomization=NOMINAL)
    env = RobotEnv(config, 1)
    env.task.steps = steps
    env.tick.command.zero_()
    env.tick.last_action.zero_()
    return env.task


def make_state(**values):
    """A robot at rest at HOME with 4 N on each foot, except for `values`."""
    defaults = {
        "imu": [0, 0, 0, 0, 0, -1],
        "twist": [0] * 3,
        "velocity": [0] * 3,
        "height": 0.116,
        "joint_angles": HOME,
        "joint_velocities": [0] * 14,
        "servo_angles": HOME,
        "servo_velocities": [0] * 14,
        "foot_forces": [4, 4],
        "foot_clearances": [0, 0],
        "foot_velocities": [[0, 0], [0, 0]],
        "foot_positions": [[0, 0.04], [0, -0.04]],
        "com_velocity": [0, 0],
    }
    return Motion(**{name: torch.tensor([x], dtype=torch.float32) for name, x in (defaults | values).items()})


def compute_terms(task, state, **contact):
    """The nonzero terms, without advancing the task's state."""
    step = task.step_context(task, state, ACTION_CHANGE)
    step.contact = ContactState(*(torch.tensor([float(contact.get(x, 0))]) for x in ContactState._fields))
    return {name: float(term) for name, term in task.weights.compute_terms(step).items() if abs(term) > 1e-6}


def test_a_schedule_interpolates_or_steps_between_its_knots():
    knots, points = ((1, 2), (3, 6), (4, 0)), (0, 1, 2, 3, 3.5, 9)
    assert [LinearSchedule(*knots)(x) for x in points] == [2, 2, 4, 6, 3, 0]
    assert [StepSchedule(*knots)(x) for x in points[1:]] == [2, 2, 6, 6, 0]


@pytest.mark.parametrize(
    ("steps", "tracking", "precision", "action_rate"),
    [(0, 0.5, 0, 0.25), (437_500, 0.75, 0.5, 0.625), (10**7, 1, 1, 1)],
)
def test_the_walk_at_rest_through_its_curriculum(steps, tracking, precision, action_rate):
    expected = {
        "track_lin_vel_instant": 8,
        "track_lin_vel": 12 * tracking,
        "track_ang_vel": 7 * tracking,
        "track_vel_filtered": 32 * 2.5 * precision,
        "stride": 2,
        "stand_contact": 6,
        "com_over_feet": 5,
        "upright": 1,
        "pose": 1,
        "action_rate": -0.08 * 14 * 0.25 * action_rate,
    }
    nonzero = {name: value for name, value in expected.items() if value}
    assert compute_terms(create_task("walk", steps), make_state()) == pytest.approx(nonzero, rel=1e-5)


def test_the_walk_in_a_poor_step():
    task = create_task("walk")
    task.moving[:] = 1
    task.twist[:] = torch.tensor([0.2, 0, 0])
    task.tracking_error.stride[:] = torch.tensor([0.06, 0, 0.35])
    task.tracking_error.slow[:] = torch.tensor([0, 0.04, 0.32])
    task.plant.servo_torque[:] = 0.2
    tracker = task.gait_tracker
    tracker.load_balance[:], tracker.stance_phase[:] = 0.5, 0.5
    tracker.step_ended[:], tracker.previous_stance_phase[:], tracker.previous_peak_clearance[:] = (
        True,
        0.655,
        0.014,
    )
    knee_offset = float(task.plant.joint_limits[1, 3]) - 0.02 - HOME[3]
    state = make_state(
        imu=[1, 2, 0, 0.28, 0, -0.96],
        twist=[0.1, 0, 0],
        velocity=[0, 0, 0.1],
        height=0.1,
        joint_angles=[*HOME[:3], HOME[3] + knee_offset, *HOME[4:]],
        joint_velocities=[3, *[0] * 13],
        foot_forces=[0, 1.5],
        foot_clearances=[0.03025, 0],
        foot_velocities=[[0.3, 0], [0.1, 0]],
    )
    assert compute_terms(task, state) == pytest.approx(
        {
            "track_lin_vel_instant": 8 * (1 - 0.1 / 0.4),
            "track_lin_vel": 12 * exp(-0.5),
            "track_ang_vel": 7 * exp(-1),
            "track_vel_filtered": 32 * (exp(-1) + 0.5 * exp(-2)),
            "stride": 2 * exp(-0.2 / 0.4),
            "gait": 4.5 * (0.25 + 0.7),
            "upright": exp(-(0.28**2) / 0.05),
            "pose": exp(-0.5 * knee_offset**2),
            "feet_slip": -(0.1**2),
            "feet_too_high": -1.5 * 0.5,  # the target is 15.75 mm by now
            "feet_too_low": -62 * 3 * (1 - 14 / 15.75) * 1.4,
            "trunk_tilt": -4 * 1.6,
            "base_height": -5 * 0.7,
            "short_stance": -15 * 3 * 0.5,
            "flight_phase": -30 * 3 * 0.5,
            "long_stance": -15 * 2 * (1 - 9 / 15),
            "lin_vel_z": -150 * 0.01,
            "predicted_pitch": -10 * ((0.28 + 0.3 - 0.048 + 0.05) / 0.2 - 1),
            "action_rate": -0.08 * 3.5,
            "joint_torques": -20 * 0.04,
            "joint_pos_limits": -40 * 0.04,
            "ang_vel_xy": -0.02 * 5,
        },
        rel=1e-4,
    )


def test_the_walks_total_is_clipped_at_zero_and_a_fall_costs_more_without_pushes():
    for fraction, expected in ((0, -800), (1, -800 * 13)):
        task, terms = (
            create_task("walk", walk={"low_disturbance_fraction": fraction}),
            torch.tensor([[2.0], [-5]]),
        )
        assert [float(task.total(terms, torch.tensor([fell]))) for fell in (False, True)] == [0, expected]


def test_the_official_recipe_at_home():
    task = create_task("walk", 0, walk={"recipe": "official"})
    task.tick.command[:, :7] = torch.tensor([0.2, 0, 0.5, 0, 0, 0.5, 0])
    expected = {
        "track_lin_vel": 2 * exp(-0.04 / 0.1),
        "track_ang_vel": 2 * exp(-0.25 / 0.5),
        "upright": 2,
        "pose": 1,
        "track_head": 2 * (3 + exp(-1)) / 4,
        "action_rate": -0.1 * 14 * 0.25,
    }
    assert compute_terms(task, make_state()) == pytest.approx(expected, abs=1e-5)


def test_the_pick_that_hits_the_floor_with_stalled_servos():
    task = create_task("ground_pick")
    task.moment[:] = 1.5
    task.plant.servo_torque[0, :2] = 0.5
    reference = task.reference_motion.get_pose(task.moment)
    state = make_state(
        imu=[0, 0, 0, math.sin(0.57), 0.25, -0.8],
        joint_angles=(reference.joint_offsets[0] + task.home + 0.4 * torch.eye(14)[3]).tolist(),
        joint_velocities=[0, 8, *[0] * 12],
        com_velocity=[0.1, 0],
    )
    contact = {"head_force": 12, "body_force": 25, "mouth_height": 0.021, "mouth_down": 0.5}
    assert compute_terms(task, state, **contact) == pytest.approx(
        {
            "action_rate": -0.15 * 3.5,
            "joint_torques": -12 * 2 * 0.25 / 14,
            "stalled_joints": -0.4,
            "joint_vel": -0.04 * 4,
            "head_impact": -0.5 * 6,
            "body_impact": -0.1 * 10,
            "pose": 4 * exp(-0.5),
            "tilt": 2 * exp(-1),
            "capture_point": 2 * exp(-0.011 / 0.02),
            "feet_contact": 1,
            "reach": 6 * exp(-0.25) + 8 * exp(-1) + 1.5,
            "head_contact": -20,
        },
        rel=1e-4,
    )


def test_a_kick_earns_its_recovery_in_proportion_to_the_squared_ball_speed():
    task = create_task("kick_left")
    task.moment[:] = 0.5
    task.maxima[:, 0], task.maxima_gain[:] = 0.5, 0.1
    expected = {"action_rate": -0.525, "ball_speed": 25, "recovery": 8 * 0.25 * 3, "handover": 600 * 0.25}
    assert compute_terms(task, make_state()) == pytest.approx(expected, rel=1e-4)


def test_the_rollers_below_their_target_speed():
    task = create_task("rollers")
    task.twist_ramp.twist[:] = torch.tensor([0.5, 0, 0.2])
    task.velocity_filter.speed[:], task.velocity_filter.speed_change[:] = 0.33, 0.004
    assert compute_terms(task, make_state(foot_forces=[0.75, 4])) == pytest.approx(
        {
            "action_rate": -0.525,
            "track_speed": 16 * 0.9 + 4 * exp(-1),
            "track_heading": 8,
            "yaw_rate_error": -10 * 0.2,
            "acceleration": 1000 * 0.05 / 0.08 * 0.004,
            "flat_orientation": 3,
            "feet_loaded": 2,
            "base_height": -100 * (0.1396 - 0.015 - 0.116),
        },
        rel=1e-4,
    )


@pytest.mark.parametrize(
    ("name", "recipe"),
    [(name, recipe) for name, entry in TASKS.items() if not entry.source for recipe in entry.recipes],
)
def test_terms_change_no_state_are_documented_and_scale_with_their_configured_weights(name, recipe):
    weights = TASKS[name].recipes[recipe].reward_config()
    doubled = {term.name: 2 * term.default for term in fields(weights)}
    document = {"walk": {"recipe": recipe}, "threads": 1}
    section = document["walk"] if TASKS[name].recipes[recipe].reward_section == "walk.rewards" else document
    section["rewards"] = doubled
    env = RobotEnv(merge_document(config_for(name), document), 4)
    env.task.steps = PAST_EVERY_CURRICULUM
    env.step(torch.full((4, 14), 0.3))
    step = env.task.step_context(env.task, env.plant.state_reader.read_state(), torch.ones(4, 14))

    before = copy.deepcopy(tree_leaves(take_snapshot(env)))
    actual, expected = env.task.weights.compute_terms(step), weights.compute_terms(step)
    for old, new in zip(before, tree_leaves(take_snapshot(env)), strict=True):
        assert old.equal(new) if isinstance(old, torch.Tensor) else old == new
    assert any(term.any() for term in expected.values())
    torch.testing.assert_close(actual, {key: 2 * term for key, term in expected.items()})
    assert all(term.metadata["help"] for term in fields(weights))


@pytest.mark.parametrize("name", [name for name, entry in TASKS.items() if not entry.source])
def test_the_manual_lists_every_term_with_its_default_weight(name):
    page = (Path(__file__).parents[2] / "docs" / "rewards.md").read_text(encoding="utf-8")
    terms = [term for task in TASKS[name].recipes.values() for term in fields(task.reward_config)]
    assert [term.name for term in terms if f"| `{term.name}` | {term.default:g} |" not in page] == []
