"""Command samplers, and the slew limit that the exported graph applies to a twist."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

import torch
from torch import Tensor

from waddler.board.arrays import put
from waddler.board.observation import COMMANDS, LOOK, TWIST
from waddler.board.wire import MOUTH_CLOSED, MOUTH_OPEN
from waddler.configs import WalkConfig
from waddler.configs.limiting import compute_slew_limits
from waddler.sim.simulation import Simulation

if TYPE_CHECKING:
    from waddler.envs.skill import Skill

FULL_SCALE_TWISTS = (*[(1, 0, 0)] * 4, *[(-1, 0, 0)] * 2, (0, 1, 0), (0, -1, 0), (0, 0, 1), (0, 0, -1))
"""One axis at its limit: common from a gamepad, and rare under uniform sampling."""
HEAD_BACK = (1, -1)
"""The signs of neck and head pitch that move the head's mass furthest back, the least stable stance."""


class CommandSampler(Protocol):
    raw_command: Tensor

    def resample(self, dt: float, level: float) -> Tensor: ...


class VelocityCommandSampler:
    """Twist and head commands for the velocity-tracking tasks."""

    state_keys = ("raw_command",)

    def __init__(
        self, config: WalkConfig, simulation: Simulation, limits: Tensor, low_disturbance: Tensor
    ) -> None:
        """`limits` has the upper bound of each command. `low_disturbance` is 1 where commands last longer."""
        self._config = config
        self._simulation = simulation
        self._limits = limits[: LOOK.stop]
        self._low_disturbance = low_disturbance
        self._full_scale_twists = 1.1 * torch.tensor(FULL_SCALE_TWISTS)
        self._head_back = 1.1 * torch.tensor(HEAD_BACK)
        self.raw_command = torch.zeros(simulation.num_envs, COMMANDS)
        """Before the board's smoothing and the graph's limits."""

    def resample(self, dt: float, level: float) -> Tensor:
        """Returns which commands changed in the last `dt` seconds, at a curriculum `level` from 0 to 1."""
        config, current = self._config, self.raw_command[:, : LOOK.stop]
        resample_draw, stand_draw, head_draw, reverse_draw, full_scale_draw, axis_draw = (
            self._simulation.uniform(6).T
        )
        range_scale = 0.3 + 0.7 * level
        twist = self._sample_twist(full_scale_draw < 0.2 * level, axis_draw)
        put(twist, stand_draw < config.standing_probability * range_scale, 0.0)
        head = self._sample_head(head_draw, range_scale, level)
        sampled = torch.cat([twist, head], 1)

        reversal = self._sample_reversal(current)
        stop_with_head_swing = torch.cat([0 * twist, -1.5 * current[:, LOOK].sign() + head], 1)
        put(reversal, stand_draw < config.standing_probability, stop_with_head_swing)
        put(sampled, reverse_draw < config.reversal_probability * level, reversal)

        resampled = resample_draw < self._compute_rate_factor(current, level) * dt / config.command_interval
        put(current, resampled, sampled * self._limits)
        return resampled

    def _sample_twist(self, is_full_scale: Tensor, axis_draw: Tensor) -> Tensor:
        uniform = self._simulation.uniform
        twist = (2 * uniform(3) - 1) * (uniform(3) < 0.6)
        magnitude = twist.norm(dim=1, keepdim=True)
        twist *= (1.15 * magnitude).clamp(min=0.1) / (magnitude + 1e-6)  # zero, or outside the dead zone
        put(twist, is_full_scale, self._full_scale_twists[(axis_draw * len(FULL_SCALE_TWISTS)).long()])
        return twist

    def _sample_head(self, draw: Tensor, range_scale: float, level: float) -> Tensor:
        head = 2 * self._simulation.uniform(LOOK.stop - LOOK.start) - 1
        head = head * 1.3 * range_scale * (draw < 0.5)[:, None]
        put(head[:, :2], draw < 0.2 * level, (draw[:, None] - 0.07).sign() * self._head_back)
        return head

    def _sample_reversal(self, current: Tensor) -> Tensor:
        uniform = self._simulation.uniform
        reversal = -1.5 * (current + 1e-3 * (uniform(LOOK.stop) - 0.5)).sign()
        reversal[:, 1:] *= (
            uniform(1) < 0.5
        )  # the forward axis alone is hardest, as no other reduces its limit
        reversal[:, LOOK] *= uniform(1) < 0.6
        return reversal

    def _compute_rate_factor(self, current: Tensor, level: float) -> Tensor:
        """An episode's first command comes sooner. A low-disturbance twist lasts, to expose steady errors."""
        factor = 1 + (current == 0).all(1) * (1 + 8 * (1 - level))
        magnitude = (current / self._limits)[:, TWIST].norm(dim=1)
        return factor * (1 - 0.65 * level * self._low_disturbance * ((magnitude > 0) & (magnitude < 1.3)))


@dataclass(frozen=True)
class UniformCommand:
    """An `Event` that resamples some of a skill's commands within `config.commands`. Half are set to zero."""

    columns: slice
    interval_s: float
    """Mean time between resamples."""

    def __call__(self, task: "Skill") -> Tensor:
        uniform, width = task.plant.uniform, self.columns.stop - self.columns.start
        low, high = task.command_bounds[:, self.columns]
        sampled = (low + (high - low) * (1.2 * uniform(width) - 0.1)).clamp(low, high)
        resampled = uniform() * self.interval_s * task.config.control_hz < 1
        put(task.raw_command[:, self.columns], resampled, sampled * (uniform(width) < 0.5))
        return resampled


def resample_mouth_command(simulation: Simulation, current: Tensor, dt: float) -> Tensor:
    """The next mouth command, rad. About once a second it changes, to closed or to a uniform opening."""
    resample_draw, opening_draw = simulation.uniform(2).T
    sampled = MOUTH_CLOSED + (MOUTH_OPEN - MOUTH_CLOSED) * (2 * opening_draw - 1).relu()
    return torch.where(resample_draw < dt, sampled, current)


class TwistRamp:
    """The twist that the rewards track: the command, under the exported graph's slew limits."""

    state_keys = ("twist",)

    def __init__(
        self, num_envs: int, limits: Sequence[float], acceleration: Sequence[float], hz: int
    ) -> None:
        self._max_change = torch.tensor(compute_slew_limits(limits, acceleration, hz))
        self.twist = torch.zeros(num_envs, 3)

    def update(self, command: Tensor) -> None:
        self.twist += (command - self.twist).clamp(-self._max_change, self._max_change)
