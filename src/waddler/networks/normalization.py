"""Observation normalization by running mean and variance."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

OBSERVATION_CLIP = 10.0
"""The largest magnitude of a normalized value."""
STD_EPSILON = 0.03

Moments = tuple[Tensor | int, Tensor, Tensor]
"""The sample count, and the mean and the variance of each column."""
MomentsFunction = Callable[[Tensor], Moments]


def compute_moments(samples: Tensor) -> Moments:
    mean = samples.mean(0)
    return len(samples), mean, (samples - mean).square_().mean(0)


class EmpiricalNormalization(nn.Module):
    """Standardizes each column by the statistics of all samples so far, and clips the result."""

    mean: Tensor
    variance: Tensor
    count: Tensor
    update_mask: Tensor

    def __init__(self, size: int, fixed_scales: dict[int, float] | None = None) -> None:
        """Columns in `fixed_scales` are never updated, because a command curriculum would rescale them."""
        super().__init__()
        self.register_buffer("mean", torch.zeros(size))
        self.register_buffer("variance", torch.ones(size))
        self.register_buffer("count", torch.zeros((), dtype=torch.int64))
        self.register_buffer("update_mask", torch.ones(size), persistent=False)
        for column, scale in (fixed_scales or {}).items():
            self.variance[column] = scale**2
            self.update_mask[column] = 0.0

    @torch.no_grad()
    def update(self, samples: Tensor, moments_function: MomentsFunction = compute_moments) -> None:
        """In distributed training, `moments_function` includes the samples of the other ranks."""
        count, mean, variance = moments_function(samples)
        self.count += count
        rate = self.update_mask * count / self.count
        delta = mean - self.mean
        self.variance.lerp_(variance + (1 - rate) * delta.square(), rate)
        self.mean += rate * delta

    def forward(self, inputs: Tensor) -> Tensor:
        standardized = (inputs - self.mean) / (self.variance.sqrt() + STD_EPSILON)
        return standardized.clamp(-OBSERVATION_CLIP, OBSERVATION_CLIP)
