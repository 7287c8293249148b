"""Any task as an environment of `rsl-rl-lib`, which the extra `rsl-rl` installs."""

import copy
from pathlib import Path
from typing import Any

import torch
from rsl_rl.env import VecEnv
from rsl_rl.runners import OnPolicyRunner
from tensordict import TensorDict
from torch import Tensor

from waddler.configs import Config
from waddler.configs.document import flattened
from waddler.networks.layers import build_mirror_matrix
from waddler.rl.mixed_precision import COMPUTE_DTYPE
from waddler.sim.backends.cpu import torch_threads
from waddler.train.external import ExternalTrainerEnv


class RslRlEnv(ExternalTrainerEnv, VecEnv):
    """Its observation groups are `actor` and `critic`."""

    def __init__(self, config: Config | None = None) -> None:
        super().__init__(config)
        self.num_envs = self.env.num_envs
        self.num_actions = len(self.wrapper.driven_joints)
        self.max_episode_length = self.env.task.episode_ticks
        self.episode_length_buf = torch.zeros(self.num_envs, dtype=torch.long)
        self.device = "cpu"
        self.cfg = flattened(self.config)
        self.mirrors = {
            "actor": build_mirror_matrix(self.wrapper.mirror_order, self.wrapper.mirror_signs),
            "critic": build_mirror_matrix(*self.env.privileged_mirror),
        }

    def get_observations(self) -> TensorDict:
        return TensorDict({"actor": self.features, "critic": self.env.privileged}, [self.num_envs])

    def step(self, actions: Tensor) -> tuple[TensorDict, Tensor, Tensor, dict[str, Any]]:
        with torch_threads(1):
            rewards, done, truncated = self.step_with_reset(actions)
        self.episode_length_buf = (self.episode_length_buf + 1) * ~done
        return self.get_observations(), rewards, done, {"time_outs": truncated}

    def runner(self, log_dir: str | None = None, **algorithm: Any) -> OnPolicyRunner:
        """A runner with the config's networks and PPO settings, each scheduled pair at its mean.

        Keyword arguments replace settings of `rsl_rl.algorithms.PPO`.
        """
        network, ppo = self.config.network, self.config.ppo
        activation = {"silu": "swish"}.get(network.activation, network.activation)
        model = {"class_name": "MLPModel", "activation": activation, "obs_normalization": True}
        distribution = {"class_name": "GaussianDistribution", "init_std": network.init_action_std}
        symmetry = {"data_augmentation_func": augment_with_mirror, "use_data_augmentation": True}
        settings = {
            "num_steps_per_env": sum(ppo.num_steps_per_env) // 2,
            "save_interval": 100,
            "obs_groups": {"actor": ["actor"], "critic": ["critic"]},
            "actor": model | {"hidden_dims": network.actor, "distribution_cfg": distribution},
            "critic": model | {"hidden_dims": network.critic},
            "algorithm": {
                "class_name": "PPO",
                "num_learning_epochs": ppo.num_epochs,
                "num_mini_batches": ppo.num_minibatches,
                "clip_param": ppo.clip_range,
                "gamma": sum(ppo.gamma) / 2,
                "lam": ppo.gae_lambda,
                "entropy_coef": sum(ppo.entropy_coef) / 2,
                "desired_kl": sum(ppo.target_kl) / 2,
                "learning_rate": ppo.learning_rate,
                "use_mixed_precision": torch.bfloat16 == COMPUTE_DTYPE,
                "symmetry_cfg": symmetry if network.symmetric else None,
                **algorithm,
            },
        }
        return OnPolicyRunner(self, settings, log_dir)

    def export_runner(self, runner: OnPolicyRunner, path: str | Path) -> None:
        actor = runner.alg.actor
        self.export_network(copy.deepcopy(torch.nn.Sequential(actor.obs_normalizer, actor.mlp)).eval(), path)


def augment_with_mirror(
    env: RslRlEnv, obs: TensorDict | None, actions: Tensor | None
) -> tuple[TensorDict | None, Tensor | None]:
    """Each batch followed by its mirror image, for `symmetry_cfg`."""
    with torch.autocast("cpu", enabled=False):
        if obs is not None:
            groups = {
                name: torch.cat([obs[name], obs[name] @ mirror]) for name, mirror in env.mirrors.items()
            }
            obs = TensorDict(groups, [2 * len(obs)])
        return obs, None if actions is None else torch.cat([actions, actions.float() @ env.output_mirror])
