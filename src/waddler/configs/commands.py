"""The command range of the policies that do not track a walking velocity."""

from dataclasses import dataclass
from typing import Annotated

from waddler.configs.bounds import Span, Within
from waddler.configs.walk import DEFAULT_HEAD_RANGE

POSTURE: tuple[tuple[float, ...], ...] = (
    *[(0.0,) * 14] * 3,
    *(tuple(float(joint == 5 + axis) for joint in range(14)) for axis in range(4)),
    *[(0.0,) * 14] * 2,
    (0, 0, 4, -24, -24, 0, 0, 0, 0, 0, 0, -4, 24, 24),  # height
    (0, -0.7, 0, 0, 0, 0, 0, 0, 0, 0, -0.7, 0, 0, 0),  # roll
    (0, 0, -1.3, 0, 0.3, 0, 0, 0, 0, 0, 0, 1.3, 0, -0.3),  # pitch
    (0.0,) * 14,
)
"""The approximate Jacobian of a standing robot's 14 joint angles with respect to the 13 commands."""
IDLE_THROTTLE = 0.03
"""On skates, a throttle of smaller magnitude means coast."""
COMPASS_JOINT = 8
"""The action, head roll, in which a skating gait stores its heading error."""
COMPASS_SCALE = 0.05
"""That action per rad of heading error."""
COMPASS_RANGE = 0.4
"""The largest heading error that is stored, rad."""


@dataclass(frozen=True)
class CommandRange:
    """The range of training commands, to which the exported graph limits any command."""

    twist: Annotated[float, Within(0, 10)] = 1.0
    """Largest magnitude of the first three values, which carry a flag, a phase or a throttle."""
    head_range: Annotated[tuple[float, float, float, float], Within(0, 3)] = DEFAULT_HEAD_RANGE
    """Neck pitch, head pitch, head yaw and head roll, rad to each side of HOME."""
    height: Annotated[Span, Within(-0.1, 0.1)] = (-0.025, 0.01)
    """Trunk height relative to standing, m."""
    tilt: Annotated[float, Within(0, 1)] = 0.26
    """Largest roll and pitch of the trunk, rad."""
    acceleration: Annotated[tuple[float, float, float], Within(0.05, 1000)] = (1000.0, 1000.0, 0.4)
    """For a gait on skates: the slew limits of the first three values, per second."""

    def bounds(self) -> tuple[list[float], list[float]]:
        """The lower and the upper bounds of the 13 commands."""
        high = [*[self.twist] * 3, *self.head_range, 0.0, 0.0, self.height[1], self.tilt, self.tilt, 0.0]
        return [*(-x for x in high[:9]), self.height[0], *(-x for x in high[10:])], high
