"""Pushes whose size follows what the policy survives, separately for each direction."""

import torch
from torch import Tensor

from waddler.board.arrays import put
from waddler.envs.mdp.events import apply_push
from waddler.sim.simulation import Simulation

NUM_SECTORS = 5
"""From straight backward to straight forward. Left and right share a sector."""
SPEED_RANGE = (0.3, 1.3)
INITIAL_SPEED = 0.35
TARGET_SURVIVAL_RATE = 0.7
ADAPTATION_RATE = 0.4
"""The change of a sector's speed, m/s, if every environment fell after a push in it."""


class AdaptivePushes:
    """A staircase per sector: each push raises its speed, and each fall after one lowers it."""

    state_keys = ("speeds", "last_sector")

    def __init__(self, simulation: Simulation) -> None:
        self._simulation = simulation
        self._sector_indices = torch.arange(NUM_SECTORS)
        self._step_size = ADAPTATION_RATE / simulation.num_envs
        self.speeds = torch.full((NUM_SECTORS,), INITIAL_SPEED)
        """A push is 55 to 110 % of its sector's, m/s."""
        self.last_sector = torch.zeros(simulation.num_envs, NUM_SECTORS)
        """One-hot, or zero before an episode's first push."""

    def push(self, env_mask: Tensor) -> Tensor:
        """Push the masked environments in random directions. Returns the speed of each push."""
        direction, magnitude = self._simulation.uniform(2).T
        sector_index = ((2 * direction - 1).abs() * (NUM_SECTORS - 1)).round()
        sector = ((sector_index[:, None] == self._sector_indices) & env_mask[:, None]).float()
        speed = (sector @ self.speeds) * (0.55 + 0.55 * magnitude.sqrt())
        apply_push(self._simulation, speed, direction)
        put(self.last_sector, env_mask, sector)
        self.speeds += self._step_size * (1 - TARGET_SURVIVAL_RATE) * sector.sum(0)
        return speed

    def record_falls(self, fallen: Tensor) -> None:
        self.speeds -= self._step_size * (self.last_sector * fallen[:, None]).sum(0)
        self.speeds.clamp_(*SPEED_RANGE)
        self.reset(fallen)

    def reset(self, env_mask: Tensor) -> None:
        put(self.last_sector, env_mask, 0.0)
