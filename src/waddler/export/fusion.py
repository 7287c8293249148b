"""The actor with its adjacent affine operations fused. At this size, the node count sets the latency."""

import copy
from collections.abc import Callable
from typing import cast

import torch
from torch import Tensor, nn

from waddler.networks.actor import Actor
from waddler.networks.normalization import OBSERVATION_CLIP


class FusedActor(nn.Module):
    """The mirror and the normalizer become one layer, as do the output layer and the mean over the views.

    Both layers are measured on the actor by finite differences, so its logic is not repeated here.
    """

    @torch.no_grad()
    def __init__(self, actor: Actor) -> None:
        super().__init__()
        self.wrapper = actor.wrapper
        self.encoder = actor.encoder
        self.hidden_layers = actor.network[:-1]
        self.recovery = copy.deepcopy(actor.recovery)
        if self.recovery:
            self.recovery.policy = FusedActor(cast(Actor, self.recovery.policy))

        double_actor = copy.deepcopy(actor).double()
        feature_mean = double_actor.normalizer.mean
        _, self._num_views, self._num_features = double_actor.build_views(feature_mean[None]).shape
        # Small steps from the mean stay inside the normalizer's clipping range.
        self.input_layer = _fit_affine_layer(
            lambda features: double_actor.build_views(features).flatten(1), feature_mean, step=1e-3
        )
        self.output_layer = _fit_affine_layer(
            lambda hidden: actor.compute_mean_from_hidden(hidden.unflatten(1, (self._num_views, -1))),
            torch.zeros(self._num_views * actor.hidden_size),
            step=1.0,
        )

    def forward(self, observation: Tensor, *state: Tensor) -> Tensor | tuple[Tensor, ...]:
        """A recurrent actor also takes and returns the board's `h` and `c`."""
        features = self.wrapper.compute_features(observation)
        inputs = self.input_layer(features).clamp(-OBSERVATION_CLIP, OBSERVATION_CLIP)
        inputs = inputs.reshape(-1, self._num_features)
        if self.encoder:
            encoding, *next_state = self.encoder(inputs, *(x.reshape(-1, self.encoder.size) for x in state))
            inputs = torch.cat([inputs, encoding], 1)
        output = self.output_layer(self.hidden_layers(inputs).reshape(-1, self.output_layer.in_features))
        action = self.wrapper.compute_action(features, output)
        if self.recovery:
            action = self.recovery(observation, action)
        if not self.encoder:
            return action
        return action, *(x.reshape(1, -1, self._num_views * self.encoder.size) for x in next_state)


def _fit_affine_layer(function: Callable[[Tensor], Tensor], point: Tensor, step: float) -> nn.Linear:
    """The layer that equals `function`, which maps rows and is affine within `step` of `point`."""
    value = function(point[None])[0]
    jacobian = (function(point + step * torch.eye(len(point), dtype=point.dtype)) - value) / step
    layer = nn.Linear(len(point), len(value), device="meta")  # no initialization, so no random draws
    weights = {"weight": jacobian.T.float(), "bias": (value - point @ jacobian).float()}
    layer.load_state_dict(weights, assign=True)
    return layer
