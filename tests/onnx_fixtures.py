"""Tiny ONNX policies, good and broken, built in code. Each builder returns the path that it wrote."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from waddler.board.layout import LEGACY_LAYOUT

node = helper.make_node


def tensor(name, shape, dtype=TensorProto.FLOAT):
    return helper.make_tensor_value_info(name, dtype, shape)


def save(path, nodes, inputs, outputs, constants=None, *, ir=8, opset=17, metadata=None, external=False):
    arrays = {name: np.asarray(value) for name, value in (constants or {}).items()}
    weights = [
        numpy_helper.from_array(array.astype(np.float32) if array.dtype.kind == "f" else array, name)
        for name, array in arrays.items()
    ]
    graph = helper.make_graph(nodes, "policy", inputs, outputs, weights)
    model = helper.make_model(graph, ir_version=ir, opset_imports=[helper.make_opsetid("", opset)])
    helper.set_model_props(model, metadata or {})
    onnx.save(model, path, save_as_external_data=external, location="weights.data")
    return path


def linear(path, weights=None, bias=0.0, *, batch=1, then=None, names=("obs", "output"), **options):
    """`then(obs @ weights + bias)`. By default, the first 14 observations."""
    weights = np.eye(61, 14) if weights is None else weights
    nodes = [
        node("MatMul", [names[0], "weights"], ["product"]),
        node("Add", ["product", "bias"], ["sum"]),
        node(then or "Identity", ["sum"], [names[1]]),
    ]
    inputs, outputs = ([tensor(name, [batch, size])] for name, size in zip(names, weights.shape, strict=True))
    return save(path, nodes, inputs, outputs, {"weights": weights, "bias": float(bias)}, **options)


def lstm(path, *, batch=1, seed=0, cell="Identity", inputs=None):
    """A real LSTM node with 2 units, tiled 7 times as the action, its tensors declared out of order.

    `cell` is an operator applied to c on its way out. `inputs` replaces or, with None, drops inputs; the
    graph then reads none of its states, so that ONNX Runtime loads whatever is declared.
    """
    random, state = np.random.default_rng(seed), [1, batch, 2]
    declared = {name: tensor(name, state) for name in ("c_in", "h_in")} | {"obs": tensor("obs", [batch, 61])}
    memory = ["h_in", "c_in"] if inputs is None else []
    nodes = [
        node("Unsqueeze", ["obs", "first"], ["sequence"]),
        node("LSTM", ["sequence", "w", "r", "", "", *memory], ["", "h_out", "c"], hidden_size=2),
        node("Sub", ["c", "offset"], ["shifted"]),
        node(cell, ["shifted"], ["c_out"]),
        node("Squeeze", ["h_out", "first"], ["h"]),
        node("Tile", ["h", "repeats"], ["actions"]),
    ]
    constants = {
        "w": random.normal(0, 0.3, (1, 8, 61)),
        "r": random.normal(0, 0.3, (1, 8, 2)),
        "first": [0],
        "repeats": [1, 7],
        "offset": 0.0 if cell == "Identity" else 10.0,
    }
    outputs = [tensor("c_out", state), tensor("actions", [batch, 14]), tensor("h_out", state)]
    return save(path, nodes, [t for t in (declared | (inputs or {})).values() if t], outputs, constants)


def accumulator(path, keep=1.0, add=1.0, shape=(1, 1, 2)):
    """LSTM-shaped, with `c_out = keep * c_in + add`. The actions are the first 14 observations."""
    nodes = [
        node("MatMul", ["obs", "weights"], ["actions"]),
        node("Identity", ["h_in"], ["h_out"]),
        node("Mul", ["c_in", "keep"], ["kept"]),
        node("Add", ["kept", "add"], ["c_out"]),
    ]
    inputs = [tensor("obs", [1, 61]), tensor("h_in", shape), tensor("c_in", shape)]
    outputs = [tensor("actions", [1, 14]), tensor("h_out", shape), tensor("c_out", shape)]
    return save(path, nodes, inputs, outputs, {"weights": np.eye(61, 14), "keep": keep, "add": add})


class FakeClock:
    """Time passes only in `sleep`, each of which lasts `oversleep` too long, or when a test moves `now`."""

    def __init__(self, oversleep=0.0):
        self.now, self.oversleep = 1000.0, oversleep

    def perf_counter(self):
        return self.now

    def sleep(self, seconds):
        self.now += seconds + self.oversleep


def random_policy(path, seed, layout=LEGACY_LAYOUT, owns_mouth=False):
    """A bounded network in which every action depends on every observation."""
    weights = np.random.default_rng(seed).normal(0, 0.04, (layout.num_observations, layout.num_actions))
    return linear(path, weights, then="Tanh", metadata=layout.get_metadata(owns_mouth))


def pickup_classifier(path, weights, bias=0.0):
    """`sigmoid(sum(features * weights) + bias)` for weights [50, 63], with the daemon's tensors."""
    nodes = [
        node("Flatten", ["features"], ["flat"]),
        node("MatMul", ["flat", "weights"], ["product"]),
        node("Add", ["product", "bias"], ["logit"]),
        node("Sigmoid", ["logit"], ["p_held"]),
    ]
    constants = {"weights": np.reshape(weights, (-1, 1)), "bias": float(bias)}
    return save(path, nodes, [tensor("features", [1, 50, 63])], [tensor("p_held", [1, 1])], constants)
