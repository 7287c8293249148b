"""What an owner can lose by replacing a gait: the trials that compare it with its replacement."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from waddler.board.intents import BODY_POSE
from waddler.board.joints import HEAD, JOINT_NAMES
from waddler.board.observation import LOOK
from waddler.board.robotd import RobotdConfig
from waddler.configs import NOMINAL, VARIED
from waddler.configs.walk import FULL_HEAD_RANGE
from waddler.envs import metrics
from waddler.envs.tasks.specs.safety import DEFAULT_GAITS, get_robot, has_fallen_after_skill, make_skill_trial
from waddler.envs.tasks.specs.walk import LYING
from waddler.envs.trial import Recording, Trial, during

PUSH_COUNT = 64
PUSH_SPEEDS = (0.3, 0.7)
HAND_BACK_COUNT = 24
BODY_TILT = 0.17
COMMAND_TIME_S = 0.5
POSE_DURATION_S = 2.5
POSE_WINDOW = during(2.0, POSE_DURATION_S)


@dataclass(frozen=True)
class Capability:
    """A value that is better where it is higher."""

    name: str
    """What a decrease loses, such as "push recovery"."""
    label: str
    trials: list[Trial]
    compute: Callable[[Recording], float]
    tolerance: float
    """A smaller decrease is not reported as a loss."""
    skill: str | None = None
    """The installed policy whose hand-back it measures."""


def _make_command_trials(index: int, magnitude: float) -> list[Trial]:
    """Standing, with command value `index` at `magnitude` and then at its negative."""
    commands = ((*[0.0] * index, value) for value in (magnitude, -magnitude))
    return [Trial("pose", NOMINAL, POSE_DURATION_S, ((COMMAND_TIME_S, command),)) for command in commands]


def _compute_range(get_angle: Callable[[Recording], np.ndarray], r: Recording) -> float:
    """The difference between the two trials of `_make_command_trials`. A fall reaches no angle."""
    high, low = get_angle(r)[POSE_WINDOW].mean(1)
    return 0.0 if r.fell.any() else max(float(high - low), 0.0)


def _get_joint_angle(joint_index: int, r: Recording) -> np.ndarray:
    return r.joint_angles[..., joint_index]


def _list_pose_capabilities() -> list[Capability]:
    capabilities = [
        Capability(
            "head range",
            f"Range of {JOINT_NAMES[HEAD.start + index]} for ±{magnitude:g} (rad)",
            _make_command_trials(LOOK.start + index, magnitude),
            partial(_compute_range, partial(_get_joint_angle, HEAD.start + index)),
            tolerance=0.2,
        )
        for index, magnitude in enumerate((0.6, *FULL_HEAD_RANGE[1:]))  # The neck's limit is 0.7 from HOME.
    ]
    angles = {"roll": lambda r: r.roll, "pitch": lambda r: r.pitch}
    return capabilities + [
        Capability(
            "body pose",
            f"Range of body {axis} for ±{BODY_TILT:g} (rad)",
            _make_command_trials(BODY_POSE.start + 1 + index, BODY_TILT),
            partial(_compute_range, get_angle),
            tolerance=0.08,
        )
        for index, (axis, get_angle) in enumerate(angles.items())
    ]


def _compute_upright_fraction(r: Recording) -> float:
    return float(1 - r.fell.mean())


def _make_push_capability(rng: np.random.Generator) -> Capability:
    trials = []
    angles = rng.permutation(PUSH_COUNT) * math.tau / PUSH_COUNT
    for index, speed in enumerate(np.linspace(*PUSH_SPEEDS, PUSH_COUNT).tolist()):
        push = (rng.uniform(1.5, 2.0), speed * math.cos(angles[index]), speed * math.sin(angles[index]))
        script = ((COMMAND_TIME_S, (rng.uniform(0.1, 0.3),)),) if index % 3 else ()
        trials.append(Trial("push", VARIED, push[0] + 1.5, script, push))
    label = "Fraction upright after a {:g}-{:g} m/s push".format(*PUSH_SPEEDS)
    return Capability("push recovery", label, trials, _compute_upright_fraction, tolerance=0.1)


def _make_speed_capability(command: float) -> Capability:
    trials = [Trial("speed", get_robot(index), 5.0, ((COMMAND_TIME_S, (command,)),)) for index in range(4)]
    return Capability(
        "speed",
        f"Forward speed at a command of {command:g} (m/s)",
        trials,
        lambda r: float((r.twist[during(3.0, 5.0)][..., 0].mean(1) * ~r.fell).mean()),
        tolerance=0.05,
    )


def _make_get_up_capability() -> Capability:
    trials = [Trial("get_up", VARIED, 5.5, lying=pose, sprawl=0.3) for pose in LYING * 3]
    return Capability(
        "getting up",
        "Fraction up within 5 s of lying down",
        trials,
        lambda r: float((metrics.is_up(r) & r.live)[during(5.0, 5.5)].all(1).mean()),
        tolerance=0.2,
    )


def _make_hand_back_capability(skill: str, board: RobotdConfig) -> Capability:
    template = make_skill_trial(skill, board, request_time=1.0)
    trials = [replace(template, variation=get_robot(index)) for index in range(HAND_BACK_COUNT)]
    label = f"Fraction upright after {skill}"
    return Capability(
        f"hand-back from {skill}",
        label,
        trials,
        lambda r: float(1 - has_fallen_after_skill(r).mean()),
        0.1,
        skill,
    )


def list_capabilities(slot: str, board: RobotdConfig, installed_skills: Iterable[str]) -> list[Capability]:
    """For the policy in `slot`, which is `walk` or `stand`. The trials are the same at every call."""
    skates = board.policy.on_skates
    capabilities = [
        _make_push_capability(np.random.default_rng(0)),
        _make_speed_capability(0.6 if skates else 0.3),
        *_list_pose_capabilities(),
        _make_get_up_capability(),
        *(_make_hand_back_capability(skill, board) for skill in installed_skills),
    ]
    gait = DEFAULT_GAITS[board.policy.mode]
    return [
        replace(each, trials=[replace(trial, slot=slot, skates=skates, gait=gait) for trial in each.trials])
        for each in capabilities
    ]
