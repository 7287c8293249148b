"""Running a spec: its trials, its rows, and the worst trial of each missed row."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from waddler.deploy_check import Model
from waddler.envs.trial import Measure, Recording, Spec, Trial, concatenate_recordings
from waddler.evaluate.runner import Bench, disable_action_filter, run_trials
from waddler.evaluate.traces import Traces, extract_traces
from waddler.evaluate.verdict import Row, Tracking, find_worst_trial, score

REPEATS = 3
"""The default number of randomized robots per command, besides the nominal one."""
MAX_RATE_TRIALS = 192
"""No further trials are run for a failure rate that is computed from this many."""
DECISION_Z_SCORE = 2.2
"""A failure rate this many standard errors from its limit is decided."""


@dataclass(frozen=True)
class SpecResult:
    trials: list[Trial]
    rows: list[Row]
    traces: Traces
    worst_recordings: dict[str, Recording]
    """By the name of each missed row, the recording of its worst trial."""


def run_spec(
    model: Model, spec: Spec, bench: Bench, rng: np.random.Generator, seed: int, repeats: int
) -> SpecResult:
    bench = disable_action_filter(bench) if spec.unfiltered else bench
    return _summarize_recording(run_trials(model, spec.trials(rng, repeats), bench, seed), spec.measures)


def run_safety_spec(model: Model, spec: Spec, bench: Bench, seed: int, repeats: int) -> SpecResult:
    """A sequential test: while a Safe rate is too close to its limit to decide, its groups run again."""
    rng = np.random.default_rng([seed, 2])
    rates = [metric for metric in spec.measures if metric.is_failure_rate and metric.verdict == "safe"]
    recording = run_trials(model, spec.trials(rng, repeats), bench, int(rng.integers(2**62)))
    while groups := find_undecided_groups(recording, rates):
        trials = [trial for trial in spec.trials(rng, REPEATS) if trial.group in groups]
        recording = concatenate_recordings(
            [recording, run_trials(model, trials, bench, int(rng.integers(2**62)))]
        )
    return _summarize_recording(recording, spec.measures)


def find_undecided_groups(recording: Recording, rates: Sequence[Measure]) -> set[str]:
    """The groups that need more trials. There are none once any rate is decidedly over its limit."""
    groups: set[str] = set()
    for metric, row in zip(rates, score(recording, rates), strict=True):
        if not row.value or not row.at_most:
            continue
        trial_count = sum(trial.group in metric.groups for trial in recording.trials)
        z_score = (row.value - row.at_most) / math.sqrt(row.at_most * (1 - row.at_most) / trial_count)
        if z_score >= 1.5 * DECISION_Z_SCORE:  # The binomial distribution is skewed toward high counts.
            return set()
        if z_score > -DECISION_Z_SCORE and trial_count < MAX_RATE_TRIALS:
            groups.update(metric.groups)
    return groups


def _summarize_recording(recording: Recording, metrics: Sequence[Measure]) -> SpecResult:
    rows = []
    worst_recordings = {}
    for metric, row in zip(metrics, score(recording, metrics), strict=True):
        if not row.passed and (worst := find_worst_trial(recording, metric)):
            row = replace(row, worst_trial=worst[0])
            worst_recordings[row.name] = worst[1]
        rows.append(row)
    return SpecResult(list(recording.trials), rows, extract_traces(recording), worst_recordings)


def get_tracking(traces: Traces) -> tuple[Tracking, ...]:
    """The tracking trials of the nominal robot."""
    commanded = traces.commanded[traces.nominal].astype(float).round(3).tolist()
    achieved = traces.achieved[traces.nominal].astype(float).round(3).tolist()
    return tuple(
        Tracking(command, None if math.isnan(twist[0]) else twist)
        for command, twist in zip(commanded, achieved, strict=True)
    )
