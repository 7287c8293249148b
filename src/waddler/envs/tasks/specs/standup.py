"""The specs of getting up: in the `stand` slot, on feet or on skates, and as part of a gait."""

from dataclasses import replace

import numpy as np

from waddler.board.intents import BODY_POSE
from waddler.configs import NOMINAL, VARIED
from waddler.envs import metrics
from waddler.envs.mdp.reference_motion import STANDING_HEIGHT
from waddler.envs.tasks.specs.common import (
    is_standing,
    make_impact_metrics,
    make_success_metric,
    replicate_trial,
)
from waddler.envs.tasks.specs.walk import LYING, WALK_SPEC
from waddler.envs.trial import Measure, Recording, Spec, Trial, during

SIDES = {"front": "its front", "back": "its back", "right": "its right side", "left": "its left side"}
RISE_TIMEOUT_S = 5.0
LYING_DURATION_S = 6.0
PUSH_TIME_S = 1.0
RESUME_TIME_S = 7.0
KNOCKED_DURATION_S = 9.0
POSES = (
    *((height, 0, 0) for height in (-0.025, -0.012, 0.005)),
    *((0, roll, 0) for roll in (0.26, -0.26)),
    *((0, 0, pitch) for pitch in (0.26, -0.26)),
)
"""Body commands: height in m, roll and pitch in rad."""
POSE_WINDOW = during(2.0, 3.0)


def has_risen(r: Recording) -> np.ndarray:
    return is_standing(r, RISE_TIMEOUT_S, LYING_DURATION_S)


def has_risen_and_walked(r: Recording) -> np.ndarray:
    speed = r.twist[during(KNOCKED_DURATION_S - 1, KNOCKED_DURATION_S)][..., 0].mean(1)
    return is_standing(r, RESUME_TIME_S, KNOCKED_DURATION_S) & (speed > 0.1)


def compute_height_error(r: Recording) -> float:
    return float(
        np.abs(r.height - STANDING_HEIGHT - r.stick[..., BODY_POSE.start])[POSE_WINDOW].mean(1).max()
    )


def compute_tilt_error(r: Recording) -> float:
    errors = np.stack([r.roll, r.pitch], 2) - r.stick[..., BODY_POSE][..., 1:]
    return float(np.abs(errors[POSE_WINDOW]).mean(1).max())


def make_lying_trials(slot: str, repeats: int) -> list[Trial]:
    return [
        trial
        for side, pose in zip(SIDES, LYING, strict=True)
        for trial in replicate_trial(
            Trial(side, NOMINAL, LYING_DURATION_S, lying=pose, sprawl=0.3, slot=slot), repeats
        )
    ]


def _sample_standup_trials(rng: np.random.Generator, repeats: int) -> list[Trial]:
    pose_trials = [
        Trial("pose", robot, 3.0, ((0.5, (*[0.0] * BODY_POSE.start, *pose)),), slot="stand")
        for pose in POSES
        for robot in (NOMINAL, *[VARIED] * repeats)
    ]
    return pose_trials + make_lying_trials("stand", repeats)


def sample_knocked_trials(rng: np.random.Generator, repeats: int) -> list[Trial]:
    """A push of 1 m/s. After a fall, limp-fall takes the robot, poses it and hands it back."""
    script = ((RESUME_TIME_S, (0.2,)),)
    trials = replicate_trial(
        Trial("knocked", NOMINAL, KNOCKED_DURATION_S, script, whole_body=True, falls_past=None), repeats
    )
    pushes = np.exp(2j * np.pi * rng.permutation(len(trials)) / len(trials)).tolist()
    return [
        replace(t, push=(PUSH_TIME_S, push.real, push.imag)) for t, push in zip(trials, pushes, strict=True)
    ]


def _make_recovery_metrics(overall_rate: float, rate_per_side: float) -> tuple[Measure, ...]:
    groups = tuple(SIDES)
    return (
        make_success_metric("rises", "Fraction up within 5 s of lying down", groups, has_risen, overall_rate),
        *(
            make_success_metric(
                f"rises_{side}", f"Fraction up from {label}", (side,), has_risen, rate_per_side
            )
            for side, label in SIDES.items()
        ),
        Measure("rise_time", "Seconds to get up, median", "report", groups, metrics.compute_median_rise_time),
        *make_impact_metrics(groups),
    )


STANDUP_SPEC = Spec(
    _sample_standup_trials,
    (
        metrics.make_fall_count_metric(
            "falls", "Falls while posing, or failed inferences", "safe", (*SIDES, "pose")
        ),
        *metrics.make_servo_load_metrics((*SIDES, "pose")),
        *_make_recovery_metrics(0.95, 0.9),
        Measure(
            "height_error",
            "Body height error, worst (m)",
            "good",
            ("pose",),
            compute_height_error,
            at_most=0.008,
        ),
        Measure(
            "tilt_error",
            "Body roll or pitch error, worst (rad)",
            "good",
            ("pose",),
            compute_tilt_error,
            at_most=0.1,
        ),
    ),
)

ROLLER_STANDUP_SPEC = Spec(
    lambda rng, repeats: [
        replace(t, skates=True, gait="rollers") for t in make_lying_trials("stand", repeats)
    ],
    (
        metrics.make_fall_count_metric("falls", "Failed inferences", "safe", tuple(SIDES)),
        *metrics.make_servo_load_metrics(tuple(SIDES)),
        *_make_recovery_metrics(0.8, 0.8),
    ),
)
"""On skates, the board runs `stand` only after a fall, until the robot has been upright for 1 s."""


def _include_recovery_groups(metric: Measure) -> Measure:
    """The rows that cover the walk's lying trials cover the recovery trials in their place."""
    return replace(metric, groups=(*metric.groups, *SIDES, "knocked")) if "lying" in metric.groups else metric


VELSTAND_SPEC = Spec(
    lambda rng, repeats: [
        *(trial for trial in WALK_SPEC.trials(rng, repeats) if not trial.lying),
        *make_lying_trials("walk", repeats),
        *sample_knocked_trials(rng, repeats),
    ],
    (
        *(_include_recovery_groups(metric) for metric in WALK_SPEC.measures if metric.groups != ("lying",)),
        make_success_metric(
            "walks_on",
            "Fraction that walk on after being knocked over",
            ("knocked",),
            has_risen_and_walked,
            0.95,
        ),
        *_make_recovery_metrics(0.95, 0.9),
    ),
)
