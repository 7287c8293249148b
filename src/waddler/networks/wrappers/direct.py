"""The wrapper of the flagship gait. It has no state, and the network drives all 14 joints."""

from dataclasses import dataclass

import torch
from torch import Tensor

from waddler.board.intents import BODY_POSE
from waddler.board.observation import BODY, COMMAND, GRAVITY, LAST_ACTION, POSITIONS
from waddler.configs import Config
from waddler.configs.command_limiter import MAX_TWIST_NORM, MIN_TWIST_NORM, CommandLimiter, get_command_bounds
from waddler.configs.commands import POSTURE
from waddler.networks.wrappers.base import (
    ACTION_LIMIT,
    FALLEN_ACTION_DECAY,
    FALLEN_GRAVITY_Z,
    Wrapper,
    get_gravity_z,
)
from waddler.networks.wrappers.walk import compute_start_signal, get_quiet_start_mask

COMMAND_SCALES = (0.18, 0.08, 0.5, 0.35, 0.5, 0.7, 0.2, 1.0, 1.0, 0.015, 0.12, 0.12, 1.0)
"""The initial values of the normalizer's fixed scales, about the standard deviation of each command."""
QUIET_ENV_INTERVAL = 4
"""Every fourth environment stands and starts without exploration noise."""


@dataclass(frozen=True, kw_only=True)
class DirectParameters:
    action_scale: float
    """Radians of joint target per unit of action."""
    min_command: tuple[float, ...]
    max_command: tuple[float, ...]
    twist_norm_range: tuple[float, ...] = (MIN_TWIST_NORM, MAX_TWIST_NORM)
    posture_jacobian: tuple[tuple[float, ...], ...] = POSTURE
    """For each command, the joint offsets of a standing robot per unit of it, rad."""
    moving_leg_velocity_sq: float = 12.0
    """The sum of squared leg joint velocities, (rad/s)², at which the start signal reaches zero."""
    fallen_gravity_z: float = FALLEN_GRAVITY_Z
    fallen_action_decay: float = FALLEN_ACTION_DECAY
    action_limit: float = ACTION_LIMIT


class DirectWrapper(Wrapper):
    """Limits the command, adds the commanded posture as a feedforward term, and decays after a fall."""

    parameters_type = DirectParameters

    def __init__(self, parameters: DirectParameters) -> None:
        super().__init__()
        self._direct = parameters
        self._limit_command = CommandLimiter(
            parameters.min_command, parameters.max_command, torch.zeros(1), parameters.twist_norm_range
        )
        self._posture_action = torch.tensor(parameters.posture_jacobian) / parameters.action_scale
        self._body_pose_readings = _build_body_pose_readings(parameters)
        self.fixed_scales = dict(enumerate(COMMAND_SCALES, COMMAND.start))
        self.append_feature(mirror_sign=1, scale=0.5)  # is_moving
        self.append_feature(mirror_sign=-1, scale=0.5)  # start_signal

    @classmethod
    def get_parameters(cls, config: Config) -> DirectParameters:
        low, high = get_command_bounds(config.walk.limits)
        return DirectParameters(action_scale=config.board.action_scale, min_command=low, max_command=high)

    def compute_features(self, observation: Tensor) -> Tensor:
        """The readings relative to the commanded body pose, the limited command, and two start features.

        With absolute readings, the network treats a commanded pose as a disturbance and cancels it.
        """
        command, is_commanded = self._limit_command(observation[:, COMMAND])
        is_moving = is_commanded.float()
        start_signal = compute_start_signal(observation, is_moving, self._direct.moving_leg_velocity_sq)
        readings = observation[:, : COMMAND.start] - command[:, BODY] @ self._body_pose_readings
        return torch.cat([readings, command, is_moving, start_signal], 1)

    def compute_action(self, features: Tensor, output: Tensor) -> Tensor:
        parameters = self._direct
        action = output + features[:, COMMAND] @ self._posture_action
        is_upright = get_gravity_z(features) < parameters.fallen_gravity_z
        last_action = features[:, LAST_ACTION] + features[:, COMMAND][:, BODY] @ self._posture_action[BODY]
        action = torch.where(is_upright, action, parameters.fallen_action_decay * last_action)
        return action.clamp(-parameters.action_limit, parameters.action_limit)

    def get_exploration_mask(self, features: Tensor, episode_length: Tensor) -> Tensor:
        return get_quiet_start_mask(features, episode_length, QUIET_ENV_INTERVAL)


def _build_body_pose_readings(parameters: DirectParameters) -> Tensor:
    """The change of each reading per unit of each body command, for a robot that holds the pose."""
    joint_offsets = torch.tensor(parameters.posture_jacobian)
    readings = torch.zeros(len(joint_offsets), COMMAND.start)
    readings[:, POSITIONS] = joint_offsets
    readings[:, LAST_ACTION] = joint_offsets / parameters.action_scale
    _, roll, pitch = range(BODY_POSE.start, BODY_POSE.stop)
    readings[pitch, GRAVITY.start] = 1.0
    readings[roll, GRAVITY.start + 1] = -1.0
    return readings[BODY]
