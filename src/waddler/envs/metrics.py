"""Metrics of a recording, for the rows of a spec. `r` is always the `Recording`."""

from collections.abc import Callable

import numpy as np

from waddler.board.joints import HEAD, HOME
from waddler.board.observation import LOOK, TWIST
from waddler.board.settings import TICK
from waddler.configs import NOMINAL
from waddler.envs.trial import Category, Measure, Recording, during

BEGIN = 1.5
"""When a tracking trial's command is given, s."""
SETTLED = 3.5
"""When its measurement starts, s."""
END = 8.5
"""When its measurement ends, s."""
WINDOW = during(SETTLED, END)
UP = np.cos(np.radians(25))
"""The lowest `Recording.upright` of a robot that counts as upright."""
STEP_LIFT = 0.002
"""A sole that rises above this height in m, after touching the floor, has begun a step."""
SHUFFLE_LIFT = 0.0005
SHUFFLE_TICKS = 3
"""So has a sole that stays above `SHUFFLE_LIFT` for this many ticks."""
MAX_RMS_TORQUE = 0.25
MAX_STALL_S = 1.0
STALL_TORQUE = 0.4
STALL_SPEED = 0.5
"""A joint is stalled above `STALL_TORQUE`, in N·m, and below this speed, in rad/s."""
STALL_GAP_TICKS = 2
"""A gap of up to this many ticks does not end a stall, as it does not cool the motor."""


def count_falls(r: Recording) -> float:
    return float(r.fell.sum())


def _is_nominal(r: Recording) -> np.ndarray:
    return np.array([trial.variation == NOMINAL for trial in r.trials])


def _compute_worst_mean(values: np.ndarray, *masks: np.ndarray) -> float:
    """The largest of the means over each non-empty mask."""
    return float(max(values[mask].mean() for mask in masks if mask.any()))


def compute_pass_rate(r: Recording, passed: np.ndarray) -> float:
    """Over all trials or over the randomized robots, whichever is lower."""
    return 1 - _compute_worst_mean(~passed, ~_is_nominal(r), np.ones_like(passed))


def compute_upright_rate(r: Recording) -> float:
    return compute_pass_rate(r, ~r.fell)


def is_up(r: Recording) -> np.ndarray:
    """Per tick: a tilt under 25°, and the trunk above 0.09 m, or 0.11 m on skates."""
    min_height = np.array([0.11 if trial.skates else 0.09 for trial in r.trials])
    return (r.upright > UP) & (r.height > min_height[:, None])


def _holds_now_or_later(mask: np.ndarray) -> np.ndarray:
    return np.logical_or.accumulate(mask[:, ::-1], axis=1)[:, ::-1]


def compute_median_rise_time(r: Recording) -> float:
    return float(np.median(_holds_now_or_later(r.live & ~is_up(r)).sum(1)) * TICK)


def get_commanded_twist(r: Recording, window: tuple[slice, slice] = WINDOW) -> np.ndarray:
    return r.stick[window][:, 0, TWIST]


def compute_mean_twist(r: Recording, window: tuple[slice, slice] = WINDOW) -> np.ndarray:
    return r.twist[window].mean(1)


def _get_commanded_speed(r: Recording) -> np.ndarray:
    return np.linalg.norm(get_commanded_twist(r)[:, :2], axis=1)


def compute_speed_errors(r: Recording) -> np.ndarray:
    return np.linalg.norm((compute_mean_twist(r) - get_commanded_twist(r))[:, :2], axis=1)


def compute_turn_errors(r: Recording) -> np.ndarray:
    return np.abs(compute_mean_twist(r) - get_commanded_twist(r))[:, 2]


def compute_mean_speed_error(r: Recording) -> float:
    """The worst mean over nominal and randomized robots, with and without the turns on the spot."""
    nominal = _is_nominal(r)
    moving = _get_commanded_speed(r) > 0
    return _compute_worst_mean(
        compute_speed_errors(r), nominal, ~nominal, nominal & moving, ~nominal & moving
    )


def compute_mean_turn_error(r: Recording) -> float:
    return _compute_worst_mean(compute_turn_errors(r), _is_nominal(r), ~_is_nominal(r))


def compute_worst_speed_error(r: Recording) -> float:
    """Relative to 0.03 m/s or 30 % of the command, whichever is larger."""
    return float((compute_speed_errors(r) / np.maximum(0.03, 0.3 * _get_commanded_speed(r))).max())


def compute_worst_turn_error(r: Recording) -> float:
    """Relative to 0.15 rad/s or 30 % of the command, whichever is larger."""
    return float(
        (compute_turn_errors(r) / np.maximum(0.15, 0.3 * np.abs(get_commanded_twist(r)[:, 2]))).max()
    )


def _count_ticks_since(event: np.ndarray) -> np.ndarray:
    """For each tick on axis 1, the ticks since `event` last held. The start counts as an event."""
    ticks = np.arange(1, event.shape[1] + 1).reshape(1, -1, 1)
    return ticks - np.maximum.accumulate(np.where(event, ticks, 0), axis=1)


def _is_swinging(r: Recording) -> np.ndarray:
    """(trials, ticks, feet): the sole has begun a step and not yet touched down."""
    is_shuffling = _count_ticks_since(r.foot_clearances <= SHUFFLE_LIFT) >= SHUFFLE_TICKS
    is_lifted = (r.foot_clearances > STEP_LIFT) | is_shuffling
    return (_count_ticks_since(is_lifted) < _count_ticks_since(r.foot_forces > 0)) & r.live[..., None]


def _find_step_starts(is_swinging: np.ndarray) -> np.ndarray:
    return np.diff(is_swinging.astype(np.int8), axis=1, prepend=np.int8(0)) > 0


def count_idle_steps(r: Recording) -> np.ndarray:
    """Per trial: steps begun, or still under way, after 2 s of zero twist command."""
    is_idle = _count_ticks_since(np.abs(r.stick[..., TWIST]).sum(2)[..., None] > 0) * TICK > 2.0
    return _find_step_starts(_is_swinging(r) & is_idle).sum((1, 2))


def count_failed_starts(r: Recording) -> float:
    return float((~_is_swinging(r)[during(SETTLED - 0.5, SETTLED)].any((1, 2))).sum())


def compute_cadences(r: Recording) -> np.ndarray:
    """(trials, feet): steps per second."""
    return _find_step_starts(_is_swinging(r))[WINDOW].sum(1) / (END - SETTLED)


def compute_min_lift(r: Recording, min_speed: float = 0.2) -> float:
    """The lowest mean swing peak of any foot and trial with a command from `min_speed` up. NaN for none."""
    r = r.where(_get_commanded_speed(r) > min_speed - 0.001)
    step_starts = _find_step_starts(_is_swinging(r))[WINDOW]
    lifts = []
    for trial, foot in np.ndindex(len(r.trials), 2):
        ticks = np.flatnonzero(step_starts[trial, :, foot])
        heights = r.foot_clearances[WINDOW][trial, :, foot]
        lifts.append(np.maximum.reduceat(heights, ticks)[:-1].mean() if len(ticks) > 1 else 0.0)
    return float(min(lifts, default=np.nan))


def compute_max_flight_fraction(r: Recording) -> float:
    return float((r.foot_forces[WINDOW].max(2) == 0).mean(1).max())


def compute_mean_heights(r: Recording) -> np.ndarray:
    return r.height[WINDOW].mean(1)


def _get_head_offsets(r: Recording) -> np.ndarray:
    """(trials, ticks, joints): each head joint's offset from its command in `WINDOW`. Zero for the legs."""
    offsets = np.zeros_like(r.joint_angles[WINDOW])
    offsets[..., HEAD] = r.joint_angles[WINDOW][..., HEAD] - HOME[HEAD] - r.stick[WINDOW][..., LOOK]
    return offsets


def compute_head_errors(r: Recording) -> np.ndarray:
    return np.abs(_get_head_offsets(r)).mean(1)


def compute_head_sways(r: Recording) -> np.ndarray:
    return _get_head_offsets(r).std(1)


def compute_joint_rms_torques(r: Recording) -> np.ndarray:
    """(trials, joints), N·m. Over the whole trial, or over `WINDOW` if the robot's load is higher there."""
    squares = np.where(r.live[..., None], np.square(r.torques), 0)
    whole = squares.sum(1) / np.maximum(r.live.sum(1), 1)[:, None]
    windowed = squares[WINDOW].sum(1) * TICK / (END - SETTLED)
    return np.sqrt(np.where((windowed.sum(1) > whole.sum(1))[:, None], windowed, whole))


def compute_rms_torques(r: Recording) -> np.ndarray:
    """Per trial, over all joints, N·m."""
    return np.sqrt(np.square(compute_joint_rms_torques(r)).mean(1))


def compute_peak_torque(r: Recording) -> float:
    return float(np.abs(r.torques[r.live]).max())


def compute_stall_durations(r: Recording) -> np.ndarray:
    """(trials, joints): the longest stall, s."""
    stalled = (np.abs(r.torques) > STALL_TORQUE) & (np.abs(r.joint_speeds) < STALL_SPEED) & r.live[..., None]
    durations = np.zeros((len(r.trials), stalled.shape[2]))
    has_stall = stalled.any((1, 2))
    stalled = stalled[has_stall]
    rested = (_count_ticks_since(stalled) > STALL_GAP_TICKS) | ~np.logical_or.accumulate(stalled, axis=1)
    durations[has_stall] = (_count_ticks_since(rested) * stalled).max(1) * TICK
    return durations


def compute_lying_joint_speeds(r: Recording) -> np.ndarray:
    """(trials, joints): the peak speed from 2 to 3 s in rad/s, unless the robot is up and stays up.

    At 3 s the board's stand-up watchdog moves the joints itself.
    """
    window = during(2.0, 3.0 - TICK)
    is_down = _holds_now_or_later(r.live & ~is_up(r))[window]
    return (np.abs(r.joint_speeds[window]) * is_down[..., None]).max(1, initial=0)


def make_joint_metric(
    name: str,
    label: str,
    category: Category,
    groups: tuple[str, ...],
    compute_per_joint: Callable[[Recording], np.ndarray],
    at_most: float,
    skips_fallen: bool = True,
) -> Measure:
    """The maximum over all trials and joints."""
    return Measure(
        name,
        label,
        category,
        groups,
        lambda r: float(compute_per_joint(r).max()),
        at_most=at_most,
        skips_fallen=skips_fallen,
        compute_per_joint=compute_per_joint,
    )


def make_fall_count_metric(name: str, label: str, category: Category, groups: tuple[str, ...]) -> Measure:
    """No trial of `groups` may fall."""
    return Measure(name, label, category, groups, count_falls, at_most=0, skips_fallen=False)


def make_servo_load_metrics(groups: tuple[str, ...], category: Category = "safe") -> tuple[Measure, Measure]:
    """The RMS torque and stall limits that apply to every task, in the worst trial."""
    rms_torque = Measure(
        "rms_torque",
        "RMS torque, worst trial (N·m)",
        category,
        groups,
        lambda r: float(compute_rms_torques(r).max()),
        at_most=MAX_RMS_TORQUE,
        skips_fallen=False,
        compute_per_joint=compute_joint_rms_torques,
    )
    label = "Longest stall, worst trial (s)"
    stall = make_joint_metric("stall", label, category, groups, compute_stall_durations, MAX_STALL_S, False)
    return rms_torque, stall


def compute_peaks(r: Recording, values: np.ndarray) -> np.ndarray:
    """Per trial: the maximum of (trials, ticks) `values` from the first request on."""
    start_times = np.array([trial.requests[0][0] if trial.requests else 0.0 for trial in r.trials])
    return (values * (r.live & (np.arange(values.shape[1]) * TICK >= start_times[:, None]))).max(1)


def compute_rms_action_change(r: Recording) -> float:
    return float(np.sqrt(np.square(np.diff(r.actions[WINDOW], axis=1)).mean()))


def compute_rms_joint_speed(r: Recording) -> float:
    return float(np.sqrt(np.square(r.joint_speeds[WINDOW]).mean()))


def compute_joint_limit_fraction(r: Recording) -> float:
    return float(r.on_stop[WINDOW].mean())
