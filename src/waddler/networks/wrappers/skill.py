"""The wrappers of the skills, whose networks drive all joints."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from waddler.board.joints import HEAD, JOINTS
from waddler.board.observation import COMMAND, COMMANDS, GRAVITY, TWIST
from waddler.configs import Config
from waddler.configs.commands import POSTURE
from waddler.networks.wrappers.action_state import encode_recovery_flag
from waddler.networks.wrappers.base import ACTION_LIMIT, Wrapper, get_gravity_z


@dataclass(frozen=True, kw_only=True)
class SkillParameters:
    """The defaults are those of a recovery policy, which ignores all commands."""

    action_scale: float = 1.0
    """Radians of joint target per unit of action."""
    min_command: tuple[float, ...] = (0.0,) * COMMANDS
    max_command: tuple[float, ...] = (0.0,) * COMMANDS
    posture_jacobian: tuple[tuple[float, ...], ...] = POSTURE
    """For each command, the joint offsets of a standing robot per unit of it, rad."""
    supine_head_action: tuple[float, ...] = (0, 0, 0.6, 0.2)
    """Added to the head action while the robot lies on its back, which starts a roll to one side."""
    supine_gravity_x: tuple[float, float] = (-0.7, -0.9)
    """Projected gravity x at which `is_supine` is 0, and at which it is 1."""
    upright_gravity_z: tuple[float, float] = (-0.75, -0.85)
    """Projected gravity z at which head and body commands are ignored, and at which they apply in full."""
    action_limit: float = ACTION_LIMIT


class SkillWrapper(Wrapper):
    """Clips commands and actions, and adds the commanded posture to the action as a feedforward term.

    Head and body commands fade out as the robot tilts, so that they cannot hinder recovery from a fall.
    """

    parameters_type = SkillParameters

    def __init__(self, parameters: SkillParameters) -> None:
        super().__init__()
        self._skill = parameters
        self._min_command = torch.tensor(parameters.min_command)
        self._max_command = torch.tensor(parameters.max_command)
        bounds = zip(parameters.min_command, parameters.max_command, strict=True)
        self.fixed_scales = dict(enumerate((max(-low, high) or 1.0 for low, high in bounds), COMMAND.start))
        self.append_feature(mirror_sign=-1, scale=0.5)  # is_supine
        self._posture_action = torch.tensor(parameters.posture_jacobian) / parameters.action_scale
        self._supine_action = torch.zeros(JOINTS)
        self._supine_action[HEAD] = torch.tensor(parameters.supine_head_action)

    @classmethod
    def get_parameters(cls, config: Config) -> SkillParameters:
        low, high = config.commands.bounds()
        return SkillParameters(
            action_scale=config.tick.action_scale, min_command=tuple(low), max_command=tuple(high)
        )

    def compute_features(self, observation: Tensor) -> Tensor:
        """The observation with its command limited, then `is_supine`, which breaks the mirror symmetry."""
        is_supine = _rescale_to_unit(observation[:, GRAVITY.start, None], *self._skill.supine_gravity_x)
        is_upright = _rescale_to_unit(get_gravity_z(observation), *self._skill.upright_gravity_z)
        command = observation[:, COMMAND].clamp(self._min_command, self._max_command)
        posture_command = is_upright * command[:, TWIST.stop :]
        return torch.cat([observation[:, : COMMAND.start], command[:, TWIST], posture_command, is_supine], 1)

    def compute_action(self, features: Tensor, output: Tensor) -> Tensor:
        is_supine = features[:, -1:]
        action = output + features[:, COMMAND] @ self._posture_action + is_supine * self._supine_action
        return action.clamp(-self._skill.action_limit, self._skill.action_limit)


class TumblingSkillWrapper(SkillWrapper):
    """For a skill that rolls over: it sets the recovery flag, so a two-network gait finishes getting up."""

    action_state_fields = ("recovery_flag",)

    @classmethod
    def get_parameters(cls, config: Config) -> SkillParameters:
        return replace(super().get_parameters(config), supine_head_action=(0.0,) * 4)

    def compute_action(self, features: Tensor, output: Tensor) -> Tensor:
        return encode_recovery_flag(super().compute_action(features, output))


def _rescale_to_unit(values: Tensor, zero_at: float, one_at: float) -> Tensor:
    return ((values - zero_at) / (one_at - zero_at)).clamp(0, 1)
