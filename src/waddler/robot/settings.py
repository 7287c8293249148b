"""The robot's saved settings, read through its shell."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from waddler.board.manifest import Manifest
from waddler.board.reading import get_nested, parse_json, parse_toml
from waddler.board.robotd import INSTALLED_SET_MANIFEST, RobotdConfig, parse_robotd_layers
from waddler.errors import UsageError
from waddler.robot.links.ssh import Shell

CONFIG_FILES = ("/etc/robot/robotd.toml", "/var/lib/robot/robotd.toml")
"""Paths on the robot. The second overrides the first."""


class RobotSettings(NamedTuple):
    config: RobotdConfig
    saved_mode: str
    """The mode after a reboot."""
    board: str
    """`[board] version`, which determines the IMU's mount."""
    impact_guard: bool
    files: list[str]
    """The files that could be read. If there are none, the other fields are robotd's defaults."""


def read_settings(
    shell: Shell, paths: Sequence[str] = CONFIG_FILES, mode: str | None = None
) -> RobotSettings:
    """`mode` is the robot's current mode, which can differ from the saved one."""
    contents = {path: content for path in paths if (content := shell.read_file(path)) is not None}
    try:
        documents = [parse_toml(content.decode("utf-8-sig")) for content in contents.values()]
        overrides = [{"policy": {"mode": mode}}] if mode else []
        installed_set = _read_installed_set(shell) if contents else None
        config = parse_robotd_layers([*documents, *overrides], installed_set=installed_set)
    except ValueError as error:
        raise UsageError(f"{' with '.join(contents)}: {error}. Correct it there.") from error

    def get_value(dotted_key: str, default: Any) -> Any:
        values = (get_nested(document, dotted_key) for document in reversed(documents))
        return next((value for value in values if value is not None), default)

    return RobotSettings(
        config=config,
        saved_mode="roller" if get_value("policy.mode", "walk") == "roller" else "walk",
        board=str(get_value("board.version", "zero3")),
        impact_guard=get_value("bus.impact_guard", False) is True,
        files=list(contents),
    )


def find_pickup_model(config: RobotdConfig) -> Path | None:
    """The pick-up classifier that `config` names, if it is on this machine. Without one, robotd runs on."""
    path = Path(config.pickup.model) if config.pickup.enabled and config.pickup.model else None
    return path if path and path.is_file() else None


def _read_installed_set(shell: Shell) -> Manifest | None:
    """Like robotd, this ignores a manifest that does not parse."""
    try:
        fields = parse_json((shell.read_file(str(INSTALLED_SET_MANIFEST)) or b"null").decode())
    except ValueError:
        return None
    return Manifest(Path(INSTALLED_SET_MANIFEST), fields) if isinstance(fields, dict) else None
