import json
import re
import shutil
import socket
import subprocess
import sys
import urllib.request

import planted
import pytest

from waddler.cli import main
from waddler.cli.play import get_run_states
from waddler.policies import find_policy
from waddler.robot.viewer import Playground, play, server
from waddler.train.run_directory import lock_run_directory


def test_it_waits_for_a_run_to_start_serves_the_page_and_loads_the_next_policy(tmp_path):
    run_directory = tmp_path / "run"
    command = [sys.executable, "-m", "waddler", "play", str(run_directory), "--seconds", "120"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        try:
            assert process.stdout.readline().startswith("Waiting up to 20 s for a run to start")
            run_directory.mkdir()
            (run_directory / "config.toml").touch()
            assert process.stdout.readline().startswith("Waiting for the run to write")
            (run_directory / "manifest.json").write_text(json.dumps({"eval": {"safe": False}}))
            planted.negated(run_directory / "first", 0).replace(run_directory / "policy.onnx")
            ready = re.fullmatch(r"The duck is at (\S+) until Ctrl-C.\n", process.stdout.readline())
            assert process.stdout.readline().startswith("Simulating the default robot")
            assert "NOT SAFE" in process.stdout.readline()
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(ready[1]) as page:
                assert b"web_client.js" in page.read()
            shutil.copy(find_policy("walk"), run_directory / "policy.onnx")
            assert process.stdout.readline().startswith("New policy")
        finally:
            process.kill()


def test_a_followed_run_says_whether_it_is_training(tmp_path):
    shutil.copy(find_policy("walk"), tmp_path)
    (tmp_path / "checkpoints").mkdir()
    playground = Playground(tmp_path)
    with lock_run_directory(tmp_path):
        assert get_run_states(playground) == {str(tmp_path): "still training"}
    assert get_run_states(playground) == {str(tmp_path): "not training"}


def test_it_listens_on_loopback_only(monkeypatch):
    plugins, hosts, plugin_class = [], [], server.ViewerPlugin
    monkeypatch.setattr(
        server, "ViewerPlugin", lambda *args: plugins.append(plugin_class(*args)) or plugins[0]
    )
    play(Playground(), seconds=0.1, on_ready=lambda _: hosts.append(plugins[0].viewer.host))
    assert hosts == ["127.0.0.1"]


def test_the_robot_flags_and_a_replaced_policy_are_reported(tmp_path, capsys):
    profile = tmp_path / "robot.toml"
    profile.write_text("[robot]\nhead_payload = 0.05\n")
    arguments = ["walk", "--with", "walk=velstand", "--robot-profile", str(profile), "--seconds", "0.1"]
    assert main(["play", *arguments, "--robot.gears", "metal"]) == 0
    output = capsys.readouterr().out
    assert "head_payload = 0.05" in output and "gears = metal" in output
    assert "walk is not loaded: --with replaces it" in output


def test_a_port_in_use_is_named(capsys):
    with socket.create_server(("127.0.0.1", 0)) as occupied:
        port = occupied.getsockname()[1]
        assert main(["play", "--port", str(port), "--seconds", "1"]) == 2
    assert f"Port {port} is already in use" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("absent.onnx", "does not exist"),
        ("runs/never", "does not exist"),
        ("--compare absent.onnx", "does not exist"),
        (".", "with no policy.onnx"),
        ("walk --compare rollers", "is for roller mode"),
        ("--port 70000", "expected 0 to 65535"),
        ("--seconds nan", "expected more than 0"),
        ("--with kick", "expected SLOT=POLICY"),
        ("--with kik_left=walk", "Did you mean 'kick_left'"),
        ("--model absent.xml", "is not a file"),
    ],
)
def test_bad_input_is_named_with_status_2(capsys, tmp_path, monkeypatch, arguments, expected_message):
    monkeypatch.chdir(tmp_path)
    assert main(["play", "--seconds", "0.3", *arguments.split()]) == 2
    assert expected_message in capsys.readouterr().err
