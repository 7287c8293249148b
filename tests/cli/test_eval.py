import json
import shutil
from pathlib import Path

import numpy as np
import onnx_fixtures
import planted
import pytest

from waddler.cli import main
from waddler.cli.eval import parse
from waddler.cli.robot_flags import apply_robot_flags, read_robot_flags
from waddler.configs import RobotConfig
from waddler.evaluate import Deployment, Evaluation, Row
from waddler.evaluate.verdict import Tracking
from waddler.policies import find_policy


def run_eval(capsys, *arguments):
    status = main(["eval", "--threads", "1", *map(str, arguments)])
    return status, *capsys.readouterr()


@pytest.fixture
def one_repeat(monkeypatch):
    evaluate = Deployment.evaluate
    monkeypatch.setattr(Deployment, "evaluate", lambda self, **options: evaluate(self, **options, repeats=1))


@pytest.mark.usefixtures("one_repeat")
def test_the_shipped_walk_passes_with_rows_unfiltered_errors_and_margins_in_the_json(capsys, tmp_path):
    status, out, _ = run_eval(capsys, "walk", "--json", "--report", tmp_path / "walk.html")
    result = json.loads(out)
    (policy,) = result["policies"]
    rows = {row["name"]: row for row in policy["rows"]}
    assert [name for name, row in rows.items() if not row["passed"]] == []
    assert (status, result["ok"], result["safe"], policy["slot"]) == (0, True, True, "walk")
    assert rows["unfiltered_speed_error"]["verdict"] == "report"
    assert 0 < rows["unfiltered_speed_error"]["value"] < 0.1
    margins = {margin["name"]: margin for margin in policy["margins"]}
    assert " ".join(margins) == "delay voltage floor_friction gear_friction mass imu_tilt backlash"
    assert margins["delay"]["fails"] > 30 and margins["imu_tilt"]["fails"] > 3
    assert policy["diagnosis"] is None and policy["notes"] == []
    page = (tmp_path / "walk.html").read_text(encoding="utf-8")
    assert "meets the walk spec" in page and "Target delay (ms)" in page


@pytest.mark.usefixtures("one_repeat")
def test_the_text_names_the_worst_trial_the_diagnosis_and_the_unknown_keys(capsys, tmp_path):
    config = tmp_path / "robotd.toml"
    config.write_text("[policy]\naction_scal = 1.0\n")
    status, out, _ = run_eval(capsys, planted.negated(tmp_path / "p.onnx", 0), "--robotd-config", config)
    assert status == 1 and "NOT SAFE" in out and "Evaluated as walk on the default robot." in out
    assert "worst in tracking trial 0 (" in out
    assert "Diagnosis: " in out and "gyro" in out and "add --write-corrected" in out
    assert "ignored: policy.action_scal" in out


def test_the_corrected_file_is_written_and_evaluated(capsys, tmp_path, monkeypatch):
    def evaluate(deployment, **_):
        fall_rate = float(deployment.model.path.name == "p.onnx")
        return Evaluation("walk", 1, (Row("fall_rate", "", "safe", fall_rate, 0.1, None),), ())

    monkeypatch.setattr(Deployment, "evaluate", evaluate)
    monkeypatch.setattr("waddler.evaluate.report.measure_margins", lambda *_: ())
    monkeypatch.setattr("waddler.evaluate.report.unfiltered_errors", lambda *_, **__: ())
    path = planted.negated(tmp_path / "p.onnx", 0)
    status, out, _ = run_eval(capsys, path, "--json", "--write-corrected", tmp_path / "fixed.onnx")
    corrected = json.loads(out)["policies"][0]["corrected"]
    assert status == 1 and corrected["safe"] and Path(corrected["policy"]).is_file()


def test_policies_with_different_rows_share_one_table(capsys, monkeypatch, tmp_path):
    def evaluate(deployment, **_):
        name = deployment.config.task
        tracking = (Tracking([len(name), 0, 0], None),) if deployment.slot == "walk" else ()
        rows = tuple(Row(label, label, "good", 0.5, 1.0, None) for label in ("shared", *name.split("_")))
        return Evaluation(deployment.task, 1, rows, tracking)

    monkeypatch.setattr(Deployment, "evaluate", evaluate)
    shutil.copy(find_policy("kick_left"), tmp_path / "\x1b[2J.onnx")
    status, out, _ = run_eval(capsys, "walk", "walk_rough", tmp_path / "\x1b[2J.onnx", "--quick")
    counts = {line.split()[0]: line.count("0.5") for line in out.splitlines() if "<= 1" in line}
    assert status == 0 and counts == {"shared": 3, "walk": 2, "rough": 1, "kick": 1, "left": 1}
    assert "walk_rough is safe and meets the walk spec" in out and "meets the kick_left spec" in out
    assert "\x1b" not in out


@pytest.mark.usefixtures("one_repeat")
def test_without_opengl_only_the_video_is_lost(capsys, tmp_path, monkeypatch):
    monkeypatch.setenv("MUJOCO_GL", "no such back end")
    outputs = ("--video", tmp_path / "p.gif", "--report", tmp_path / "p.html")
    status, out, err = run_eval(capsys, "roulade", "--slot", "kick_left", "--json", *outputs)
    result = json.loads(out)
    assert status == 1 and "apt install libosmesa6" in err and "apt install libosmesa6" in result["error"]
    assert (result["safe"], result["policies"][0]["slot"]) == (False, "kick_left")
    assert [file.name for file in tmp_path.iterdir()] == ["p.html"]


def test_robot_flags_override_the_trained_robot_and_a_profile_replaces_it(tmp_path):
    trained = RobotConfig(head_payload=0.3)
    flags = ["walk", "--robot.gears", "metal", "--robot.faceted-wheels"]
    assert read_robot_flags(parse(["walk"])) == {}
    assert apply_robot_flags(parse(flags), trained) == RobotConfig(
        head_payload=0.3, gears="metal", faceted_wheels=True
    )
    (tmp_path / "robot.toml").write_text('[robot]\nmodel = "scene.xml"\ngears = "plastic"\n')
    actual = apply_robot_flags(parse([*flags, "--robot-profile", str(tmp_path / "robot.toml")]), trained)
    assert actual == RobotConfig(model=str(tmp_path / "scene.xml"), gears="metal", faceted_wheels=True)


@pytest.mark.parametrize(
    ("weights", "expected_message"),
    [(np.zeros((51, 14)), "[1, 51]"), (np.full((61, 14), np.nan), "finite actions")],
)
def test_a_refused_file_gets_the_boards_message_and_status_1(capsys, tmp_path, weights, expected_message):
    status, out, err = run_eval(capsys, onnx_fixtures.linear(tmp_path / "p.onnx", weights), "--json")
    assert status == 1 and expected_message in err
    assert json.loads(out)["ok"] is False and expected_message in json.loads(out)["error"]


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("absent.onnx", "does not exist"),
        ("text.xml", "text.xml is "),
        ("walk --task wlak", "Did you mean 'walk'"),
        ("walk --slot wlak", "Did you mean 'walk'"),
        ("walk --with wlak=walk", "Did you mean 'walk'"),
        ("kick_left --thorough", "Leave out --thorough"),
        ("walk --seed -1", "expected 0 or more"),
        ("walk --threads -1", "expected 0 or more"),
        ("walk --video out.avi", "ending in .mp4 or .gif"),
        ("walk --video absent/out.mp4", "absent/out.mp4"),
        ("walk --report walk.onnx", "ending in .html"),
        ("walk --report absent/out.html", "absent/out.html"),
        ("walk --quick --write-corrected out.onnx", "no --quick"),
        ("walk --model absent.xml", "is not a file"),
        ("walk --model text.xml", "cannot load text.xml"),
        ("walk --model empty.xml", "empty.xml"),
        ("walk --robot.head-payload 7", "robot.head_payload is 7"),
        ("walk --robot.head-payload nan", "robot.head_payload is nan"),
        ("walk --robot-profile fast.toml", "no [robot] table"),
        ("walk --robot-profile typo.toml", "Did you mean 'robot.gears'"),
        ("walk --pickup-model text.xml", "text.xml is "),
        ("walk --robotd-config text.xml", "text.xml"),
        ("walk --robotd-config fast.toml", "control.hz is 100"),
    ],
)
def test_bad_input_is_named_with_status_2(capsys, tmp_path, monkeypatch, arguments, expected_message):
    monkeypatch.chdir(tmp_path)
    files = {
        "text.xml": "some words",
        "empty.xml": "<mujoco/>",
        "fast.toml": "[control]\nhz = 100",
        "typo.toml": "[robot]\ngear = 'metal'",
    }
    for name, text in files.items():
        Path(name).write_text(text)
    status, out, err = run_eval(capsys, *arguments.split())
    assert (status, out) == (2, "") and expected_message in err
