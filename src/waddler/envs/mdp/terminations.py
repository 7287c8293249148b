"""Termination conditions. Each returns one boolean per environment."""

from torch import Tensor

from waddler.board.falling import is_toppling
from waddler.sim.state import Motion

MIN_UPRIGHT = 0.8
"""The cosine of the tilt, 37°, beyond which most tasks count a fall."""


def exceeds_tilt(state: Motion, min_upright: float = MIN_UPRIGHT) -> Tensor:
    """The cosine of the trunk's tilt is below `min_upright`."""
    return state.upright < min_upright


def has_lost_balance(state: Motion, min_height: float) -> Tensor:
    """The board's limp-fall condition holds, the tilt is over 37°, or the trunk is below `min_height` m."""
    return is_toppling(state.imu) | exceeds_tilt(state) | (state.height < min_height)
