"""The switch of a two-network gait: a frozen recovery policy drives from a fall until rest."""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor, nn

from waddler.board.observation import COMMAND, GRAVITY, GYRO, LAST_ACTION, POSITIONS, VELOCITIES
from waddler.configs import Config
from waddler.networks.wrappers.action_state import decode_recovery_flag, encode_recovery_flag
from waddler.networks.wrappers.base import FALLEN_GRAVITY_Z, get_gravity_z


@dataclass(frozen=True, kw_only=True)
class RecoveryParameters:
    """The robot is at rest while the squared norms of the readings, each over its tolerance, sum to <= 1."""

    action_scale: float
    """That of the gait. The recovery policy was trained with a scale of 1."""
    fallen_gravity_z: float = FALLEN_GRAVITY_Z
    angular_velocity_tolerance: float = 1.5
    tilt_tolerance: float = 0.25
    joint_position_tolerance: float = 1.2
    joint_velocity_tolerance: float = 4.0


class RecoverySwitch(nn.Module):
    """Selects the gait's action or the recovery policy's. Its state is the `recovery_flag` action field."""

    version: ClassVar[int] = 1
    parameters_type: ClassVar[type] = RecoveryParameters
    action_state_fields = ("recovery_flag",)

    def __init__(self, parameters: RecoveryParameters, policy: nn.Module) -> None:
        super().__init__()
        self._recovery = parameters
        self.policy = policy.requires_grad_(False)

    @classmethod
    def get_parameters(cls, config: Config) -> RecoveryParameters:
        return RecoveryParameters(action_scale=config.board.action_scale)

    @property
    def is_trained(self) -> bool:
        return bool(self.policy.get_buffer("normalizer.count") > 0)

    def forward(self, observation: Tensor, gait_action: Tensor) -> Tensor:
        scale = self._recovery.action_scale
        last_action = observation[:, LAST_ACTION]
        is_fallen = get_gravity_z(observation) >= self._recovery.fallen_gravity_z
        is_recovering = is_fallen | (decode_recovery_flag(last_action) & self._is_in_motion(observation))
        zero_command = torch.zeros_like(observation[:, COMMAND])
        inputs = torch.cat([observation[:, : LAST_ACTION.start], scale * last_action, zero_command], 1)
        return torch.where(is_recovering, encode_recovery_flag(self.policy(inputs) / scale), gait_action)

    def _is_in_motion(self, observation: Tensor) -> Tensor:
        parameters = self._recovery
        relative_readings = [
            observation[:, GYRO] / parameters.angular_velocity_tolerance,
            observation[:, GRAVITY][:, :2] / parameters.tilt_tolerance,
            observation[:, POSITIONS] / parameters.joint_position_tolerance,
            observation[:, VELOCITIES] / parameters.joint_velocity_tolerance,
        ]
        return torch.cat(relative_readings, 1).square().sum(1, keepdim=True) > 1
