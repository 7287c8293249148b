"""The formulas of PPO's losses and of its adaptive learning rate. See docs/algorithm.md."""

import math

import torch
from torch import Tensor

LEARNING_RATE_RANGE = (1e-5, 1e-2)
LEARNING_RATE_FACTOR_RANGE = (1 / 1.5, 1.2)


def compute_surrogate_objective(ratio: Tensor, advantages: Tensor, clip_range: float) -> Tensor:
    """PPO's clipped surrogate objective, to be maximized."""
    return torch.minimum(ratio * advantages, ratio.clamp(1 - clip_range, 1 + clip_range) * advantages).mean()


def compute_log_prob(sample: Tensor, mean: Tensor, std: Tensor) -> Tensor:
    """The log density of a diagonal Gaussian, up to a constant."""
    return -0.5 * ((sample - mean) / std).square().sum(-1) - std.log().sum()


def compute_gaussian_kl(old_mean: Tensor, old_std: Tensor, mean: Tensor, std: Tensor) -> Tensor:
    """The KL divergence from the old diagonal Gaussians to the new, averaged over the rows."""
    quadratic_term = (old_std.square() + (old_mean - mean).square().mean(0)) / (2 * std.square())
    return ((std / old_std).log() + quadratic_term - 0.5).sum()


def compute_scale_loss(log_scale: Tensor, magnitude: Tensor) -> Tensor:
    """The negative log-likelihood of an exponential distribution, minimal at the mean of `magnitude`."""
    return log_scale + magnitude * (-log_scale).exp()


def adapt_learning_rate(learning_rate: float, kl: float, target_kl: float) -> float:
    """The next learning rate, which moves `kl` toward `target_kl`."""
    min_factor, max_factor = LEARNING_RATE_FACTOR_RANGE
    factor = (target_kl / max(kl, 1e-9)) ** 0.25 if math.isfinite(kl) else min_factor
    learning_rate *= min(max(factor, min_factor), max_factor)
    return min(max(learning_rate, LEARNING_RATE_RANGE[0]), LEARNING_RATE_RANGE[1])
