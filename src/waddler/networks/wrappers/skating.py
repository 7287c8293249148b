"""The wrappers of the gaits on skates."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from waddler.board.joints import HEAD, HIP_YAWS, LEGS
from waddler.board.observation import (
    BODY,
    COMMAND,
    COMMANDS,
    GRAVITY,
    GYRO,
    LAST_ACTION,
    LOOK,
    OBSERVATIONS,
    POSITIONS,
    TWIST,
    VELOCITIES,
)
from waddler.configs import Config
from waddler.configs.commands import COMPASS_RANGE, COMPASS_SCALE, IDLE_THROTTLE
from waddler.configs.limiting import compute_slew_limits
from waddler.networks.wrappers.action_state import HEADING_JOINT, decode_heading_error, encode_heading_error
from waddler.networks.wrappers.gait import GaitParameters, GaitWrapper
from waddler.networks.wrappers.slew import PENDING_COLUMNS

_THROTTLE = COMMAND.start
_PENDING_THROTTLE = COMMAND.start + PENDING_COLUMNS[0]
_TURN_COLUMNS = [COMMAND.start + TWIST.stop - 1, COMMAND.start + PENDING_COLUMNS[2]]
_HEADING_ERROR = LAST_ACTION.start + HEADING_JOINT
_REVERSE_FLAG = COMMAND.start + BODY.start + 2
"""The body height command, which a skating gait does not use."""


@dataclass(frozen=True, kw_only=True)
class SkatingParameters(GaitParameters):
    """Head vectors have neck pitch, head pitch and head yaw."""

    step_s: float
    idle_throttle: float = IDLE_THROTTLE
    """A throttle of smaller magnitude means coasting."""
    heading_scale: float = COMPASS_SCALE
    """The head roll action per rad of heading error."""
    max_heading_error: float = COMPASS_RANGE
    head_rate_limit: tuple[float, ...] = (0.008, 0.02, 0.035)
    """The largest change of the head action per step."""


class SkatingWrapper(GaitWrapper):
    """Limits commands, controls the head, and integrates the yaw rate error, as no sensor gives heading."""

    parameters_type = SkatingParameters
    action_state_fields = ("twist_ramp", "heading_error")

    def __init__(self, parameters: SkatingParameters) -> None:
        super().__init__(parameters)
        self._skating = parameters
        command_limits = [*parameters.max_twist, *parameters.head_range]
        command_limits += [0.0] * (COMMANDS - len(command_limits))
        heading_limit = parameters.heading_scale * parameters.max_heading_error
        self._observation_limits = torch.tensor([math.inf] * COMMAND.start + command_limits)
        self._observation_limits[_HEADING_ERROR] = heading_limit
        self.fixed_scales = {
            column: limit or 1.0 for column, limit in enumerate(command_limits, COMMAND.start)
        }
        self.fixed_scales[_HEADING_ERROR] = heading_limit / 3
        self._max_head_change = torch.tensor(parameters.head_rate_limit)
        self._zero_turn = torch.ones(OBSERVATIONS)
        self._zero_turn[_TURN_COLUMNS] = 0

    @classmethod
    def get_parameters(cls, config: Config) -> SkatingParameters:
        commands = config.commands
        max_twist = (commands.twist, 0.0, commands.twist)
        return SkatingParameters(
            action_scale=config.board.action_scale,
            max_twist=max_twist,
            twist_increments=tuple(compute_slew_limits(max_twist, commands.acceleration, config.control_hz)),
            head_range=commands.head_range[:3],
            step_s=1 / config.control_hz,
        )

    def compute_features(self, observation: Tensor) -> Tensor:
        """A negative throttle zeroes the turn command, because turning while braking causes falls."""
        throttle = _get_throttle(observation)
        clipped = observation.clamp(-self._observation_limits, self._observation_limits)
        is_commanded = throttle.abs() > self._skating.idle_throttle
        command, _ = self._slew_limiter.limit(clipped[:, COMMAND], clipped[:, LAST_ACTION], is_commanded)
        features = torch.cat([clipped[:, : COMMAND.start], command], 1)
        return torch.where(throttle < 0, features * self._zero_turn, features)

    def compute_action(self, features: Tensor, output: Tensor) -> Tensor:
        last_action = features[:, LAST_ACTION][:, HEAD][:, :3]
        target = features[:, COMMAND][:, LOOK][:, :3] / self._skating.action_scale
        head = last_action + (target - last_action).clamp(-self._max_head_change, self._max_head_change)
        head_roll = encode_heading_error(self._integrate_heading_error(features), self._skating.heading_scale)
        return self._assemble_action(features, output, torch.cat([head, head_roll], 1))

    def _integrate_heading_error(self, features: Tensor) -> Tensor:
        """In rad. Coasting resets it to zero."""
        parameters = self._skating
        throttle, _, commanded_yaw_rate = features[:, COMMAND][:, TWIST].split(1, 1)
        yaw_rate = -(features[:, GYRO] * features[:, GRAVITY]).sum(1, keepdim=True)
        error = decode_heading_error(features[:, LAST_ACTION], parameters.heading_scale)
        error = error + parameters.step_s * (commanded_yaw_rate - yaw_rate)
        return error * (throttle.abs() > parameters.idle_throttle)


class ReversibleSkatingWrapper(SkatingWrapper):
    """Under a negative throttle, reflects front and back so that the network observes a forward stroke."""

    def __init__(self, parameters: SkatingParameters) -> None:
        super().__init__(parameters)
        hip_yaws = [
            block.start + joint for block in (POSITIONS, VELOCITIES, LAST_ACTION) for joint in HIP_YAWS
        ]
        # The turn command stays zero until a backward throttle has ramped down.
        self._reflect_features = self._zero_turn.clone()
        self._reflect_features[[*hip_yaws, GYRO.stop - 1, _HEADING_ERROR, _THROTTLE, _PENDING_THROTTLE]] = -1
        self._reflect_output = torch.tensor([-1.0 if joint in HIP_YAWS else 1.0 for joint in LEGS])
        self._reverse_flag = torch.zeros(OBSERVATIONS)
        self._reverse_flag[_REVERSE_FLAG] = 0.5

    def compute_features(self, observation: Tensor) -> Tensor:
        features = super().compute_features(observation)
        is_reversing = _get_throttle(features) < -self._skating.idle_throttle
        return torch.where(is_reversing, features * self._reflect_features + self._reverse_flag, features)

    def compute_action(self, features: Tensor, output: Tensor) -> Tensor:
        is_reversing = features[:, _REVERSE_FLAG, None] > 0
        return super().compute_action(
            torch.where(is_reversing, features * self._reflect_features, features),
            torch.where(is_reversing, output * self._reflect_output, output),
        )


def _get_throttle(observation: Tensor) -> Tensor:
    return observation[:, _THROTTLE, None]
