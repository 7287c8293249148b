"""The acceleration limit on the twist command that a gait's network receives."""

from collections.abc import Sequence

import torch
from torch import Tensor

from waddler.board.observation import BODY, LOOK, TWIST
from waddler.networks.wrappers.action_state import decode_ramp_counts, encode_ramp_counts

PENDING_COLUMNS = (BODY.start, BODY.start + 1, BODY.stop - 1)
"""The body x, y and yaw commands, which the board keeps at 0 and which mirror like the twist."""


class CommandSlewLimiter:
    """Moves each twist axis toward its target by at most one increment per step.

    The state is the twist as an integer count of increments, stored in the `twist_ramp` action field.
    """

    def __init__(self, max_twist: Sequence[float], increments: Sequence[float], lookahead_steps: int) -> None:
        self._increments = torch.tensor(increments)
        self._counts_per_unit = 1 / self._increments
        self._max_counts = (torch.tensor(max_twist) / self._increments + 0.51).floor()
        self._min_counts = -self._max_counts
        self._lookahead_steps = lookahead_steps

    def limit(self, command: Tensor, last_action: Tensor, is_commanded: Tensor) -> tuple[Tensor, Tensor]:
        """The 13 commands with the limited twist, and a column that is true until the ramp has reached rest.

        The target is zero where `is_commanded` is false. `PENDING_COLUMNS` receive the remaining increments,
        clipped to `lookahead_steps` and scaled to [-1, 1].
        """
        previous = decode_ramp_counts(last_action, self._min_counts, self._max_counts)
        target = command[:, TWIST] * self._counts_per_unit * is_commanded
        current = previous + (target - previous).clamp(-1, 1)
        pending = ((target - current) / self._lookahead_steps).clamp(-1, 1)
        height_roll_pitch = command[:, BODY.start + 2 : BODY.stop - 1]
        limited = torch.cat(
            [current * self._increments, command[:, LOOK], pending[:, :2], height_roll_pitch, pending[:, 2:]],
            1,
        )
        return limited, is_commanded | (current.abs().sum(1, keepdim=True) > 0)

    def store(self, twist: Tensor, action: Tensor) -> Tensor:
        """`action` with `twist` stored in it for the next step."""
        return encode_ramp_counts(action, (twist * self._counts_per_unit).round())
