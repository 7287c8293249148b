"""Schedules over a task's `progress`, and the curriculum of terrain levels."""

import torch
from torch import Tensor

from waddler.board.arrays import put


class LinearSchedule:
    """Linear between `(progress, value)` knots, and constant before the first and after the last."""

    def __init__(self, *knots: tuple[float, float]) -> None:
        self.knots = knots

    def __call__(self, progress: float) -> float:
        start, initial = self.knots[0]
        if progress <= start:
            return float(initial)
        for end, final in self.knots[1:]:
            if progress < end:
                return initial + (final - initial) * ((progress - start) / (end - start))
            start, initial = end, final
        return float(initial)


class StepSchedule:
    """The value of the last `(progress, value)` knot that has been reached."""

    def __init__(self, *knots: tuple[float, float]) -> None:
        self.knots = knots

    def __call__(self, progress: float) -> float:
        return [value for start, value in self.knots if progress >= start][-1]


RAMP_UP = LinearSchedule((0, 0), (1, 1))


class TerrainCurriculum:
    """A level per environment, which rises after an episode that covers 70 % of the commanded distance."""

    state_keys = ("level", "commanded_distance", "covered_distance", "fall_count")

    def __init__(self, num_envs: int) -> None:
        self.level = torch.zeros(num_envs)
        """The size of each terrain, as a fraction of the roughest."""
        self.commanded_distance = torch.zeros(num_envs)
        self.covered_distance = torch.zeros(num_envs)
        """Along the commanded direction in this episode, m."""
        self.fall_count = torch.zeros(num_envs)

    def update(self, command: Tensor, velocity: Tensor, fallen: Tensor, dt: float) -> None:
        """Accumulate one tick. `command` and `velocity` are horizontal, m/s."""
        commanded_speed = command.norm(dim=1)
        self.commanded_distance += dt * commanded_speed
        self.covered_distance += dt * (velocity * command).sum(1) / (commanded_speed + 1e-6)
        self.fall_count += fallen

    def reset(self, env_mask: Tensor, max_level: float) -> None:
        """Promote or demote the environments whose episode has ended."""
        succeeded = (self.covered_distance > 0.7 * self.commanded_distance) & (self.fall_count == 0)
        change = torch.where(succeeded, 0.2 * (self.commanded_distance > 0.3), -0.1)
        put(self.level, env_mask, (self.level + change).clamp(0, max_level))
        for accumulator in (self.commanded_distance, self.covered_distance, self.fall_count):
            put(accumulator, env_mask, 0.0)
