"""The rollout buffer, and the collection of one batch of on-policy experience."""

from dataclasses import dataclass

import torch
from torch import Tensor

from waddler.envs.env import RobotEnv
from waddler.networks.actor import Actor
from waddler.rl.mixed_precision import autocast_context, to_compute_dtype

PER_STEP_FIELDS = (
    "features",
    "views",
    "privileged",
    "means",
    "outputs",
    "rewards",
    "terminated",
    "valid",
    "disturbance_mask",
)
"""The fields of `RolloutStorage` that are shaped (num_steps, num_envs, ...)."""


@dataclass(frozen=True)
class RolloutStorage:
    features: Tensor
    """The wrapper's features."""
    views: Tensor
    """The normalized features and their mirror image."""
    privileged: Tensor
    """The critic's observations. It has one more step than the others, for bootstrapping."""
    means: Tensor
    outputs: Tensor
    """The sampled network outputs: `means` plus exploration noise."""
    rewards: Tensor
    terminated: Tensor
    valid: Tensor
    """False where the environment was waiting for its reset, or its simulation diverged."""
    disturbance_mask: Tensor
    """True where a push or a new command was applied."""
    std: Tensor
    initial_state: Tensor
    """The actor's recurrent state at the first step."""
    term_names: tuple[str, ...]
    term_means: Tensor
    """The mean of each reward term over all samples, per second. Invalid samples count as zero."""

    def get_term_means(self) -> dict[str, float]:
        means = dict.fromkeys(self.term_names, 0.0)
        for name, value in zip(self.term_names, self.term_means.tolist(), strict=True):
            means[name] += value
        return means


@torch.no_grad()
def collect_rollout(env: RobotEnv, actor: Actor, recurrent_state: Tensor, num_steps: int) -> RolloutStorage:
    """Step `env` with the stochastic policy. `recurrent_state` is updated in place."""
    std = actor.compute_std()
    noise = std * torch.randn(num_steps, env.num_envs, len(std), generator=env.plant.generator)
    initial_state = recurrent_state.clone()
    transitions = []
    privileged = [env.privileged]
    term_sums: dict[tuple[str, ...], Tensor] = {}  # by term names, which a task may change between steps
    for step in range(num_steps):
        features = actor.wrapper.compute_features(env.observation)
        views = to_compute_dtype(actor.build_views(features))
        with autocast_context():
            inputs, next_state = actor.step_recurrent(views, recurrent_state)
            mean = actor.compute_mean(inputs)
        noise[step] *= actor.wrapper.get_exploration_mask(features, env.task.age)
        result = env.step(actor.wrapper.compute_action(features, mean + noise[step]))
        torch.mul(next_state, result.valid[:, None, None], out=recurrent_state)
        transitions.append(
            (features, views, mean, result.reward, result.terminated, result.valid, env.task.surprised)
        )
        privileged.append(env.privileged)
        names = tuple(result.terms)
        step_sums = (torch.stack(list(result.terms.values())) * result.valid).sum(1)
        term_sums[names] = term_sums.get(names, 0) + step_sums

    features, views, means, *results = map(torch.stack, zip(*transitions, strict=True))
    rewards, terminated, valid, disturbance_mask = results
    return RolloutStorage(
        features=features,
        views=views,
        privileged=torch.stack(privileged),
        means=means,
        outputs=means + noise,
        rewards=rewards,
        terminated=terminated,
        valid=valid,
        disturbance_mask=disturbance_mask,
        std=std,
        initial_state=initial_state,
        term_names=tuple(name for names in term_sums for name in names),
        term_means=torch.cat(list(term_sums.values())) / rewards.numel(),
    )
