"""A recorded drive in JSON lines: a header, then robotd's state frames, each with the battery voltage."""

import json
from pathlib import Path
from typing import NamedTuple

from waddler.board.reading import parse_json, parse_toml, read_bytes
from waddler.board.robotd import RobotdConfig, format_toml_lines, parse_robotd_layers
from waddler.errors import UsageError, WaddlerError
from waddler.robot.links.json_lines import Json, ProtocolError
from waddler.robot.state import State, get_number, parse_state

FORMAT = "waddler-session"
VERSION = 1
MAX_SIZE_MIB = 256


class SessionWriter:
    """Never overwrites a file. Writes are unbuffered, so a crash loses at most the last line."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            self._file = path.open("xb", buffering=0)
        except OSError as error:
            raise UsageError(f"cannot record to {path}: {error.strerror}. Name a new file.") from error

    def begin(self, policy_sha256: str | None, config: RobotdConfig) -> None:
        self._write_line(
            {
                "format": FORMAT,
                "version": VERSION,
                "policy_sha256": policy_sha256,
                "mode": config.policy.mode,
                "robotd_toml": format_toml_lines(
                    vars(config.tick)
                ),  # The field names are robotd.toml's keys.
            }
        )

    def add(self, state: State, health: Json) -> None:
        self._write_line(state.frame | {"volts": get_number(health, "battery.volts")})

    def close(self) -> None:
        """Deletes the file if nothing was written."""
        if self._file.tell() == 0:
            self.path.unlink()
        self._file.close()

    def _write_line(self, record: Json) -> None:
        try:
            self._file.write(json.dumps(record, separators=(",", ":")).encode() + b"\n")
        except OSError as error:
            raise WaddlerError(f"cannot record to {self.path}: {error.strerror}") from error


class Session(NamedTuple):
    policy_sha256: str | None
    config: RobotdConfig
    states: list[State]
    mode: str | None = None
    """None if the header does not record it. `config` is then in walk mode."""


def read_session(path: Path) -> Session:
    # Anything after the last newline is a line that a crash truncated.
    lines = read_bytes(path, "a recorded session", MAX_SIZE_MIB).split(b"\n")[:-1] or [b""]
    line_number = 1
    try:
        header = parse_json(lines[0].decode())
        if not isinstance(header, dict) or header.get("format") != FORMAT:
            raise ValueError("no header")
        if header.get("version") != VERSION:
            raise UsageError(
                f"{path} has format version {header.get('version')!r}, expected {VERSION}. Upgrade Waddler."
            )
        mode = header.get("mode")
        settings = parse_toml(str(header.get("robotd_toml", "")))
        config = parse_robotd_layers([{"policy": {"mode": mode or "walk"}}, settings])
        states = []
        for line in lines[1:]:
            line_number += 1
            if line.strip():
                states.append(parse_state(json.loads(line)))
    except (ValueError, RecursionError, ProtocolError) as error:
        raise UsageError(
            f"{path} is not a session from `waddler drive --record`: line {line_number}: {error}"
        ) from error
    return Session(header.get("policy_sha256"), config, states, mode)
