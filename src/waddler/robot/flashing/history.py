"""`history.json`, version 1: what each flash set, and what it replaced."""

import hashlib
import json
from dataclasses import dataclass
from typing import Any

from waddler.board.reading import parse_json
from waddler.errors import UsageError
from waddler.robot.links.json_lines import Json
from waddler.robot.links.ssh import Shell

HISTORY_FILE = "history.json"
HISTORY_VERSION = 1
MAX_ENTRIES = 50


@dataclass(frozen=True)
class Setting:
    """The content of one slot or skill."""

    name: str
    path: str | None
    """On the robot. None is the default: the official file, or no such skill."""
    skill: Json | None = None
    """For a skill, the other params of `robot.setSkill`. None for a slot."""

    def as_json(self) -> Json:
        return {"name": self.name, "path": self.path, "skill": self.skill}

    @classmethod
    def from_json(cls, document: Any) -> "Setting":
        match document:
            case {"name": str(name), "path": str() | None as path, "skill": dict() | None as skill}:
                return cls(name, path, skill)
        raise ValueError("an entry needs `name`, `path` and `skill`")


@dataclass(frozen=True)
class HistoryEntry:
    new: Setting
    old: Setting
    mode: str | None = None
    """The robot's mode during the flash. Optional in the file."""


class HistoryFile:
    def __init__(self, shell: Shell, directory: str) -> None:
        self.path = f"{directory}/{HISTORY_FILE}"
        self._shell = shell

    def read_entries(self) -> list[HistoryEntry]:
        """Oldest first."""
        try:
            document = parse_json((self._shell.read_file(self.path) or b"null").decode())
            if document is None:
                return []
            if document["version"] != HISTORY_VERSION:
                raise ValueError(f"version {document['version']}")
            return [
                HistoryEntry(
                    Setting.from_json(entry["new"]), Setting.from_json(entry["old"]), entry.get("mode")
                )
                for entry in document["flashes"]
            ]
        except (ValueError, KeyError, TypeError) as error:
            raise UsageError(
                f"cannot use {self.path} on the robot ({error}). Upgrade Waddler, or move the file away."
            ) from error

    def write_entries(self, entries: list[HistoryEntry]) -> None:
        flashes = [
            {"new": entry.new.as_json(), "old": entry.old.as_json(), "mode": entry.mode}
            for entry in entries[-MAX_ENTRIES:]
        ]
        content = json.dumps({"version": HISTORY_VERSION, "flashes": flashes}, indent=1).encode()
        self._shell.write_file(self.path, content, hashlib.sha256(content).hexdigest())
