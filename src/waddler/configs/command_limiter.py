"""The stateless command limits of the flagship gait, which its rewards and its exported graph share."""

from collections.abc import Sequence

from waddler.board.arrays import Array, constant, library
from waddler.board.observation import TWIST
from waddler.configs.walk import CommandLimits

MIN_BODY_COMMAND = (0.0, 0.0, -0.028, -0.26, -0.26, 0.0)
MAX_BODY_COMMAND = (0.0, 0.0, 0.008, 0.26, 0.26, 0.0)
"""Body x, y and z in m, then roll, pitch and yaw in rad."""
MIN_TWIST_NORM = 0.04
MAX_TWIST_NORM = 1.25
"""Of a twist whose axes are divided by their limits. A smaller one is zero, and a larger one is scaled."""


def get_command_bounds(limits: CommandLimits) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """The lower and the upper bound of each of the 13 commands."""
    symmetric = (limits.sideways, limits.turn, *limits.head_range)
    return (
        (-limits.backward, *(-limit for limit in symmetric), *MIN_BODY_COMMAND),
        (limits.forward, *symmetric, *MAX_BODY_COMMAND),
    )


class CommandLimiter:
    def __init__(
        self,
        low: Sequence[float],
        high: Sequence[float],
        like: Array,
        twist_norm_range: Sequence[float] = (MIN_TWIST_NORM, MAX_TWIST_NORM),
    ) -> None:
        self.low = constant(low, like)
        self.high = constant(high, like)
        self._min_twist_norm, self._max_twist_norm = twist_norm_range

    def __call__(self, command: Array) -> tuple[Array, Array]:
        """The limited command, and a column that is true where its twist is not zero."""
        xp = library(command)
        command = xp.minimum(xp.maximum(command, self.low), self.high)
        twist = command[:, TWIST]
        relative_twist = twist / xp.where(twist > 0, self.high[TWIST], self.low[TWIST])
        norm = xp.sqrt((relative_twist * relative_twist).sum(1))[:, None]
        is_commanded = norm > self._min_twist_norm
        twist = twist * is_commanded / xp.clip(norm / self._max_twist_norm, 1.0, None)
        return xp.concatenate([twist, command[:, TWIST.stop :]], axis=1), is_commanded
