"""drive, body and flash as an owner runs them, in real time."""

import contextlib
import functools
import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from onnx_fixtures import linear
from robot_fixtures import (
    AcceleratedClock,
    KinematicBody,
    make_bank,
    run_sshd,
    simulated_robotd,
    stays_upright_unattended,
)

from waddler.cli import main
from waddler.errors import UsageError
from waddler.evaluate.comparison import ComparisonRow
from waddler.policies import find_policy
from waddler.robot import connect, gate
from waddler.robot.duck import SimDuck
from waddler.robot.emulation.body_server import serve_body
from waddler.robot.emulation.servo_bus import ServoEmulator
from waddler.robot.links import bus
from waddler.robot.links.remote_io import RemoteLink
from waddler.robot.session import read_session

WALK = ["--twist", "0.2", "0", "0", "--seconds", "5", "--json"]


@pytest.mark.parametrize("kind", ["sim", "robotd", "body", "bus"])
def test_the_shipped_walk_covers_a_meter_through_each_link(kind, tmp_path, capsys, monkeypatch):
    """The loop keeps real time. The physics follows its writes, so a busy machine only loses ticks."""
    monkeypatch.setattr(bus, "BusLink", functools.partial(bus.BusLink, timeout=1.0))
    monkeypatch.setattr(connect, "RemoteLink", functools.partial(RemoteLink, timeout=2.0))
    body, log = SimDuck(powered=kind == "robotd"), tmp_path / "log"
    (tmp_path / "robotd.toml").touch()
    with contextlib.ExitStack() as stack:
        target = {
            "sim": lambda: "sim",
            "robotd": lambda: f"robotd:{stack.enter_context(simulated_robotd(make_bank(), body)).socket}",
            "body": lambda: "body:{}:{}".format(*stack.enter_context(serve_body(body, 0)).address),
            "bus": lambda: f"bus:{stack.enter_context(ServoEmulator(body)).device}",
        }[kind]()
        flags = ["--no-trials", "--record", str(log), "--robotd-config", str(tmp_path / "robotd.toml")]
        status = main(["drive", "walk", "--to", target, *WALK, *flags])
    printed = capsys.readouterr()
    result = json.loads(printed.out)
    assert status == 0 and "7.4 V 50% | 32 °C" in printed.err
    assert result["ending"] == ("standing" if kind == "robotd" else "seated")  # Only robotd keeps balancing.
    assert not any("runs" in warning or "gamepad" in warning for warning in result["warnings"])
    states = [state for state in read_session(log).states if state.requested[0] == 0.2]
    ticks = len(states)
    assert states[-1].time - states[0].time == pytest.approx(5, abs=0.3)
    distance = result["distance"] if kind == "sim" else body.telemetry.trunk[0]
    assert 100 < ticks <= 275 and distance * 250 / ticks == pytest.approx(1.0, abs=0.15)
    if kind in ("body", "bus"):
        assert stays_upright_unattended(body)
    if kind == "bus":
        assert main(["eval", "walk", "--log", str(log), "--json"]) == 0
        report = json.loads(capsys.readouterr().out.splitlines()[-1])
        assert abs(report["imu_pitch_deg"]) < 1 and not report["notes"]


def test_ctrl_c_through_ssh_stops_a_robot_that_waddler_body_serves(tmp_path, tmp_path_factory):
    socket, waddler = tmp_path_factory.mktemp("s") / "s", [sys.executable, "-m", "waddler"]
    other = linear(tmp_path / "other.onnx")
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with run_sshd(tmp_path) as ssh, subprocess.Popen([*waddler, "body", "--robotd", socket], **pipes) as body:
        try:
            assert f"--to robotd:{socket}" in body.stdout.readline()
            command = [*waddler, "drive", other, "--to", f"ssh:robot:{socket}", *WALK[:5], "60", "--json"]
            environment = os.environ | {"WADDLER_SSH": ssh}
            with subprocess.Popen(command, env=environment, start_new_session=True, **pipes) as drive:
                assert f"not {other}" in drive.stderr.readline()
                assert any("+0.20" in line for line in drive.stderr)
                os.killpg(drive.pid, signal.SIGINT)  # As a terminal does: to ssh as well.
                last_line = drive.stderr.read().splitlines()[-1]
                assert drive.wait() == 130 and json.load(drive.stdout)["ending"] in ("standing", "seated")
            assert last_line.startswith("waddler: stopped by SIGINT. The robot is")
        finally:
            body.terminate()
    assert body.returncode == 0 and not socket.exists()


def test_flash_and_undo_through_a_real_sshd_keep_paths_as_text(tmp_path, capsys, monkeypatch):
    name = 'it\'s $(touch $HOME/evaluated); `x` "*"'
    directory = tmp_path / name
    (tmp_path / "robotd.toml").touch()
    policies = make_bank("velstand", sitstand="sitstand")

    def compare_without_trials(file, installed, **options):
        assert installed["walk"].read_bytes() == find_policy("velstand").read_bytes()
        row = ComparisonRow("getting up", "Fraction up", 1.0, 0.0, is_loss=True)
        return gate.GateResult("it is safe", losses=["getting up"], comparison=[row])

    with run_sshd(tmp_path) as ssh, simulated_robotd(policies, clock=AcceleratedClock(3)) as sim:
        monkeypatch.setenv("WADDLER_SSH", ssh)
        common = ["--to", f"ssh:robot:{sim.socket}", "--folder", f"~/{name}", "--json"]
        flash = ["flash", "walk", *common, "--robotd-config", str(tmp_path / "robotd.toml")]
        original_paths = sim.daemon.slots.loaded_paths
        with monkeypatch.context() as patch:
            patch.setattr(gate, "run_gate", compare_without_trials)
            assert main([*flash, "--dry-run"]) == 0 and not directory.exists(), capsys.readouterr()
        output = capsys.readouterr()
        assert json.loads(output.out)["gate"]["comparison"][0]["candidate"] == 0
        assert re.search(r"Fraction up +1.00 +0.00 +LOST", output.err) and "LOST    getting up" in output.err
        assert main([*flash, "--yes", "--no-trials"]) == 0, capsys.readouterr()
        report = json.loads(capsys.readouterr().out)
        loaded = Path(sim.daemon.slots.loaded_paths["walk"])
        assert "steady for 10 s" in report["result"] and report["notes"][-1].startswith("NO TRIALS")
        assert loaded.parent == directory and loaded.read_bytes() == find_policy("walk").read_bytes()
        assert main(["flash", "--undo", "--yes", *common]) == 0
        assert sim.daemon.slots.loaded_paths == original_paths and sim.body.upright
    assert not list(tmp_path.glob("evaluated*"))


def test_a_refused_ssh_connection_explains_how_to_open_it(capsys, monkeypatch):
    monkeypatch.setenv("WADDLER_SSH", "sh -c 'echo Connection refused >&2; exit 255'")
    assert main(["flash", "walk", "--dry-run", "--to", "ssh:microduck@robot"]) == 1
    assert "Connection refused" in (error := capsys.readouterr().err) and "RESET pinhole" in error


@pytest.mark.parametrize(
    ("policy", "message"), [("roulade", "not safe as walk|not a gait"), ("absurd", "fails `waddler check`")]
)
def test_drive_refuses_an_unsafe_gait_before_it_powers_the_servos(policy, message, tmp_path, capsys):
    file = linear(tmp_path / "absurd.onnx", 1e6 * np.ones((61, 14))) if policy == "absurd" else policy
    (tmp_path / "robotd.toml").touch()
    body = SimDuck()
    with ServoEmulator(body) as emulator:
        flags = ["--to", f"bus:{emulator.device}", "--robotd-config", str(tmp_path / "robotd.toml")]
        assert main(["drive", str(file), *flags, *WALK]) == 1
    assert re.search(message, capsys.readouterr().err) and not body.powered


def test_the_robot_flags_reach_the_simulated_robot(monkeypatch):
    configs = []

    def record_config(config, **options):
        configs.append(config)
        raise UsageError("stop here")

    monkeypatch.setattr("waddler.robot.duck.SimDuck", record_config)
    for command in ("body --port 0", "drive --to sim --twist 0 0 0 --seconds 1"):
        assert main([*command.split(), "--robot.head-payload", "0.05"]) == 2
    assert [config.head_payload for config in configs] == [0.05, 0.05]


def test_flash_asks_first(tmp_path, capsys, monkeypatch):
    file = linear(tmp_path / "still.onnx", 0.01 * np.eye(61, 14))
    master, terminal = os.openpty()
    os.write(master, b"\n")
    with open(terminal) as answers, simulated_robotd(make_bank(file), KinematicBody()) as sim:
        command = [
            "flash",
            "walk",
            "--to",
            f"robotd:{sim.socket}",
            "--no-trials",
            "--folder",
            str(tmp_path / "flashed"),
        ]
        assert main(command) == 2 and "--yes" in capsys.readouterr().err
        monkeypatch.setattr(sys, "stdin", answers)
        assert main(command) == 1 and "cannot sit. Hold it upright" in capsys.readouterr().out
    os.close(master)
    assert not (tmp_path / "flashed").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("drive walk --twist 0.1 0 0 --seconds 1", "--to"),
        ("flash walk --yes", "--to"),
        ("flash walk --yes --to sim", "has no robotd"),
        ("drive --to sim --twist 0.1 0 0", "go together"),
        ("drive --to sim --twist nan 0 0 --seconds 1", "within"),
        ("drive --to sim --twist 20 0 0 --seconds 1", "within"),
        ("drive --to sim --twist 0 0 0 --seconds 1 --with sit=walk", "sitstand"),
        ("flash --undo --hold 1 --yes --to robotd:unused", "--undo alone"),
        ("flash walk --task walk --no-trials --yes --to robotd:unused", "skips"),
        ("body --robotd unused --lockstep", "only for RemoteIo or --bus"),
        ("body --support-homing", "need --robotd"),
        ("drive --to robotd:unused --twist 0 0 0 --seconds 1 --robot.head-payload 0.1", "do not apply"),
        ("publish walk --upload", "needs --repo"),
        ("publish walk --repo me/duck", "microduck-NAME"),
    ],
)
def test_wrong_usage_is_refused_before_anything_moves(arguments, message, capsys):
    assert main(arguments.split()) == 2 and message in capsys.readouterr().err
