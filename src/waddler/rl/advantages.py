"""Generalized advantage estimation (GAE), returns, and advantage normalization. See docs/algorithm.md."""

from typing import NamedTuple

import torch
from torch import Tensor

from waddler.configs import PpoConfig
from waddler.networks.critic import Critic
from waddler.rl.distributed import SINGLE_PROCESS, DistributedContext
from waddler.rl.mixed_precision import autocast_context, to_compute_dtype
from waddler.rl.rollout_storage import RolloutStorage

LOG_ADVANTAGE_SCALE_RANGE = (-2.5, 3.0)
RETURN_STATISTICS_RATE = 0.1
"""The weight of each rollout in the critic's running mean and standard deviation of returns."""


class ValueTargets(NamedTuple):
    """Tensors have one row per sample."""

    critic_inputs: Tensor
    returns: Tensor
    """Standardized by the critic's return statistics."""
    value_weights: Tensor
    """The weight of each sample in the value loss."""
    advantage_scales: Tensor
    """|advantage| over its batch mean: the target of the critic's second output."""
    advantages: Tensor
    """Divided by the predicted scale, then standardized."""
    explained_variance: Tensor
    """A scalar."""


def compute_advantages(
    rewards: Tensor,
    values: Tensor,
    terminated: Tensor,
    valid: Tensor,
    gamma: float,
    gae_lambda: float,
    excluded: Tensor | None = None,
) -> Tensor:
    """GAE over (num_steps, num_envs) tensors. `values` has one more step.

    A truncated episode is followed by its true last state and then an invalid step, so it is bootstrapped
    from that state and the trace stops there. An `excluded` step contributes no TD error, but the trace
    continues through it.
    """
    discount = gamma * ~terminated
    included = valid if excluded is None else valid & ~excluded
    advantages = (rewards + discount * values[1:] - values[:-1]) * included
    trace_decay = discount * gae_lambda * valid
    for step in reversed(range(len(rewards) - 1)):
        advantages[step] += trace_decay[step] * advantages[step + 1]
    return advantages


@torch.no_grad()
def compute_returns(
    critic: Critic,
    rollout: RolloutStorage,
    valid_indices: Tensor,
    config: PpoConfig,
    steps: int,
    distributed: DistributedContext = SINGLE_PROCESS,
) -> ValueTargets:
    """Also updates the critic's normalizer and return statistics. `steps` selects the scheduled values."""
    inputs = critic.canonicalize_mirror(rollout.privileged)
    critic.normalizer.update(inputs[0], distributed.compute_moments)
    inputs = to_compute_dtype(critic.normalizer(inputs))
    with autocast_context():
        values, log_scales = critic(inputs)
    values = critic.return_mean + critic.return_std * values
    gamma = config.interpolate(config.gamma, steps)
    trajectories = (rollout.rewards, values, rollout.terminated, rollout.valid, gamma)

    value_errors = compute_advantages(*trajectories, config.gae_lambda).flatten()
    returns = value_errors + values[:-1].flatten()
    return_std, return_mean = distributed.compute_std_mean(returns[valid_indices])
    critic.return_mean.lerp_(return_mean, RETURN_STATISTICS_RATE)
    critic.return_std.lerp_(return_std + 1e-6, RETURN_STATISTICS_RATE)

    excluded = rollout.disturbance_mask if config.mask_disturbance_steps else None
    actor_lambda = config.interpolate(config.actor_lambda, steps)
    advantages = compute_advantages(*trajectories, actor_lambda, excluded).flatten()
    advantages -= distributed.compute_mean(advantages[valid_indices])
    log_scales = log_scales[:-1].flatten().clamp(*LOG_ADVANTAGE_SCALE_RANGE)
    weights = (-config.advantage_scale_exponent * log_scales).exp()
    scaled = advantages * weights
    scaled_std, scaled_mean = distributed.compute_std_mean(scaled[valid_indices])
    return ValueTargets(
        critic_inputs=inputs.flatten(0, 1),
        returns=(returns - critic.return_mean) / critic.return_std,
        value_weights=weights / distributed.compute_mean(weights),
        advantage_scales=advantages.abs()
        / (distributed.compute_mean(advantages[valid_indices].abs()) + 1e-9),
        advantages=(scaled - scaled_mean) / (scaled_std + 1e-6),
        explained_variance=1
        - (distributed.compute_std_mean(value_errors[valid_indices])[0] / return_std) ** 2,
    )
