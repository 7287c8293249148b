"""An export never replaces a file of the user's, and never labels a file with another file's evaluation."""

import json
import shutil

import pytest
from tiny_runs import make_tiny_config, use_fake_evaluation

from waddler.cli import main
from waddler.export import export_bundle
from waddler.train import train


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    with pytest.MonkeyPatch.context() as monkeypatch:
        use_fake_evaluation(monkeypatch)
        return train(make_tiny_config(steps=80), tmp_path_factory.mktemp("run")).policy.parent


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("config.toml", "seed = 3\n"),
        ("manifest.json", '{"name": "my web app"}'),
        ("policy.onnx", "another trainer's file"),
        ("checkpoint.pt", "another trainer's checkpoint"),
    ],
)
@pytest.mark.parametrize("is_earlier_bundle", [False, True])
def test_a_bundle_refuses_to_replace_a_users_file(run, tmp_path, capsys, name, content, is_earlier_bundle):
    if is_earlier_bundle:
        export_bundle(run, tmp_path)
    (tmp_path / name).write_text(content)
    before = read_files(tmp_path)
    assert main(["export", str(run), "--bundle", str(tmp_path)]) == 2
    assert f"{name} exists and is not a file that Waddler exported" in capsys.readouterr().err
    assert read_files(tmp_path) == before


def test_out_replaces_only_a_waddler_file_and_keeps_a_users_manifest(run, tmp_path):
    (tmp_path / "manifest.json").write_text("{}")
    (tmp_path / "foreign.onnx").write_bytes(b"\x08\x08")  # a valid ONNX header without Waddler's metadata
    for name, expected_status in (("foreign.onnx", 2), ("new.onnx", 0), ("new.onnx", 0)):
        assert main(["export", str(run), "--out", str(tmp_path / name)]) == expected_status
    expected = {
        "manifest.json": b"{}",
        "foreign.onnx": b"\x08\x08",
        "new.onnx": (run / "policy.onnx").read_bytes(),
    }
    assert read_files(tmp_path) == expected


def test_a_bundle_has_the_evaluation_only_if_the_rebuilt_file_is_the_evaluated_one(run, tmp_path, capsys):
    def export_manifest(source):
        assert main(["export", str(source), "--bundle", str(tmp_path / "bundle")]) == 0
        return json.loads((tmp_path / "bundle" / "manifest.json").read_text())

    assert export_manifest(run)["eval"] == json.loads((run / "manifest.json").read_text())["eval"]
    other_release = shutil.copytree(run, tmp_path / "run")
    manifest = json.loads((run / "manifest.json").read_text())
    (other_release / "manifest.json").write_text(json.dumps(manifest | {"sha256": "0" * 64}))
    assert "eval" not in export_manifest(other_release)
    assert "no evaluation of this exact file" in capsys.readouterr().out
