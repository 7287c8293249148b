"""The check that an ONNX graph computes the same actions as the torch module that it was exported from."""

import numpy as np
import onnxruntime
import torch

from waddler.board.layout import LAYOUTS, PolicyLayout
from waddler.errors import WaddlerError
from waddler.networks.actor import Actor

TOLERANCE = 1e-3
"""Absolute for actions up to 1, and relative above. The servo resolution is 1.5e-3 rad."""


def make_extreme_observations(layout: PolicyLayout) -> np.ndarray:
    """The board's all-zero warm-up, full commands, any orientation, and values far beyond sensor range."""
    size = layout.num_observations
    rng = np.random.default_rng(0)
    noise = rng.uniform(-1, 1, (192, size)) * np.repeat([0.5, 5.0, 500.0], 64)[:, None]
    noise[::2, layout.gravity] = (0, 0, -1)
    commands = np.zeros((64, size))
    commands[:, layout.gravity] = (0, 0, -1)
    commands[:, layout.command] = rng.choice([-2.5, 0, 2.5], commands[:, layout.command].shape)
    return np.concatenate([np.zeros((1, size)), commands, noise]).astype(np.float32)


def _run_onnx(session: onnxruntime.InferenceSession, observations: np.ndarray) -> np.ndarray:
    state = {x.name: np.zeros((1, 1, x.shape[2]), np.float32) for x in session.get_inputs()[1:]}
    actions = []
    for row in observations:
        action, *next_state = session.run(None, {"obs": row[None], **state})
        state = dict(zip(state, next_state, strict=True))
        actions.append(action)
    return np.concatenate(actions)


@torch.no_grad()
def _run_torch(policy: torch.nn.Module, observations: np.ndarray) -> np.ndarray:
    rows = torch.from_numpy(observations)
    if not (isinstance(policy, Actor) and policy.encoder):
        return policy(rows).numpy()
    state = policy.get_initial_state(1)
    actions = []
    for row in rows:
        action, state = policy.act(row[None], state)
        actions.append(action)
    return torch.cat(actions).numpy()


def check_parity(onnx_bytes: bytes, policy: torch.nn.Module, recorded: torch.Tensor) -> float:
    """The largest difference, with the rows run in sequence as on the board. Raises above `TOLERANCE`."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(onnx_bytes, options, providers=["CPUExecutionProvider"])
    layout = next(each for each in LAYOUTS if each.num_observations == recorded.shape[1])
    observations = np.concatenate([recorded.numpy(), make_extreme_observations(layout)])
    actual, expected = _run_onnx(session, observations), _run_torch(policy, observations)
    if not (np.isfinite(expected).all() and np.isfinite(actual).all()):
        raise WaddlerError(
            "the network gives non-finite actions, so it was not exported. Try another checkpoint."
        )
    difference = float((np.abs(actual - expected) / np.maximum(1, np.abs(expected))).max())
    if difference > TOLERANCE:
        raise WaddlerError(
            f"the ONNX graph differs from the network by {difference:.2g}, so it was not written. "
            "Install the versions of torch, onnx and onnxruntime in constraints.txt and export again."
        )
    return difference
