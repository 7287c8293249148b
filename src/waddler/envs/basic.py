"""A base class with defaults for everything but the rewards and the spec."""

from typing import ClassVar

import torch
from torch import Tensor

from waddler.board.observation import COMMANDS
from waddler.configs import Config, NetworkConfig, PpoConfig
from waddler.configs.manifest import ManifestConfig
from waddler.envs.mdp import observations
from waddler.envs.task import Task

BASIC_CONFIG = Config(
    coarse_steps=0,
    eval_interval_steps=100_000,
    network=NetworkConfig(wrapper="none", critic=(256, 160, 96)),
    ppo=PpoConfig(scripted_start=False, schedule_steps=1_000_000, advantage_scale_exponent=1.0),
    manifest=ManifestConfig(description="", kind="episodic", slot="", duration_s=3.0),
)


class BasicTask(Task):
    """Episodes start standing at HOME, the command is zero, and the network outputs every action."""

    default_config = BASIC_CONFIG
    critic_observations: ClassVar[tuple[observations.ObservationTerm, ...]] = (
        *observations.BASE_AND_FEET,
        observations.loaded_side,
    )
    episode_ticks = 200

    def start(self, env_mask: Tensor) -> Tensor:
        return self.plant.home_qpos

    def steer(self) -> Tensor:
        return torch.zeros(self.plant.num_envs, COMMANDS)
