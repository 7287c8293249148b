"""Periodic evaluation of the exported file, which selects the best checkpoint and can end the run."""

import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from waddler.configs import Config
from waddler.deploy_check import Model
from waddler.evaluate import Deployment, Evaluation, write_page
from waddler.export import export_checkpoint
from waddler.export.policy import ExportedPolicy
from waddler.networks.checkpoint import Checkpoint, checkpoint_path

SCREENING_REPEATS = 1
CONFIRMATION_REPEATS = 5
REPORT_FILE = "report.html"
MANY_FAILED_METRICS = 3
"""With this many failed metrics, early in a run, the interval to the next evaluation is doubled."""


def evaluate_policy(model: Model, config: Config, seed: int, repeats: int) -> Evaluation:
    """Run the task's trials on the robot, and with the board settings, that `config` trains for."""
    return Deployment.from_config(model, config).evaluate(seed=seed, repeats=repeats)


@dataclass(frozen=True)
class CheckpointScore:
    policy: ExportedPolicy
    evaluation: Evaluation
    confirmed: bool
    """The policy met the spec in the screening trials, and again in the larger confirmation set."""
    total_violation: float
    """In the screening trials, so that only results of equal sample size are compared."""

    @property
    def ends_run(self) -> bool:
        return self.confirmed and self.evaluation.passes_with_margin

    def is_at_least_as_good_as(self, other: "CheckpointScore") -> bool:
        key, other_key = ((not x.ends_run, not x.confirmed, x.total_violation) for x in (self, other))
        return key <= other_key


class CheckpointEvaluator:
    """Each evaluation has its own seed, so that no policy is selected for fitting one set of trials."""

    def __init__(self, config: Config, run_directory: Path) -> None:
        self._config = config
        self._run_directory = run_directory
        self._interval_steps = config.ppo.scale_schedule(config.eval_interval_steps)
        self._schedule_steps = config.ppo.scale_schedule(config.ppo.schedule_steps)
        self.next_eval_step = self._interval_steps
        self.last_eval_step = 0
        """Of the last scheduled evaluation."""
        self.best: CheckpointScore | None = None
        """The policy that the run directory holds."""
        self._scheduled_best: CheckpointScore | None = None

    def evaluate(self, checkpoint: Checkpoint) -> Evaluation:
        """Evaluate `checkpoint`, and write it as the run's policy if it is the best so far.

        An unscheduled evaluation, at a stop, leaves `state_dict` unchanged unless it ends the run. So a
        resumed run selects the same policy as one that never stopped.
        """
        score = self._compute_score(export_checkpoint(checkpoint.make_compact()))
        steps, previous = checkpoint.steps, self._scheduled_best
        best = score if previous is None or score.is_at_least_as_good_as(previous) else previous
        if steps >= self.next_eval_step or score.ends_run:
            is_early = steps < self._schedule_steps / 2
            is_far_from_spec = is_early and len(score.evaluation.missed) >= MANY_FAILED_METRICS
            self._scheduled_best = best
            self.last_eval_step = steps
            self.next_eval_step = steps + self._interval_steps * (2 if is_far_from_spec else 1)
        if best is not self.best:
            self._write_policy(best)
        return score.evaluation

    def _compute_score(self, exported: ExportedPolicy) -> CheckpointScore:
        model = exported.model()
        seed = ((self._config.seed + 1) << 41) + 2 * exported.checkpoint.steps
        evaluation = screening = evaluate_policy(model, self._config, seed, SCREENING_REPEATS)
        if screening.meets_spec:
            evaluation = evaluate_policy(model, self._config, seed + 1, CONFIRMATION_REPEATS)
        return CheckpointScore(exported, evaluation, evaluation.meets_spec, screening.shortfall)

    def _write_policy(self, score: CheckpointScore) -> None:
        directory = self._run_directory
        exported = score.policy
        # After a resume, the evaluated graph is in a file whose metadata has other budgets.
        summary = score.evaluation.as_json() | {"meets_spec": score.confirmed, "sha256": exported.sha256}
        del summary["tracking"]
        exported.checkpoint.save(checkpoint_path(directory, "best"))
        exported.write_with_manifest(directory, summary)
        # A restored evaluation has no traces, so its report would have no charts.
        if score.evaluation.traces or not (directory / REPORT_FILE).exists():
            write_page(directory / REPORT_FILE, {directory.name: score.evaluation})
        self.best = score

    def state_dict(self) -> dict[str, Any]:
        score = self._scheduled_best
        best = score and {
            "checkpoint": score.policy.checkpoint.to_dict(),
            "evaluation": json.dumps(score.evaluation.as_json()),
            "confirmed": score.confirmed,
            "total_violation": score.total_violation,
            "graph_sha256": score.policy.compute_graph_sha256(),
        }
        return {"next_eval_step": self.next_eval_step, "last_eval_step": self.last_eval_step, "best": best}

    def load_state_dict(self, state: dict[str, Any], input_hashes: dict[str, str]) -> None:
        """Also rewrites the best policy's files, in case the run was killed while it wrote them.

        That policy is evaluated again if `input_hashes` or its exported graph differ from the stored ones.
        """
        self.next_eval_step = state["next_eval_step"]
        self.last_eval_step = state["last_eval_step"]
        if not (best := state["best"]):
            return
        stored = Checkpoint.from_dict(best["checkpoint"])
        exported = export_checkpoint(replace(stored, config=self._config, input_hashes=input_hashes))
        if stored.input_hashes == input_hashes and best["graph_sha256"] == exported.compute_graph_sha256():
            evaluation = Evaluation.from_json(json.loads(best["evaluation"]))
            score = CheckpointScore(exported, evaluation, best["confirmed"], best["total_violation"])
        else:
            score = self._compute_score(exported)
        self._scheduled_best = score
        self._write_policy(score)
