"""Loading the daemon's pick-up classifier, for any number of robots."""

from pathlib import Path
from typing import Any

import numpy as np

from waddler.board.arrays import Array
from waddler.board.manifest import MAX_POLICY_MIB
from waddler.board.pickup import NUM_FEATURES, WINDOW_TICKS, PickupClassifier
from waddler.board.reading import read_bytes
from waddler.deploy_check.onnx_file import describe_file, make_batch_dynamic, read_header
from waddler.deploy_check.runtime import create_session, import_onnxruntime
from waddler.errors import UsageError

_INPUT_SHAPE = [1, WINDOW_TICKS, NUM_FEATURES]


def load_pickup_classifier(path: str | Path) -> PickupClassifier:
    """The classifier in robotd's `pickup_detector.onnx`, for `Controller` and `Loop`. Raises `UsageError`.

    The daemon's file takes one window per call. It is batched where that gives the same scores.
    """
    import_onnxruntime()
    content = read_bytes(Path(path), "an ONNX model", MAX_POLICY_MIB)
    if read_header(content) is None:
        raise UsageError(f"{path} is {describe_file(content)}")
    windows = np.random.default_rng(0).normal(0, 0.1, (3, *_INPUT_SHAPE[1:])).astype(np.float32)
    try:
        session = create_session(content)
        inputs = [(tensor.name, tensor.shape) for tensor in session.get_inputs()]
        if inputs != [("features", _INPUT_SHAPE)] or len(session.get_outputs()) != 1:
            raise ValueError(f"its inputs are {inputs}, expected features {_INPUT_SHAPE} and one output")
        expected = _score_each(session, windows)
    except Exception as error:  # The runtime's errors share no narrower base.
        raise UsageError(
            f"{path} is not a pick-up classifier: {error}. Give the daemon's models/pickup_detector.onnx."
        ) from error
    try:
        batched_session = create_session(make_batch_dynamic(content))
        scores = _score_batch(batched_session, windows)
        if scores.shape == expected.shape and np.allclose(scores, expected, rtol=1e-4, atol=0):
            return lambda windows: _score_batch(batched_session, windows)
    except Exception:  # The graph assumes one row.
        pass
    return lambda windows: _score_each(session, windows)


def _score_batch(session: Any, windows: Array) -> Array:
    return session.run(None, {"features": windows})[0].ravel()


def _score_each(session: Any, windows: Array) -> Array:
    return np.array([_score_batch(session, window[None])[0] for window in windows])
