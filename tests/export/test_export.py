import json
import math
from dataclasses import replace

import numpy as np
import onnx
import onnxruntime
import pytest
import torch

from waddler import __version__
from waddler.board.joints import HOME, JOINT_NAMES
from waddler.configs import Config, NetworkConfig
from waddler.configs.document import from_toml
from waddler.deploy_check import check
from waddler.errors import UsageError, WaddlerError
from waddler.export import export, policy
from waddler.networks.actor import Actor
from waddler.networks.checkpoint import Checkpoint, checkpoint_path, load_checkpoint


def make_checkpoint(config=None, seed=0):
    torch.manual_seed(seed)
    config = config or Config(seed=7)
    actor, observations = Actor(config).requires_grad_(False), 0.3 * torch.randn(16, 61)
    observations[:, 5] = -1
    actor.network[-1].weight *= 5
    actor.update_normalizer(actor.wrapper.compute_features(observations))
    return Checkpoint(config, 1234, actor.state_dict(), {}, observations)


@pytest.fixture
def run(tmp_path):
    (tmp_path / "checkpoints").mkdir()
    for seed, name in enumerate(("best", "latest")):
        make_checkpoint(seed=seed).save(checkpoint_path(tmp_path, name))
    return tmp_path


@pytest.mark.parametrize("network", [{}, {"symmetric": False, "wrapper": "none", "actor": (32, 16, 8)}])
def test_onnx_runtime_gives_the_actors_actions(run, network):
    checkpoint = make_checkpoint(Config(network=NetworkConfig(**network)))
    checkpoint.save(checkpoint_path(run, "best"))
    session = onnxruntime.InferenceSession(export(run)[0])
    observations = checkpoint.observations.flip(0) * 1.3
    expected = checkpoint.build_actor()(observations).numpy()
    assert np.abs(expected).max() > 0.01
    assert session.run(["actions"], {"obs": observations.numpy()})[0] == pytest.approx(expected, abs=1e-5)


def test_the_file_is_self_contained_describes_itself_and_passes_the_boards_checks(run):
    path, _ = export(run)
    model = onnx.load(path, load_external_data=False)
    onnx.checker.check_model(model, full_check=True)
    assert (model.ir_version, [entry.version for entry in model.opset_import]) == (8, [17])
    metadata = {entry.key: entry.value for entry in model.metadata_props}
    assert tuple(metadata["joint_names"].split(",")) == JOINT_NAMES
    assert tuple(map(float, metadata["default_joint_pos"].split(","))) == HOME
    assert (metadata["task"], metadata["seed"], metadata["waddler_version"]) == ("walk", "7", __version__)
    assert from_toml(metadata["config"]) == Config(seed=7)
    assert json.loads(metadata["board_settings"])["legs_lowpass"] == 0.7
    manifest = json.loads((run / "manifest.json").read_text())
    assert [manifest[key] for key in ("schema_version", "model_api", "obs_len", "action_len")] == [
        2,
        1,
        61,
        14,
    ]
    assert not check(path, seconds=0).findings


def test_exporting_another_checkpoint_leaves_the_runs_policy_and_manifest_alone(run):
    export(run)
    before = [(run / name).read_bytes() for name in ("policy.onnx", "manifest.json")]
    elsewhere, beside = export(run, "latest")[0], export(run, "latest", run / "other.onnx")[0]
    assert elsewhere.read_bytes() == beside.read_bytes() != before[0]
    assert elsewhere.with_name("manifest.json").exists()
    assert [(run / name).read_bytes() for name in ("policy.onnx", "manifest.json")] == before


def test_a_graph_that_differs_from_the_network_never_replaces_the_file(run, monkeypatch):
    good, other = export(run)[0].read_bytes(), export(run, "latest")[0].read_bytes()
    monkeypatch.setattr(policy, "build_onnx_model", lambda *_: other)
    with pytest.raises(WaddlerError, match="differs from the network"):
        export(run)
    assert (run / "policy.onnx").read_bytes() == good


def test_a_network_with_a_nan_is_not_exported(run):
    checkpoint = make_checkpoint()
    checkpoint.policy["network.0.weight"][0, 0] = math.nan
    checkpoint.save(checkpoint_path(run, "best"))
    with pytest.raises(WaddlerError, match="non-finite"):
        export(run)
    assert not (run / "policy.onnx").exists()


def flip_one_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda path: path.unlink(), "there is no checkpoint"),
        (lambda path: path.write_bytes(path.read_bytes()[:500]), "is damaged"),
        (flip_one_bit, "is damaged"),
        (lambda path: torch.save({"format": 1, "config": Config()}, path), "is damaged"),
        (lambda path: torch.save({"format": 4}, path), "Upgrade Waddler"),
        (lambda path: replace(make_checkpoint(), policy={}).save(path), "is damaged"),
    ],
)
def test_a_bad_checkpoint_is_named(run, corrupt, message):
    corrupt(checkpoint_path(run, "best"))
    with pytest.raises(UsageError, match=message):
        load_checkpoint(checkpoint_path(run, "best"))
