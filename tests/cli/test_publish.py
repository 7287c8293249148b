import base64
import hashlib
import http.server
import json
import os
import re
import subprocess
import sys
import threading

import numpy as np
import onnx
import pytest
from onnx_fixtures import linear, random_policy

from waddler.board.layout import MOUTH_LAYOUT
from waddler.board.manifest import find_manifest, read_manifest
from waddler.cli import main
from waddler.deploy_check import load
from waddler.evaluate import Deployment, Evaluation
from waddler.evaluate.verdict import Row
from waddler.policies import find_policy
from waddler.robot.publish_paths import redact_text

REPO = "me/microduck-test"


@pytest.fixture
def deployments(monkeypatch):
    """Replaces the trials with a passing result, and lists the deployments that were evaluated."""
    evaluated = []

    def fake_evaluate(deployment, **_):
        evaluated.append(deployment)
        row = Row("falls", "Falls <b>", "safe", 0.0, 0.1, None)
        return Evaluation(deployment.task, 7, (row,), (), slot=deployment.slot, robot="the test robot")

    monkeypatch.setattr(Deployment, "evaluate", fake_evaluate)
    return evaluated


def write_skill(directory, **fields):
    """A skill that holds HOME, so the robot falls if it lasts over a second."""
    directory.mkdir()
    (directory / "manifest.json").write_text(json.dumps({"kind": "episodic", "duration_s": 0.2} | fields))
    return str(linear(directory / "policy.onnx", 0.01 * np.eye(61, 14)))


def publish(tmp_path, *arguments):
    """Returns the manifest and the card."""
    out = tmp_path / "out"
    assert main(["publish", *map(str, arguments), "--repo", REPO, "--out", str(out), "--no-video"]) == 0
    return json.loads((out / "manifest.json").read_text()), (out / "README.md").read_text()


def list_commands(card):
    return [line for block in card.split("```")[1::2] for line in block.strip().splitlines()]


def get_arena_rig(manifest):
    """The Arena's rule. Without a model, the event's own rig applies."""
    robot = manifest["robot"]
    if "model" not in robot:
        return None
    return "rollers" if "rollers" in robot.get("accessories", []) else "legs"


def test_a_set_lists_its_files_with_fresh_evaluations_and_plain_text(tmp_path, deployments):
    description = "<script>![x](y)\n# z"
    bow = write_skill(tmp_path / "bow", name="../bow", description=description, eval={"trials": 1})
    _, card = publish(tmp_path, "walk", bow)
    out = tmp_path / "out"
    assert {path.name for path in out.iterdir()} == {"README.md", "bow.onnx", "manifest.json", "walk.onnx"}
    assert (out / "walk.onnx").read_bytes() == find_policy("walk").read_bytes()
    assert not read_manifest(out / "manifest.json").list_refusals()
    entry = find_manifest(out / "bow.onnx")
    assert (entry.get("eval.trials"), entry.get("duration_s")) == (7, 0.2)
    assert "| Safe | Falls &#60;b&#62; | 0 | ≤ 0.1 | yes |" in card
    assert not any(markup in card for markup in ("<script", "![", "\n# z"))
    assert deployments[1].bench.others == {"walk": find_policy("walk")}
    assert main(["publish", "walk", "--out", str(out)]) == 2


def test_the_card_of_one_policy_has_the_prerequisites_before_the_load(tmp_path, deployments):
    manifest, card = publish(tmp_path, "kick_left")
    assert list_commands(card) == [
        "sudo robotctl configure",
        "sudo robotctl account login",
        f"sudo robotctl policy load kick_left {REPO}",
    ]
    assert card.index("allow_community") < card.index("robotctl configure")
    assert "library_name: microduck\n" in card and "- microduck-slot:kick_left\n" in card
    assert get_arena_rig(manifest) == "legs"


def test_the_card_of_the_shipped_set_fills_each_slot_once_with_a_policy_for_feet(tmp_path, deployments):
    manifest, card = publish(tmp_path)
    modes = {entry["file"]: entry.get("mode") for entry in manifest["policies"]}
    loads = [
        re.fullmatch(rf"sudo robotctl policy load (\w+) {REPO}:(.+)", x) for x in list_commands(card)[2:]
    ]
    slots = ["walk", "stand", "sitstand", "ground_pick", "kick_left", "kick_right", "roulade"]
    assert [match[1] for match in loads] == slots
    assert {modes[match[2]] for match in loads} == {"walk"}
    assert {name for name, mode in modes.items() if mode == "roller"} == {
        "roller.onnx",
        "roller_stand_up.onnx",
        "roller_crouch.onnx",
    }
    assert get_arena_rig(manifest) is None


def test_a_skill_in_a_set_gets_its_timing_on_the_command_line(tmp_path, deployments):
    fields = {"unwind_s": 1.5, "command": {"idle": [-1, 0, 0]}, "action_scale": 0.5, "chain": True}
    _, card = publish(tmp_path, "walk", write_skill(tmp_path / "bow", name="bow", **fields))
    assert list_commands(card)[-1] == (
        f"sudo robotctl policy add bow {REPO}:bow.onnx --hold 0.2 --entry-pose standing "
        "--unwind 1.5 --unwind-command -1.0,0.0,0.0"
    )
    assert "`chain = true` and `params.action_scale = 0.5`" in card
    skills = [deployment.bench.board.skills[-1] for deployment in deployments if deployment.slot == "bow"]
    assert [skill.action_scale for skill in skills] == [0.5, None]


def test_a_skating_policy_is_marked_for_the_arena_and_installed_in_the_saved_mode(tmp_path, deployments):
    manifest, card = publish(tmp_path, "rollers")
    assert get_arena_rig(manifest) == "rollers"
    assert card.index("`policy.mode` to `roller`") < card.index("policy load walk")
    assert "microduck-slot" not in card


def test_a_manifests_own_robot_fields_are_kept(tmp_path, deployments):
    manifest, _ = publish(tmp_path, write_skill(tmp_path / "bow", robot={"servos": "hd1910"}))
    assert (manifest["robot"]["model"], manifest["robot"]["servos"]) == ("microduck", "hd1910")


def test_a_policy_with_the_mouth_layout_declares_it(tmp_path, deployments):
    manifest, card = publish(
        tmp_path, random_policy(tmp_path / "gait.onnx", 0, MOUTH_LAYOUT, owns_mouth=True)
    )
    assert [manifest[key] for key in ("obs_len", "action_len", "model_api", "mouth")] == [65, 15, 3, "policy"]
    assert "The Arena cannot run it" in card


def test_the_robot_flags_reach_the_trials(tmp_path, deployments):
    publish(tmp_path, "walk", "--robot.head-payload", "0.05")
    assert deployments[0].bench.robot.head_payload == 0.05


@pytest.mark.parametrize(
    ("fields", "reason"),
    [({"duration_s": 3.0}, "fell at"), ({"eval": {"safe": False}}, "recorded in the manifest")],
    ids=["falls", "recorded as unsafe"],
)
def test_an_unsafe_policy_gets_no_bundle(tmp_path, capsys, fields, reason):
    skill = write_skill(tmp_path / "bow", **fields)
    assert main(["publish", skill, "--out", str(tmp_path / "out")]) == 1
    error = capsys.readouterr().err
    assert "is not safe" in error and reason in error
    assert [path.name for path in tmp_path.iterdir()] == ["bow"]


def test_a_file_that_is_replaced_during_its_trials_is_refused(tmp_path, deployments, monkeypatch, capsys):
    skill, evaluate = write_skill(tmp_path / "bow"), Deployment.evaluate
    monkeypatch.setattr(
        Deployment, "evaluate", lambda self, **_: (linear(self.model.path), evaluate(self))[1]
    )
    assert main(["publish", skill, "--out", str(tmp_path / "out")]) == 1
    assert "changed during its trials" in capsys.readouterr().err


def test_no_local_path_is_published(tmp_path, deployments):
    """Files with a config of format 1 were exported with their paths."""
    source = tmp_path / "run" / "policy.onnx"
    source.parent.mkdir()
    model = onnx.load(find_policy("walk"))
    metadata = {item.key: item for item in model.metadata_props}
    metadata["config"].value = (
        'format = 1\ntask = "walk"\ninit_from = "alice runs/first"\n'
        '[robot]\nmodel = "/home/alice/my scenes/room.xml"\n'
    )
    model.metadata_props.add(key="run_path", value="/home/alice/logs/run_7")
    model.graph.node[0].doc_string = 'File "/home/alice/train.py", line 3'
    onnx.save(model, source)
    fields = {
        "description": "From alice runs/first",
        "training": {"checkpoint": "C:\\Users\\alice\\model.pt"},
    }
    (source.parent / "manifest.json").write_text(json.dumps(fields))

    manifest, _ = publish(tmp_path, source)
    published = tmp_path / "out" / "policy.onnx"
    for path in published.parent.iterdir():
        assert b"alice" not in path.read_bytes() and str(tmp_path).encode() not in path.read_bytes()
    assert manifest["sha256"] == hashlib.sha256(published.read_bytes()).hexdigest()
    assert Deployment.resolve(published).config.robot.model == "room.xml"
    observations = np.random.default_rng(0).normal(size=(1, 61)).astype(np.float32)
    assert np.array_equal(load(published).run(observations)[0], load(source).run(observations)[0])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("/home/a b/runs/walk", "walk"),
        ("~/runs/walk", "walk"),
        ("see /home/a/x.pt and (file:///tmp/b/y.pt)", "see x.pt and (y.pt)"),
        ('{"log": "C:\\\\Users\\\\a\\\\x.pt"}', '{"log": "x.pt"}'),
        ("https://example.org/a/b, me/microduck-x, left / right, 3 rad/s", None),
    ],
)
def test_paths_are_reduced_to_their_last_component_and_other_text_is_kept(text, expected):
    assert redact_text(text) == (expected or text)


@pytest.mark.parametrize(
    "repo", ["me/microduck-walk-v1.2", "m.e/microduck-walk", "me/walk", "me/microduck-a;b"]
)
def test_a_repository_name_that_the_robot_cannot_use_is_refused(tmp_path, repo):
    assert main(["publish", "walk", "--repo", repo, "--out", str(tmp_path / "out")]) == 2


class MockHub(http.server.BaseHTTPRequestHandler):
    """A repository that holds an earlier set. `server.posts` lists the paths and bodies received."""

    def do_GET(self):
        files = ["walk.onnx", "policy.onnx", "notes.txt"]
        self.send_json([{"type": "file", "path": name, "size": 1, "oid": "b" * 40} for name in files])

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.posts.append((self.path, body))
        url = f"http://127.0.0.1:{self.server.server_port}/{REPO}"
        reply = {"url": url, "commitUrl": f"{url}/commit/{'a' * 40}", "commitOid": "a" * 40}
        if "preupload" in self.path:
            files = json.loads(body)["files"]
            reply = {"files": [file | {"uploadMode": "regular", "shouldIgnore": False} for file in files]}
        self.send_json(reply)

    def send_json(self, reply):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())


def test_only_the_upload_flag_reaches_the_hub_and_it_replaces_the_earlier_policies(tmp_path):
    skill = write_skill(tmp_path / "bow")
    with http.server.HTTPServer(("127.0.0.1", 0), MockHub) as hub:
        hub.posts = []
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        environment = {key: os.environ[key] for key in ("PATH", "PYTHONPATH") if key in os.environ}
        environment |= {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "HF_TOKEN": "mock"}
        environment |= {"HOME": str(tmp_path), "HF_HUB_DISABLE_XET": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
        # A subprocess, since the Hub's client reads its endpoint once, on import.
        code = "import sys; from waddler.cli import main; from waddler import evaluate; a = sys.argv[1:];"
        code += "evaluate.Deployment.evaluate = lambda *_, **__: evaluate.Evaluation('', 0, (), ());"
        code += "sys.exit(main([*a, 'a']) or main([*a, 'b', '--upload']))"
        command = [sys.executable, "-c", code, "publish", skill, "--repo", REPO, "--out"]
        process = subprocess.run(command, env=environment, cwd=tmp_path, capture_output=True)
        hub.shutdown()
    assert process.returncode == 0, process.stderr
    (created,) = (json.loads(body) for path, body in hub.posts if path == "/api/repos/create")
    assert created.get("private") or created.get("visibility") == "private"
    (commit,) = (body for path, body in hub.posts if "/commit/" in path)
    operations = [json.loads(line) for line in commit.splitlines()[1:]]
    added = {line["value"]["path"]: line["value"]["content"] for line in operations if line["key"] == "file"}
    assert sorted(added) == ["README.md", "manifest.json", "policy.onnx"]
    assert base64.b64decode(added["policy.onnx"]) == (tmp_path / "bow" / "policy.onnx").read_bytes()
    assert [line["value"]["path"] for line in operations if line["key"] == "deletedFile"] == ["walk.onnx"]
