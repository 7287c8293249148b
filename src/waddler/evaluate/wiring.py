"""A fixed remapping of a policy's inputs and outputs, which adapts it to the board's conventions."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields

import numpy as np

from waddler.board.joints import JOINTS
from waddler.board.observation import OBSERVATIONS


@dataclass(frozen=True)
class IoRemapping:
    """The defaults are the identity.

    policy input  = board observation[order] * scales + offsets
    board action  = policy output[action_order] * action_scales + action_offsets
    """

    order: np.ndarray = field(default_factory=lambda: np.arange(OBSERVATIONS))
    scales: np.ndarray = field(default_factory=lambda: np.ones(OBSERVATIONS))
    offsets: np.ndarray = field(default_factory=lambda: np.zeros(OBSERVATIONS))
    action_order: np.ndarray = field(default_factory=lambda: np.arange(JOINTS))
    action_scales: np.ndarray = field(default_factory=lambda: np.ones(JOINTS))
    action_offsets: np.ndarray = field(default_factory=lambda: np.zeros(JOINTS))

    @staticmethod
    def stack(remappings: Sequence["IoRemapping"]) -> "IoRemapping":
        """Return a batch with one row per environment."""
        return IoRemapping(
            *(np.stack([getattr(each, f.name) for each in remappings]) for f in fields(IoRemapping))
        )

    def observations(self, observations: np.ndarray) -> np.ndarray:
        """Return the policy's inputs for the board's `observations`."""
        return np.take_along_axis(observations, self.order, -1) * self.scales + self.offsets

    def actions(self, outputs: np.ndarray) -> np.ndarray:
        """Return the board's actions for the policy's `outputs`."""
        return np.take_along_axis(outputs, self.action_order, -1) * self.action_scales + self.action_offsets

    def compose(self, outer: "IoRemapping") -> "IoRemapping":
        """Return the remapping with `outer` on the board's side and this one on the policy's side."""
        return IoRemapping(
            order=outer.order[self.order],
            scales=outer.scales[self.order] * self.scales,
            offsets=self.observations(outer.offsets),
            action_order=self.action_order[outer.action_order],
            action_scales=self.action_scales[outer.action_order] * outer.action_scales,
            action_offsets=outer.actions(self.action_offsets),
        )
