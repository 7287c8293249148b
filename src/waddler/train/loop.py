"""The training loop: iterate, and save, evaluate, report and stop as each becomes due."""

import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from waddler.evaluate import Evaluation
from waddler.networks.checkpoint import Checkpoint
from waddler.policies import POLICY_FILE
from waddler.train.checkpoint_evaluator import CheckpointEvaluator
from waddler.train.interrupt import catch_stop_request
from waddler.train.logger import TensorBoardLogger
from waddler.train.progress import Progress, ProgressCallback, Result
from waddler.train.run_directory import save_latest_checkpoint, save_task_file_copy
from waddler.train.runner import OnPolicyRunner


class DueActions(NamedTuple):
    stop_reason: str
    """The budget that is spent, or `interrupt`. Empty if there is none."""
    evaluate: bool
    save: bool


class TrainingLoop:
    """Every rank has one. That of rank 0 owns the clock, the evaluator and the files, and decides for all."""

    def __init__(
        self, runner: OnPolicyRunner, run_directory: Path, input_hashes: dict[str, str], start_time: float
    ) -> None:
        self.runner = runner
        self.config = runner.config
        self.run_directory = run_directory
        self.distributed = runner.distributed
        self.notes = [runner.device.reason]
        """Messages for the next `Progress`."""
        if (world_size := self.distributed.world_size) > 1:
            self.notes.append(f"{world_size} workers share {self.config.ppo.num_envs} environments.")
        self._input_hashes = input_hashes
        self._evaluator = CheckpointEvaluator(self.config, run_directory)
        self._start_time = start_time
        self._last_save_time = start_time
        self._seconds_before_resume = 0.0

    @property
    def seconds(self) -> float:
        return self._seconds_before_resume + time.monotonic() - self._start_time

    def restore(self, checkpoint: Checkpoint, restore_envs: bool) -> None:
        if not self.runner.restore(checkpoint, restore_envs):
            self.notes.append("Training continues from the checkpoint, with new episodes.")
        state = checkpoint.resume_state
        self.distributed.run_on_rank_zero(
            lambda: self._evaluator.load_state_dict(state["evaluator"], self._input_hashes)
        )
        self._seconds_before_resume = state["seconds"]

    def run(self, callback: ProgressCallback, prepare: Callable[[], tuple[dict[str, float], bool]]) -> Result:
        """`prepare` runs first, with Ctrl-C deferred. It returns metrics, and whether it was interrupted."""
        logger = TensorBoardLogger(self.run_directory, self.runner)
        with catch_stop_request() as stop_requested, ExitStack() as stack:

            def open_outputs() -> None:
                save_task_file_copy(self.run_directory, self.config)
                stack.enter_context(logger)

            self.distributed.run_on_rank_zero(open_outputs)
            metrics, was_interrupted = prepare()
            if was_interrupted:
                stop_requested.set()
            callbacks = (logger.log_progress, callback)
            while not (result := self._finish_iteration(metrics, stop_requested.is_set(), callbacks)):
                metrics = self.runner.run_iteration()
            return result

    def make_progress(self, metrics: dict[str, float], evaluation: Evaluation | None) -> Progress:
        note = "\n".join(dict.fromkeys(filter(None, self.notes)))
        self.notes = []
        return Progress(
            self.run_directory,
            self.runner.steps,
            self.seconds,
            metrics,
            evaluation,
            self._make_checkpoint,
            note,
        )

    def _make_checkpoint(self) -> Checkpoint:
        return replace(self.runner.make_checkpoint(), input_hashes=self._input_hashes)

    def _save_checkpoint(self) -> None:
        resume_state = {
            "runner": self.runner.gather_resume_state(),
            "evaluator": self._evaluator.state_dict(),
            "seconds": self.seconds,
        }
        self.distributed.run_on_rank_zero(
            lambda: save_latest_checkpoint(
                self.run_directory, replace(self._make_checkpoint(), resume_state=resume_state)
            )
        )
        self._last_save_time = time.monotonic()

    def _finish_iteration(
        self, metrics: dict[str, float], interrupted: bool, callbacks: tuple[ProgressCallback, ...]
    ) -> Result | None:
        """Returns the result if the run ends here."""
        runner, distributed = self.runner, self.distributed
        local_status = (interrupted, runner.env.diverged, runner.collect_warnings())
        interrupts, diverged_counts, warnings = zip(*distributed.all_gather(local_status), strict=True)
        self.notes += chain(*warnings)
        due = distributed.run_on_rank_zero(lambda: self._get_due_actions(any(interrupts)))
        evaluation = None
        if due.evaluate or due.save:
            self._save_checkpoint()
        if due.evaluate:
            evaluation = distributed.run_on_rank_zero(
                lambda: self._evaluator.evaluate(self._make_checkpoint())
            )
            self._save_checkpoint()

        def report() -> Result | None:
            progress = self.make_progress(metrics, evaluation)
            for callback in callbacks:
                callback(progress)
            return self._get_result(due.stop_reason, sum(diverged_counts))

        return distributed.run_on_rank_zero(report)

    def _get_due_actions(self, interrupted: bool) -> DueActions:
        config, steps, now = self.config, self.runner.steps, time.monotonic()
        stop_conditions = {
            "interrupt": interrupted,
            "steps": 0 < config.steps <= steps,
            "minutes": 0 < config.minutes * 60 <= now - self._start_time,
        }
        stop_reason = next((reason for reason, holds in stop_conditions.items() if holds), "")
        needs_final_evaluation = bool(stop_reason) and steps > self._evaluator.last_eval_step
        return DueActions(
            stop_reason,
            evaluate=steps >= self._evaluator.next_eval_step or needs_final_evaluation,
            save=now - self._last_save_time >= config.save_interval_s,
        )

    def _get_result(self, stop_reason: str, num_diverged: int) -> Result | None:
        best = self._evaluator.best
        if best and best.ends_run and self.config.stop:
            stop_reason = "spec"
        if not stop_reason:
            return None
        assert best
        return Result(
            policy=self.run_directory / POLICY_FILE,
            evaluation=best.evaluation,
            meets_spec=best.confirmed,
            ended_by=stop_reason,
            steps=self.runner.steps,
            seconds=self.seconds,
            diverged=num_diverged,
        )
