"""The value of `--to`."""

import re
from dataclasses import dataclass

from waddler.errors import UsageError

ROBOTD_SOCKET = "/run/robotd.sock"
TARGET_FORMS = "sim, ssh:USER@HOST[:SOCKET], robotd:SOCKET, body:HOST:PORT or bus:DEVICE"
# No leading dash, which ssh would parse as an option, and nothing that a ProxyCommand's shell would expand.
_SSH_PATTERN = re.compile(r"((?:\w[\w.-]*@)?\w[\w.-]*)(?::(/[^:\0\n]+))?", re.ASCII)
_TCP_PATTERN = re.compile(r"(.+):([0-9]{1,5})")


@dataclass(frozen=True)
class Target:
    kind: str
    host: str = ""
    port: int = 0
    path: str = ""
    """The socket or the serial device."""

    @property
    def has_robotd(self) -> bool:
        """Whether the robot's daemon runs the policy. Otherwise Waddler's control loop does."""
        return self.kind in ("ssh", "robotd")


def parse_target(text: str) -> Target:
    kind, _, address = text.partition(":")
    if text == "sim":
        return Target(kind)
    if kind in ("robotd", "bus") and address:
        return Target(kind, path=address)
    if kind == "ssh" and (match := _SSH_PATTERN.fullmatch(address)):
        return Target(kind, match[1], path=match[2] or ROBOTD_SOCKET)
    if kind == "body" and (match := _TCP_PATTERN.fullmatch(address)) and 0 < int(match[2]) < 2**16:
        return Target(kind, match[1].strip("[]"), int(match[2]))
    raise UsageError(f"--to is {text!r}, expected {TARGET_FORMS}")
