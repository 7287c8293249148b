import numpy as np
import onnxruntime
import pytest
from onnx_fixtures import linear, node, pickup_classifier, save, tensor
from outside import outside

from waddler.deploy_check import load_pickup_classifier
from waddler.deploy_check.onnx_file import make_batch_dynamic
from waddler.errors import UsageError

WINDOWS = np.random.default_rng(1).normal(0, 0.3, (4, 50, 63)).astype(np.float32)


def write_single_row_classifier(path):
    nodes = [node("ReduceMean", ["features"], ["p_held"], keepdims=0)]
    return save(path, nodes, [tensor("features", [1, 50, 63])], [tensor("p_held", [])])


@pytest.mark.parametrize(
    "build",
    [
        lambda path: pickup_classifier(path, np.full((50, 63), 0.01)),
        write_single_row_classifier,
        lambda _: outside("official/pickup_detector.onnx"),
    ],
)
def test_a_batch_gets_the_scores_of_the_unmodified_file(tmp_path, build):
    path = build(tmp_path / "classifier.onnx")
    session = onnxruntime.InferenceSession(path)
    expected = [session.run(None, {"features": window[None]})[0].item() for window in WINDOWS]
    np.testing.assert_allclose(load_pickup_classifier(path)(WINDOWS), expected, atol=1e-5)


def test_the_batch_axis_is_made_dynamic(tmp_path):
    content = pickup_classifier(tmp_path / "classifier.onnx", np.zeros((50, 63))).read_bytes()
    session = onnxruntime.InferenceSession(make_batch_dynamic(content))
    assert session.run(None, {"features": WINDOWS})[0].tolist() == [[0.5]] * 4


def test_a_policy_is_not_a_classifier(tmp_path):
    with pytest.raises(UsageError, match="is not a pick-up classifier"):
        load_pickup_classifier(linear(tmp_path / "policy.onnx"))
