"""A run's metrics as TensorBoard events."""

import contextlib
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.hparams.summary_v2 import hparams_pb
from tensorboard.plugins.text.summary_v2 import text_pb
from torch import nn
from torch.utils.tensorboard import SummaryWriter

from waddler.configs.document import flattened, to_toml
from waddler.errors import WaddlerError
from waddler.train.progress import Progress
from waddler.train.runner import OnPolicyRunner

ITERATIONS_PER_POINT = 8


class TensorBoardLogger:
    """Each point is the mean of several iterations, because single ones are noisy and writing takes time."""

    def __init__(self, run_directory: Path, runner: OnPolicyRunner) -> None:
        self._run_directory = run_directory
        self._runner = runner
        self._pending: defaultdict[str, list[float]] = defaultdict(list)
        self._num_pending_iterations = 0
        self._last_steps = runner.steps
        self._last_time = time.monotonic()

    def __enter__(self) -> Self:
        config = self._runner.config
        hyperparameters = {
            key: value if isinstance(value, int | float) else str(value)
            for key, value in flattened(config).items()
        }
        self._previous_excepthook = threading.excepthook
        threading.excepthook = self._handle_thread_exception
        with self._translate_errors():
            # The purge hides what a killed run logged after its last checkpoint.
            self._writer = SummaryWriter(str(self._run_directory.absolute()), purge_step=self._last_steps + 1)
            file_writer: Any = self._writer.file_writer
            for summary in (hparams_pb(hyperparameters), text_pb("config", f"```\n{to_toml(config)}```")):
                # The plugins return TensorFlow's message class if it is installed.
                message = Summary.FromString(summary.SerializeToString())
                file_writer.add_summary(message, self._last_steps)
            self._writer.flush()
        return self

    def __exit__(self, *_: object) -> None:
        with contextlib.suppress(OSError):
            self._writer.close()
        threading.excepthook = self._previous_excepthook

    def log_progress(self, progress: Progress) -> None:
        for tag, value in progress.figures.items():
            self._pending[tag].append(value)
        self._num_pending_iterations += 1
        if self._num_pending_iterations < ITERATIONS_PER_POINT and not progress.evaluation:
            return
        scalars = {tag: sum(values) / len(values) for tag, values in self._pending.items()}
        scalars |= _compute_layer_statistics("actor", self._runner.actor.network)
        scalars |= _compute_layer_statistics("critic", self._runner.critic.network)
        elapsed = time.monotonic() - self._last_time
        if self._pending:
            iteration_time = elapsed / self._num_pending_iterations
            scalars["time/other"] = iteration_time - scalars["time/collect"] - scalars["time/update"]
            scalars["time/steps_per_second"] = (progress.steps - self._last_steps) / elapsed
        if evaluation := progress.evaluation:
            scalars |= {f"trials/{row.name}": row.value for row in evaluation.rows if row.value is not None}
            scalars["trials/shortfall"] = evaluation.shortfall
        with self._translate_errors():
            for tag, value in scalars.items():
                self._writer.add_scalar(tag, value, progress.steps)
            self._writer.flush()
        self._pending.clear()
        self._num_pending_iterations = 0
        self._last_steps = progress.steps
        self._last_time += elapsed

    def _handle_thread_exception(self, arguments: threading.ExceptHookArgs) -> None:
        """The writer raises its thread's `OSError` again in `flush`, so that thread prints no traceback."""
        is_writer_thread = type(arguments.thread).__module__.startswith("tensorboard.")
        if not (is_writer_thread and issubclass(arguments.exc_type, OSError)):
            self._previous_excepthook(arguments)

    @contextlib.contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise WaddlerError(
                f"cannot write the TensorBoard log in {self._run_directory}: {error.strerror}. "
                "Free some disk space."
            ) from error


def _compute_layer_statistics(name: str, network: nn.Sequential) -> dict[str, float]:
    """The gradients are those of the last minibatch."""
    scalars = {}
    for index, layer in enumerate(module for module in network if isinstance(module, nn.Linear)):
        for kind, values in (("weights", layer.weight), ("gradients", layer.weight.grad)):
            if values is not None:
                magnitudes = values.detach().abs()
                scalars[f"{kind}/{name}_{index}_mean"] = float(magnitudes.mean())
                scalars[f"{kind}/{name}_{index}_max"] = float(magnitudes.max())
    return scalars
