"""What the walking and the skating wrappers share."""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from waddler.board.joints import LEGS
from waddler.board.observation import COMMAND, LAST_ACTION, TWIST
from waddler.networks.wrappers.base import (
    ACTION_LIMIT,
    FALLEN_ACTION_DECAY,
    FALLEN_GRAVITY_Z,
    Wrapper,
    get_gravity_z,
    join_action,
)
from waddler.networks.wrappers.slew import CommandSlewLimiter


@dataclass(frozen=True, kw_only=True)
class GaitParameters:
    action_scale: float
    """Radians of joint target per unit of action."""
    max_twist: tuple[float, ...]
    """The largest magnitude of each twist axis."""
    twist_increments: tuple[float, ...]
    """The largest change of each twist axis per step."""
    head_range: tuple[float, ...]
    """The limit of each head command, rad."""
    lookahead_steps: int = 8
    """The largest number of pending twist increments that the network observes."""
    fallen_gravity_z: float = FALLEN_GRAVITY_Z
    fallen_action_decay: float = FALLEN_ACTION_DECAY
    action_limit: float = ACTION_LIMIT


class GaitWrapper(Wrapper):
    """The network drives the legs only, its twist is slew limited, and the action decays after a fall."""

    action_state_fields: ClassVar[tuple[str, ...]] = ("twist_ramp",)

    def __init__(self, parameters: GaitParameters) -> None:
        super().__init__()
        self._gait = parameters
        self.driven_joints = list(LEGS)
        self._slew_limiter = CommandSlewLimiter(
            parameters.max_twist, parameters.twist_increments, parameters.lookahead_steps
        )

    def _assemble_action(self, features: Tensor, legs: Tensor, head: Tensor) -> Tensor:
        parameters = self._gait
        action = self._slew_limiter.store(features[:, COMMAND][:, TWIST], join_action(legs, head))
        is_upright = get_gravity_z(features) < parameters.fallen_gravity_z
        action = torch.where(is_upright, action, parameters.fallen_action_decay * features[:, LAST_ACTION])
        return action.clamp(-parameters.action_limit, parameters.action_limit)
