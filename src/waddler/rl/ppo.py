"""Proximal policy optimization. docs/algorithm.md has the formulas."""

import copy
import math
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from waddler.configs import PpoConfig
from waddler.errors import WaddlerError
from waddler.networks.actor import Actor
from waddler.networks.critic import Critic
from waddler.rl.advantages import ValueTargets, compute_returns
from waddler.rl.distributed import SINGLE_PROCESS, DistributedContext
from waddler.rl.losses import (
    adapt_learning_rate,
    compute_gaussian_kl,
    compute_log_prob,
    compute_scale_loss,
    compute_surrogate_objective,
)
from waddler.rl.mixed_precision import autocast_context
from waddler.rl.rollout_storage import RolloutStorage
from waddler.rl.soap import BETAS, Soap
from waddler.sim.backends.cpu import torch_threads

SCALE_LOSS_COEF = 0.02
MAX_LOG_RATIO = 5


@dataclass
class UpdateBatch:
    """The input of one update. Sample indices refer to the rollout flattened over steps and environments."""

    rollout: RolloutStorage
    valid_indices: Tensor
    minibatches: Tensor
    """One row of sample indices per gradient step."""
    env_minibatches: Tensor | None
    """For a recurrent actor, one row of environment indices per gradient step."""
    steps: int
    """Environment steps before the rollout, which select the scheduled values."""


class PPO:
    soap_type: type[Soap] = Soap

    def __init__(
        self,
        actor: Actor,
        critic: Critic,
        config: PpoConfig,
        estimator_target_indices: list[int],
        num_threads: int,
        distributed: DistributedContext = SINGLE_PROCESS,
    ) -> None:
        """`estimator_target_indices` are the privileged columns that the state estimator predicts."""
        self.actor = actor
        self.critic = critic
        self.config = config
        self.device = actor.log_std.device
        self.ema_actor = copy.deepcopy(actor).requires_grad_(False)
        """The exponential moving average of the actor, which is the policy that is exported."""
        self.state_estimator = nn.Linear(actor.hidden_size, len(estimator_target_indices), device=self.device)
        """An auxiliary head on the actor's last hidden layer."""
        self._estimator_targets = torch.tensor(
            estimator_target_indices, dtype=torch.int64, device=self.device
        )
        actor_parameters = [*actor.parameters(), *self.state_estimator.parameters()]
        self.actor_optimizer = self._build_optimizer(actor_parameters, config.learning_rate)
        self.critic_optimizer = self._build_optimizer(critic.parameters(), config.critic_learning_rate)
        self._num_threads = num_threads
        self._critic_executor = ThreadPoolExecutor(1)
        self._distributed = distributed.with_new_group(self.device)
        self._critic_distributed = self._get_critic_context()

    def _build_optimizer(self, parameters: Iterable[nn.Parameter], learning_rate: float) -> Optimizer:
        optimizer_type = self.soap_type if self.config.optimizer == "soap" else torch.optim.Adam
        return optimizer_type(parameters, learning_rate, BETAS)

    def _get_critic_context(self) -> DistributedContext:
        """The critic is updated on another thread, which needs its own process group."""
        return self._distributed.with_new_group(self.device)

    def _get_stateful_parts(self) -> dict[str, nn.Module | Optimizer]:
        return {
            "actor": self.actor,
            "critic": self.critic,
            "state_estimator": self.state_estimator,
            "actor_optimizer": self.actor_optimizer,
            "critic_optimizer": self.critic_optimizer,
        }

    def state_dict(self) -> dict[str, Any]:
        return {name: part.state_dict() for name, part in self._get_stateful_parts().items()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, part in self._get_stateful_parts().items():
            part.load_state_dict(state[name])

    def broadcast_parameters(self) -> None:
        """Copy rank 0's weights. Equal gradients keep the ranks equal only on identical processors."""
        modules = (self.actor, self.critic, self.state_estimator)
        self._distributed.broadcast_tensors(x for module in modules for x in module.state_dict().values())

    def collect_warnings(self) -> list[str]:
        """Messages for the user since the last call."""
        return []

    def update(
        self, rollout: RolloutStorage, steps: int, num_samples: int, freeze_actor: bool = False
    ) -> dict[str, float]:
        """One PPO update. Returns metrics.

        `num_samples` counts the rollouts of all ranks, and `steps` the environment steps before them. With
        `freeze_actor`, the actor's optimizer updates its statistics but not the weights.
        """
        config = self.config
        actor_group = self.actor_optimizer.param_groups[0]
        if freeze_actor:
            actor_group["lr"] = 0.0
        # Networks this small gain little from intra-op threads, so actor and critic get half each.
        with torch_threads(max(1, min(self._num_threads // 2, 4))):
            kl, clip_fraction, explained_variance = self._optimize(
                self._sample_batch(rollout, steps)
            ).tolist()

        adapted = adapt_learning_rate(actor_group["lr"], kl, config.interpolate(config.target_kl, steps))
        actor_group["lr"] = config.learning_rate if freeze_actor else adapted
        self.actor.log_std.data.clamp_(max=math.log(config.interpolate(config.max_action_std, steps)))
        self.actor.update_normalizer(rollout.features[0], self._distributed.compute_moments)
        self.broadcast_parameters()
        self._update_ema(min(1.0, num_samples / max(1.0, config.ema_fraction * steps)))
        return {
            "kl": kl,
            "learning_rate": 0.0 if freeze_actor else adapted,
            "clip_share": clip_fraction,
            "explained_variance": explained_variance,
            "exploration": float(rollout.std.mean()),
        }

    def _update_ema(self, weight: float) -> None:
        pairs = zip(self.ema_actor.state_dict().values(), self.actor.state_dict().values(), strict=True)
        for average, current in pairs:
            average.copy_(average.lerp(current, weight) if average.is_floating_point() else current)

    def _sample_batch(self, rollout: RolloutStorage, steps: int) -> UpdateBatch:
        config = self.config
        valid_indices = self._select_samples(rollout.valid)
        minibatches = sample_minibatches(valid_indices, config.num_minibatches, config.num_epochs)
        env_minibatches = None
        if self.actor.encoder:
            num_envs = rollout.valid.shape[1]
            num_minibatches = min(config.num_minibatches, *self._distributed.all_gather(num_envs))
            env_indices = torch.arange(num_envs, device=self.device)
            env_minibatches = sample_minibatches(env_indices, num_minibatches, config.num_epochs)
        rollout = replace(rollout, term_names=(), term_means=rollout.term_means[:0])
        return UpdateBatch(rollout, valid_indices, minibatches, env_minibatches, steps)

    def _select_samples(self, valid: Tensor) -> Tensor:
        indices = valid.flatten().nonzero()[:, 0]
        if len(indices) < 2 * self.config.num_minibatches:
            raise WaddlerError("nearly every simulation diverges. Check the model, or raise --decimation.")
        return indices

    def _optimize(self, batch: UpdateBatch) -> Tensor:
        """Returns the KL divergence, the fraction of clipped ratios and the explained variance."""
        targets = compute_returns(
            self.critic, batch.rollout, batch.valid_indices, self.config, batch.steps, self._distributed
        )
        return torch.cat([self._update_networks(batch, targets), targets.explained_variance[None]])

    def _update_networks(self, batch: UpdateBatch, targets: ValueTargets) -> Tensor:
        critic_future = self._critic_executor.submit(self._update_critic, batch, targets)
        if self._num_threads == 1:
            critic_future.result()
        metrics = self._update_actor(batch, targets.advantages)
        critic_future.result()
        return metrics

    def _update_critic(self, batch: UpdateBatch, targets: ValueTargets) -> None:
        for indices in batch.minibatches:
            with autocast_context():
                values, log_scales = self.critic(targets.critic_inputs.index_select(0, indices))
            value_loss = (values - targets.returns[indices]).square() * targets.value_weights[indices]
            scale_loss = compute_scale_loss(log_scales, targets.advantage_scales[indices])
            loss = (value_loss + SCALE_LOSS_COEF * scale_loss).mean()
            self._step_optimizer(loss, self.critic_optimizer, self._critic_distributed, len(indices))

    def _update_actor(self, batch: UpdateBatch, advantages: Tensor) -> Tensor:
        """Returns the KL divergence and the fraction of clipped ratios in the last minibatch."""
        actor, config, rollout = self.actor, self.config, batch.rollout
        entropy_coef = config.interpolate(config.entropy_coef, batch.steps)
        outputs = rollout.outputs.flatten(0, 1)
        old_means = rollout.means.flatten(0, 1)
        old_log_probs = compute_log_prob(outputs, old_means, rollout.std)
        # A sample without noise has no policy gradient for the mean, and would only shrink the std.
        advantages = advantages * ((outputs != old_means).any(1) & rollout.valid.flatten())
        true_states = rollout.privileged[:-1].flatten(0, 1)[:, self._estimator_targets]
        state_std, state_mean = self._distributed.compute_std_mean(true_states)
        true_states = (true_states - state_mean) / (state_std + 1e-3)
        for indices, inputs in self._iterate_actor_minibatches(batch):
            with autocast_context():
                hidden = actor.compute_hidden(inputs)
                mean = actor.compute_mean_from_hidden(hidden)
                estimate = self.state_estimator(hidden[:, 0]).float()
            std = actor.compute_std()
            log_ratio = compute_log_prob(outputs.index_select(0, indices), mean, std) - old_log_probs[indices]
            ratio = log_ratio.clamp(max=MAX_LOG_RATIO).exp()
            surrogate = compute_surrogate_objective(ratio, advantages[indices], config.clip_range)
            objective = surrogate + entropy_coef * std.log().sum()
            estimator_loss = nn.functional.mse_loss(estimate, true_states.index_select(0, indices))
            loss = config.estimator_loss_coef * estimator_loss - objective
            self._step_optimizer(loss, self.actor_optimizer, self._distributed, len(indices))
        kl = compute_gaussian_kl(old_means[indices], rollout.std, mean.detach(), std.detach())
        metrics = torch.stack([kl, ((ratio - 1).abs() > config.clip_range).float().mean()])
        self._distributed.all_reduce_mean([metrics], len(indices))
        return metrics

    def _iterate_actor_minibatches(self, batch: UpdateBatch) -> Iterator[tuple[Tensor, Tensor]]:
        """Sample indices and their MLP inputs. A recurrent actor gets whole trajectories."""
        rollout, encoder = batch.rollout, self.actor.encoder
        if not encoder or batch.env_minibatches is None:
            views = rollout.views.flatten(0, 1)
            yield from ((indices, views.index_select(0, indices)) for indices in batch.minibatches)
            return
        sample_indices = torch.arange(rollout.valid.numel(), device=self.device).view_as(rollout.valid)
        for envs in batch.env_minibatches:
            with autocast_context():
                inputs = encoder.unroll(
                    rollout.views[:, envs], rollout.initial_state[:, envs], rollout.valid[:, envs]
                )
            yield sample_indices[:, envs].flatten(), inputs.flatten(0, 1)

    @staticmethod
    def _step_optimizer(
        loss: Tensor, optimizer: Optimizer, distributed: DistributedContext, num_samples: int
    ) -> None:
        """One step on the samples of all ranks. It is skipped if the loss or a gradient is not finite."""
        optimizer.zero_grad()
        loss, gradients = compute_gradients(loss, optimizer, distributed, num_samples)
        if math.isfinite(loss.item() + sum(gradient.sum().item() for gradient in gradients)):
            optimizer.step()


def compute_gradients(
    loss: Tensor, optimizer: Optimizer, distributed: DistributedContext, num_samples: int
) -> tuple[Tensor, list[Tensor]]:
    """Backpropagate. Returns the loss and the gradients of `optimizer`'s parameters, averaged over ranks."""
    loss.backward()
    loss = loss.detach()
    gradients = [weight.grad for weight in optimizer.param_groups[0]["params"] if weight.grad is not None]
    distributed.all_reduce_mean([*gradients, loss], num_samples)
    return loss, gradients


def sample_minibatches(indices: Tensor, num_minibatches: int, num_epochs: int) -> Tensor:
    """One row of shuffled `indices` per gradient step.

    The row length is rounded down to four significant bits, since torch builds kernels for each new size.
    """
    size = len(indices) // num_minibatches
    size -= size % 2 ** max(0, size.bit_length() - 4)
    orders = (torch.randperm(len(indices), device=indices.device) for _ in range(num_epochs))
    return torch.cat([indices[order[: num_minibatches * size]].view(-1, size) for order in orders])
