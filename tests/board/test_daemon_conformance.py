"""Our controller against upstream's robotd, tick for tick. Skipped unless WADDLER_ROBOTD names one.

The daemon drives a scripted body over RemoteIo. Requests are sent while it waits for a sensor read, which
fixes the tick on which each takes effect. The recorded samples, requests and tick times are then replayed
through `Controller` and `PolicyBank`, under the daemon's own robotd.toml.
"""

import contextlib
import json
import math
import shutil
import socket
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import groupby

import numpy as np
import pytest
from onnx_fixtures import lstm, pickup_classifier, random_policy
from outside import outside
from robot_fixtures import run_real_robotd

from waddler.board.controller import Controller
from waddler.board.joints import HEAD_JOINTS, HOME
from waddler.board.layout import MOUTH_LAYOUT
from waddler.board.manifest import Manifest
from waddler.board.power import SEAT_POSE
from waddler.board.robotd import NETWORKS, read_robotd_config
from waddler.board.signals import Sensors
from waddler.board.wire import MOUTH, from_wire, to_wire
from waddler.deploy_check import PolicyBank, load_pickup_classifier
from waddler.policies import find_policy

TOLERANCE_RAD = 1e-4
MAX_RECORDING_ATTEMPTS = 4
HELD_YAW_RATE = 0.8
"""The yaw rate by which the synthetic classifier recognizes a robot that is held."""
SKILLS = """
[[policy.skill]]
name = "grasp"
path = "{directory}/grasp.onnx"
duration = 0.3
unwind = [-1, 0, 0]
unwind_s = 0.2
command_min = [0.05, -0.05, 0]
command_max = [0.15, 0.05, 0]
params = {{ action_scale = 0.7, gain_ratio = 0.6 }}

[[policy.skill]]
name = "scoot"
path = "{directory}/scoot.onnx"
duration = 0.4
command = [0.03, 0, 0]
entry_pose = "seated"
"""


def enable(on=True):
    return "robot.enable", {"on": on}


def move(vx, vy=0.0, vyaw=0.0):
    return "robot.move", {"vx": vx, "vy": vy, "vyaw": vyaw}


def do(skill, **params):
    return "robot.do", {"skill": skill, **params}


def head(*angles, **params):
    return "robot.head", dict(zip(HEAD_JOINTS, angles, strict=True)) | params


def pose(z, roll, pitch, active=True):
    return "robot.pose", {"z": z, "roll": roll, "pitch": pitch, "active": active}


def mouth(opening):
    return "robot.mouth", {"open": opening}


@dataclass
class Phase:
    """`tick_count` ticks at one trunk attitude, starting with `request`."""

    tick_count: int
    request: tuple[str, dict] | None = None
    pitch: float = 0.0
    pitch_rate: float = 0.0
    yaw_rate: float = 0.0
    servo_tracking: float = 0.2
    """The fraction of its error that each joint removes per tick."""
    seated: bool = False
    """Whether the joints stay in the seated pose, and do not follow their targets."""


@dataclass
class RecordedTick:
    sample: dict
    seated: bool
    request: tuple[str, dict] | None
    response: dict | None = None
    targets: list | None = None
    gain: int | None = None
    torque: bool = False
    volts: float | None = None
    """A reading taken after this tick's write."""
    state: dict = field(default_factory=dict)


FALL = [Phase(6, pitch=0.6, pitch_rate=3.0), Phase(45, pitch=1.5)]
PICK_UP = [Phase(90, yaw_rate=HELD_YAW_RATE), Phase(60)]


class JsonLines:
    def __init__(self, connection):
        connection.settimeout(10)
        self.connection, self.reader = connection, connection.makefile()

    def send(self, message):
        self.connection.sendall(json.dumps(message).encode() + b"\n")

    def receive(self):
        line = self.reader.readline()
        if not line:
            raise ConnectionResetError("robotd closed the connection: it waits 200 ms at most for a reply")
        return json.loads(line)

    def call(self, method, params):
        self.send({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})
        return self.receive()["result"]


def connect_rpc(daemon):
    connection = socket.socket(socket.AF_UNIX)
    connection.connect(daemon.socket)
    return JsonLines(connection)


def serve_phases(body, rpc, phases):
    """Answer RemoteIo until `phases` end. Servos follow their targets with a lag, and sensors are noisy."""
    rng, ticks = np.random.default_rng(0), []
    seat = to_wire(SEAT_POSE[:-1], 0.0)
    positions = seat if phases[0].seated else to_wire(HOME, 0.0) + 0.05
    targets, gain, torque = positions, None, False
    schedule = [(phase, index == 0) for phase in phases for index in range(phase.tick_count)]
    while True:
        message, reply = body.receive(), {}
        if message["op"] == "hello":
            reply = {"protocol": 1}
        elif message["op"] == "read":
            # The daemon's first read only gives it the pose to hold, so the first tick repeats it.
            if ticks and ticks[-1].targets is None:
                body.send(ticks[-1].sample)
                continue
            if len(ticks) == len(schedule):
                return ticks
            phase, is_first = schedule[len(ticks)]
            step = rng.normal(phase.servo_tracking * ((seat if phase.seated else targets) - positions), 0.001)
            positions, pitch = positions + step, phase.pitch + rng.normal(0, 0.005)
            imu = {
                "gyro": rng.normal((0, phase.pitch_rate, phase.yaw_rate), 0.02).tolist(),
                "gravity": [math.sin(pitch), 0.0, -math.cos(pitch)],
                "quat": [math.cos(pitch / 2), 0.0, math.sin(pitch / 2), 0.0],
            }
            reply = {"positions": positions.tolist(), "velocities": (step / 0.02).tolist(), "imu": imu}
            request = phase.request if is_first else None
            ticks.append(RecordedTick(reply, phase.seated, request, request and rpc.call(*request)))
        elif message["op"] == "write":
            targets = np.array(message["targets"])
            ticks[-1].targets, ticks[-1].gain, ticks[-1].torque = message["targets"], gain, torque
        elif message["op"] == "gain":
            gain = message["kp"]
        elif message["op"] == "torque":
            torque = message["on"]
        elif message["op"] == "slow":
            ticks[-1].volts = rng.uniform(7.0, 8.2)
            reply = {"volts": ticks[-1].volts, "temps_c": [30.0] * 15}
        body.send(reply)


def record_daemon(daemon, listener, phases):
    rpc, subscription = connect_rpc(daemon), connect_rpc(daemon)
    tick_count = sum(phase.tick_count for phase in phases)
    with rpc.connection, subscription.connection, ThreadPoolExecutor(1) as executor:
        subscription.call("robot.subscribe", {})
        states = executor.submit(lambda: [subscription.receive()["params"] for _ in range(tick_count)])
        listener.listen()
        listener.settimeout(10)
        with listener.accept()[0] as connection:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            try:
                ticks = serve_phases(JsonLines(connection), rpc, phases)
            except BaseException:
                subscription.connection.shutdown(socket.SHUT_RDWR)  # Ends the reader thread.
                raise
        for tick, state in zip(ticks, states.result(), strict=True):
            np.testing.assert_allclose(state["joints"], tick.sample["positions"], atol=1e-9)
            tick.state = state
    return ticks


def apply_request(controller, method, params, response):
    intents = controller.intents
    if method == "robot.do":
        refusal = controller.get_refusal(params["skill"], params.get("command"))
        assert refusal == (None if response["accepted"] else response["reason"])
        if refusal is None:
            controller.do(params["skill"], command=params.get("command"))
    elif method == "robot.enable":
        controller.enable() if params["on"] else controller.disable()
    elif method == "robot.move":
        intents.move(list(params.values()))
    elif method == "robot.head":
        intents.head([params[name] for name in HEAD_JOINTS], alpha=params.get("alpha"))
    elif method == "robot.pose":
        intents.pose([params["z"], params["roll"], params["pitch"]], params["active"])
    elif method == "robot.mouth":
        intents.mouth(params["open"])
    else:
        {"robot.init": controller.init, "robot.relax": controller.relax}[method]()


def replay(ticks, config):
    """Assert that each tick matches. Returns the sequence of labels, without repeats."""
    paths = {slot: getattr(config.policy, slot) for slot in NETWORKS}
    paths |= {skill.name: skill.path for skill in config.skills}
    bank = PolicyBank({slot: path for slot, path in paths.items() if path}, config)
    classifier = config.pickup.model and load_pickup_classifier(config.pickup.model)
    controller = Controller(config, 1, bank.networks, pickup_classifier=classifier)
    labels, max_error = [], 0.0
    for index, (previous, tick) in enumerate(zip([ticks[0], *ticks], ticks, strict=False)):
        if tick.request:
            apply_request(controller, *tick.request, tick.response)
        positions, velocities, imu = (tick.sample[key] for key in ("positions", "velocities", "imu"))
        sensors = Sensors(
            imu=np.array([imu["gyro"] + imu["gravity"]]),
            positions=from_wire([positions]),
            velocities=from_wire([velocities]),
            mouth=positions[MOUTH],
            mouth_velocity=velocities[MOUTH],
            height=0.4 if tick.seated else 1.0,
        )
        elapsed = (tick.state["t_ns"] - previous.state["t_ns"]) / 1e9
        output = controller.act(*bank.run(controller.observe(sensors, elapsed)))
        if tick.volts:
            controller.sample_battery(tick.volts)

        actual = output.labels[0], output.gains[0], output.torque[0], output.picked_up[0]
        expected = tick.state["policy"], tick.gain, tick.torque, tick.state["safety"].get("picked_up", False)
        assert actual == expected, f"tick {index}"
        error = np.abs(to_wire(output.targets[0], output.mouth[0]) - tick.targets)
        assert error.max() <= TOLERANCE_RAD, f"tick {index}, {actual}, servo {error.argmax()}"
        max_error = max(max_error, error.max())
        labels.append(
            "picked_up" if output.picked_up[0] else "parked" if output.parked[0] else output.labels[0]
        )
    print(f"{len(ticks)} ticks, largest difference {max_error:.2g} rad")
    return " ".join(label for label, _ in groupby(labels))


def compare_with_daemon(*args, **kwargs):
    """A busy machine can make the daemon's link time out. That voids the recording, so it is repeated."""
    for _ in range(MAX_RECORDING_ATTEMPTS - 1):
        with contextlib.suppress(ConnectionError):
            return record_and_replay(*args, **kwargs)
    return record_and_replay(*args, **kwargs)


def record_and_replay(phases, policies, skills=(), mode="walk", pickup_model=None, policy=None, **safety):
    # The deadman depends on when a request arrives within a tick, which the recording does not have.
    params = {"safety": {"deadman_ms": 600_000, **safety}, "policy": policy or {}}
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        with run_real_robotd(listener.getsockname()[1], policies, mode, pickup_model, params) as daemon:
            if skills:
                daemon.stop()
                for path in skills:
                    shutil.copyfile(path, daemon.directory / path.name)
                with daemon.params_path.open("a") as file:
                    file.write(SKILLS.format(directory=daemon.directory))
                daemon.start()
            ticks = record_daemon(daemon, listener, [Phase(2, seated=phases[0].seated), *phases])
            daemon.stop()
            no_installed_set = Manifest(daemon.params_path, {})
            return replay(ticks, read_robotd_config(daemon.params_path, no_installed_set))


@pytest.fixture
def policies(tmp_path):
    """Both layouts, both owners of the mouth and an LSTM, in one bank."""
    return {
        "walk": random_policy(tmp_path / "walk.onnx", 0, MOUTH_LAYOUT),
        "stand": random_policy(tmp_path / "stand.onnx", 1),
        "sitstand": random_policy(tmp_path / "sitstand.onnx", 2, MOUTH_LAYOUT),
        "ground_pick": random_policy(tmp_path / "pick.onnx", 3, MOUTH_LAYOUT, owns_mouth=True),
        "kick_left": random_policy(tmp_path / "kick.onnx", 4),
        "roulade": lstm(tmp_path / "roulade.onnx"),
    }


@pytest.fixture
def classifier(tmp_path):
    """It follows the mean yaw rate, and every other feature shifts the tick on which it crosses."""
    weights = np.random.default_rng(0).normal(0, 0.03, (50, 63))
    weights[:, 2] = 20 / (50 * HELD_YAW_RATE)
    return pickup_classifier(tmp_path / "classifier.onnx", weights, bias=-10)


def test_commands_skills_and_sitting(policies, tmp_path):
    skills = [
        random_policy(tmp_path / f"{name}.onnx", len(name) + seed)
        for seed, name in enumerate(("grasp", "scoot"))
    ]
    phases = [
        *(Phase(5, do("kick_left")), Phase(5, enable()), Phase(110, do("kick_left"))),
        *(Phase(15, move(0.3, -0.1, 0.5)), Phase(10, mouth(0.7)), Phase(10, head(0.1, -0.2, 0.3, 0.1))),
        *(Phase(10, head(0.0, 0.3, -0.5, 0.0, alpha=0.6)), Phase(10, pose(-0.02, 0.1, 0.1))),
        *(Phase(10, pose(0, 0, 0, active=False)), Phase(10, do("kick_left")), Phase(25, do("ground_pick"))),
        *(Phase(46, do("roulade")), Phase(65, do("roulade")), Phase(150, do("ground_pick"))),
        *(Phase(2, do("grasp", command=[0.5, 0, 0])), Phase(35, do("grasp", command=[0.1, 0.02, 0]))),
        *(Phase(2, do("scoot")), Phase(20, do("sit_toggle")), Phase(10, do("scoot"))),
        *(Phase(80, pose(-0.01, 0.1, 0.0)), Phase(2, do("kick_left")), Phase(30, do("scoot"))),
        *(Phase(5, pose(0, 0, 0, active=False)), Phase(5, do("sit_toggle")), Phase(55, do("kick_left"))),
    ]
    assert compare_with_daemon(phases, policies, skills) == (
        "held homing stand walk stand walk kick_left walk roulade walk ground_pick walk grasp grasp:unwind "
        "walk sit scoot sit rise walk"
    )


def test_falls_the_watchdog_and_a_pickup_pause(policies, classifier):
    phases = [
        *(Phase(105, enable()), Phase(30, move(0.2)), FALL[0], Phase(110), *PICK_UP),
        *(*FALL, Phase(200, pitch=1.5), Phase(70)),
    ]
    labels = compare_with_daemon(
        phases, policies, pickup_model=classifier, limp_fall_standup_ms=600, limp_fall_standup_retries=2
    )
    assert labels == (
        "held homing stand walk limp_fall limp_pose stand walk picked_up walk limp_fall limp_pose stand walk "
        "limp_pose stand walk limp_pose stand walk parked walk"
    )


def test_seated_start_disable_init_and_relax(policies):
    del policies["stand"]
    phases = [
        *(Phase(130, enable(), seated=True), Phase(140), Phase(5, enable(False)), Phase(15, enable())),
        *(Phase(110, ("robot.init", {})), Phase(10, do("kick_left")), Phase(15, enable(False))),
        *(Phase(10, enable()), Phase(110, do("sit_toggle"), seated=True)),
        *(
            Phase(15, enable(False), seated=True),
            Phase(20, enable(), seated=True),
            Phase(5, ("robot.relax", {})),
        ),
    ]
    assert compare_with_daemon(phases, policies) == (
        "held homing sit rise walk held walk homing walk kick_left held walk sit held sit held"
    )


@pytest.mark.parametrize("has_get_up", [True, False])
def test_roller_mode(policies, classifier, has_get_up):
    if not has_get_up:
        del policies["stand"]
    phases = [
        *(Phase(105, enable()), Phase(30, move(0.5, 0.1, 1.0)), Phase(5, do("sit_toggle"))),
        *(
            Phase(10, pose(-0.02, 0.1, 0.1)),
            Phase(5, pose(0, 0, 0, active=False)),
            Phase(125, do("ground_pick")),
        ),
        *(*FALL, Phase(20, pitch=1.5), Phase(110), *PICK_UP),
    ]
    labels = compare_with_daemon(
        phases, policies, mode="roller", pickup_model=classifier, policy={"accel_vyaw": 3.0}
    )
    recovery = "limp_pose stand" if has_get_up else "parked"
    assert labels == f"held homing walk ground_pick walk limp_fall {recovery} walk picked_up walk"


def test_the_shipped_set():
    policies = {slot: find_policy(slot) for slot in ("sitstand", "kick_left")} | {
        "walk": find_policy("velstand")
    }
    phases = [
        *(Phase(101, enable()), Phase(50, move(0.3)), Phase(40, do("kick_left")), *FALL, Phase(20)),
        *(Phase(110, do("sit_toggle")), Phase(70, do("sit_toggle"))),
    ]
    labels = compare_with_daemon(phases, policies)
    assert labels == "held homing walk kick_left walk limp_fall limp_pose walk sit rise walk"


def test_the_stock_gait_with_the_stock_classifier():
    # The classifier takes joints that lag far behind their targets for a robot that is held.
    phases = [Phase(101, enable()), Phase(120, move(0.3), servo_tracking=0.05), Phase(80, servo_tracking=0.5)]
    policies = {"walk": outside("official/velstand.onnx")}
    labels = compare_with_daemon(phases, policies, pickup_model=outside("official/pickup_detector.onnx"))
    assert labels.startswith("held homing walk picked_up")
