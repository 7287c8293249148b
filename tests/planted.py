"""The shipped walk with a fault planted in it. Only its input and output are touched, never its insides."""

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx_fixtures import tensor

from waddler.board.joints import HOME
from waddler.policies import find_policy

node = helper.make_node
RIGHT_LEG_FIRST = np.eye(14)[[9, 10, 11, 12, 13, 5, 6, 7, 8, 0, 1, 2, 3, 4]]


def wrap(path, before, after, constants, batch="batch", states=(), gait="walk"):
    """`before` turns `obs` into `walk/obs`; `after` turns `walk/actions` into `actions`."""
    model = onnx.compose.add_prefix(onnx.load(find_policy(gait)), "walk/")
    weights = [numpy_helper.from_array(np.float32(value), name) for name, value in constants.items()]
    graph = helper.make_graph(
        [*before, *model.graph.node, *after],
        "planted",
        [tensor("obs", [batch, 61]), *(tensor(f"{name}_in", [1, batch, 14]) for name in states)],
        [tensor("actions", [batch, 14]), *(tensor(f"{name}_out", [1, batch, 14]) for name in states)],
        [*model.graph.initializer, *weights],
    )
    onnx.save(helper.make_model(graph, ir_version=8, opset_imports=model.opset_import), path)
    return path


def affine(path, into=None, shift=0.0, out=None, batch="batch", gait="walk"):
    """`walk(obs @ into + shift) @ out`."""
    constants = {
        "into": np.eye(61) if into is None else into,
        "shift": np.zeros(61) + shift,
        "out": np.eye(14) if out is None else out,
    }
    before = [node("Gemm", ["obs", "into", "shift"], ["walk/obs"])]
    return wrap(
        path, before, [node("MatMul", ["walk/actions", "out"], ["actions"])], constants, batch, gait=gait
    )


def negated(path, first):
    return affine(path, np.diag([-1.0 if first <= slot < first + 3 else 1.0 for slot in range(61)]))


def legs_swapped(path, blocks=(6, 20, 34), actions=True):
    into = np.eye(61)
    for start in blocks:
        into[start : start + 14, start : start + 14] = RIGHT_LEG_FIRST
    return affine(path, into, out=RIGHT_LEG_FIRST if actions else None)


def absolute_positions(path):
    return affine(path, shift=-np.r_[np.zeros(6), HOME, np.zeros(41)])


def without_normaliser(path):
    """Undoes the normaliser, with spreads typical of a walk, so the first layer gets about the raw values."""
    spreads = np.repeat([0.8, 0.06, 0.12, 1.5, 0.25, 0.2], [3, 3, 14, 14, 14, 13])
    return affine(path, np.diag(spreads), shift=-np.eye(61)[5])


def with_own_filter(path, scale=0.9, legs=0.7, head=0.5):
    """Scales and filters inside the graph, so it is the walk only on a board that does neither.

    Its inputs and outputs are an LSTM's, with a fixed batch of 1: h keeps the walk's own last action.
    """
    share = np.repeat([legs, head, legs], [5, 4, 5])
    last = np.eye(61)[34:48]
    constants = {
        "others": np.eye(61) - last.T @ last,
        "last": last,
        "new": scale * share,
        "old": last.T * (1 - share),
        "zero": np.zeros((1, 1, 14)),
    }
    before = [
        node("Flatten", ["h_in"], ["raw"], axis=2),
        node("MatMul", ["raw", "last"], ["placed"]),
        node("Gemm", ["obs", "others", "placed"], ["walk/obs"]),
    ]
    after = [
        node("Mul", ["walk/actions", "new"], ["scaled"]),
        node("Gemm", ["obs", "old", "scaled"], ["actions"]),
        node("Add", ["walk/actions", "zero"], ["h_out"]),
        node("Identity", ["c_in"], ["c_out"]),
    ]
    return wrap(path, before, after, constants, batch=1, states=("h", "c"))
