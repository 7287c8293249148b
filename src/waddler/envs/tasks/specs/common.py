"""The trial samplers and metrics that the built-in specs share."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from waddler.configs import NOMINAL, VARIED
from waddler.envs import metrics
from waddler.envs.trial import Measure, Recording, Trial, during

TRIALS_PER_REPEAT = 34
"""The default three repeats then give over 100 randomized robots."""
REQUEST_TIME_S = 2.5
"""When a skill is requested, on feet."""


def replicate_trial(trial: Trial, repeats: int) -> list[Trial]:
    """`trial` on the nominal robot, then on `TRIALS_PER_REPEAT * repeats` randomized ones."""
    return [
        replace(trial, variation=NOMINAL),
        *[replace(trial, variation=VARIED)] * (TRIALS_PER_REPEAT * repeats),
    ]


def add_approach_steps(trials: list[Trial], rng: np.random.Generator) -> list[Trial]:
    """In every second trial, the gait takes a few steps and stops before `REQUEST_TIME_S`."""

    def add_steps(trial: Trial) -> Trial:
        twist = tuple(rng.uniform((-0.15, -0.1, -0.6), (0.2, 0.1, 0.6)).tolist())
        return replace(trial, script=((0.2, twist), (1.0, ())))

    return [add_steps(trial) if index % 2 else trial for index, trial in enumerate(trials)]


def sample_skill_trials(trial: Trial, rng: np.random.Generator, repeats: int) -> list[Trial]:
    """Replicas of `trial`, which enters a skill from the gait, with the whole body colliding."""
    return add_approach_steps(replicate_trial(replace(trial, whole_body=True), repeats), rng)


def is_standing(recording: Recording, start: float, end: float) -> np.ndarray:
    """Per trial: upright at every tick between the two times."""
    return (metrics.is_up(recording) & recording.live)[during(start, end)].all(1)


def make_success_metric(
    name: str,
    label: str,
    groups: tuple[str, ...],
    has_succeeded: Callable[[Recording], np.ndarray],
    at_least: float,
    margin: float = 0.65,
) -> Measure:
    """The fraction of trials that succeed. A fall is a failure."""

    def compute_success_rate(recording: Recording) -> float:
        return metrics.compute_pass_rate(recording, has_succeeded(recording) & ~recording.fell)

    return Measure(
        name, label, "good", groups, compute_success_rate, at_least=at_least, skips_fallen=False, room=margin
    )


def make_upright_metric(groups: tuple[str, ...], at_least: float) -> Measure:
    label = "Fraction that stay upright"
    return Measure(
        "stays_up", label, "safe", groups, metrics.compute_upright_rate, at_least=at_least, skips_fallen=False
    )


def make_impact_metrics(groups: tuple[str, ...]) -> tuple[Measure, ...]:
    """Peak forces and joint speed from the request on. Forces are sampled once per tick."""

    def compute_peak_force(get_force: Callable[[Recording], np.ndarray]) -> Callable[[Recording], float]:
        return lambda r: round(float(np.percentile(metrics.compute_peaks(r, get_force(r)), 95)), 1)

    def compute_peak_speed(r: Recording) -> float:
        return float(metrics.compute_peaks(r, np.abs(r.joint_speeds).max(2)).max())

    label = "Impact force on {}, 95th percentile (N)"
    return (
        Measure(
            "head_blow",
            label.format("the head"),
            "good",
            groups,
            compute_peak_force(lambda r: r.head_force),
            at_most=30.0,
        ),
        Measure(
            "body_blow",
            label.format("the body"),
            "report",
            groups,
            compute_peak_force(lambda r: r.body_force),
        ),
        Measure(
            "foot_blow",
            label.format("a foot"),
            "report",
            groups,
            compute_peak_force(lambda r: r.foot_forces.max(2)),
        ),
        Measure("peak_speed", "Peak joint speed (rad/s)", "report", groups, compute_peak_speed),
    )


def make_skill_metrics(
    group: str, label: str, has_succeeded: Callable[[Recording], np.ndarray], at_least: float
) -> tuple[Measure, ...]:
    """All rows of a skill with one group of trials and one success criterion."""
    groups = (group,)
    return (
        make_upright_metric(groups, at_least),
        *metrics.make_servo_load_metrics(groups),
        make_success_metric("success", label, groups, has_succeeded, at_least),
        *make_impact_metrics(groups),
    )
