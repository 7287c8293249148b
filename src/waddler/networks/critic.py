"""The value function, which takes privileged observations."""

import torch
from torch import Tensor, nn

from waddler.configs import NetworkConfig
from waddler.networks.layers import build_mirror_matrix, build_mlp
from waddler.networks.normalization import EmpiricalNormalization


class Critic(nn.Module):
    """Predicts standardized returns; `return_mean` and `return_std` convert them to reward units."""

    mirror: Tensor
    return_mean: Tensor
    return_std: Tensor

    def __init__(self, config: NetworkConfig, mirror_order: list[int], mirror_signs: list[int]) -> None:
        super().__init__()
        self.symmetric = config.symmetric
        self.normalizer = EmpiricalNormalization(len(mirror_order))
        self.network = build_mlp(len(mirror_order), config.critic, 2, config.activation)
        self.register_buffer("mirror", build_mirror_matrix(mirror_order, mirror_signs), persistent=False)
        self.register_buffer("return_mean", torch.zeros(()))
        self.register_buffer("return_std", torch.ones(()))

    def canonicalize_mirror(self, privileged: Tensor) -> Tensor:
        """Mirror the rows whose last column is negative, so that mirrored states have equal values."""
        if not self.symmetric:
            return privileged
        return privileged.lerp(privileged @ self.mirror, (privileged[..., -1:] < 0).float())

    def forward(self, inputs: Tensor) -> tuple[Tensor, ...]:
        """The standardized value and the log advantage scale of canonicalized, normalized `inputs`.

        The advantage scale is the expected |advantage| in a state, relative to the mean over all states.
        """
        return self.network(inputs).float().unbind(-1)
