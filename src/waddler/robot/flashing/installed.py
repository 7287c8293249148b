"""Local copies of the robot's policies and pick-up classifier, for the trials."""

import posixpath
import re
from dataclasses import dataclass, field, replace
from pathlib import Path

from waddler.board.robotd import NETWORKS, RobotdConfig, Skill
from waddler.policies import MANIFEST_FILE
from waddler.robot.connect import Connection
from waddler.robot.links.json_lines import sanitize_text
from waddler.robot.links.ssh import Shell
from waddler.robot.skills import decode_skill

OFFICIAL_SET_DIRECTORY = "/opt/robot/policies/current"
MAX_POLICY_BYTES = 256 * 2**20


@dataclass
class InstalledFiles:
    config: RobotdConfig
    """With the skills that the robot reports."""
    policies: dict[str, Path] = field(default_factory=dict)
    """By slot or skill name."""
    pickup_model: Path | None = None
    notes: list[str] = field(default_factory=list)


def download_installed_files(
    connection: Connection, config: RobotdConfig, output_directory: Path
) -> InstalledFiles:
    robot, shell = connection
    skills = tuple(
        decode_skill(entry, Skill(name, 0.0, f"{OFFICIAL_SET_DIRECTORY}/{name}.onnx"))
        for name, entry in robot.get_skills().items()
        if not entry.get("error")
    )
    installed = InstalledFiles(replace(config, skills=skills))
    slots = robot.get_slots()
    paths = {slot: slots.get(slot, {}).get("path") for slot in NETWORKS}
    paths |= {skill.name: skill.path for skill in skills}
    for index, (name, path) in enumerate(paths.items()):
        if not isinstance(path, str):
            continue
        if copy := _download_policy(shell, path, output_directory / str(index)):
            installed.policies[name] = copy
        else:
            installed.notes.append(
                f"the robot's {sanitize_text(name)}, {sanitize_text(path)}, is unreadable: no trial ran it"
            )
    pickup = config.pickup
    if pickup.enabled and pickup.model and (pickup.roller or not config.policy.on_skates):
        installed.pickup_model = _download_policy(shell, pickup.model, output_directory / "pickup")
        if installed.pickup_model is None:
            installed.notes.append(
                f"there is no pick-up classifier at {sanitize_text(pickup.model)}, so no trial used one"
            )
    return installed


def _download_policy(shell: Shell, path: str, output_directory: Path) -> Path | None:
    """Keeps the file's name, by which a set's manifest refers to it, and copies that manifest too."""
    if (content := shell.read_file(path, MAX_POLICY_BYTES)) is None:
        return None
    output_directory.mkdir()
    copy = output_directory / re.sub(r"[^\w.-]", "_", posixpath.basename(path), flags=re.ASCII)
    copy.write_bytes(content)
    if manifest := shell.read_file(posixpath.join(posixpath.dirname(path), MANIFEST_FILE)):
        (output_directory / MANIFEST_FILE).write_bytes(manifest)
    return copy
