"""robotd's JSON-RPC server in front of a `Daemon`: parameter validation, errors and the state stream."""

import contextlib
import queue
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

from waddler.board.joints import HEAD_JOINTS
from waddler.board.reading import is_number
from waddler.deploy_check import LinkError
from waddler.robot.client import TWIST_NAMES
from waddler.robot.daemon import Daemon
from waddler.robot.emulation.server import Server
from waddler.robot.links.json_lines import Json, JsonLinesSocket, LineTooLongError, ProtocolError
from waddler.robot.skills import SKILL_PARAMS

PARSE_ERROR = -32700
INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
NOTIFICATION_METHODS = {f"robot.{name}" for name in ("move", "head", "pose", "mouth", "do", "sound")}

_TYPE_CHECKS: dict[str, Callable[[Any], bool]] = {
    "number": is_number,
    "boolean": lambda value: isinstance(value, bool),
    "string": lambda value: isinstance(value, str),
    "triple": lambda value: isinstance(value, list) and len(value) == 3 and all(map(is_number, value)),
}
_METHODS_WITHOUT_PARAMS = (
    *("stop", "init", "relax", "health", "modelApi", "mode"),
    *("policies", "reloadPolicies", "skills"),
)
METHODS: dict[str, dict[str, str]] = {
    "hello": {"api_version": "number!", "client": "string"},
    "robot.move": dict.fromkeys(TWIST_NAMES, "number"),
    "robot.head": dict.fromkeys((*HEAD_JOINTS, "alpha"), "number"),
    "robot.pose": {"z": "number", "roll": "number", "pitch": "number", "active": "boolean"},
    "robot.mouth": {"open": "number"},
    "robot.enable": {"on": "boolean!", "toggle": "boolean"},
    "robot.do": {"skill": "string!", "command": "triple"},
    "robot.subscribe": {"hz": "number"},
    "robot.setMode": {"mode": "string!"},
    "robot.loadPolicy": {"slot": "string", "path": "string"},
    "robot.setSkill": SKILL_PARAMS | {"overridden": "boolean", "error": "string"},
    "robot.removeSkill": {"name": "string!"},
    "robot.sound": {"tag": "string!", "hold": "boolean"},
    "robot.look": dict.fromkeys(("x", "y", "z", "neck_pitch"), "number"),
    **{f"robot.{name}": {} for name in _METHODS_WITHOUT_PARAMS},
}
"""The type of each parameter. `!` marks a required one."""


class _RpcError(Exception):
    """Its arguments are a JSON-RPC error's code and message."""


def serve_robotd(daemon: Daemon, path: Path) -> Server:
    """Serve on a Unix socket that only this user may open."""
    return Server(path, lambda connection: _ClientSession(daemon, connection).serve())


def _validate_params(method: Any, params: Any) -> Json:
    if not isinstance(method, str):
        raise _RpcError(INVALID_REQUEST, "a request needs a method")
    if method not in METHODS:
        raise _RpcError(METHOD_NOT_FOUND, f"unknown method {method[:80]}")
    if not (schema := METHODS[method]):
        return {}
    if not isinstance(params, dict):
        raise _RpcError(INVALID_PARAMS, f"{method} needs params, even if only {{}}")
    for key in sorted(params.keys() | schema.keys()):
        if key not in schema:
            raise _RpcError(
                INVALID_PARAMS, f"unknown field `{key[:80]}`, expected one of {', '.join(schema)}"
            )
        type_name = schema[key].rstrip("!")
        value = params.get(key)
        if (value is not None or schema[key].endswith("!")) and not _TYPE_CHECKS[type_name](value):
            raise _RpcError(INVALID_PARAMS, f"`{key}` must be a {type_name}")
    return {key: value for key, value in params.items() if value is not None}


class _ClientSession:
    def __init__(self, daemon: Daemon, connection: JsonLinesSocket) -> None:
        self._daemon = daemon
        self._connection = connection
        self._open = True
        self._frames: queue.Queue[Json] = queue.Queue(50)
        self._decimation = 0
        """Every how many ticks a frame is sent, or 0 before `robot.subscribe`."""
        self._frame_count = 0

    def serve(self) -> None:
        try:
            while True:
                self._serve_request()
        except LineTooLongError:
            self._send_error(None, INVALID_REQUEST, "request too large")
        finally:
            self._open = False
            if self._decimation:
                self._daemon.listeners.remove(self._enqueue_frame)

    def _serve_request(self) -> None:
        try:
            request = self._connection.receive() or {}
        except ProtocolError as error:
            return self._send_error(None, PARSE_ERROR, str(error))
        request_id = request.get("id")
        method = request.get("method")
        if not (request_id is None or isinstance(request_id, str) or is_number(request_id)):
            return self._send_error(None, INVALID_REQUEST, "an id is a number or a string")
        try:
            params = _validate_params(method, request.get("params"))
        except _RpcError as error:
            return None if request_id is None else self._send_error(request_id, *error.args)
        if request_id is not None:
            result = self._daemon.handle(str(method), params)
            if method == "robot.subscribe":
                with contextlib.suppress(queue.Empty):  # As in robotd, a new subscription has no backlog.
                    while True:
                        self._frames.get_nowait()
            self._connection.send({"jsonrpc": "2.0", "id": request_id, "result": result})
            if method == "robot.subscribe":
                self._subscribe(params.get("hz", 0))
        elif method in NOTIFICATION_METHODS:
            self._daemon.handle(method, params)

    def _send_error(self, request_id: Any, code: int, message: str) -> None:
        self._connection.send(
            {"jsonrpc": "2.0", "id": request_id, "error": {"code": code, "message": message}}
        )

    def _subscribe(self, hz: float) -> None:
        subscribed = self._decimation > 0
        self._decimation = max(1, round(1 / self._daemon.loop.period / max(hz, 0.001))) if hz > 0 else 1
        if not subscribed:
            self._daemon.listeners.append(self._enqueue_frame)
            threading.Thread(target=self._stream_frames, daemon=True).start()

    def _enqueue_frame(self, state: Json) -> None:
        if self._frame_count % self._decimation == 0:
            with contextlib.suppress(queue.Full):  # A slow reader loses frames.
                self._frames.put_nowait(state)
        self._frame_count += 1

    def _stream_frames(self) -> None:
        try:
            while self._open:
                with contextlib.suppress(queue.Empty):
                    state = self._frames.get(timeout=0.5)
                    self._connection.send({"jsonrpc": "2.0", "method": "robot.state", "params": state})
        except LinkError:
            self._connection.shutdown()
