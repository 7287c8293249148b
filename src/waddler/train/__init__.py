"""Training runs: the loop, checkpoint evaluation, the run directory, warm start and logging."""

from waddler.train.progress import Progress, Result
from waddler.train.run import resume, train

__all__ = ["Progress", "Result", "resume", "train"]
