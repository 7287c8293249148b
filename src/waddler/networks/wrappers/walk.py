"""The wrapper of the walking gaits."""

from dataclasses import dataclass

import torch
from torch import Tensor

from waddler.board.joints import HEAD, LEFT_LEG, RIGHT_LEG
from waddler.board.observation import BODY, COMMAND, LAST_ACTION, LOOK, POSITIONS, VELOCITIES
from waddler.configs import CommandLimits, Config
from waddler.configs.limiting import (
    STANDING_PITCH,
    TIPPING_PITCH,
    Limiter,
    compute_slew_limits,
    predict_pitch,
)
from waddler.networks.wrappers.base import get_gravity_z
from waddler.networks.wrappers.gait import GaitParameters, GaitWrapper

QUIET_START_PERIOD = 40
QUIET_START_NOISY_STEPS = 8
"""Of every `QUIET_START_PERIOD` steps, those with exploration noise while a low-noise robot starts."""


@dataclass(frozen=True, kw_only=True)
class WalkParameters(GaitParameters):
    """Leg vectors have the ten leg joints, left leg first. Head vectors have the four head joints."""

    max_forward: float
    max_backward: float
    standing_pitch: float = STANDING_PITCH
    """The forward lean from which the predicted pitch is measured, rad."""
    tipping_pitch: float = TIPPING_PITCH
    """The predicted pitch, rad, beyond which a standing robot is switched to stepping."""
    moving_leg_velocity_sq: float = 12.0
    """The sum of squared leg joint velocities, (rad/s)², at which the start signal reaches zero."""
    first_step: tuple[float, ...] = (0, 0, 0.15, 0.3, 0.15, 0, 0, 0.15, 0.3, 0.15)
    """The leg action per unit of start signal. It shortens the left leg and extends the right."""
    head_feedforward: tuple[float, ...] = (0.55, 0.8, 1.0, 1.0)
    """The joint target per rad of head command. Gravity moves the pitch joints the rest of the way."""
    head_feedback: float = 3.0
    """The action per rad of head tracking error."""
    head_smoothing: float = 0.035
    """The low-pass coefficient of the head action, which keeps the feedback loop stable."""
    head_rate_limit: tuple[float, ...] = (0.007, 0.01, 0.035, 0.02)
    """The largest change of the head action per step. It grows as sqrt(head_range / head_rate_range)."""
    head_rate_range: tuple[float, ...] = (0.3, 0.3, 0.9, 0.25)
    head_com_offset: tuple[float, ...] = (0.46, -0.2, 0.0, 0.0)
    """The `body_forward` per rad of each head joint that keeps the center of mass over the feet."""
    com_threshold: float = 0.06
    """Smaller offsets are not compensated: responding to head sway causes falls after pushes."""
    com_limit: float = 0.31
    com_gain: float = 1.7
    """Greater than 1, because the network cancels part of the compensation."""
    body_forward: tuple[float, ...] = (0, 0, 1.0, 0, -1.0, 0, 0, -1.0, 0, 1.0)
    """The leg joint offsets that move the trunk forward."""


class WalkWrapper(GaitWrapper):
    """Limits commands, starts the first step, controls the head and compensates for its weight.

    The network does not drive the head, because it would swing the head for balance.
    """

    parameters_type = WalkParameters

    def __init__(self, parameters: WalkParameters) -> None:
        super().__init__(parameters)
        self._walk = parameters
        _, max_sideways, max_turn = parameters.max_twist
        limits = CommandLimits(
            forward=parameters.max_forward,
            backward=parameters.max_backward,
            sideways=max_sideways,
            turn=max_turn,
            head_range=parameters.head_range,  # type: ignore[arg-type]
        )
        self._limit_command = Limiter(limits, torch.zeros(1))
        twist_scales = [0.4 * limit for limit in (parameters.max_forward, max_sideways, max_turn)]
        body_scales = [1.0] * (BODY.stop - BODY.start)
        self.fixed_scales = dict(
            enumerate([*twist_scales, *parameters.head_range, *body_scales], COMMAND.start)
        )
        self.append_feature(mirror_sign=1, scale=0.5)  # is_moving
        self.append_feature(mirror_sign=-1, scale=0.5)  # start_signal

        relative_range = torch.tensor(parameters.head_range) / torch.tensor(parameters.head_rate_range)
        self._max_head_change = torch.tensor(parameters.head_rate_limit) * relative_range.clamp(min=1).sqrt()
        self._head_feedforward = torch.tensor(parameters.head_feedforward) / parameters.action_scale
        self._head_com_offset = torch.tensor(parameters.head_com_offset)
        self._com_action = (
            parameters.com_gain * torch.tensor(parameters.body_forward) / parameters.action_scale
        )
        self._first_step = torch.tensor(parameters.first_step)

    @classmethod
    def get_parameters(cls, config: Config) -> WalkParameters:
        limits = config.walk.limits
        return WalkParameters(
            action_scale=config.board.action_scale,
            max_twist=limits.fastest,
            twist_increments=tuple(
                compute_slew_limits(limits.fastest, limits.acceleration, config.control_hz)
            ),
            head_range=limits.head_range,
            max_forward=limits.forward,
            max_backward=limits.backward,
        )

    def compute_features(self, observation: Tensor) -> Tensor:
        """The observation with its command limited, then `is_moving` and `start_signal`."""
        command, is_commanded = self._limit_command(observation[:, COMMAND])
        command, is_ramping = self._slew_limiter.limit(command, observation[:, LAST_ACTION], is_commanded)
        predicted_pitch = predict_pitch(observation, self._walk.standing_pitch)
        is_tipping = predicted_pitch.abs()[:, None] > self._walk.tipping_pitch
        is_moving = (is_ramping | is_tipping).float()
        start_signal = compute_start_signal(observation, is_moving, self._walk.moving_leg_velocity_sq)
        return torch.cat([observation[:, : COMMAND.start], command, is_moving, start_signal], 1)

    def compute_action(self, features: Tensor, output: Tensor) -> Tensor:
        start_signal = features[:, -1:]
        legs = output + start_signal * self._first_step + self._compute_com_compensation(features)
        return self._assemble_action(features, legs, self._compute_head_action(features))

    def _compute_head_action(self, features: Tensor) -> Tensor:
        """Feedforward plus proportional feedback against sag, low-pass filtered and rate limited."""
        command = features[:, COMMAND][:, LOOK]
        last_action = features[:, LAST_ACTION][:, HEAD]
        error = command - features[:, POSITIONS][:, HEAD]
        target = self._head_feedforward * command + self._walk.head_feedback * error
        change = self._walk.head_smoothing * (target - last_action)
        return last_action + change.clamp(-self._max_head_change, self._max_head_change)

    def _compute_com_compensation(self, features: Tensor) -> Tensor:
        """The leg action that moves the trunk forward as the head leans back."""
        parameters = self._walk
        offset = (features[:, POSITIONS][:, HEAD] * self._head_com_offset).sum(1, keepdim=True)
        threshold = -parameters.com_threshold * get_gravity_z(features)
        excess = (offset - threshold).clamp(0, parameters.com_limit - parameters.com_threshold)
        return excess * self._com_action

    def get_exploration_mask(self, features: Tensor, episode_length: Tensor) -> Tensor:
        return get_quiet_start_mask(features, episode_length, quiet_env_interval=2)


def compute_start_signal(observation: Tensor, is_moving: Tensor, moving_leg_velocity_sq: float) -> Tensor:
    """1 for a stationary robot that should move, and 0 once its legs do.

    A symmetric network in a symmetric pose cannot select a foot to lift. This feature breaks the symmetry by
    changing sign under the mirror.
    """
    velocity_sq = observation[:, VELOCITIES].square()
    leg_velocity_sq = (velocity_sq[:, LEFT_LEG] + velocity_sq[:, RIGHT_LEG]).sum(1, keepdim=True)
    return (is_moving - leg_velocity_sq / moving_leg_velocity_sq).relu()


def get_quiet_start_mask(features: Tensor, episode_length: Tensor, quiet_env_interval: int) -> Tensor:
    """One environment in every interval stands without noise and starts mostly without, as a robot must.

    The last two features are `is_moving` and `start_signal`.
    """
    is_moving, start_signal = features[:, -2:].T
    is_noisy_step = episode_length % QUIET_START_PERIOD < QUIET_START_NOISY_STEPS
    is_quiet_env = torch.arange(1, len(features) + 1) % quiet_env_interval == 0
    return torch.where(is_quiet_env, torch.where(start_signal > 0.5, is_noisy_step, is_moving), 1.0)[:, None]
