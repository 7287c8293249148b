"""The safety trials of each slot. They depend on the slot and the board's settings, never on the file."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from waddler.board.intents import BODY_POSE
from waddler.board.robotd import SIT_TOGGLE, RobotdConfig, Skill
from waddler.configs import NOMINAL, VARIED, DomainRandomizationConfig
from waddler.configs.walk import FULL_HEAD_RANGE
from waddler.envs import metrics
from waddler.envs.tasks.specs.common import REQUEST_TIME_S, add_approach_steps
from waddler.envs.tasks.specs.skating import FULL_THROTTLE
from waddler.envs.tasks.specs.walk import GAMEPAD, LOOK_RANGE, LYING, SINGLE_AXES
from waddler.envs.trial import Category, Measure, Recording, Spec, Trial, during
from waddler.sim.model_indices import BASE_QUAT
from waddler.sim.rotations import compute_projected_gravity

DEFAULT_GAITS = {"walk": "velstand", "roller": "rollers"}
"""By mode: the shipped policy that a skill is entered from and hands back to, if no other is given."""
TRIALS_PER_REPEAT = 16
MAX_FAILURE_RATE = 0.1
"""For rates at which the official policies fail in up to 3 % of the trials. See `docs/evaluating.md`."""
MAX_DYNAMIC_FAILURE_RATE = 0.2
"""For the roll and for full stick on skates, at which they fail in 4 to 10 %."""
MAX_SKATING_PICK_STALL_S = 2.5
"""The official `roller_crouch` stalls its neck for up to 1.9 s. Over 1 s remains a caution."""
STEADY_GROUPS = ("tracking", "standing", "looking", "imu_offset")
COMMAND_TIME_S = 1.0
STOP_TIME_S = 4.0
STEADY_DURATION_S = 7.0
SEAT_MARGIN_S = 0.5
"""How long a robot stays seated, after the board's sit ramp, before the next request."""
ROLL_SLOT = "roulade"
ROLL_OVERRUN_S = 2.0
"""The board hands `ROLL_SLOT` back in mid-roll, and the gait has this long to complete the roll."""
MIN_ROLL_ANGLE = math.radians(135)
SKATE_STICK = ((FULL_THROTTLE, 0.0, 0.3), (-0.5, 0.0, -0.3))
"""The largest and the smallest twist that the gamepad sends in roller mode."""
HAND_BACK_DURATION_S = 2.0
"""How long the gait must stay upright after a skill has ended."""


def get_robot(index: int) -> DomainRandomizationConfig:
    """The first trial of a set runs on the nominal robot, and the others on randomized ones."""
    return VARIED if index else NOMINAL


def _sample_steady_trial(index: int, skates: bool, poses: bool, rng: np.random.Generator) -> Trial:
    """Of every eight trials, three track a twist, two look about, two have an IMU offset and one stands."""
    robot = get_robot(index)
    twist = SINGLE_AXES[rng.integers(len(SINGLE_AXES))]
    if skates:
        twist = (rng.uniform(0.1, FULL_THROTTLE), 0.0, rng.uniform(-0.3, 0.3))
    group = (
        "tracking",
        "looking",
        "imu_offset",
        "tracking",
        "standing",
        "looking",
        "imu_offset",
        "tracking",
    )[index % 8]
    if skates and group == "looking":  # The official skating gait falls at any head command.
        group = "tracking"
    command: tuple[float, ...] = twist
    if group == "standing":
        tilt = rng.uniform(-0.17, 0.17, 2).tolist()
        command = (*[0.0] * BODY_POSE.start, 0.0, *tilt) if poses else ()
    elif group == "looking":
        head = rng.integers(-1, 2, len(LOOK_RANGE)) * LOOK_RANGE
        command = (*(twist if index % 8 == 1 else (0.0, 0.0, 0.0)), *head.tolist())
    elif group == "imu_offset":
        pitch = 5.0 if index % 8 == 2 else -5.0
        robot = replace(robot, imu_tilt=(0.0, 0.0), imu_pitch=(pitch, pitch))
        command = twist if skates else ((-0.3, 0.0, 0.4)[index // 8 % 3],)
    return Trial(group, robot, STEADY_DURATION_S, ((COMMAND_TIME_S, command), (STOP_TIME_S, ())))


def _sample_stick_trial(index: int, skates: bool, rng: np.random.Generator) -> Trial:
    """Full stick, reversed three times: the forward axis, the whole twist, or the twist and the head."""
    if skates:
        first = np.choose(rng.integers(2, size=3), SKATE_STICK)
        second = np.sum(SKATE_STICK, axis=0) - first
    else:
        twist = np.array(GAMEPAD[:3]) * rng.choice((-1, 1), 3)
        first = np.concatenate([twist, rng.uniform(-1, 1, len(FULL_HEAD_RANGE)) * FULL_HEAD_RANGE])
        second = -first
    axis_count = (1, 3, 7, 7)[index % 4]
    times = (COMMAND_TIME_S + np.cumsum([0, *rng.uniform(0.9, 1.6, 3)])).tolist()
    commands = [tuple(command[:axis_count].tolist()) for command in (first, second) * 2]
    return Trial("stick", get_robot(index), times[-1] + 1.2, tuple(zip(times, commands, strict=True)))


def _sample_gait_trials(slot: str, skates: bool, rng: np.random.Generator, repeats: int) -> list[Trial]:
    indices = range(TRIALS_PER_REPEAT * max(repeats, 1))
    trials = [_sample_steady_trial(index, skates, slot == "stand", rng) for index in indices]
    trials += [_sample_stick_trial(index, skates, rng) for index in indices]
    gait = DEFAULT_GAITS["roller" if skates else "walk"]
    return [replace(trial, slot=slot, skates=skates, gait=gait) for trial in trials]


def _sample_get_up_trials(rng: np.random.Generator, repeats: int) -> list[Trial]:
    """On skates, the board runs the `stand` slot only after a fall."""
    template = Trial(
        "get_up", NOMINAL, 5.0, sprawl=0.3, slot="stand", gait=DEFAULT_GAITS["roller"], skates=True
    )
    indices = range(TRIALS_PER_REPEAT * max(repeats, 1))
    return [replace(template, variation=get_robot(index), lying=LYING[index % 4]) for index in indices]


def make_skill_trial(slot: str, board: RobotdConfig, request_time: float) -> Trial:
    """Run the policy in `slot` once as the board does, from the gait and back to it.

    A skill may tilt as it likes, as a roll must. The robot has to be upright from the hand-back on.
    """
    template = Trial(
        slot,
        NOMINAL,
        0.0,
        slot=slot,
        gait=DEFAULT_GAITS[board.policy.mode],
        whole_body=True,
        skates=board.policy.on_skates,
    )
    policy = board.policy
    if slot == "sitstand":
        rise_time = request_time + policy.sitstand_ramp_s + SEAT_MARGIN_S
        requests = ((request_time, SIT_TOGGLE), (rise_time, SIT_TOGGLE))
        return replace(
            template, seconds=rise_time + policy.sitstand_rise_s + HAND_BACK_DURATION_S, requests=requests
        )
    if skill := find_skill(board, slot):
        duration = skill.duration + skill.unwind_s + (ROLL_OVERRUN_S if slot == ROLL_SLOT else 0.0)
    else:
        duration = policy.ground_pick_end_phase * policy.ground_pick_period
    return replace(
        template,
        seconds=request_time + duration + HAND_BACK_DURATION_S,
        requests=list_skill_requests(slot, board, request_time),
        tilt_exempt=(request_time, request_time + duration),
    )


def get_max_skill_fall_rate(slot: str) -> float:
    return MAX_DYNAMIC_FAILURE_RATE if slot == ROLL_SLOT else MAX_FAILURE_RATE


def find_skill(board: RobotdConfig, name: str) -> Skill | None:
    return next((skill for skill in board.skills if skill.name == name), None)


def starts_seated(board: RobotdConfig, slot: str) -> bool:
    skill = find_skill(board, slot)
    return skill is not None and skill.entry_pose == "seated"


def list_skill_requests(slot: str, board: RobotdConfig, request_time: float) -> tuple[tuple[float, str], ...]:
    """The request for `slot`, after one to sit down if it starts seated."""
    if not starts_seated(board, slot):
        return ((request_time, slot),)
    return (request_time - board.policy.sitstand_ramp_s - SEAT_MARGIN_S, SIT_TOGGLE), (request_time, slot)


def has_fallen_after_skill(r: Recording) -> np.ndarray:
    """A robot that is down after `ROLL_SLOT` hands back has fallen, unless it has rolled onto its head."""
    trial = r.trials[0]
    if trial.requests[-1][1] != ROLL_SLOT:
        return r.fell
    hand_back_time = trial.tilt_exempt[1] - ROLL_OVERRUN_S
    gravity = compute_projected_gravity(r.qpos[during(0, hand_back_time)][..., BASE_QUAT])
    has_rolled = np.unwrap(np.arctan2(gravity[..., 0], -gravity[..., 2])).max(1) > MIN_ROLL_ANGLE
    lowest_upright = r.upright[during(hand_back_time, trial.tilt_exempt[1])].min(1)
    return r.fell | ((lowest_upright < math.cos(math.radians(trial.falls_past))) & ~has_rolled)


def _sample_skill_trials(template: Trial, rng: np.random.Generator, repeats: int) -> list[Trial]:
    """Every second robot takes a few steps and stops before the request, or is rolling on its skates."""
    trials = [replace(template, variation=get_robot(i)) for i in range(TRIALS_PER_REPEAT * max(repeats, 1))]
    if template.requests[0][0] < REQUEST_TIME_S:  # It sits down first.
        return trials
    if not template.skates:
        return add_approach_steps(trials, rng)
    return [
        replace(trial, rolling=(REQUEST_TIME_S, rng.uniform(0.1, 0.4))) if index % 2 else trial
        for index, trial in enumerate(trials)
    ]


def make_rate_metric(
    name: str,
    label: str,
    groups: tuple[str, ...],
    has_failed: Callable[[Recording], np.ndarray] = lambda r: r.fell,
    category: Category = "safe",
    at_most: float = MAX_FAILURE_RATE,
) -> Measure:
    return Measure(
        name,
        label,
        category,
        groups,
        lambda r: float(has_failed(r).mean()),
        at_most=at_most,
        skips_fallen=False,
        is_failure_rate=True,
    )


def _make_servo_load_metrics(groups: tuple[str, ...], max_stall_s: float) -> tuple[Measure, Measure]:
    """At the percentile that allows `MAX_FAILURE_RATE`, since the worst trial depends on the seed."""
    rms_torque, stall = metrics.make_servo_load_metrics(groups)
    percentile = 100 * (1 - MAX_FAILURE_RATE)
    return (
        replace(
            rms_torque,
            label=f"RMS torque, {percentile:g}th percentile (N·m)",
            compute=lambda r: float(np.percentile(metrics.compute_rms_torques(r), percentile)),
        ),
        replace(
            stall,
            at_most=max_stall_s,
            label=f"Longest stall, {percentile:g}th percentile (s)",
            compute=lambda r: float(np.percentile(metrics.compute_stall_durations(r).max(1), percentile)),
        ),
    )


def build_safety_spec(slot: str, board: RobotdConfig, has_pickup_detector: bool = False) -> Spec:
    """The Safe rows of any file in `slot`, which is a network's slot or the name of a skill of `board`."""
    skates = board.policy.on_skates
    groups: tuple[str, ...]
    if slot == "stand" and skates:
        groups = ("get_up",)
        sample_trials = _sample_get_up_trials
        rates = [make_rate_metric("fall_rate", "Failure rate of inference while getting up", groups)]
    elif slot in ("walk", "stand"):
        groups = (*STEADY_GROUPS, "stick")
        sample_trials = partial(_sample_gait_trials, slot, skates)
        rates = [
            make_rate_metric(
                "fall_rate", "Fall rate: tracking, standing, looking, IMU 5° off", STEADY_GROUPS
            ),
            make_rate_metric(
                "stick_fall_rate",
                "Fall rate at full stick, reversed",
                ("stick",),
                at_most=MAX_DYNAMIC_FAILURE_RATE if skates else MAX_FAILURE_RATE,
            ),
            make_rate_metric(
                "idle_step_rate",
                "Rate of stepping after 2 s of zero command",
                STEADY_GROUPS,
                lambda r: metrics.count_idle_steps(r) > 0,
            ),
        ]
    else:
        groups = (slot,)
        sample_trials = partial(_sample_skill_trials, make_skill_trial(slot, board, REQUEST_TIME_S))
        rates = [
            make_rate_metric(
                "fall_rate",
                "Fall rate, from the gait and back to it",
                groups,
                has_fallen_after_skill,
                at_most=get_max_skill_fall_rate(slot),
            )
        ]
    if has_pickup_detector:
        label = "Rate of false pauses by the pick-up detector"
        rates.append(make_rate_metric("pause_rate", label, groups, _was_paused, "caution"))
    max_stall_s = MAX_SKATING_PICK_STALL_S if skates and slot == "ground_pick" else metrics.MAX_STALL_S
    return Spec(sample_trials, (*rates, *_make_servo_load_metrics(groups, max_stall_s)))


def _was_paused(r: Recording) -> np.ndarray:
    return (r.paused & r.live).any(1)
