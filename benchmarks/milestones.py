"""Finding the first of a run's snapshots to reach each milestone. Every contender is evaluated alike."""

import json
import time
from pathlib import Path
from typing import Any

import numpy as np

from waddler.configs import NOMINAL, VARIED
from waddler.envs import metrics
from waddler.envs.tasks.specs.walk import WALK_SPEC, make_constant_command_trial
from waddler.evaluate import Bench, evaluate, run_trials
from waddler.evaluate.verdict import score
from waddler.train.checkpoint_evaluator import CONFIRMATION_REPEATS, SCREENING_REPEATS

MILESTONES = ("first_walk", "tracking", "spec")
TRACKING_ROWS = ("falls", "speed_error", "worst_speed", "turn_error", "worst_turn")


def is_walking(policy: Path, bench: Bench, seed: int) -> bool:
    """Half of a 0.3 m/s command and no fall, on the nominal robot and on three varied ones."""
    trials = [
        make_constant_command_trial("track", robot, (0.3,)) for robot in (NOMINAL, VARIED, VARIED, VARIED)
    ]
    recording = run_trials(policy, trials, bench, seed)
    return not recording.fell.any() and bool(metrics.compute_mean_twist(recording)[:, 0].min() >= 0.15)


def evaluate_tracking(policy: Path, bench: Bench, seed: int) -> tuple[bool, dict[str, float | None]]:
    """The spec's two error rows with no fall in their trials; and the metrics."""
    trials = WALK_SPEC.trials(np.random.default_rng(seed), SCREENING_REPEATS)
    recording = run_trials(policy, [trial for trial in trials if trial.group == "track"], bench, seed)
    rows = score(recording, [measure for measure in WALK_SPEC.measures if measure.name in TRACKING_ROWS])
    return all(row.passed for row in rows), {row.name: row.value for row in rows}


def meets_spec(policy: Path, bench: Bench, seed: int) -> bool:
    sizes = enumerate((SCREENING_REPEATS, CONFIRMATION_REPEATS))
    return all(evaluate(policy, bench=bench, seed=seed + k, repeats=size).meets_spec for k, size in sizes)


def evaluate_run(directory: Path, bench: Bench) -> dict[str, Any]:
    """A milestone's time is that of its snapshot plus that of the one test which it passed."""
    snapshots = [json.loads(line) for line in (directory / "snapshots.jsonl").read_text().splitlines()]
    result: dict[str, Any] = dict.fromkeys(MILESTONES)
    is_self_evaluated = "confirmed" in snapshots[-1]
    for snapshot in snapshots:
        policy, seed = directory / f"{snapshot['steps']}.onnx", snapshot["steps"]
        tests = (is_walking, lambda *args: evaluate_tracking(*args)[0], meets_spec)[
            : 2 if is_self_evaluated else 3
        ]
        for milestone, test in zip(MILESTONES, tests, strict=False):
            start_time = time.perf_counter()
            if result[milestone] is None and test(policy, bench, seed):
                result[milestone] = {
                    "steps": seed,
                    "seconds": snapshot["seconds"] + time.perf_counter() - start_time,
                }
            if result[milestone] is None:
                break
    end = {key: snapshots[-1][key] for key in ("steps", "seconds")}
    if snapshots[-1].get("confirmed"):
        result["spec"] = end
        result["tracking"] = result["tracking"] or end
    return result | {"end": end | evaluate_tracking(policy, bench, 0)[1]}
