"""The walk spec: its trials and its limits."""

import math
from dataclasses import replace

import numpy as np

from waddler.board.observation import LOOK
from waddler.configs import NOMINAL, VARIED, DomainRandomizationConfig
from waddler.envs import metrics
from waddler.envs.metrics import BEGIN, END, SETTLED, make_fall_count_metric, make_joint_metric
from waddler.envs.trial import Measure, Spec, Trial

TRACKING_DURATION_S = END + 3.5
SINGLE_AXES = (
    *((vx, 0.0, 0.0) for vx in (-0.3, -0.15, -0.05, 0.05, 0.1, 0.2, 0.3, 0.4)),
    *((0.0, sign * vy, 0.0) for vy in (0.05, 0.1, 0.2) for sign in (1, -1)),
    *((0.0, 0.0, sign * turn) for turn in (0.3, 0.6, 1.0) for sign in (1, -1)),
)
"""The twists that command one axis each."""
LOOK_RANGE = (0.3, 0.3, 0.9, 0.25)
"""Neck pitch, head pitch, head yaw and head roll, rad to each side."""
GAMEPAD = (0.4, 0.3, 1.5, 2.5, 2.5, 2.5, 2.5, 0, 0, 0, 0.26, 0.26, 0)
"""The largest magnitude that the gamepad sends for each command value."""
GAMEPAD_AXIS_COUNTS = (1, 1, 3, 3, 7, 7, 7, 7)
"""The number of axes that each gamepad trial reverses: forward only, the twist, or the head too."""
_HALF = math.sqrt(0.5)
LYING = ((_HALF, 0, _HALF, 0), (_HALF, 0, -_HALF, 0), (_HALF, _HALF, 0, 0), (_HALF, -_HALF, 0, 0))
"""Trunk quaternions: on the front, the back, the right side and the left side."""


def make_constant_command_trial(
    group: str, robot: DomainRandomizationConfig, command: tuple[float, ...]
) -> Trial:
    return Trial(group, robot, END, ((BEGIN, command),))


def sample_mixed_twist(rng: np.random.Generator) -> tuple[float, ...]:
    """A twist with a moderate magnitude on all three axes."""
    magnitudes = rng.uniform((0.08, 0.04, 0.2), (0.25, 0.12, 0.6))
    return tuple((magnitudes * rng.choice((-1, 1), 3)).round(2).tolist())


def sample_push_trials(group: str, speed: float, count: int, rng: np.random.Generator) -> list[Trial]:
    """Pushes in evenly spread directions, at any phase of the stride. A third of the robots stand."""
    trials = []
    for index, angle in enumerate(rng.permutation(count) * 2 * math.pi / count):
        twist = SINGLE_AXES[rng.integers(len(SINGLE_AXES))] if index % 3 == 1 else (rng.uniform(0.1, 0.3),)
        push = (rng.uniform(3.0, 3.5), speed * math.cos(angle), speed * math.sin(angle))
        robot = VARIED if index % 8 else NOMINAL
        trials.append(Trial(group, robot, push[0] + 2, ((BEGIN, twist),) if index % 3 else (), push))
    return trials


def sample_look_trials(
    group: str, head_range: tuple[float, ...], robot: DomainRandomizationConfig, rng: np.random.Generator
) -> list[Trial]:
    """Each head joint at each end of `head_range`, then all together; standing and walking."""
    signs = rng.choice((-1, 1), (2, 4))
    signs[:, :2] = ((1, -1), (-1, 1))  # The head at its rearmost and its foremost position.
    trials = []
    for pose in [*np.diag(head_range), *-np.diag(head_range), *(np.array(head_range) * signs)]:
        for twist in ((0.0, 0.0, 0.0), SINGLE_AXES[rng.integers(len(SINGLE_AXES))]):
            trials.append(make_constant_command_trial(group, robot, (*twist, *pose.tolist())))
    return trials


def _sample_head_extension_trials(repeats: int, rng: np.random.Generator) -> list[Trial]:
    """Standing with the head far back or far forward topples only some robots, so it gets more trials."""
    pitches = np.repeat([(1, -1), (-1, 1)], (4 * repeats, 2 * repeats), axis=0)
    poses = np.hstack([pitches, rng.integers(-1, 2, (len(pitches), 2))]) * LOOK_RANGE
    return [make_constant_command_trial("look", VARIED, (0.0, 0.0, 0.0, *pose)) for pose in poses.tolist()]


def sample_gamepad_trial(
    robot: DomainRandomizationConfig, rng: np.random.Generator, axis_count: int = LOOK.stop
) -> Trial:
    """`axis_count` axes at full stick, reversed three times; then all axes, with body tilt."""
    command = np.array(GAMEPAD) * rng.choice((-1, 1), len(GAMEPAD))
    times = BEGIN + np.cumsum([0, *rng.uniform(0.9, 1.6, 4)])
    commands = [*(command[:axis_count] * sign for sign in (1, -1, 1, -1)), command]
    script = tuple((float(time), tuple(each.tolist())) for time, each in zip(times, commands, strict=True))
    return Trial("gamepad", robot, script[-1][0] + 1.5, script)


def _sample_tracking_trials(rng: np.random.Generator, repeats: int) -> list[Trial]:
    twists = (*SINGLE_AXES, *(sample_mixed_twist(rng) for _ in range(6)))
    return [
        Trial("track", robot, TRACKING_DURATION_S, ((BEGIN, twist), (END, ())))
        for robot in (NOMINAL, *[VARIED] * repeats)
        for twist in twists
    ]


def sample_walk_trials(rng: np.random.Generator, repeats: int) -> list[Trial]:
    robots = (NOMINAL, *[VARIED] * repeats)
    trials = _sample_tracking_trials(rng, repeats)
    for robot in robots:
        trials.append(Trial("stand", robot, END))
        trials += [sample_gamepad_trial(robot, rng, axis_count) for axis_count in GAMEPAD_AXIS_COUNTS]
        for pitch in (-5.0, 5.0):
            tilted = replace(robot, imu_tilt=(0.0, 0.0), imu_pitch=(pitch, pitch))
            trials += [make_constant_command_trial("tilted", tilted, (vx,)) for vx in (-0.3, 0.0, 0.4)]
    for robot in robots[: 1 + (repeats + 1) // 2]:
        trials += sample_look_trials("look", LOOK_RANGE, robot, rng)
        trials += [Trial("lying", robot, 3.5, lying=pose) for pose in LYING]
    trials += [Trial("start", VARIED, SETTLED, ((BEGIN, twist),)) for twist in SINGLE_AXES * repeats]
    trials += sample_push_trials("push", 0.3, 40 * len(robots), rng)
    return trials + _sample_head_extension_trials(repeats, rng)


STEADY = ("track", "stand", "look", "tilted")
EVERY = (*STEADY, "start", "push", "gamepad", "lying")
TRACK = ("track",)

WALK_SPEC = Spec(
    sample_walk_trials,
    (
        make_fall_count_metric(
            "falls", "Falls: tracking, standing, looking, IMU 5° off", "safe", (*STEADY, "lying")
        ),
        Measure(
            "idle_steps",
            "Steps after 2 s of zero command",
            "safe",
            ("track", "stand", "tilted"),
            lambda r: float(metrics.count_idle_steps(r).sum()),
            at_most=0,
        ),
        *metrics.make_servo_load_metrics(EVERY),
        Measure(
            "speed_error",
            "Speed error, mean (m/s)",
            "good",
            TRACK,
            metrics.compute_mean_speed_error,
            at_most=0.03,
        ),
        Measure(
            "worst_speed",
            "Speed error, worst (1 = 0.03 m/s or 30 %)",
            "good",
            TRACK,
            metrics.compute_worst_speed_error,
            at_most=1.0,
            room=0.1,
        ),
        Measure(
            "stuck", "Starts with no step in 2 s", "good", ("start",), metrics.count_failed_starts, at_most=0
        ),
        Measure(
            "turn_error",
            "Turn error, mean (rad/s)",
            "good",
            TRACK,
            metrics.compute_mean_turn_error,
            at_most=0.08,
        ),
        Measure(
            "worst_turn",
            "Turn error, worst (1 = 0.15 rad/s or 30 %)",
            "good",
            TRACK,
            metrics.compute_worst_turn_error,
            at_most=1.0,
            room=0.1,
        ),
        Measure(
            "pushes",
            "Fraction upright after a 0.3 m/s push",
            "good",
            ("push",),
            metrics.compute_upright_rate,
            at_least=0.95,
            skips_fallen=False,
            room=0.3,
        ),
        Measure(
            "lift",
            "Foot lift from 0.2 m/s, lowest (m)",
            "good",
            TRACK,
            metrics.compute_min_lift,
            at_least=0.010,
            room=0.13,
        ),
        Measure(
            "cadence",
            "Steps per second per foot, highest",
            "good",
            TRACK,
            lambda r: float(metrics.compute_cadences(r).max()),
            at_most=4.0,
        ),
        Measure(
            "flight",
            "Fraction of time in the air, highest",
            "good",
            TRACK,
            metrics.compute_max_flight_fraction,
            at_most=0.05,
            room=0.1,
        ),
        Measure(
            "height",
            "Mean trunk height, lowest (m)",
            "good",
            ("track", "stand"),
            lambda r: float(metrics.compute_mean_heights(r).min()),
            at_least=0.10,
        ),
        make_joint_metric(
            "head_error",
            "Head error, worst joint (rad)",
            "good",
            ("look",),
            metrics.compute_head_errors,
            0.15,
        ),
        make_joint_metric(
            "head_sway", "Head sway, worst joint (rad)", "good", ("look",), metrics.compute_head_sways, 0.15
        ),
        make_fall_count_metric(
            "gamepad_falls", "Falls at full stick, with ±2.5 rad head commands", "caution", ("gamepad",)
        ),
        make_joint_metric(
            "thrashing",
            "Joint speed 2 s after lying down (rad/s)",
            "good",
            ("lying",),
            metrics.compute_lying_joint_speeds,
            0.5,
        ),
        Measure(
            "action_change", "Action change per tick, RMS", "report", TRACK, metrics.compute_rms_action_change
        ),
        Measure(
            "jitter",
            "Joint speed when standing, RMS (rad/s)",
            "report",
            ("stand",),
            metrics.compute_rms_joint_speed,
        ),
        Measure("peak_torque", "Peak torque (N·m)", "report", STEADY, metrics.compute_peak_torque),
        Measure(
            "on_stops",
            "Fraction of time at a joint limit",
            "report",
            TRACK,
            metrics.compute_joint_limit_fraction,
        ),
    ),
)
WALK_ROWS = {metric.name: metric for metric in WALK_SPEC.measures}

UNFILTERED_SPEC = Spec(
    lambda rng, repeats: [replace(trial, seconds=END) for trial in _sample_tracking_trials(rng, repeats)],
    (
        Measure(
            "unfiltered_falls",
            "Scale 1, no filter: falls",
            "report",
            TRACK,
            metrics.count_falls,
            skips_fallen=False,
        ),
        Measure(
            "unfiltered_speed_error",
            "Scale 1, no filter: speed error (m/s)",
            "report",
            TRACK,
            metrics.compute_mean_speed_error,
        ),
        Measure(
            "unfiltered_turn_error",
            "Scale 1, no filter: turn error (rad/s)",
            "report",
            TRACK,
            metrics.compute_mean_turn_error,
        ),
    ),
    unfiltered=True,
)
"""The tracking trials under the tick of the official training."""
