"""Stable-Baselines3's PPO on our task, with our network sizes, privileged critic and scripted start.

It has no mirror symmetry and no bfloat16, because the library offers neither.
"""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.vec_env import VecEnv, VecNormalize
from torch import Tensor, nn

from waddler.configs import Config
from waddler.networks.layers import build_mlp
from waddler.networks.normalization import EmpiricalNormalization
from waddler.networks.wrappers.base import ACTION_LIMIT
from waddler.rl.distillation import collect_demonstrations, fit_regression
from waddler.sim.backends.cpu import torch_threads
from waddler.train.external import ExternalTrainerEnv

LEARNING_RATE = 5e-4


class StableBaselinesEnv(VecEnv):
    """An observation is the actor's normalized features followed by the critic's."""

    def __init__(self, adapter: ExternalTrainerEnv) -> None:
        self.adapter = adapter
        self.actor_normalizer = EmpiricalNormalization(
            adapter.features.shape[1], adapter.wrapper.fixed_scales
        )
        self.critic_normalizer = EmpiricalNormalization(adapter.env.privileged.shape[1])
        actions = Box(-ACTION_LIMIT, ACTION_LIMIT, (len(adapter.wrapper.driven_joints),))
        super().__init__(adapter.env.num_envs, Box(-np.inf, np.inf, self.reset().shape[1:]), actions)

    def reset(self) -> np.ndarray:
        return torch.cat(
            [
                self.actor_normalizer(self.adapter.features),
                self.critic_normalizer(self.adapter.env.privileged),
            ],
            1,
        ).numpy()

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = torch.from_numpy(actions)

    def step_wait(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, list[dict[str, Any]]]:
        with torch_threads(1):
            infos: list[dict[str, Any]] = [{} for _ in range(self.num_envs)]
            rewards, done, truncated = self.adapter.step_with_reset(self._actions)
            for index in truncated.nonzero()[
                :, 0
            ].tolist():  # bootstrapped from the state before, as rsl-rl does
                infos[index] = {"TimeLimit.truncated": True, "terminal_observation": self._last[index]}
            self._last = self.reset()
        return self._last, rewards.numpy(), done.numpy(), infos

    def get_attr(self, *_: Any, **__: Any) -> list[None]:
        return [None] * self.adapter.env.num_envs

    def env_is_wrapped(self, *_: Any, **__: Any) -> list[bool]:
        return [False] * self.num_envs

    def close(self, *_: Any, **__: Any) -> None:
        """There is nothing to close, set or call."""

    set_attr = env_method = close


class ActorCriticExtractor(nn.Module):
    def __init__(self, config: Config, split: int, width: int) -> None:
        super().__init__()
        network, self.split = config.network, split
        self.actor = build_mlp(split, network.actor, 1, network.activation)[:-1]
        self.critic = build_mlp(width - split, network.critic, 1, network.activation)[:-1]
        self.latent_dim_pi, self.latent_dim_vf = network.actor[-1], network.critic[-1]

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        return self.forward_actor(x), self.forward_critic(x)

    def forward_actor(self, x: Tensor) -> Tensor:
        return self.actor(x[:, : self.split])

    def forward_critic(self, x: Tensor) -> Tensor:
        return self.critic(x[:, self.split :])


def learn(config: Config, save_snapshot: Callable[[int, Callable[[Path], None]], None]) -> None:
    """Train until `save_snapshot`, which is given the steps and a way to export after each update, raises."""
    adapter, ppo = ExternalTrainerEnv(config), config.ppo
    env = StableBaselinesEnv(adapter)

    class Policy(ActorCriticPolicy):
        def _build_mlp_extractor(self) -> None:
            self.mlp_extractor = ActorCriticExtractor(config, adapter.features.shape[1], self.features_dim)

    class SnapshotCallback(BaseCallback):
        def _on_rollout_start(self) -> None:
            save_snapshot(
                adapter.env.task.steps,
                lambda to: adapter.export_network(nn.Sequential(env.actor_normalizer, actor), to),
            )
            env.actor_normalizer.update(adapter.features)
            env.critic_normalizer.update(adapter.env.privileged)

        def _on_step(self) -> bool:
            return True

    num_steps, gamma = sum(ppo.num_steps_per_env) // 2, sum(ppo.gamma) / 2
    model = PPO(
        Policy,
        VecNormalize(env, norm_obs=False, gamma=gamma),
        learning_rate=LEARNING_RATE,
        n_steps=num_steps,
        batch_size=num_steps * env.num_envs // ppo.num_minibatches,
        n_epochs=ppo.num_epochs,
        gamma=gamma,
        gae_lambda=ppo.gae_lambda,
        clip_range=ppo.clip_range,
        ent_coef=sum(ppo.entropy_coef) / 2,
        max_grad_norm=1.0,
        policy_kwargs={"log_std_init": math.log(config.network.init_action_std), "ortho_init": False},
        device="cpu",
    )
    actor = nn.Sequential(model.policy.mlp_extractor.actor, model.policy.action_net)
    features, outputs = collect_demonstrations(adapter.env, adapter.wrapper)
    env.actor_normalizer.update(features)
    fit_regression(actor, actor, env.actor_normalizer(features), outputs)
    env._last = env.reset()
    model.learn(10**12, SnapshotCallback())
