"""An environment whose steps never synchronize with the device, so that a CUDA graph can capture them."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from waddler.configs import Config
from waddler.envs.env import RobotEnv
from waddler.sim.device import Device

CYCLE = 5
"""Ticks in a graph. Whatever a task does on every nth tick must have a period that divides it."""


class GraphSafeEnv(RobotEnv):
    """Outside `cycle` it is a plain `RobotEnv`."""

    def __init__(self, config: Config, num_envs: int, device: Device) -> None:
        super().__init__(config, num_envs, device)
        self.reset_interval_ticks = CYCLE
        self._is_in_cycle = False
        self._diverged_in_cycle = torch.zeros((), dtype=torch.int64)
        self._term_names: list[str] = []
        self._reward_sums = torch.zeros(())
        """Of the reward and then each term, over the environments and the ticks of this cycle."""

    @contextmanager
    def cycle(self) -> Iterator[None]:
        """Wraps `CYCLE` steps, or a replay of them. Work that needs the host runs before or after."""
        self._update_decimation()
        self._is_in_cycle = True
        try:
            yield
        finally:
            self._is_in_cycle = False
        self.diverged += int(self._diverged_in_cycle)
        term_sums = dict(zip(self._term_names, self._reward_sums[1:], strict=True))
        self._run_host_work(self._reward_sums[0], term_sums, CYCLE)
        self._diverged_in_cycle.zero_()
        self._reward_sums.zero_()

    def _update_decimation(self) -> None:
        if not self._is_in_cycle:
            super()._update_decimation()

    def _reset_idle_envs(self) -> Tensor:
        if not self._is_in_cycle:
            return super()._reset_idle_envs()
        diverged = self.plant.physics.get_diverged_mask()
        self._diverged_in_cycle += (diverged & ~self.done).sum()
        self.done |= diverged
        idle = self.done.clone()
        if self._tick_count % self.reset_interval_ticks == 0:
            self._reset_envs(idle)
        return idle

    def _run_host_work(self, reward: Tensor, terms: dict[str, Tensor], tick_count: int = 1) -> None:
        if not self._is_in_cycle:
            super()._run_host_work(reward, terms, tick_count)
            return
        self._term_names = list(terms)
        self._reward_sums = self._reward_sums + torch.stack([reward, *terms.values()]).sum(1)
