"""Waddler against upstream's daemon. Skipped unless WADDLER_ROBOTD names a robotd executable.

The daemon drives the simulated robot over RemoteIo, in real time. See `RealRobotd` for its precautions.
"""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from robot_fixtures import make_bank, run_real_robotd, simulated_robotd, wait_until, write_passive_policy

from waddler.cli import main
from waddler.errors import WaddlerError
from waddler.policies import find_policy
from waddler.robot.client import API_VERSION, DAEMON_VERSION, Refused, RobotdClient
from waddler.robot.connect import connect_robotd
from waddler.robot.duck import SimDuck
from waddler.robot.emulation.body_server import serve_body
from waddler.robot.flash import Flasher
from waddler.robot.flashing.storage import PolicyStorage
from waddler.robot.session import read_session
from waddler.robot.sets import SHIPPED_SET
from waddler.robot.target import Target

pytestmark = pytest.mark.skipif(not os.environ.get("WADDLER_ROBOTD"), reason="WADDLER_ROBOTD is not set")
GAIT_SLOTS = {"walk": "walk", "sitstand": "sitstand"}


@pytest.fixture(autouse=True)
def allow_temporary_directory_in_ram(monkeypatch):
    check_usable = PolicyStorage.check_usable
    monkeypatch.setattr(PolicyStorage, "check_usable", lambda self, allow_volatile: check_usable(self, True))


class ObservedBody(SimDuck):
    """Remembers whether the true tilt ever passed 45°."""

    has_fallen = False

    def step(self):
        super().step()
        self.has_fallen |= not self.upright


def enable_robot(stack, daemon):
    robot = stack.enter_context(contextlib.closing(RobotdClient(daemon.socket, timeout=10)))
    robot.subscribe()
    robot.get_latest_state(20)
    robot.enable()
    wait_until(lambda: robot.get_latest_state().driving)
    run_for(robot, 1)
    return robot


@contextlib.contextmanager
def start_robot(policies, mode="walk", **options):
    body = ObservedBody(skates=mode == "roller")
    with contextlib.ExitStack() as stack:
        server = stack.enter_context(serve_body(body, 0))
        files = {slot: find_policy(name) for slot, name in policies.items()}
        daemon = stack.enter_context(run_real_robotd(server.address[1], files, mode, **options))
        yield SimpleNamespace(body=body, daemon=daemon, stack=stack, robot=enable_robot(stack, daemon))


def run_for(robot, seconds, twist=(0, 0, 0)):
    """Sends `twist` for `seconds` of ticks. Returns the labels, without consecutive repeats."""
    robot.discard_buffered_states()
    labels = []
    while len(labels) < 50 * seconds:
        robot.move(twist)
        states = robot.states(5)
        assert states, "robotd sends no state"
        labels += [state.label for state in states]
    return [label for label, previous in zip(labels, [None, *labels], strict=False) if label != previous]


def measure_speed(setup, twist, seconds=3):
    """The true ground speed, m/s, in simulated time."""
    run_for(setup.robot, 2, twist)
    start, start_time = setup.body.telemetry.trunk, setup.body.telemetry.sim_time
    run_for(setup.robot, seconds, twist)
    speed = np.linalg.norm((setup.body.telemetry.trunk - start)[:2]) / (
        setup.body.telemetry.sim_time - start_time
    )
    run_for(setup.robot, 2)
    return speed


def run_skill(setup, name, seconds):
    setup.robot.do(name)
    return run_for(setup.robot, seconds)


def assert_gets_up(setup):
    with setup.body.lock, torch.inference_mode():
        setup.body.simulation.push(torch.tensor([[-2.0, 0.0]]))
        setup.body.simulation.base_ang_vel[0, 1] = -15.0
    labels = run_for(setup.robot, 10)
    assert setup.body.has_fallen and setup.body.upright and setup.body.telemetry.trunk[2] > 0.1, labels
    return labels


def run_command(capsys, setup, *arguments, expected_status=0):
    daemon = setup.daemon
    common = ["--to", f"robotd:{daemon.socket}", "--json", "--robotd-config", daemon.params_path]
    if arguments[0] == "flash":
        common += ["--yes", "--folder", daemon.directory / "flashed"]
    status = main([*map(str, arguments), *map(str, common)])
    output = capsys.readouterr()
    assert status == expected_status, output
    return json.loads(output.out.splitlines()[-1])


def get_saved_walk(daemon):
    return tomllib.loads(daemon.params_path.read_text())["policy"]["walk"]


def test_the_daemon_walks_the_robot_of_waddler_body_in_real_time():
    command = [sys.executable, "-m", "waddler", "body", "--port", "0"]
    with (
        subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as body,
        contextlib.ExitStack() as stack,
    ):
        stack.callback(body.terminate)
        port = int(body.stdout.readline().rsplit(":", 1)[1])
        robot = enable_robot(
            stack, stack.enter_context(run_real_robotd(port, {"walk": find_policy("velstand")}))
        )
        assert (robot.hello()["api_version"], robot.hello()["daemon_version"]) == (
            API_VERSION,
            DAEMON_VERSION,
        )
        start = robot.get_latest_state().position
        assert run_for(robot, 4, (0.2, 0, 0)) == ["walk"]
        assert np.linalg.norm(robot.get_latest_state().position - start) > 0.4


def test_the_shipped_set_walks_runs_each_skill_and_gets_up():
    with start_robot({slot: name for slot, name in SHIPPED_SET["walk"].items() if slot != "stand"}) as setup:
        assert measure_speed(setup, (0.2, 0, 0)) == pytest.approx(0.2, abs=0.04)
        for skill in ("kick_left", "kick_right", "ground_pick"):
            assert run_skill(setup, skill, 4)[-2:] == [skill, "walk"]
        assert run_skill(setup, "sit_toggle", 3)[-1] == "sit" and setup.body.telemetry.trunk[2] < 0.075
        assert run_skill(setup, "sit_toggle", 3)[-2:] == ["rise", "walk"] and not setup.body.has_fallen
        labels = run_skill(setup, "roulade", 6)
        assert "roulade" in labels and labels[-1] == "walk" and setup.body.has_fallen and setup.body.upright
        setup.body.has_fallen = False
        assert assert_gets_up(setup)[-1] == "walk"


def test_the_shipped_set_skates_crouches_and_gets_up():
    with start_robot(
        SHIPPED_SET["roller"], "roller", params={"policy": {"ground_pick_period": 5.0}}
    ) as setup:
        assert measure_speed(setup, (0.6, 0, 0)) > 0.2
        assert (
            run_skill(setup, "ground_pick", 5)[-2:] == ["ground_pick", "walk"] and not setup.body.has_fallen
        )
        assert assert_gets_up(setup)[-2:] == ["stand", "walk"]


def test_flash_drive_and_undo_work_across_a_restart(tmp_path, capsys):
    with start_robot(GAIT_SLOTS) as setup:
        original = get_saved_walk(setup.daemon)
        report = run_command(capsys, setup, "flash", "velstand", "--no-trials")
        assert (report["method"], report["result"]) == (
            "seated",
            "loaded, and the robot stayed steady for 10 s",
        )
        flashed = get_saved_walk(setup.daemon)
        assert Path(flashed).read_bytes() == find_policy("velstand").read_bytes()
        run_command(capsys, setup, "flash", "kick_left", "--skill", "tap", "--no-trials")

        run_skill(
            setup, "sit_toggle", 3
        )  # robotd starts with no policy running, and a standing robot would fall.
        setup.daemon.stop()
        setup.daemon.start()
        setup.robot = enable_robot(setup.stack, setup.daemon)
        assert setup.robot.get_slots()["walk"]["path"] == flashed
        assert run_for(setup.robot, 4)[-2:] == ["rise", "walk"]  # Enabling a seated robot stands it up.
        assert setup.body.telemetry.trunk[2] > 0.1
        assert run_skill(setup, "tap", 3)[-2:] == ["tap", "walk"]

        log = tmp_path / "drive.jsonl"
        report = run_command(
            capsys, setup, "drive", "velstand", "--twist", 0.2, 0, 0, "--seconds", 3, "--record", log
        )
        assert report["ending"] == "standing" and report["distance"] > 0.3
        assert not any("runs" in warning for warning in report["warnings"])
        assert sum(state.requested[0] == 0.2 for state in read_session(log).states) > 100

        run_skill(setup, "sit_toggle", 3)
        run_command(capsys, setup, "flash", "--undo")
        assert "tap" not in setup.robot.get_skills()
        assert run_command(capsys, setup, "flash", "--undo")["result"].endswith("the robot is seated")
        assert setup.robot.get_slots()["walk"]["path"] == get_saved_walk(setup.daemon) == original
        assert not setup.body.has_fallen


@pytest.mark.parametrize("fault", ["could not load", "injected", "fell under the loaded policy"])
def test_a_failed_flash_is_rolled_back(tmp_path, fault):
    with (
        start_robot(GAIT_SLOTS) as setup,
        connect_robotd(Target("robotd", path=setup.daemon.socket)) as connection,
    ):
        original = get_saved_walk(setup.daemon)

        def inject_fault(step):
            if fault == "could not load" and step.startswith("loading"):
                write_passive_policy(Path(plan.new.path), np.nan)
            if (
                fault == "injected"
                and step.startswith("watching")
                and get_saved_walk(setup.daemon) != original
            ):
                raise RuntimeError("injected")

        flasher = Flasher(connection, str(setup.daemon.directory / "flashed"), inject_fault)
        falls = fault.startswith("fell")
        file = write_passive_policy(tmp_path / "bad.onnx", 0.6) if falls else "velstand"
        plan = flasher.plan(file, trials=False, config_files=[str(setup.daemon.params_path)])
        with pytest.raises(WaddlerError, match=f"{fault}.*The previous policy is back"):
            flasher.apply(plan)
        assert setup.robot.get_slots()["walk"]["path"] == get_saved_walk(setup.daemon) == original
        assert setup.body.has_fallen == falls


def test_flash_compares_the_candidate_with_the_installed_gait(capsys):
    with start_robot(GAIT_SLOTS | {"walk": "velstand"}) as setup:
        report = run_command(capsys, setup, "flash", "walk")
        assert report["gate"]["evaluation"]["safe"] and "stayed steady" in report["result"]
        assert any(loss.startswith("getting up") for loss in report["losses"]) and not setup.body.has_fallen


def test_a_skating_gait_is_refused_while_the_saved_mode_is_walk(capsys):
    with start_robot(GAIT_SLOTS) as setup:
        setup.robot.call("robot.setMode", {"mode": "roller"})
        wait_until(lambda: setup.robot.get_mode() == "roller")
        report = run_command(
            capsys, setup, "flash", "rollers", "--no-trials", "--skates-only", expected_status=1
        )
        assert "after a reboot this policy would run on feet" in report["error"]
        assert not (setup.daemon.directory / "flashed").exists()


def describe_shape(value):
    """The JSON types of a reply, with `accepted` kept as a value."""
    if isinstance(value, dict):
        return {key: item if key == "accepted" else describe_shape(item) for key, item in value.items()}
    return [describe_shape(item) for item in value] if isinstance(value, list) else type(value).__name__


def test_the_simulated_daemon_answers_in_the_same_shapes():
    policies = GAIT_SLOTS | {"ground_pick": "ground_pick", "kick_left": "kick_left"}
    with (
        start_robot(policies) as setup,
        simulated_robotd(make_bank(**policies)) as sim,
        contextlib.closing(RobotdClient(sim.socket)) as simulated,
    ):
        file = str(shutil.copyfile(find_policy("kick_right"), setup.daemon.directory / "extra.onnx"))
        skill = {"name": "tap", "path": file, "duration": 0.5, "gain_ratio": 0.9, "entry_pose": "seated"}
        queries = [(f"robot.{name}", None) for name in ("policies", "skills", "mode", "modelApi", "health")]
        calls = [
            ("robot.subscribe", {}),
            ("robot.enable", {"on": True}),
            ("robot.move", {"vx": 0.0}),
            ("robot.move", {"speed": 1}),
            ("robot.head", {"head_yaw": 0.1, "alpha": 0.5}),
            ("robot.pose", {"active": False}),
            ("robot.mouth", {"open": 0.5}),
            ("robot.stop", None),
            ("robot.unknown", None),
            ("robot.do", {"skill": "unknown"}),
            ("robot.do", {"skill": "kick_left", "command": [0.1, 0, 0]}),
            ("robot.setMode", {"mode": "unknown"}),
            ("robot.loadPolicy", {"slot": "walk", "path": "none"}),
            ("robot.loadPolicy", {"slot": "unknown", "path": file}),
            ("robot.loadPolicy", {"slot": "walk", "path": "relative.onnx"}),
            ("robot.removeSkill", {"name": "unknown"}),
            ("robot.setSkill", {"name": "tap", "path": file}),
            ("robot.setSkill", skill | {"entry_pose": "unknown"}),
            *queries,
            ("robot.do", {"skill": "sit_toggle"}),
            ("robot.do", {"skill": "kick_left"}),
            ("robot.loadPolicy", {"slot": "kick_right", "path": file}),
            ("robot.loadPolicy", {"slot": "kick_right", "path": file}),
            ("robot.setSkill", skill),
            ("robot.setSkill", {"name": "tap", "duration": 0.7}),
            *queries,
            ("robot.removeSkill", {"name": "tap"}),
            ("robot.reloadPolicies", None),
        ]

        def get_shape(robot, method, params):
            try:
                reply = robot.request(method, params)
            except Refused:
                return "JSON-RPC error"
            if method == "robot.health":  # These depend on the host, and not on the daemon.
                reply = {k: v for k, v in reply.items() if k not in ("reason", "cpu_temp_c", "cpu_throttle")}
            return describe_shape(reply)

        simulated.subscribe()
        run_for(simulated, 1.5)
        differences = []
        for method, params in calls:
            shapes = get_shape(simulated, method, params), get_shape(setup.robot, method, params)
            if shapes[0] != shapes[1]:
                differences.append((method, params, *shapes))
            if method in ("robot.do", "robot.loadPolicy", "robot.setSkill", "robot.removeSkill"):
                run_for(setup.robot, 1)
                simulated.states(0.1)
        assert not differences, "\n".join(map(str, differences))
        assert simulated.hello().keys() == setup.robot.hello().keys()
        for robot in (simulated, setup.robot):  # `limited_by` is present only after the deadman has tripped.
            wait_until(lambda robot=robot: robot.get_latest_state().deadman)
        real_frame = describe_shape(setup.robot.get_latest_state().frame)
        del real_frame["frames"], real_frame["skeleton"]  # Forward kinematics, for the camera and the app.
        assert describe_shape(simulated.get_latest_state().frame) == real_frame
