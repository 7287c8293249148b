"""robotd's JSON-RPC and RemoteIo on the wire, and the clients against faulty peers."""

import contextlib
import json
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from robot_fixtures import AcceleratedClock, KinematicBody, make_bank, simulated_robotd, wait_until

from waddler.deploy_check import LinkError
from waddler.errors import UsageError
from waddler.robot.client import Refused, RobotdClient
from waddler.robot.drive import Drive
from waddler.robot.duck import SimDuck
from waddler.robot.emulation.body_server import serve_body
from waddler.robot.emulation.server import Server
from waddler.robot.links.json_lines import JsonLinesSocket
from waddler.robot.links.remote_io import RemoteLink
from waddler.robot.stick import Command
from waddler.robot.target import parse_target


@contextlib.contextmanager
def open_raw_socket(address):
    """A function that sends bytes and returns the next reply."""
    with socket.socket(socket.AF_UNIX if isinstance(address, str) else socket.AF_INET) as peer:
        peer.connect(address)
        lines = JsonLinesSocket(peer)

        def exchange(line):
            peer.sendall((line if isinstance(line, bytes) else json.dumps(line).encode()) + b"\n")
            return lines.receive(10)

        yield exchange


def test_robotd_gives_each_bad_request_its_code_and_keeps_serving():
    with simulated_robotd(body=KinematicBody()) as sim, open_raw_socket(sim.socket) as exchange:
        for request, code in [
            (b"\xff{", -32700),
            (b"[" * 5000, -32700),
            (b'{"id":1,"method":"robot.move","params":{"vx":NaN}}', -32700),
            ({"id": 1, "method": "robot.fly"}, -32601),
            ({"id": 1, "method": ["x"]}, -32600),
            ({"id": 1, "method": "robot.move"}, -32602),
            ({"id": 1, "method": "robot.move", "params": {"speed": 1}}, -32602),
            ({"id": 1, "method": "robot.move", "params": {"vx": 1e99}}, -32602),
            ({"id": 1, "method": "robot.enable", "params": {}}, -32602),
            (b" " * 70_000, -32600),
        ]:
            assert exchange(request)["error"]["code"] == code
        with open_raw_socket(sim.socket) as reconnected:
            for method, params in {
                "hello": {"api_version": 79, "client": "test"},
                "robot.head": {"head_yaw": 0.1, "alpha": 0.5},
                "robot.do": {"skill": "kick_left", "command": [0.1, 0, 0]},
            }.items():
                assert "result" in reconnected({"id": 1, "method": method, "params": params})
            assert reconnected({"id": "a", "method": "robot.modelApi"})["result"] == {"model_api": 3}
        with pytest.raises(UsageError, match="cannot listen"):
            Server(Path(sim.socket), print)


def test_the_client_follows_robotds_call_conventions():
    with (
        simulated_robotd(body=KinematicBody(), clock=AcceleratedClock(2)) as sim,
        contextlib.closing(RobotdClient(sim.socket)) as robot,
    ):
        intents = sim.daemon.loop.controller.intents
        robot.subscribe()
        robot.move((0.1, 0, 0))
        robot.head((0, 0.1, 0.2, 0))
        robot.pose(z=-0.01)
        robot.mouth(1.0)
        robot.notify("robot.stop", {})
        assert robot.hello()["api_version"] == 79  # Its reply comes in among the frames.
        assert (
            intents.requested_command[0, [0, 5, 9]].tolist() == [0.1, 0.2, -0.01]
            and intents.mouth_target[0] > 0.5
        )
        wait_until(
            lambda: (
                (state := robot.get_latest_state()).deadman and state.requested[0] and state.applied[0] < 0.01
            )
        )
        robot.stop()
        assert intents.requested_command[0, 0] == 0
        with pytest.raises(Refused, match="fly"):
            robot.do("fly")
        with pytest.raises(Refused, match="absolute"):
            robot.load_policy("walk", "walk.onnx")


@pytest.mark.parametrize(
    ("fault", "message", "ending"),
    [
        (lambda sim: sim.server.close(), "robotd at", "out of reach"),
        (lambda sim: sim.daemon.loop.lock.acquire(), "did not answer", "out of reach"),
        (
            lambda sim: [client.socket.sendall(b"\x00junk\n") for client in sim.server._clients],
            "JSON",
            "standing",
        ),
        (
            lambda sim: setattr(sim.body.telemetry, "imu_repeat_count", 25),
            "the IMU is frozen",
            "still, but may have",
        ),
    ],
    ids=["dead", "stalled", "garbage", "stale-imu"],
)
def test_when_robotd_fails_a_walking_robot_still_comes_to_rest(fault, message, ending):
    class FaultySource:
        done = False

        def poll(self, seconds):
            if seconds > 1 and not self.done:
                self.done = True
                fault(sim)
            return Command((0.2, 0, 0))

    with (
        simulated_robotd(make_bank(), clock=AcceleratedClock(4)) as sim,
        contextlib.closing(RobotdClient(sim.socket, 1.0)) as robot,
    ):
        result = Drive(robot, FaultySource()).run()
        with contextlib.suppress(RuntimeError):
            sim.daemon.loop.lock.release()
        sim.daemon.loop.clock.speed, end = 1000, sim.body.ticks + 500
        wait_until(lambda: sim.body.ticks > end, 60)
    assert message in result.fault and result.ending.startswith(ending)
    assert sim.body.powered and sim.body.upright and abs(sim.daemon.loop.controller.tick.command[0, 0]) < 1e-3


def test_the_body_answers_as_remote_io_says_and_survives_bad_clients():
    body = SimDuck()
    with serve_body(body, 0) as server, open_raw_socket(server.address) as exchange:
        assert server.address[0] == "127.0.0.1"
        assert exchange({"op": "hello", "protocol": 1, "joints": 15}) == {"protocol": 1}
        assert exchange({"op": "slow"}) == {"volts": pytest.approx(7.4), "temps_c": [32.0] * 15}
        assert exchange({"op": "write", "targets": [1.0] * 15}) == {}
        pinned = exchange({"op": "read"})
        assert pinned["positions"][2] == pytest.approx(-0.4579) and pinned["imu"]["quat"] == [1, 0, 0, 0]
        for invalid in (
            b"?",
            {"op": "hello"},
            {"op": "write", "targets": [0] * 14},
            {"op": "gain", "kp": 1.5},
        ):
            assert "error" in exchange(invalid)
        assert "error" in exchange({"op": "torque", "on": 1}) and not body.powered
        assert "64 KiB" in exchange(b"x" * 70_000)["error"]
        with body.free_running(), open_raw_socket(server.address) as reconnected:
            wait_until(lambda: reconnected({"op": "read"})["sim_time"] > 0.2)


@pytest.mark.parametrize(
    ("reply", "message"),
    [(b"", "no response in"), (b'{"positions":[NaN]}\n', "not a JSON"), (b"{}\n", "positions is not 15")],
)
def test_a_bad_reply_drops_the_link_and_the_next_call_reconnects(reply, message):
    hellos = []

    def handle_client(client):
        hellos.append(client.receive())
        client.send({"protocol": 1})
        while client.receive():
            client.socket.sendall(reply)

    with Server(("127.0.0.1", 0), handle_client) as server:
        link = RemoteLink(*server.address, timeout=0.5)
        for _ in range(2):
            with pytest.raises(LinkError, match=message):
                link.read()
    assert hellos == [{"op": "hello", "protocol": 1, "joints": 15}] * 2


def test_a_server_never_replaces_a_file():
    with tempfile.NamedTemporaryFile() as file:
        with pytest.raises(UsageError):
            Server(Path(file.name), print)
        assert Path(file.name).is_file()


@pytest.mark.parametrize(
    "text", ["", "ssh:-oProxyCommand=x", "ssh:a@b;c", "ssh:$(x)@b", "body:h", "body:h:0", "bus:"]
)
def test_a_malformed_target_is_refused(text):
    with pytest.raises(UsageError, match="expected sim"):
        parse_target(text)


def test_the_real_links_import_without_torch_or_mujoco():
    code = (
        "import sys; sys.modules.update(torch=None, mujoco=None, onnx=None, rich=None, tyro=None);"
        "import waddler.cli.flash, waddler.robot.links.bus; from waddler.cli import main;"
        "sys.exit(main('drive --to sim --twist 0 0 0 --seconds 1'.split()))"
    )
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert result.returncode == 2 and "Use a full install" in result.stderr
