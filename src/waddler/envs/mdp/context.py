"""The argument of every reward, termination and observation term."""

from functools import cached_property
from typing import TYPE_CHECKING

from torch import Tensor

from waddler.sim.state import Motion

if TYPE_CHECKING:
    from waddler.envs.task import Task


class StepContext:
    """What the terms read on one tick. A subclass adds the quantities that several terms share."""

    def __init__(self, task: "Task", state: Motion, action_change: Tensor | None = None) -> None:
        self.task = task
        self.state = state
        """The true state of the robots."""
        self._action_change = action_change

    @property
    def action_change(self) -> Tensor:
        """The action minus the previous one. Only rewards and terminations have it."""
        assert self._action_change is not None, "an observation term has no action_change"
        return self._action_change

    @cached_property
    def joint_offsets(self) -> Tensor:
        """Joint angles relative to HOME, rad."""
        return self.state.joint_angles - self.task.home
