"""The client of robotd's JSON-RPC."""

import socket
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from waddler.board.joints import HEAD_JOINTS
from waddler.deploy_check import LinkError
from waddler.errors import WaddlerError
from waddler.robot.faults import Fault
from waddler.robot.links.json_lines import Json, JsonLinesSocket, ProtocolError, sanitize_text
from waddler.robot.state import State, get_number, parse_state

API_VERSION = 79
"""The newest robotd API that Waddler has been tested against."""
DAEMON_VERSION = "0.25.1"
"""The robotd release with that API."""
SIMULATED_REVISION = "waddler-"
"""The prefix of `revision` in the simulated robotd's reply to `hello`."""
TWIST_NAMES = ("vx", "vy", "vyaw")
MAX_BUFFERED_STATES = 500


class Refused(WaddlerError):
    """The robot rejected a call."""


class Robot(ABC):
    """robotd's methods, under their own names. A result with `accepted: false` raises `Refused`."""

    @abstractmethod
    def request(self, method: str, params: Json | None) -> Json: ...

    @abstractmethod
    def notify(self, method: str, params: Json) -> None:
        """Send without awaiting a reply. Only move, head, pose, mouth, do and sound accept this."""

    @abstractmethod
    def states(self, timeout: float) -> list[State]:
        """The frames since the last call, waiting up to `timeout` seconds for one. Needs `subscribe`."""

    def park(self) -> None:  # noqa: B027
        """Prepare a stationary robot for the end of the connection. robotd keeps balancing it."""

    def pop_fault(self) -> Fault | None:
        """A fault that `health` does not report. Only Waddler's own control loop detects any."""
        return None

    def call(self, method: str, params: Json | None = None) -> Json:
        result = self.request(method, params)
        if result.get("accepted") is False:
            reason = sanitize_text(result.get("reason") or "no reason given")
            raise Refused(f"the robot refused {method}: {reason}")
        return result

    def hello(self) -> Json:
        return self.call("hello", {"api_version": API_VERSION})

    def health(self) -> Json:
        return self.call("robot.health")

    def subscribe(self) -> Json:
        """Subscribe to every tick. No rate is given, since older daemons skip frames at 50 Hz."""
        return self.call("robot.subscribe", {})

    def enable(self, on: bool = True) -> None:
        """Powers and homes an unpowered robot. Disabling commands HOME without a ramp."""
        self.call("robot.enable", {"on": on})

    def move(self, twist: Sequence[float]) -> None:
        """vx and vy in m/s, yaw rate in rad/s. Resend within 500 ms, or the deadman stops the robot."""
        self.notify("robot.move", dict(zip(TWIST_NAMES, map(float, twist), strict=True)))

    def head(self, angles: Sequence[float]) -> None:
        self.notify("robot.head", dict(zip(HEAD_JOINTS, map(float, angles), strict=True)))

    def pose(self, z: float = 0.0, roll: float = 0.0, pitch: float = 0.0, active: bool = True) -> None:
        self.notify("robot.pose", {"z": z, "roll": roll, "pitch": pitch, "active": active})

    def mouth(self, opening: float) -> None:
        self.notify("robot.mouth", {"open": opening})

    def do(self, skill: str, command: Sequence[float] | None = None) -> None:
        """Run a skill, `ground_pick` or `sit_toggle`. `command` aims a skill that has a command range."""
        self.call("robot.do", {"skill": skill} | ({} if command is None else {"command": list(command)}))

    def stop(self) -> None:
        """Zero the twist. Sent as a request, because robotd ignores `robot.stop` as a notification."""
        self.call("robot.stop")

    def policies(self) -> Json:
        return self.call("robot.policies")

    def get_slots(self) -> dict[str, Json]:
        """The loaded slots, by name."""
        return _index_entries(self.policies().get("slots"), "slot")

    def get_skills(self) -> dict[str, Json]:
        """The saved skills, by name. One that failed to load has an `error`."""
        return _index_entries(self.call("robot.skills").get("skills"), "name")

    def get_mode(self) -> str:
        """`walk` or `roller`."""
        try:
            return "roller" if self.call("robot.mode").get("mode") == "roller" else "walk"
        except Refused:  # A robotd from before roller mode.
            return "walk"

    def get_api_version(self) -> int:
        return int(get_number(self.hello(), "api_version") or 0)

    def is_simulated(self) -> bool:
        """Whether this is Waddler's simulated robotd, which saves nothing and never reboots."""
        return str(self.hello().get("revision")).startswith(SIMULATED_REVISION)

    def get_api_notice(self) -> str | None:
        """A notice for the user if the robot's API is newer than any that was tested."""
        if (version := self.get_api_version()) <= API_VERSION:
            return None
        return (
            f"the robot has API {version}, and Waddler is tested up to API {API_VERSION} "
            f"(robotd {DAEMON_VERSION}), so it may behave differently. Look for a newer Waddler"
        )

    def load_policy(self, slot: str, path: str | None) -> None:
        """Queue a load; poll `get_slots` for the result. A `path` of None restores the slot's default."""
        self.call("robot.loadPolicy", {"slot": slot} | ({} if path is None else {"path": path}))

    def discard_buffered_states(self) -> None:
        """Subscribing again drops robotd's queue, and its reply follows every frame that was sent."""
        self.subscribe()
        self.states(0.0)

    def get_latest_state(self, timeout: float = 3.0) -> State:
        """The newest buffered frame, or else the next one."""
        if not (states := self.states(timeout)):
            reason = sanitize_text(self.health().get("reason") or "it reads nothing from the servos")
            raise LinkError(f"the robot reports no state: {reason}. Check its power and its connection.")
        return states[-1]


def _index_entries(entries: Any, key: str) -> dict[str, Json]:
    entries = entries if isinstance(entries, list) else []
    return {
        entry[key]: entry for entry in entries if isinstance(entry, dict) and isinstance(entry.get(key), str)
    }


class RobotdClient(Robot):
    """JSON-RPC on robotd's Unix socket. Not thread-safe. `name` identifies the robot in messages."""

    def __init__(self, path: str | Path, timeout: float = 3.0, name: str = "") -> None:
        self.name = name or str(path)
        self.timeout = timeout
        self._request_id = 0
        self._frames: deque[Any] = deque(maxlen=MAX_BUFFERED_STATES)
        self._connection = JsonLinesSocket(socket.socket(socket.AF_UNIX), timeout)
        try:
            self._connection.socket.connect(str(path))
        except OSError as error:
            self.close()
            raise LinkError(
                f"cannot reach robotd at {self.name}: {error.strerror or error}. "
                "Check that it is running, and that you are in the group `robot`."
            ) from error

    def request(self, method: str, params: Json | None) -> Json:
        self._request_id += 1
        self._send(
            {"id": self._request_id, "method": method} | ({} if params is None else {"params": params})
        )
        deadline = time.monotonic() + self.timeout
        while (remaining := deadline - time.monotonic()) > 0:
            reply = self._receive(remaining)
            if reply is None or reply.get("id") != self._request_id:  # A frame, or a timed-out call's reply.
                continue
            if isinstance(error := reply.get("error"), dict):
                raise Refused(f"robotd rejected {method}: {sanitize_text(error.get('message'))}")
            if not isinstance(reply.get("result"), dict):
                raise ProtocolError(f"robotd at {self.name} answered {method} with {sanitize_text(reply)}")
            return reply["result"]
        raise LinkError(f"robotd at {self.name} did not answer {method} in {self.timeout:g} s")

    def notify(self, method: str, params: Json) -> None:
        self._send({"method": method, "params": params})

    def states(self, timeout: float) -> list[State]:
        deadline = time.monotonic() + timeout
        for _ in range(MAX_BUFFERED_STATES):
            if self._receive(0.0 if self._frames else max(0.0, deadline - time.monotonic())) is None:
                break
        frames = list(self._frames)
        self._frames.clear()
        return [parse_state(frame) for frame in frames]

    def close(self) -> None:
        self._connection.close()

    def _send(self, message: Json) -> None:
        try:
            self._connection.send({"jsonrpc": "2.0"} | message)
        except LinkError as error:
            raise type(error)(f"robotd at {self.name}: {error}") from error

    def _receive(self, timeout: float) -> Json | None:
        try:
            message = self._connection.receive(timeout)
        except LinkError as error:
            raise type(error)(f"robotd at {self.name}: {error}") from error
        if message and message.get("method") == "robot.state":
            self._frames.append(message.get("params"))
        return message
