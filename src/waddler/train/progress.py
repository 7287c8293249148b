"""What a training run reports to its caller."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from waddler.evaluate import Evaluation
from waddler.networks.checkpoint import Checkpoint


@dataclass(frozen=True)
class Progress:
    """The state of a run after an iteration, or when it resumes."""

    run_directory: Path
    steps: int
    seconds: float
    figures: dict[str, float]
    """The iteration's metrics by TensorBoard tag. Empty when a run resumes."""
    evaluation: Evaluation | None
    """Of this iteration's policy, if it was evaluated."""
    checkpoint: Callable[[], Checkpoint]
    """Creates a checkpoint of the current networks."""
    note: str = ""
    """Messages for the user, one per line."""


@dataclass(frozen=True)
class Result:
    policy: Path
    """The best policy of the run."""
    evaluation: Evaluation
    meets_spec: bool
    """It passed two evaluations with different seeds."""
    ended_by: str
    """`spec`, `minutes`, `steps` or `interrupt`."""
    steps: int
    seconds: float
    """Summed over resumes, like `steps`."""
    diverged: int
    """The number of simulations that diverged."""


ProgressCallback = Callable[[Progress], None]
