"""Limiting a command to the trained range. The rewards and the exported graph share this code."""

from collections.abc import Sequence

from waddler.board.arrays import Array, constant, library
from waddler.board.observation import BODY, LOOK, TWIST
from waddler.configs.walk import CommandLimits

MULTI_AXIS_WEIGHT = 0.2
"""With it, a twist with all three axes at their limits is scaled 15 % below the unit norm."""
HEAD_WEIGHT = 0.25
"""With it, a head joint at its limit lowers the largest twist: one by 11 %, and all four by 29 %."""
DEAD_ZONE = 0.05
"""A twist with a smaller normalized norm means stand still."""
STANDING_PITCH = 0.05
"""The forward pitch of a balanced stance, rad."""
TIPPING_PITCH = 0.2
"""The pitch 0.15 s ahead, rad, beyond which a standing robot takes recovery steps."""
RAMP_TICKS = 127
"""The most ticks that the ramp from zero to a limit can take."""


def predict_pitch(imu: Array, standing_pitch: float = STANDING_PITCH) -> Array:
    """The pitch 0.15 s ahead relative to `standing_pitch`, from rows that start with the gyro and gravity."""
    pitch_rate, forward_gravity, vertical_gravity = imu[:, 1], imu[:, 3], imu[:, 5]
    return forward_gravity + 0.15 * pitch_rate + standing_pitch * vertical_gravity


def compute_slew_limits(limits: Sequence[float], acceleration: Sequence[float], hz: int) -> list[float]:
    """The largest change of each axis of the twist in a tick."""
    return [max(rate / hz, limit / RAMP_TICKS) for limit, rate in zip(limits, acceleration, strict=True)]


class Limiter:
    """Clips each of the 13 commands, and then scales the twist down to a combined limit."""

    def __init__(self, limits: CommandLimits, like: Array) -> None:
        body = [0.0] * (BODY.stop - BODY.start)
        high = [limits.forward, limits.sideways, limits.turn, *limits.head_range, *body]
        self.high = constant(high, like)
        self._low = constant([-limits.backward, *(-limit for limit in high[1:])], like)
        self._twist_weights = constant([[limit**-2] for limit in high[TWIST]], like)
        self._head_weights = constant([[HEAD_WEIGHT * limit**-2] for limit in high[LOOK]], like)

    def __call__(self, command: Array) -> tuple[Array, Array]:
        """The limited command, and a column that is true where the twist is outside the dead zone."""
        xp = library(command)
        command = xp.minimum(xp.maximum(command, self._low), self.high)
        squares = command * command
        twist_norm_squared = squares[:, TWIST] @ self._twist_weights
        head_load = squares[:, LOOK] @ self._head_weights
        demand = twist_norm_squared * (
            1 - MULTI_AXIS_WEIGHT + MULTI_AXIS_WEIGHT * twist_norm_squared + head_load
        )
        twist = command[:, TWIST] / xp.sqrt(xp.clip(demand, 1.0, None))
        return xp.concatenate([twist, command[:, TWIST.stop :]], axis=1), twist_norm_squared > DEAD_ZONE**2
