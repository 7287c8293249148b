"""One JSON object per line over a socket: the framing of both robotd's JSON-RPC and RemoteIo."""

import contextlib
import json
import select
import socket
import threading
import time
from typing import Any, NoReturn

import numpy as np

from waddler.board.arrays import Array
from waddler.board.reading import is_number
from waddler.deploy_check import LinkError

Json = dict[str, Any]
MAX_LINE_BYTES = 64 * 1024


class ProtocolError(LinkError):
    """A line violates the protocol. The stream remains usable."""


class LineTooLongError(LinkError):
    """A line exceeds `MAX_LINE_BYTES`. The stream is no longer usable."""


def parse_vector(value: Any, length: int, name: str) -> Array:
    if not (isinstance(value, list) and len(value) == length and all(map(is_number, value))):
        raise ProtocolError(f"{name} is not {length} finite numbers")
    return np.array(value, float)


def sanitize_text(text: object) -> str:
    """A peer's text, truncated and without the control characters that a terminal would interpret."""
    return "".join(c if c.isprintable() else " " for c in str(text)[:500]).strip()


def _reject_constant(token: str) -> NoReturn:
    raise ValueError(token)


class JsonLinesSocket:
    """`send` is thread-safe, and blocks for up to `send_timeout_s` if the peer does not read."""

    def __init__(self, connection: socket.socket, send_timeout_s: float | None = None) -> None:
        self.socket = connection
        self._buffer = b""
        self._send_lock = threading.Lock()
        connection.settimeout(send_timeout_s)
        if connection.family != socket.AF_UNIX:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def send(self, message: Json) -> None:
        try:
            line = json.dumps(message, separators=(",", ":"), allow_nan=False).encode() + b"\n"
        except ValueError:
            raise ProtocolError("a number to be sent is not finite") from None
        try:
            with self._send_lock:
                self.socket.sendall(line)
        except OSError as error:
            raise LinkError(f"the connection failed ({error.strerror or error})") from error

    def receive(self, timeout: float | None = None) -> Json | None:
        """The next object, or None if no complete line arrives within `timeout` seconds."""
        deadline = None if timeout is None else time.monotonic() + timeout
        while self._buffer.find(b"\n", 0, MAX_LINE_BYTES + 1) < 0:
            if len(self._buffer) > MAX_LINE_BYTES:
                raise LineTooLongError(f"a line is longer than {MAX_LINE_BYTES // 1024} KiB")
            remaining = None if deadline is None else max(0.0, deadline - time.monotonic())
            try:
                if not select.select([self.socket], [], [], remaining)[0]:
                    return None
                chunk = self.socket.recv(MAX_LINE_BYTES)
            except (OSError, ValueError) as error:
                raise LinkError(f"the connection failed ({error})") from error
            if not chunk:
                raise LinkError("the peer closed the connection")
            self._buffer += chunk
        line, _, self._buffer = self._buffer.partition(b"\n")
        try:
            message = json.loads(line, parse_constant=_reject_constant)
        except (ValueError, RecursionError):
            message = None
        if not isinstance(message, dict):
            raise ProtocolError(f"a line is not a JSON object: {line[:40]!r}")
        return message

    def shutdown(self) -> None:
        """Unblocks any thread that is waiting on the connection."""
        with contextlib.suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self.shutdown()
        self.socket.close()
