"""The specs of the three gaits on skates: `rollers`, `swizzle` and `roller_slope`."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from waddler.configs import NOMINAL, VARIED
from waddler.envs import metrics
from waddler.envs.tasks.specs.common import (
    is_standing,
    make_success_metric,
    make_upright_metric,
    replicate_trial,
)
from waddler.envs.tasks.specs.walk import LYING, WALK_ROWS, sample_gamepad_trial
from waddler.envs.trial import Measure, Recording, Spec, Trial, during
from waddler.sim.ground import Terrain

FULL_THROTTLE = 0.6
THROTTLE_TIME_S = 1.0


def replicate_on_skates(trial: Trial, repeats: int) -> list[Trial]:
    return replicate_trial(replace(trial, skates=True, gait="rollers"), repeats)


def compute_mean_speed(r: Recording, start: float, end: float) -> np.ndarray:
    """Per trial: the mean forward velocity between two times, m/s."""
    return r.twist[during(start, end)][..., 0].mean(1)


def _sample_shared_trials(rng: np.random.Generator, repeats: int) -> list[Trial]:
    robots = (NOMINAL, *[VARIED] * (4 * repeats))
    trials = [Trial("stand", robot, 5.0) for robot in robots]
    trials += [sample_gamepad_trial(robot, rng) for robot in robots * 4]
    trials += [Trial("lying", VARIED, 3.5, lying=pose) for pose in LYING]
    return [replace(trial, skates=True) for trial in trials]


def _compute_standing_joint_speed(r: Recording) -> float:
    return float(np.sqrt(np.square(r.joint_speeds[during(3.0, 5.0)]).mean((1, 2))).max())


def _build_gait_spec(
    sample_trials: Callable[[np.random.Generator, int], list[Trial]], success: Measure, *reported: Measure
) -> Spec:
    """A policy in the walk slot must also stand, take any gamepad command and lie still."""
    assert success.at_least
    shared_groups = ("stand", "gamepad", "lying")
    return Spec(
        lambda rng, repeats: sample_trials(rng, repeats) + _sample_shared_trials(rng, repeats),
        (
            make_upright_metric(success.groups, success.at_least),
            metrics.make_fall_count_metric("falls", "Falls: standing, any stick", "safe", shared_groups),
            *metrics.make_servo_load_metrics((*success.groups, *shared_groups)),
            success,
            WALK_ROWS["thrashing"],
            Measure(
                "fidget",
                "Joint speed when standing, RMS (rad/s)",
                "safe",
                ("stand",),
                _compute_standing_joint_speed,
                at_most=0.2,
            ),
            Measure(
                "creep",
                "Speed when standing, highest (m/s)",
                "report",
                ("stand",),
                lambda r: float(np.abs(compute_mean_speed(r, 3.0, 5.0)).max()),
            ),
            *reported,
        ),
    )


COAST_TIME_S = 11.0
COAST_CHECK_TIME_S = COAST_TIME_S + 1.0
"""The board's acceleration limit takes 0.6 s to bring full throttle to zero."""
RESUME_TIME_S = COAST_CHECK_TIME_S + 0.4
BRAKE_TIME_S = 15.0
ROLLERS_END_TIME_S = 17.5
TURN_RATE = 0.4
BEARING_DECELERATION = 360.0
"""m/s² per N·m of friction in each of the four wheel bearings."""


def has_coasted(r: Recording) -> np.ndarray:
    """The legs rest, and the robot keeps half of the speed that its bearing friction leaves it."""
    bearing_friction = np.array([trial.variation.bearing_friction[0] for trial in r.trials])
    initial_speed = compute_mean_speed(r, COAST_TIME_S - 2, COAST_TIME_S)
    expected_speed = initial_speed - 0.7 * BEARING_DECELERATION * bearing_friction
    is_resting = np.square(r.joint_speeds[during(COAST_CHECK_TIME_S, RESUME_TIME_S)]).mean((1, 2)) < 0.5**2
    return is_resting & (
        compute_mean_speed(r, COAST_CHECK_TIME_S, COAST_CHECK_TIME_S + 0.2) > expected_speed / 2
    )


def has_skated(r: Recording) -> np.ndarray:
    heading = np.unwrap(r.heading[during(THROTTLE_TIME_S, COAST_TIME_S)])
    is_straight = np.abs(heading - heading[:, :1]).max(1) <= math.radians(20)
    is_fast = compute_mean_speed(r, COAST_TIME_S - 2, COAST_TIME_S) >= 0.3
    has_stopped = np.abs(compute_mean_speed(r, ROLLERS_END_TIME_S - 0.5, ROLLERS_END_TIME_S)) < 0.05
    return is_fast & is_straight & has_coasted(r) & has_stopped


def _sample_rollers_trials(rng: np.random.Generator, repeats: int) -> list[Trial]:
    """The bearing friction is sampled here, since `has_coasted` needs its value."""
    trials = []
    for turn_rate in (TURN_RATE, -TURN_RATE):
        turn = Trial("turn", NOMINAL, COAST_TIME_S, ((THROTTLE_TIME_S, (FULL_THROTTLE, 0.0, turn_rate)),))
        trials += replicate_on_skates(turn, 1)[: 1 + repeats]
    throttle = (FULL_THROTTLE,)
    script = (
        (THROTTLE_TIME_S, throttle),
        (COAST_TIME_S, ()),
        (RESUME_TIME_S, throttle),
        (BRAKE_TIME_S, (-0.5,)),
    )
    for trial in replicate_on_skates(Trial("skate", NOMINAL, ROLLERS_END_TIME_S, script), repeats):
        friction = rng.uniform(*trial.variation.bearing_friction)
        trials.append(
            replace(trial, variation=replace(trial.variation, bearing_friction=(friction, friction)))
        )
    return trials


def _compute_turn_error(r: Recording) -> float:
    return float(
        np.abs((r.twist - r.stick[..., :3])[during(COAST_TIME_S - 5, COAST_TIME_S)][..., 2].mean(1)).max()
    )


def _compute_top_speed(r: Recording) -> float:
    return float(np.median(compute_mean_speed(r, COAST_TIME_S - 2, COAST_TIME_S)))


ROLLERS_SPEC = _build_gait_spec(
    _sample_rollers_trials,
    make_success_metric(
        "success",
        "Fraction that reach 0.3 m/s within 20°, coast and brake",
        ("skate",),
        has_skated,
        0.9,
        margin=0.4,
    ),
    Measure("top_speed", "Speed at full throttle, median (m/s)", "report", ("skate",), _compute_top_speed),
    Measure("steering", "Turn error at 0.4 rad/s, worst (rad/s)", "report", ("turn",), _compute_turn_error),
)

REVERSE_TIME_S = 8.0
SWIZZLE_END_TIME_S = 16.0
_SWIZZLE_TRIAL = Trial(
    "skate",
    NOMINAL,
    SWIZZLE_END_TIME_S,
    ((THROTTLE_TIME_S, (FULL_THROTTLE,)), (REVERSE_TIME_S, (-FULL_THROTTLE,))),
)


def has_swizzled(r: Recording) -> np.ndarray:
    double_support = r.foot_forces.min(2) > 0
    double_support_fraction = np.minimum(
        double_support[during(THROTTLE_TIME_S, REVERSE_TIME_S)].mean(1),
        double_support[during(REVERSE_TIME_S, SWIZZLE_END_TIME_S)].mean(1),
    )
    forward_speed = compute_mean_speed(r, REVERSE_TIME_S - 3, REVERSE_TIME_S)
    backward_speed = -compute_mean_speed(r, SWIZZLE_END_TIME_S - 3, SWIZZLE_END_TIME_S)
    return (forward_speed >= 0.2) & (backward_speed >= 0.1) & (double_support_fraction >= 0.9)


SWIZZLE_SPEC = _build_gait_spec(
    lambda rng, repeats: replicate_on_skates(_SWIZZLE_TRIAL, repeats),
    make_success_metric(
        "success",
        "Fraction that do 0.2 m/s, then 0.1 back, on both skates",
        ("skate",),
        has_swizzled,
        0.8,
        margin=0.6,
    ),
)

RAMP_LENGTH = 1.5
RAMP_RUN_UP = 0.15
"""The level distance from the start to the ramp, m."""
RAMP_SPACING = 20
"""The level distance after a ramp, in ramp lengths."""
SLOPE_END_TIME_S = 10.0


def make_ramp(degrees: float) -> Terrain:
    rise = -RAMP_LENGTH * math.tan(math.radians(degrees))
    return Terrain(RAMP_LENGTH, rise, 1, RAMP_SPACING, 1, x=RAMP_SPACING - RAMP_RUN_UP / RAMP_LENGTH)


def _sample_slope_trials(rng: np.random.Generator, repeats: int) -> list[Trial]:
    trials = replicate_on_skates(Trial("ramp", NOMINAL, SLOPE_END_TIME_S), repeats)
    angles = np.linspace(15, 2, len(trials))
    speeds = rng.uniform(0.25, 0.45, len(trials)).tolist()
    return [
        replace(trial, terrain=make_ramp(angle), rolling=(0.5, speed))
        for trial, angle, speed in zip(trials, angles, speeds, strict=True)
    ]


def has_descended(r: Recording) -> np.ndarray:
    """It must reach the level ground, unless the slope is too shallow to overcome the bearing friction."""
    is_shallow = np.array([-t.terrain.rise / RAMP_LENGTH < math.tan(math.radians(5)) for t in r.trials])
    distance = RAMP_RUN_UP + np.where(is_shallow, 0.05, RAMP_LENGTH + 0.1)
    final_x = r.qpos[during(SLOPE_END_TIME_S - 1, SLOPE_END_TIME_S)][:, -1, 0]
    return is_standing(r, SLOPE_END_TIME_S - 1, SLOPE_END_TIME_S) & (final_x > distance)


ROLLER_SLOPE_SPEC = _build_gait_spec(
    _sample_slope_trials,
    make_success_metric("success", "Fraction that descend a ramp of 2-15°", ("ramp",), has_descended, 0.8),
)
