from collections import Counter

import onnx
import pytest
import torch

from waddler.configs import Config
from waddler.configs.learner import NetworkConfig
from waddler.export.fusion import FusedActor
from waddler.export.graph import build_onnx_model
from waddler.export.parity import check_parity
from waddler.networks.actor import Actor


def make_fitted_actor(config):
    """An actor whose normalizer and last layer are far from their start, and rows like those it saw."""
    torch.manual_seed(0)
    actor = Actor(config).requires_grad_(False).eval()
    rows = torch.randn(200, 61) * torch.rand(61) + 0.3 * torch.randn(61)
    rows[:, 5] = -1.0
    actor.update_normalizer(actor.wrapper.compute_features(rows))
    actor.network[-1].weight.normal_(0, 0.2)
    actor.network[-1].bias.normal_(0, 0.2)
    return actor, rows


@pytest.mark.parametrize("symmetric", [True, False])
@pytest.mark.parametrize("wrapper", ["walk", "none"])
@pytest.mark.parametrize("layers", [(16,), (32, 24, 8)])
def test_the_fused_graph_equals_the_actor(symmetric, wrapper, layers):
    config = Config(network=NetworkConfig(actor=layers, symmetric=symmetric, wrapper=wrapper))
    actor, rows = make_fitted_actor(config)
    assert check_parity(build_onnx_model(FusedActor(actor), config, 0), actor, rows) < 1e-4


def test_fusion_leaves_one_matrix_product_per_layer_and_draws_no_random_numbers():
    actor, _ = make_fitted_actor(Config(network=NetworkConfig(actor=(32, 24, 8), wrapper="none")))
    rng_state = torch.get_rng_state()
    graph = onnx.load_from_string(build_onnx_model(FusedActor(actor), Config(), 0)).graph
    operations = Counter(node.op_type for node in graph.node)
    # The input layer, three hidden layers with SiLU (Sigmoid and Mul), and the output layer.
    assert operations == {"Gemm": 5, "Clip": 1, "Reshape": 2, "Sigmoid": 3, "Mul": 3}
    assert torch.equal(torch.get_rng_state(), rng_state)
