import contextlib
import os
import pickle
import re
import shutil
import sys
import zipfile

import numpy as np
import onnx
import pytest
from onnx import TensorProto
from onnx_fixtures import accumulator, linear, lstm, node, save, tensor
from outside import outside

from waddler.deploy_check import PolicyRefused, load, validate
from waddler.deploy_check.onnx_file import read_header, scan_graph
from waddler.errors import UsageError

EXPECTED_SHAPE = "expected [1 or dynamic, 61 or 65]"


def write_wrong_output_width(path):
    nodes = [node("MatMul", ["obs", "weights"], ["actions"])]
    return save(
        path, nodes, [tensor("obs", [1, 61])], [tensor("actions", [1, 14])], {"weights": np.eye(61, 13)}
    )


def write_identity(path, shape, dtype=TensorProto.FLOAT):
    return save(
        path, [node("Identity", ["obs"], ["a"])], [tensor("obs", shape, dtype)], [tensor("a", shape, dtype)]
    )


def make_lstm_builder(name, *args):
    return lambda path: lstm(path, inputs={name: tensor(name, *args) if args else None})


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (
            lambda p: linear(p, np.eye(51, 13), names=("input", "a")),
            'tensor names is ["input"], expected obs',
        ),
        (
            lambda p: write_identity(p, [1, 5], TensorProto.DOUBLE),
            "tensor type is obs: tensor(double), expected float32",
        ),
        (lambda p: linear(p, np.eye(60, 13)), f"tensor shape is obs: [1, 60], {EXPECTED_SHAPE}"),
        (lambda p: linear(p, batch=2), f"tensor shape is obs: [2, 61], {EXPECTED_SHAPE}"),
        (lambda p: write_identity(p, [1, 1, 61]), f"tensor shape is obs: [1, 1, 61], {EXPECTED_SHAPE}"),
        (lambda p: write_identity(p, ["n", "m"]), f"tensor shape is obs: [-1, -1], {EXPECTED_SHAPE}"),
        (
            make_lstm_builder("c_in"),
            "input/output contract is (2, 3) tensors, expected obs -> actions, or obs/h_in/",
        ),
        (make_lstm_builder("extra", [1]), "input/output contract is (4, 3) tensors"),
        (
            lambda p: linear(p, np.eye(61, 13)),
            "tensor shape is output: [1, 13], expected [1 or dynamic, 14 or 15]",
        ),
        (write_wrong_output_width, "tensor shape is actions: [1, "),
        (make_lstm_builder("c_in", [1, 1, 2], TensorProto.DOUBLE), "tensor type is c_in: tensor(double)"),
        (
            make_lstm_builder("h_in", [1, 1, "h"]),
            "LSTM state shape is h_in: [1, 1, -1], expected [positive layers, 1",
        ),
        (
            make_lstm_builder("c_in", [1, 1, 3]),
            "LSTM state shapes is [[1, 1, 2], [1, 1, 3], [1, 1, 2], [1, 1, 2]], exp",
        ),
        (
            lambda p: accumulator(p, shape=(2, 1, 524289)),
            "LSTM state size is [2, 1, 524289], expected at most",
        ),
    ],
)
def test_validate_refuses_in_the_boards_order_with_its_messages(tmp_path, build, message):
    path = build(tmp_path / "p.onnx")
    with pytest.raises(PolicyRefused) as refusal:
        validate(path)
    assert refusal.value.board.startswith(f"{path}: {message}")


def test_the_largest_state_is_accepted_with_the_boards_session_settings(tmp_path):
    model = validate(accumulator(tmp_path / "p.onnx", shape=(2, 1, 524288)))
    options = model.session.get_session_options()
    assert (options.intra_op_num_threads, options.graph_optimization_level.name) == (1, "ORT_ENABLE_ALL")
    assert model.state_shape == (2, 1, 524288)


@pytest.mark.parametrize(
    ("build", "reason"),
    [
        (lambda p: lstm(p, cell="Sqrt"), "invalid LSTM output state shape or non-finite state"),
        (lambda p: linear(p, then="Reciprocal"), "expected 14 finite actions"),
    ],
)
def test_load_refuses_what_fails_the_warm_up_and_validate_does_not(tmp_path, build, reason):
    model = validate(build(tmp_path / "p.onnx"))
    with pytest.raises(PolicyRefused) as refusal:
        load(model)
    assert refusal.value.board == f"inference failed: {model.path}: {reason}"


@pytest.mark.parametrize(
    ("content", "kind"),
    [
        (b"", "an empty file"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "a Git LFS pointer"),
        (pickle.dumps({}), "a Python pickle"),
        (b"<!DOCTYPE html><html>", "a web page"),
        (b"hello\n", "a text file"),
        (bytes(100), "binary data"),
    ],
)
def test_a_file_that_is_not_a_model_is_named_in_one_line(tmp_path, content, kind):
    (tmp_path / "p.onnx").write_bytes(content)
    with pytest.raises(UsageError, match=f"p.onnx is {kind}[^\n]*$"):
        validate(tmp_path / "p.onnx")


def test_checkpoints_archives_and_directories_are_named(tmp_path):
    import torch

    torch.save({"weights": torch.zeros(2)}, tmp_path / "model.pt")
    with zipfile.ZipFile(tmp_path / "bundle.zip", "w") as bundle:
        bundle.writestr("policy.onnx", "")
    for name, kind in (("model.pt", "a torch checkpoint"), ("bundle.zip", "a zip"), (".", "a directory")):
        with pytest.raises(UsageError, match=f"is {kind}"):
            validate(tmp_path / name)


def test_a_model_cut_anywhere_is_called_truncated(tmp_path):
    path = lstm(tmp_path / "p.onnx")
    whole = path.read_bytes()
    for size in (*range(1, len(whole), 97), *range(len(whole) - 8, len(whole))):
        path.write_bytes(whole[:size])
        with pytest.raises(UsageError, match="truncated"):
            validate(path)


def test_an_oversized_file_is_refused_unread(tmp_path, monkeypatch):
    with (tmp_path / "p.onnx").open("wb") as file:
        file.truncate(64 * 2**20 + 1)
    monkeypatch.setattr("pathlib.Path.read_bytes", None)
    with pytest.raises(UsageError, match=r"too large.*64 MiB"):
        validate(tmp_path / "p.onnx")


def test_our_protobuf_reader_finds_what_onnx_wrote_also_inside_a_subgraph(tmp_path):
    model = onnx.load(linear(tmp_path / "p.onnx", ir=9, opset=19, external=True), load_external_data=False)
    header = read_header(model.SerializeToString())
    assert (header.ir_version, header.opsets) == (9, {"ai.onnx": 19})
    outer = onnx.helper.make_graph([node("If", ["c"], ["a"], then_branch=model.graph)], "outer", [], [])
    assert scan_graph(onnx.helper.make_model(outer).SerializeToString()) == (["weights.data"], [])


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("microduck_prototype_walk.onnx", [1, 51]),
        ("b2w_lstm.onnx", [1, 60]),
        ("kutta/policy.onnx", [-1, 45]),
        ("open_duck_mini_v2.onnx", [1, 85]),
    ],
)
def test_other_robots_policies_are_refused(name, shape):
    path = outside(f"onnx/{name}")
    with pytest.raises(PolicyRefused) as refusal:
        validate(path)
    assert refusal.value.board == f"{path}: tensor shape is obs: {shape}, {EXPECTED_SHAPE}"
    assert refusal.value.plain == f"observation width is {shape[1]}, expected 61 or 65"


def test_a_real_model_without_its_weights_does_not_load(tmp_path):
    path = shutil.copy(outside("onnx/kutta/policy.onnx"), tmp_path)
    with pytest.raises(PolicyRefused, match=f"(?s)^loading {re.escape(path)}: .*in a second file"):
        validate(path)


ACCEPTED_FIXTURES = {
    "feedforward": (1, False),
    "dynamic_batch": (2, False),
    "lstm": (2, False),
    "lstm_changed": (2, False),
    "feedforward_mouth": (3, False),
    "mouth_v1_tagged": (3, False),
    "mouth_policy_owned": (3, True),
}


def test_each_of_the_daemons_loader_fixtures_gets_its_verdict():
    paths, accepted = sorted(outside("loader_fixtures").glob("*.onnx")), {}
    for path in paths:
        with contextlib.suppress(PolicyRefused):
            model = load(path).model
            accepted[path.stem] = model.model_api, model.owns_mouth
    assert (len(paths), accepted) == (22, ACCEPTED_FIXTURES)


@pytest.mark.parametrize(
    ("shape", "metadata", "message"),
    [
        (
            (61, 15),
            {},
            "widths is obs[1,61] -> actions[1,15], expected obs[1,61] -> actions[1,14], or obs[1,65]",
        ),
        ((65, 14), {}, "widths is obs[1,65] -> actions[1,14], expected"),
        ((65, 15), {"layout": "mouth-v2"}, '`layout`) is "mouth-v2", expected mouth-v1 for obs[1,65]'),
        ((61, 14), {"layout": "mouth-v1"}, '`layout`) is "mouth-v1", expected legacy for obs[1,61]'),
        ((65, 15), {"mouth": "daemon"}, '`mouth`) is "daemon", expected "policy", "robot" or none'),
        ((61, 14), {"mouth": "policy"}, "which has no mouth output"),
    ],
)
def test_the_widths_must_form_a_layout_that_the_metadata_agrees_with(tmp_path, shape, metadata, message):
    with pytest.raises(PolicyRefused) as refusal:
        validate(linear(tmp_path / "p.onnx", np.eye(*shape), metadata=metadata))
    assert message in refusal.value.board


@pytest.mark.skipif(sys.platform != "linux", reason="other file systems require Unicode names")
def test_a_path_that_is_not_utf8_loads(tmp_path):
    path = linear(tmp_path / "p.onnx").rename(tmp_path / os.fsdecode(b"caf\xe9.onnx"))
    assert load(path).infer(np.arange(61))[13] == 13
