"""Simulated robots behind each link, a real sshd on loopback, and a launcher for upstream's robotd."""

import contextlib
import getpass
import json
import os
import shlex
import shutil
import socket
import subprocess
import tempfile
import time
import tomllib
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnxruntime
import pytest
from onnx_fixtures import linear

from waddler.board.robotd import RobotdConfig
from waddler.board.settings import POLICY_SLOTS
from waddler.deploy_check import BenchLink, PolicyBank
from waddler.policies import find_policy
from waddler.robot.connect import connect_robotd
from waddler.robot.daemon import Daemon
from waddler.robot.drive import Drive
from waddler.robot.duck import SimDuck
from waddler.robot.emulation.servo_bus import ServoEmulator
from waddler.robot.flash import Flasher
from waddler.robot.links.bus import BusLink
from waddler.robot.links.hardware import Telemetry
from waddler.robot.links.local import LocalRobot
from waddler.robot.rpc import serve_robotd
from waddler.robot.stick import Command
from waddler.robot.target import Target

NOBODY = 65534
NO_TRIALS = {"trials": False, "config_files": ()}
"""Options of `Flasher.plan` that skip the trials and ignore this machine's robotd.toml."""


def report_missing(dependency):
    """Fails in CI, which must run these tests, and skips elsewhere."""
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(
        f"{dependency} is missing: run .ci/peers"
    )


def make_bank(walk="walk", config=None, **others):
    return PolicyBank(
        {slot: find_policy(file) for slot, file in {"walk": walk, **others}.items()}, config or RobotdConfig()
    )


def write_passive_policy(path, bias=0.0):
    """A policy that passes `check` and holds HOME plus `bias`, without balancing."""
    path.parent.mkdir(exist_ok=True)
    return linear(path, 0.01 * np.eye(61, 14), bias)


def write_oscillating_policy(path):
    """Each action reverses the previous one."""
    weights = np.zeros((61, 14))
    weights[34:48] = -3 * np.eye(14)
    return linear(path, weights, 0.5, then="Tanh")


class KinematicBody(BenchLink):
    """A body without physics. It never falls, and its joints reach their targets at once."""

    def __init__(self):
        super().__init__()
        self.telemetry = Telemetry()

    def write(self, targets):
        self.positions = np.array(targets)


class AcceleratedClock:
    """A clock on which a loop runs up to `speed` times faster than real time, and never misses a tick."""

    def __init__(self, speed):
        self.now = 0.0
        self.speed = speed

    def perf_counter(self):
        return self.now

    def sleep(self, seconds):
        self.now += seconds
        time.sleep(seconds / self.speed)


@contextlib.contextmanager
def simulated_robotd(policies=None, body=None, clock=time, driving=True, **daemon_options):
    daemon = Daemon(
        policies or make_bank("velstand", sitstand="sitstand"),
        body or SimDuck(powered=driving),
        clock,
        driving,
        **daemon_options,
    )
    # pytest's tmp_path can exceed the length limit of a socket's path.
    with (
        tempfile.TemporaryDirectory() as directory,
        daemon.running(),
        serve_robotd(daemon, Path(directory, "robotd.sock")) as server,
    ):
        yield SimpleNamespace(daemon=daemon, body=daemon.body, socket=server.address, server=server)


@contextlib.contextmanager
def connect_flasher(tmp_path, policies=None, body=None, **options):
    """A simulated robotd with a `flasher` that stores files in `tmp_path / "flashed"`."""
    policies = policies or make_bank(write_passive_policy(tmp_path / "official" / "velstand.onnx"))
    with (
        simulated_robotd(policies, body or KinematicBody(), AcceleratedClock(4), **options) as sim,
        connect_robotd(Target("robotd", path=sim.socket)) as connection,
    ):
        sim.connection = connection
        sim.flasher = Flasher(connection, str(tmp_path / "flashed"), watch_seconds=2)
        sim.get_loaded_path = lambda slot="walk": Path(sim.daemon.slots.loaded_paths[slot])
        sim.get_saved_path = lambda slot="walk": Path(sim.daemon.slots.saved_paths[slot])
        yield sim


@contextlib.contextmanager
def open_emulated_bus(**body_options):
    body = SimDuck(powered=True, **body_options)
    with ServoEmulator(body) as bus, contextlib.closing(BusLink(bus.device, timeout=1.0)) as link:
        while not link.read().imu_ready:
            pass
        yield body, bus, link


def run_lockstep_drive(body, source, policies=None, driving=True, **options):
    robot = LocalRobot(policies or make_bank(), body, driving, lockstep=True)
    return Drive(robot, source, unattended=True, **options).run()


class FaultInjector:
    """Commands `twist` for up to 6 s, and calls `inject` once at `fault_time`."""

    def __init__(self, inject, fault_time=1.3, twist=(0.2, 0.0, 0.0)):
        self.inject = inject
        self.fault_time = fault_time
        self.twist = twist
        self.injected = False

    def poll(self, seconds):
        if seconds >= self.fault_time and not self.injected:
            self.injected = True
            self.inject()
        return Command(self.twist) if seconds < 6 else None


def inject_nan_actions(policies, once=False):
    network = policies.networks["walk"]
    run_session = network._run_session

    def return_nan(*inputs):
        if once:
            network._run_session = run_session
        return [output * np.nan for output in run_session(*inputs)]

    network._run_session = return_nan


def wait_until(condition, timeout_s=20):
    deadline = time.monotonic() + timeout_s
    while not condition():
        assert time.monotonic() < deadline, f"the condition was still false after {timeout_s} s"
        time.sleep(0.02)


def stays_upright_unattended(body):
    """For 10 s, on the servos' last goal."""
    for _ in range(500):
        body.step()
    return body.powered and body.upright


@contextlib.contextmanager
def run_sshd(directory):
    """Yields the value of WADDLER_SSH under which every host is this server, with `directory` as home."""
    program = shutil.which("sshd", path=f"{os.environ['PATH']}:/usr/sbin") or report_missing("sshd")
    if os.geteuid() == 0:  # As root, sshd requires this directory, which its service unit would create.
        Path("/run/sshd").mkdir(exist_ok=True)
    for key in ("host", "user"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", directory / key], check=True)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    (directory / "known").write_text(f"[127.0.0.1]:{port} {(directory / 'host.pub').read_text()}")
    (directory / "sshd").write_text(
        f"ListenAddress 127.0.0.1:{port}\nHostKey {directory}/host\nAuthorizedKeysFile {directory}/user.pub\n"
        f"PidFile none\nStrictModes no\nUsePAM no\nPasswordAuthentication no\nSetEnv HOME={directory}\n"
    )
    (directory / "ssh").write_text(
        f"Host *\nHostName 127.0.0.1\nPort {port}\nUser {getpass.getuser()}\nIdentityFile {directory}/user\n"
        f"IdentitiesOnly yes\nIdentityAgent none\nUserKnownHostsFile {directory}/known\nBatchMode yes\n"
    )
    with subprocess.Popen([program, "-D", "-e", "-f", directory / "sshd"], stderr=subprocess.PIPE) as server:
        try:
            assert any(b"Server listening" in line for line in server.stderr)
            yield shlex.join(["ssh", "-F", str(directory / "ssh")])
        finally:
            server.terminate()


class RealRobotd:
    """Upstream's daemon, driving a RemoteIo server on loopback. Create one with `run_real_robotd`.

    robotd runs `systemctl poweroff` on an empty battery or on `robot.shutdown`, also under `--sim`. It is
    therefore started without privileges, with an empty PATH and with `battery_empty_shutdown = false`.
    Never send it `robot.shutdown`.
    """

    def __init__(self, executable, directory, port):
        self.executable = executable
        self.directory = directory
        self.port = port
        self.socket = str(directory / "robotd.sock")
        self.params_path = directory / "robotd.toml"
        self.log_path = directory / "robotd.log"
        self.process = None

    def start(self):
        params = tomllib.loads(self.params_path.read_text())
        assert params["safety"]["battery_empty_shutdown"] is False
        assert not any((self.directory / "empty").iterdir())
        environment = {
            "PATH": str(self.directory / "empty"),
            "ORT_DYLIB_PATH": str(self.directory / "libonnxruntime.so"),
            "DUCK_RUNTIME_DIR": str(self.directory),
            "NO_COLOR": "1",
        }
        account = {"user": NOBODY, "group": NOBODY, "extra_groups": []} if os.geteuid() == 0 else {}
        command = [self.executable, "--sim", f"127.0.0.1:{self.port}", "--socket", self.socket]
        with self.log_path.open("ab") as log:
            self.process = subprocess.Popen(
                [*command, "--params", self.params_path],
                env=environment,
                cwd=self.directory,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                **account,
            )
        wait_until(self._is_listening, 60)

    def stop(self):
        if self.process is not None:
            self.process.kill()
            self.process.wait()
            Path(self.socket).unlink(missing_ok=True)
        self.process = None

    def _is_listening(self):
        assert self.process.poll() is None, self.log_path.read_text()
        with socket.socket(socket.AF_UNIX) as probe:
            return probe.connect_ex(self.socket) == 0


@contextlib.contextmanager
def run_real_robotd(port, policies, mode="walk", pickup_model=None, params=None):
    """Yield a started `RealRobotd` for the RemoteIo server on `port`. Skips without WADDLER_ROBOTD.

    `policies` maps slots to files, and every other slot is "none". `params` maps further sections of
    robotd.toml to their keys. Audio and idle head motion are off.
    """
    executable = os.environ.get("WADDLER_ROBOTD") or pytest.skip("WADDLER_ROBOTD names no robotd executable")
    with tempfile.TemporaryDirectory(prefix="robotd-") as name:
        directory = Path(name)
        (directory / "empty").mkdir()
        runtime = next(Path(onnxruntime.__file__).parent.glob("capi/libonnxruntime.so.*"))
        shutil.copyfile(runtime, directory / "libonnxruntime.so")

        def install(file, stem):
            """An unprivileged process may be unable to read the original."""
            return str(shutil.copyfile(file, directory / f"{stem}.onnx")) if file else "none"

        sections = {
            "policy": {"mode": mode} | {slot: install(policies.get(slot), slot) for slot in POLICY_SLOTS},
            "pickup": {"model": install(pickup_model, "pickup_detector")},
            "audio": {"enabled": False},
            "idle": {"enabled": False},
            "safety": {},
        }
        for section, values in (params or {}).items():
            sections[section] = sections.get(section, {}) | values
        sections["safety"]["battery_empty_shutdown"] = False
        daemon = RealRobotd(str(Path(executable).resolve()), directory, port)
        daemon.params_path.write_text(
            "".join(
                f"[{section}]\n" + "".join(f"{key} = {json.dumps(value)}\n" for key, value in values.items())
                for section, values in sections.items()
            )
        )
        if os.geteuid() == 0:
            for path in (directory, *directory.iterdir()):
                os.chown(path, NOBODY, NOBODY)
        try:
            daemon.start()
            yield daemon
        finally:
            daemon.stop()
