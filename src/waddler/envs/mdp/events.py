"""Events that disturb the simulation: pushes, rolling starts, an assistive wrench and gain changes."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from waddler.board.arrays import put
from waddler.sim.simulation import Simulation
from waddler.sim.state import Motion

if TYPE_CHECKING:
    from waddler.envs.task import Task

Event = Callable[[Any], Tensor]
"""Acts on a task before the state is read, and returns a new mask of the environments that it disturbed."""

STANDING_GAIN_REDUCTION = 0.2


@dataclass(frozen=True)
class RandomPush:
    """An `Event` that changes the horizontal velocity, by more as the task's `progress` rises."""

    max_speed: float
    """On each axis, m/s."""
    interval_s: float = 2.0
    """Mean time between pushes."""
    get_eligible: Callable[[Any], Tensor] | None = None
    """Maps the task to a mask of the environments that may be pushed."""

    def __call__(self, task: "Task") -> Tensor:
        simulation = task.plant
        pushed = simulation.uniform() * self.interval_s * task.config.control_hz < 1
        if self.get_eligible:
            pushed &= self.get_eligible(task)
        simulation.push(self.max_speed * task.progress * (2 * simulation.uniform(2) - 1) * pushed[:, None])
        return pushed


def apply_push(simulation: Simulation, speed: Tensor, direction: Tensor) -> None:
    """Add `speed`, m/s, along `direction`, which is in turns counterclockwise from the robot's heading."""
    velocity = torch.polar(speed, math.tau * direction) * simulation.state_reader.heading
    simulation.push(torch.view_as_real(velocity))


def apply_random_push(
    simulation: Simulation, max_speed: Tensor | float, interval_s: float, dt: float
) -> Tensor:
    """Push about every `interval_s`, uniformly over a disk of velocities. Returns the speed of each push."""
    trigger, direction, magnitude = simulation.uniform(3).T
    speed = max_speed * magnitude.sqrt() * (trigger * interval_s < dt)
    apply_push(simulation, speed, direction)
    return speed


def apply_forward_roll(simulation: Simulation, pitch_rate: Tensor, radius: float) -> None:
    """Add the velocity of rolling along the world's x axis on a wheel of `radius` m."""
    simulation.base_ang_vel[:, 1] += pitch_rate
    simulation.base_lin_vel[:, 0] += radius * pitch_rate


def randomize_gain(simulation: Simulation, env_mask: Tensor, gain: float) -> None:
    """Lower `gain` in half of the episodes, as the board does at rest if its `stand` slot is filled."""
    put(simulation.gain, env_mask, gain * (1 - STANDING_GAIN_REDUCTION * (simulation.uniform(1) < 0.5)))


class RollingStart:
    """Gives a robot on skates an initial forward speed. A reset leaves it at rest, so `apply` follows it."""

    state_keys = ("pending_speed",)

    def __init__(self, simulation: Simulation, speed_range: tuple[float, float]) -> None:
        self._simulation = simulation
        self._speed_range = speed_range
        self.pending_speed = torch.zeros(simulation.num_envs)

    def sample(self, env_mask: Tensor) -> Tensor:
        """Returns the initial speeds, m/s."""
        low, high = self._speed_range
        put(self.pending_speed, env_mask, low + (high - low) * self._simulation.uniform())
        return self.pending_speed

    def apply(self) -> None:
        self._simulation.set_rolling_velocity(self.pending_speed != 0, self.pending_speed)
        self.pending_speed.zero_()


class AssistiveWrench:
    """An upward force and a righting torque on the trunk, which a curriculum removes."""

    state_keys = ("strength",)
    MAX_FORCE = 4.0
    """N."""
    MAX_TORQUE = 0.2
    """N·m."""

    def __init__(self, simulation: Simulation) -> None:
        self._simulation = simulation
        self._upright_gravity = torch.tensor([[0.0, 0.0, -1.0]])
        self.strength = torch.zeros(simulation.num_envs)
        """From 0 to 1."""

    def apply(self, state: Motion) -> None:
        self._simulation.base_force[:, 2] = self.MAX_FORCE * self.strength * (state.upright > 0.3)
        righting_axis = torch.linalg.cross(self._upright_gravity, state.projected_gravity)
        self._simulation.base_torque[:] = self.MAX_TORQUE * self.strength[:, None] * righting_axis
