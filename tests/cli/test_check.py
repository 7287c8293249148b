import json
import subprocess
import sys

import numpy as np
import pytest
from onnx_fixtures import linear

from waddler.cli import main


@pytest.fixture
def policy(tmp_path):
    return str(linear(tmp_path / "good.onnx"))


def test_a_valid_file_passes_and_its_trace_replays(policy, tmp_path, capsys):
    trace = str(tmp_path / "trace.json")
    assert main(["check", policy, "--seconds", "0.1", "--write-trace", trace, "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert report["ok"] and list(report["loop"]["tick_ms"]) == ["p50", "p95", "p99", "max"]
    assert main(["check", policy, "--seconds", "0", "--trace", trace, "--json"]) == 0
    actions = json.loads(capsys.readouterr().out)["rehearsal"]["actions"]
    assert (len(actions), actions[0][5]) == (report["loop"]["ticks"], -1)


def test_a_refusal_gives_the_boards_message_then_an_explanation_then_the_cause(tmp_path, capsys):
    path = linear(tmp_path / "p.onnx", np.eye(51, 14))
    assert main(["check", str(path)]) == 1
    assert (
        f"FAIL [board] {path}: tensor shape is obs: [1, 51], expected [1 or dynamic, 61 or 65]\n"
        "  observation width is 51, expected 61 or 65\n  It fits the prototype"
    ) in capsys.readouterr().out


def test_unknown_config_keys_are_named_and_ignored(policy, tmp_path, capsys):
    (tmp_path / "robotd.toml").write_text("[policy]\nturbo = true")
    assert main(["check", policy, "--seconds", "0.02", "--robotd-config", str(tmp_path / "robotd.toml")]) == 0
    out = capsys.readouterr().out
    assert "WARN [board]" in out and "policy.turbo" in out and "PASSED" in out


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--seconds", "-1"], "expected 0 to"),
        (["--seconds", "nan"], "expected 0 to"),
        (["--seconds", "0", "--write-trace", "t.json"], "needs --seconds"),
        (["--write-trace", "absent/t.json"], "a directory that exists"),
        (["--robotd-config", "absent.toml"], "reading absent.toml"),
        (["--trace", "."], "is a directory"),
    ],
)
def test_wrong_usage_exits_2_with_one_json_object(policy, capsys, flags, message):
    assert main(["check", policy, "--json", *flags]) == 2
    report = json.loads(capsys.readouterr().out)
    assert report["ok"] is False and message in report["error"]


def test_check_imports_nothing_that_the_board_lacks(policy):
    script = (
        "import sys; sys.modules.update(dict.fromkeys(['torch', 'mujoco', 'tyro', 'rich', 'onnx']));"
        "from waddler.cli import main; sys.exit(main(sys.argv[1:]))"
    )
    command = [sys.executable, "-c", script, "check", policy, "--seconds", "0.02", "--rehearse"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "") and "1000 steps" in result.stdout


def test_control_characters_never_reach_the_terminal(policy, tmp_path, capsys):
    (tmp_path / "robotd.toml").write_text('"\\u001b[2J" = 1')
    assert main(["check", policy, "--seconds", "0", "--robotd-config", str(tmp_path / "robotd.toml")]) == 0
    assert main(["check", "absent\x1b]0;title\x07\x9b\u202e.onnx"]) == 2
    out, err = capsys.readouterr()
    assert r"\x1b[2J" in out and r"absent\x1b]0;title\x07\x9b\u202e.onnx does not exist" in err
    assert (out + err).replace("\n", "").isprintable()


def test_a_mistyped_flag_and_an_overlong_path_are_usage_errors(policy, capsys):
    assert main(["check", policy, "--secnds=1"]) == 2
    assert "Did you mean --seconds?" in capsys.readouterr().err
    assert main(["check", "x" * 5000]) == 2
