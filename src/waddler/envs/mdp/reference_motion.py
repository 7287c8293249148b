"""A reference motion that is interpolated between keyframes."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from waddler.board.joints import HEAD, HOME, LEFT_LEG

STANDING_HEIGHT = 0.116
"""The trunk's height at HOME, m."""
SKATE_HEIGHT = 0.0236
"""What skates add to it, m."""
HOME_LEG = tuple(list(HOME)[LEFT_LEG])
HOME_HEAD = tuple(list(HOME)[HEAD])


class Keyframe(NamedTuple):
    """Angles are in rad, with the signs of the left side."""

    seconds: float
    leg: tuple[float, ...] = HOME_LEG
    head: tuple[float, ...] = HOME_HEAD[:2]
    """Neck pitch and head pitch."""
    height: float = STANDING_HEIGHT
    pitch: float = 0.0
    right_leg: tuple[float, ...] | None = None
    """If it differs from the left."""

    @property
    def joint_offsets(self) -> tuple[float, ...]:
        """All 14 joints, relative to HOME."""
        angles = (*self.leg, *self.head, 0, 0, *(-angle for angle in self.right_leg or self.leg))
        return tuple(angle - home for angle, home in zip(angles, HOME, strict=True))


class ReferencePose(NamedTuple):
    height: Tensor
    pitch: Tensor
    joint_offsets: Tensor


class ReferenceMotion:
    def __init__(self, keyframes: Sequence[Keyframe]) -> None:
        self.duration_s = keyframes[-1].seconds
        self._times = torch.tensor([frame.seconds for frame in keyframes])
        self._rows = torch.tensor([(frame.height, frame.pitch, *frame.joint_offsets) for frame in keyframes])

    def get_pose(self, time: Tensor) -> ReferencePose:
        """Linear interpolation at each environment's `time`, in seconds."""
        fractions = ((time[:, None] - self._times[:-1]) / self._times.diff()).clamp(0, 1)
        rows = self._rows[0] + fractions @ self._rows.diff(dim=0)
        return ReferencePose(rows[:, 0], rows[:, 1], rows[:, 2:])
