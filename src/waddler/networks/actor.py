"""The policy: a fixed wrapper around a normalizer and a mirror-symmetric MLP."""

import math
from dataclasses import replace

import torch
from torch import Tensor, nn

from waddler.configs import Config, NetworkConfig
from waddler.networks.layers import build_mirror_matrix, build_mlp
from waddler.networks.normalization import EmpiricalNormalization, MomentsFunction, compute_moments
from waddler.networks.recurrent import build_encoder
from waddler.networks.wrappers import WrapperSpecs, build_wrapper, get_wrapper_specs
from waddler.networks.wrappers.recovery import RecoverySwitch

RECOVERY_NETWORK = NetworkConfig(actor=(192, 128, 96), wrapper="skill")
"""The architecture of the recovery policy inside a two-network actor."""


class Actor(nn.Module):
    """Maps the board's observation to its action.

    A symmetric actor evaluates one MLP on two views, the features and their mirror image, and averages the
    outputs, so that each sample trains both legs.
    """

    feature_mirror: Tensor
    output_mirror: Tensor

    def __init__(self, config: Config, wrapper_specs: WrapperSpecs | None = None) -> None:
        """`wrapper_specs` are those of a checkpoint. By default they are derived from `config`."""
        super().__init__()
        network = config.network
        self.wrapper_specs = wrapper_specs or get_wrapper_specs(config)
        self.wrapper = build_wrapper(self.wrapper_specs)
        self.symmetric = network.symmetric
        num_features = len(self.wrapper.mirror_order)
        num_outputs = len(self.wrapper.driven_joints)
        self.normalizer = EmpiricalNormalization(num_features, self.wrapper.fixed_scales)
        self.encoder = build_encoder(network, num_features)
        self._encoding_size = self.encoder.size if self.encoder else 0
        input_size = num_features + self._encoding_size
        self.network = build_mlp(input_size, network.actor, num_outputs, network.activation)
        next(self.network.parameters()).data[:, num_features:] = 0  # the encoding has no effect at first
        self.hidden_size = network.actor[-1]
        self.log_std = nn.Parameter(torch.full((num_outputs,), math.log(network.init_action_std)))
        feature_mirror = build_mirror_matrix(self.wrapper.mirror_order, self.wrapper.mirror_signs)
        self.register_buffer("feature_mirror", feature_mirror, persistent=False)
        self.register_buffer("output_mirror", self.wrapper.build_output_mirror(), persistent=False)
        self.recovery = self._build_recovery(config) if network.use_recovery_policy else None

    def _build_recovery(self, config: Config) -> RecoverySwitch:
        with torch.random.fork_rng(devices=[]):  # a seed gives the same gait with or without recovery
            specs = {"policy": self.wrapper_specs["recovery_policy"]}
            policy = Actor(replace(config, network=RECOVERY_NETWORK), specs)
        return RecoverySwitch(self.wrapper_specs["recovery_switch"].read_parameters(RecoverySwitch), policy)

    def update_normalizer(
        self, features: Tensor, moments_function: MomentsFunction = compute_moments
    ) -> None:
        if self.symmetric:
            features = torch.cat([features, features @ self.feature_mirror])
        self.normalizer.update(features, moments_function)

    def build_views(self, features: Tensor) -> Tensor:
        """The normalized features and, if symmetric, their mirror image: (rows, num_views, columns)."""
        if not self.symmetric:
            return self.normalizer(features)[:, None]
        return self.normalizer(torch.stack([features, features @ self.feature_mirror], 1))

    def get_initial_state(self, num_envs: int) -> Tensor:
        """The recurrent state after a reset. It has no elements for a feed-forward actor."""
        return torch.zeros(2, num_envs, 2 if self.symmetric else 1, self._encoding_size)

    def step_recurrent(self, views: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """The MLP's input, and the next recurrent state."""
        return self.encoder.step(views, state) if self.encoder else (views, state)

    def build_stateless_inputs(self, features: Tensor) -> Tensor:
        """The MLP's input with a zero encoding, as used in distillation."""
        return nn.functional.pad(self.build_views(features), (0, self._encoding_size))

    def compute_hidden(self, inputs: Tensor) -> Tensor:
        """The last hidden layer's activations for each view."""
        for layer in list(self.network)[:-1]:
            inputs = layer(inputs)
        return inputs

    def compute_mean_from_hidden(self, hidden: Tensor) -> Tensor:
        outputs = self.network[-1](hidden).float()
        if not self.symmetric:
            return outputs[:, 0]
        with torch.autocast("cpu", enabled=False):
            return (outputs[:, 0] + outputs[:, 1] @ self.output_mirror) / 2

    def compute_mean(self, inputs: Tensor) -> Tensor:
        """The mean of the Gaussian over the outputs, which the wrapper turns into an action."""
        return self.compute_mean_from_hidden(self.compute_hidden(inputs))

    def compute_std(self) -> Tensor:
        if not self.symmetric:
            return self.log_std.exp()
        return ((self.log_std + self.log_std @ self.output_mirror.abs()) / 2).exp()

    def act(self, observation: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """The deterministic action, and the next recurrent state."""
        features = self.wrapper.compute_features(observation)
        inputs, state = self.step_recurrent(self.build_views(features), state)
        action = self.wrapper.compute_action(features, self.compute_mean(inputs))
        return self.recovery(observation, action) if self.recovery else action, state

    def forward(self, observation: Tensor) -> Tensor:
        """The action from the initial recurrent state, which for a feed-forward actor is any step's."""
        return self.act(observation, self.get_initial_state(len(observation)))[0]
