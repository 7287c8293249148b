"""Building blocks shared by the actor and the critic."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

ACTIVATIONS = {"silu": nn.SiLU, "elu": nn.ELU}
OUTPUT_WEIGHT_GAIN = 0.05


def build_mlp(
    input_size: int, hidden_sizes: Sequence[int], output_size: int, activation: str
) -> nn.Sequential:
    """A multilayer perceptron whose initial output is near zero."""
    sizes = (input_size, *hidden_sizes, output_size)
    *hidden_layers, output_layer = (nn.Linear(a, b) for a, b in pairwise(sizes))
    with torch.no_grad():
        output_layer.weight *= OUTPUT_WEIGHT_GAIN
        output_layer.bias.zero_()
    modules = (module for layer in hidden_layers for module in (layer, ACTIVATIONS[activation]()))
    return nn.Sequential(*modules, output_layer)


def build_mirror_matrix(order: Sequence[int], signs: Sequence[int]) -> Tensor:
    """The signed permutation for which column `k` of `x @ matrix` is `signs[k] * x[order[k]]`."""
    return torch.eye(len(order))[:, list(order)] * torch.tensor(signs)
