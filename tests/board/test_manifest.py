import hashlib
import json
from pathlib import Path

import pytest
from outside import outside

from waddler.board.manifest import Manifest, find_manifest, read_manifest
from waddler.errors import UsageError


@pytest.mark.parametrize(
    ("fields", "refusals"),
    [
        ({}, []),
        ({"schema_version": 9, "obs_len": None, "model_api": 2, "robot": {"servos": "other"}}, []),
        ({"obs_len": 51}, ["obs_len is 51, expected 61 or 65"]),
        ({"action_len": "14"}, ["action_len is '14', expected an integer, 0 or more"]),
        ({"model_api": 3, "obs_len": 65, "action_len": 15, "mouth": "policy"}, []),
        ({"model_api": 4}, ["model_api is 4, expected 0 or 1 or 2 or 3"]),
        (
            {"obs_len": 65, "action_len": 14},
            ["obs_len and action_len are (65, 14), expected one of [(61, 14), (65, 15)]"],
        ),
        (
            {"action_len": 14, "mouth": "policy"},
            ["mouth is 'policy', but 14 actions do not include the mouth"],
        ),
        ({"robot": {"model": "goose"}}, ["robot.model is 'goose', expected 'microduck'"]),
    ],
)
def test_only_a_field_that_is_present_and_wrong_is_refused(fields, refusals):
    assert Manifest(Path(), fields).list_refusals() == refusals


@pytest.mark.parametrize("entry", [{}, {"file": "../a.onnx"}, {"file": "a/b.onnx"}, {"file": ".a"}, 3])
def test_a_sets_entries_need_plain_file_names(entry):
    assert len(Manifest(Path(), {"policies": [{"file": "ok.onnx"}, entry]}).list_refusals()) == 1


def test_a_manifest_applies_only_to_the_file_that_it_is_about(tmp_path):
    policy, other, manifest = (tmp_path / name for name in ("policy.onnx", "other.onnx", "manifest.json"))
    other.touch()
    assert find_manifest(other) is None
    manifest.write_text('{"kind": "episodic"}\r\n', encoding="utf-8-sig")
    assert find_manifest(other).get("kind") == "episodic"
    policy.touch()
    assert find_manifest(other) is None and find_manifest(policy)
    manifest.write_text(json.dumps({"obs_len": 61, "policies": [{"file": "other.onnx", "chain": True}]}))
    assert find_manifest(policy) is None
    assert (find_manifest(other).get("obs_len"), find_manifest(other).get("chain")) == (61, True)


@pytest.mark.parametrize(
    ("content", "message"), [(b"[]", "one JSON object"), (b"{", "does not parse"), (b"\xff\xfe{", "UTF-8")]
)
def test_an_unreadable_manifest_is_a_usage_error(tmp_path, content, message):
    (tmp_path / "m.json").write_bytes(content)
    with pytest.raises(UsageError, match=message):
        read_manifest(tmp_path / "m.json")


@pytest.mark.parametrize("name", ["set_duckling", "kick_duckbatch", "flamingo_kissqy"])
def test_real_manifests_are_accepted(name):
    manifest = read_manifest(outside(f"manifests/{name}.json"))
    assert (manifest.list_refusals(), manifest.get("robot.model")) == ([], "microduck")


def test_a_manifest_whose_sha256_differs_is_not_used(tmp_path):
    policy = tmp_path / "policy.onnx"
    policy.write_bytes(b"weights")
    entry = {"file": policy.name, "sha256": hashlib.sha256(b"weights").hexdigest().upper()}
    for fields in (entry, {"policies": [entry]}):
        (tmp_path / "manifest.json").write_text(json.dumps(fields))
        policy.write_bytes(b"weights")
        assert find_manifest(policy) is not None
        policy.write_bytes(b"other weights")
        assert find_manifest(policy) is None


@pytest.mark.parametrize(
    ("fields", "key"),
    [
        ({"chain": "false"}, "chain"),
        ({"duration_s": "1"}, "duration_s"),
        ({"action_scale": True}, "action_scale"),
        ({"unwind_s": float("nan")}, "unwind_s"),
        ({"name": ["bow"]}, "name"),
        ({"command": "phase"}, "command"),
        ({"command": {"idle": [0, 0]}}, "command.idle"),
        ({"policies": [{"file": "policy.onnx", "chain": 1}]}, "chain"),
    ],
)
def test_a_field_of_the_wrong_type_is_named(tmp_path, fields, key):
    (tmp_path / "manifest.json").write_text(json.dumps(fields))
    with pytest.raises(UsageError, match=f"{key} is .*, expected"):
        read_manifest(tmp_path / "manifest.json")
    with pytest.raises(UsageError, match=f"{key} is .*, expected"):
        find_manifest(tmp_path / "policy.onnx")


@pytest.mark.parametrize(
    ("fields", "slot"),
    [
        ({}, "walk"),
        ({"kind": "perpetual", "slot": "stand"}, "stand"),
        ({"kind": "episodic", "name": "kick_left"}, "kick_left"),
        ({"kind": "episodic", "name": "crouch", "command": {"period_s": 5}}, "ground_pick"),
        ({"kind": "scripted", "command": {"encoding": "posture_flag"}}, "sitstand"),
        ({"kind": "episodic", "name": "bow"}, None),
        ({"kind": "perpetual", "entry_pose": "Sitting"}, None),
    ],
)
def test_the_slot_follows_from_the_fields(fields, slot):
    assert Manifest(Path(), fields).get_slot() == slot
