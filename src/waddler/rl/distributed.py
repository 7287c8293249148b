"""Collective operations for data-parallel training. In a single process, none of them communicates."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor

from waddler.errors import WaddlerError
from waddler.networks.normalization import Moments, compute_moments
from waddler.sim.backends.graph_breaks import between_graphs

T = TypeVar("T")


@dataclass(frozen=True)
class DistributedContext:
    """Every rank must make the same calls in the same order."""

    rank: int = 0
    world_size: int = 1
    local_rank: int = 0
    local_world_size: int = 1
    launch_id: str = ""
    """Identifies the torchrun command, and stays the same when it restarts its workers."""
    process_group: Any = None
    """The group that carries tensors. None means the default group."""

    @property
    def is_main_process(self) -> bool:
        return self.rank == 0

    def get_local_num_envs(self, num_envs: int) -> int:
        return len(range(self.rank, num_envs, self.world_size))

    def get_local_seed(self, seed: int) -> int:
        """Rank 0 uses `seed` itself, as a single process does."""
        if self.is_main_process:
            return seed
        return int(np.random.SeedSequence([seed, self.rank]).generate_state(1)[0])

    def with_new_group(self, device: torch.device) -> "DistributedContext":
        """For tensors on `device`. Each thread needs its own group, since their calls are unordered."""
        if self.world_size == 1:
            return self
        with _translate_errors():
            return replace(
                self, process_group=dist.new_group(backend="nccl" if device.type == "cuda" else "gloo")
            )

    def run_on_rank_zero(self, function: Callable[[], T]) -> T:
        """Every rank gets the result of `function`, or its `WaddlerError`."""
        if self.world_size == 1:
            return function()
        result: list[Any] = [None]
        if self.is_main_process:
            try:
                result = [function()]
            except WaddlerError as error:
                result = [error]
        with _translate_errors():
            dist.broadcast_object_list(result, 0)
        if isinstance(result[0], WaddlerError):
            raise result[0]
        return result[0]

    def all_gather(self, value: T) -> list[T]:
        """The value of every rank, in rank order."""
        values = [value] * self.world_size
        if self.world_size > 1:
            with _translate_errors():
                dist.all_gather_object(values, value)
        return values

    @torch.no_grad()
    def broadcast_tensors(self, tensors: Iterable[Tensor]) -> None:
        """Overwrite `tensors` with those of rank 0."""
        if self.world_size > 1:
            tensors = list(tensors)
            flat = torch.cat([tensor.flatten().double() for tensor in tensors])
            with _translate_errors():
                dist.broadcast(flat, 0, self.process_group)
            _unflatten_into(flat, tensors)

    @torch.no_grad()
    def all_reduce_mean(self, tensors: list[Tensor], weight: int) -> Tensor | int:
        """Replace each tensor by its weighted mean over the ranks. Returns the sum of the weights."""
        if self.world_size == 1:
            return weight
        flat = torch.cat([*(tensor.flatten() for tensor in tensors), tensors[0].new_ones(1)]) * weight
        between_graphs(lambda: self._all_reduce_sum(flat))
        _unflatten_into(flat[:-1] / flat[-1], tensors)
        return flat[-1].long()

    def _all_reduce_sum(self, tensor: Tensor) -> None:
        with _translate_errors():
            dist.all_reduce(tensor, group=self.process_group)

    def compute_mean(self, samples: Tensor) -> Tensor:
        """Over the samples of all ranks, as are `compute_moments` and `compute_std_mean`."""
        mean = samples.mean(0)
        self.all_reduce_mean([mean], len(samples))
        return mean

    def compute_moments(self, samples: Tensor) -> Moments:
        if self.world_size == 1:
            return compute_moments(samples)
        mean = samples.double().mean(0)
        mean_square = samples.double().square().mean(0)
        count = self.all_reduce_mean([mean, mean_square], len(samples))
        return count, mean.float(), (mean_square - mean.square()).clamp(min=0).float()

    def compute_std_mean(self, samples: Tensor) -> tuple[Tensor, Tensor]:
        if self.world_size == 1:
            return torch.std_mean(samples) if samples.ndim == 1 else (samples.std(0), samples.mean(0))
        count, mean, variance = self.compute_moments(samples)
        return (variance * count / (count - 1)).sqrt(), mean


SINGLE_PROCESS = DistributedContext()


def _unflatten_into(flat: Tensor, tensors: list[Tensor]) -> None:
    parts = flat.split([tensor.numel() for tensor in tensors])
    torch._foreach_copy_(tensors, [part.view_as(tensor) for part, tensor in zip(parts, tensors, strict=True)])


@contextmanager
def _translate_errors() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        cause = str(error).splitlines()[0].rpartition("] ")[2].partition(". ")[0]
        raise WaddlerError(f"lost the connection to another worker ({cause}). See its output.") from error
