"""The wrapper interface, and the description of a wrapper that a checkpoint stores.

Wrapper code is traced to ONNX and captured in CUDA graphs. So it must not branch on tensor values or index
with lists, and its constant tensors are created in `__init__`.
"""

from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any, ClassVar, TypeAlias

import torch
from torch import Tensor, nn

from waddler.board.joints import JOINTS, LEFT_LEG, MIRROR_ORDER, MIRROR_SIGNS
from waddler.board.observation import GRAVITY, OBSERVATION_MIRROR_ORDER, OBSERVATION_MIRROR_SIGNS
from waddler.configs import Config
from waddler.errors import UsageError
from waddler.networks.layers import build_mirror_matrix

if TYPE_CHECKING:
    from waddler.networks.wrappers.recovery import RecoverySwitch

WrapperType: TypeAlias = "type[Wrapper] | type[RecoverySwitch]"

ACTION_LIMIT = 2.5
FALLEN_GRAVITY_Z = -0.65
"""Projected gravity z from which the robot counts as fallen: a tilt of 49°."""
FALLEN_ACTION_DECAY = 0.85
"""The factor on the last action at each step while the robot is fallen."""


@dataclass(frozen=True)
class WrapperSpec:
    """With the network's weights, this determines the policy."""

    name: str
    version: int
    parameters: dict[str, Any]

    @classmethod
    def describe(cls, name: str, wrapper_type: WrapperType, parameters: Any) -> "WrapperSpec":
        return cls(name, wrapper_type.version, dict(vars(parameters)))

    def read_parameters(self, wrapper_type: WrapperType) -> Any:
        """The parameters as an instance of `wrapper_type.parameters_type`. None is filled in by default."""
        expected_keys = {field.name for field in fields(wrapper_type.parameters_type)}
        if self.version != wrapper_type.version or self.parameters.keys() != expected_keys:
            raise UsageError(
                f"its {self.name!r} wrapper (version {self.version}) is not the one of this Waddler "
                f"(version {wrapper_type.version}). Use the Waddler release that wrote it."
            )
        return wrapper_type.parameters_type(**self.parameters)

    def to_dict(self) -> dict[str, Any]:
        return {"name": self.name, "version": self.version, "parameters": self.parameters}

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> "WrapperSpec":
        return cls(stored["name"], stored["version"], stored["parameters"])


@dataclass(frozen=True)
class NoParameters:
    pass


class Wrapper(nn.Module):
    """The identity wrapper, and the base class of the others.

    The policy is `compute_action(features, network(features))` with `features = compute_features(obs)`.
    """

    version: ClassVar[int] = 1
    """A change to the formulas or to the parameter names needs a new version, and a migration."""
    parameters_type: ClassVar[type] = NoParameters
    """A frozen dataclass of numbers and tuples, which holds every constant of the formulas."""
    action_state_fields: ClassVar[tuple[str, ...]] = ()
    """The fields of `action_state.FIELD_JOINTS` that the wrapper stores in its action."""

    def __init__(self, parameters: Any = None) -> None:
        super().__init__()
        self.driven_joints = list(range(JOINTS))
        """The action index of each network output."""
        self.mirror_order = list(OBSERVATION_MIRROR_ORDER)
        self.mirror_signs = list(OBSERVATION_MIRROR_SIGNS)
        """The left-right mirror of the features, as taken by `build_mirror_matrix`."""
        self.fixed_scales: dict[int, float] = {}
        """Feature columns with a fixed normalization scale."""

    @classmethod
    def get_parameters(cls, config: Config) -> Any:
        return NoParameters()

    def append_feature(self, mirror_sign: int, scale: float) -> None:
        """Declare one more feature column, with its sign under the mirror and its normalization scale."""
        column = len(self.mirror_order)
        self.mirror_order.append(column)
        self.mirror_signs.append(mirror_sign)
        self.fixed_scales[column] = scale

    def build_output_mirror(self) -> Tensor:
        return build_mirror_matrix(MIRROR_ORDER, MIRROR_SIGNS)[self.driven_joints][:, self.driven_joints]

    def compute_features(self, observation: Tensor) -> Tensor:
        return observation

    def compute_action(self, features: Tensor, output: Tensor) -> Tensor:
        return output

    def get_exploration_mask(self, features: Tensor, episode_length: Tensor) -> Tensor:
        """A column that is 1 for the environments whose outputs get exploration noise."""
        return torch.ones(len(features), 1)


def get_gravity_z(observation: Tensor) -> Tensor:
    """A column of projected gravity z, which is -1 when upright."""
    return observation[:, GRAVITY.stop - 1 : GRAVITY.stop]


def join_action(legs: Tensor, head: Tensor) -> Tensor:
    """The action in joint order, from the ten leg values and the four head values."""
    return torch.cat([legs[:, : LEFT_LEG.stop], head, legs[:, LEFT_LEG.stop :]], 1)
