"""The extension of any wrapper to the layout with the mouth: 65 observations and 15 actions."""

from dataclasses import dataclass

import torch
from torch import Tensor

from waddler.board.layout import MOUTH_LAYOUT
from waddler.board.wire import MOUTH
from waddler.configs import Config
from waddler.networks.wrappers.base import ACTION_LIMIT, Wrapper

NUM_MOUTH_FEATURES = len(MOUTH_LAYOUT.mouth_columns)


@dataclass(frozen=True, kw_only=True)
class MouthParameters:
    action_scale: float
    """Radians of joint target per unit of action."""
    action_limit: float = ACTION_LIMIT
    feature_scales: tuple[float, ...] = (0.3, 3.0, 0.3, 0.3)
    """The normalization scales of the mouth's position, velocity, last action and command."""


class MouthWrapper(Wrapper):
    """`inner` handles the 14 other joints. The mouth's four observations and one output come last.

    The mouth command is added to that output as a feedforward term, so an untrained policy follows it.
    """

    parameters_type = MouthParameters

    def __init__(self, parameters: MouthParameters, inner: Wrapper) -> None:
        super().__init__()
        self._mouth = parameters
        self.inner = inner
        self.driven_joints = [*(MOUTH_LAYOUT.joint_indices[joint] for joint in inner.driven_joints), MOUTH]
        self.mirror_order = list(inner.mirror_order)
        self.mirror_signs = list(inner.mirror_signs)
        self.fixed_scales = dict(inner.fixed_scales)
        for scale in parameters.feature_scales:
            self.append_feature(mirror_sign=1, scale=scale)
        self._inner_columns = torch.tensor(MOUTH_LAYOUT.legacy_columns)
        self._mouth_columns = torch.tensor(MOUTH_LAYOUT.mouth_columns)

    @classmethod
    def get_parameters(cls, config: Config) -> MouthParameters:
        return MouthParameters(action_scale=config.tick.action_scale)

    def build_output_mirror(self) -> Tensor:
        return torch.block_diag(self.inner.build_output_mirror(), torch.ones(1, 1))

    def compute_features(self, observation: Tensor) -> Tensor:
        inner_features = self.inner.compute_features(observation.index_select(1, self._inner_columns))
        return torch.cat([inner_features, observation.index_select(1, self._mouth_columns)], 1)

    def compute_action(self, features: Tensor, output: Tensor) -> Tensor:
        action = self.inner.compute_action(features[:, :-NUM_MOUTH_FEATURES], output[:, :-1])
        mouth_action = output[:, -1:] + features[:, -1:] / self._mouth.action_scale
        return insert_mouth(action, mouth_action.clamp(-self._mouth.action_limit, self._mouth.action_limit))

    def get_exploration_mask(self, features: Tensor, episode_length: Tensor) -> Tensor:
        return self.inner.get_exploration_mask(features[:, :-NUM_MOUTH_FEATURES], episode_length)


def insert_mouth(action: Tensor, mouth_action: Tensor) -> Tensor:
    """The 15 actions, from the 14 of the other joints and a column for the mouth."""
    return torch.cat([action[:, :MOUTH], mouth_action, action[:, MOUTH:]], 1)
