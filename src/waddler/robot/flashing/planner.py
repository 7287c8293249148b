"""The `Plan` of a flash, and where a policy file goes on the robot."""

import re
from dataclasses import dataclass, field, replace
from pathlib import Path

from waddler.board.manifest import Manifest
from waddler.board.reading import get_nested, parse_toml
from waddler.board.robotd import MODES, RobotdConfig, Skill, make_skill
from waddler.board.settings import POLICY_SLOTS
from waddler.deploy_check import validate
from waddler.errors import UsageError, make_unknown_name_error
from waddler.policies import POLICY_FILE
from waddler.robot.client import Robot
from waddler.robot.flashing.history import HistoryEntry, HistoryFile, Setting
from waddler.robot.flashing.loader import UNCLEARABLE_FIELDS
from waddler.robot.flashing.preconditions import MODE_DEPENDENT_SLOTS, LoadMethod
from waddler.robot.gate import GateResult
from waddler.robot.links.json_lines import Json, sanitize_text


@dataclass(frozen=True)
class Candidate:
    """A file that has passed the gate."""

    file: Path
    sha256: str
    gate: GateResult


@dataclass
class Plan:
    """What `Flasher.apply` would do."""

    new: Setting
    old: Setting
    running_path: str | None
    """The file that the slot or skill runs now."""
    method: LoadMethod
    candidate: Candidate | None = None
    """None for an undo."""
    undone: tuple[HistoryFile, HistoryEntry] | None = None
    """The flash that an undo reverts."""
    notes: list[str] = field(default_factory=list)
    losses: list[str] = field(default_factory=list)

    @property
    def changes_nothing(self) -> bool:
        return self.new == self.old and self.new.path == self.running_path

    def as_json(self) -> Json:
        return {
            "new": self.new.as_json(),
            "old": self.old.as_json(),
            "notes": self.notes,
            "losses": self.losses,
            "method": self.method,
            "gate": self.candidate.gate.as_json() if self.candidate else None,
        }


def derive_policy_name(file: Path, manifest: Manifest) -> str:
    """A name that is valid for both a file and a skill."""
    fallback = file.resolve().parent.name if file.name == POLICY_FILE else file.stem
    name = re.sub(r"[^A-Za-z0-9_]+", "-", str(manifest.get("name") or fallback))
    return name.strip("-")[:40] or "policy"


def read_policy_mode(file: Path, manifest: Manifest) -> str | None:
    """The mode in the file's training config, else in its manifest. None if it has neither."""
    try:
        trained_mode = get_nested(parse_toml(validate(file).metadata.get("config", "")), "manifest.mode")
    except ValueError:
        trained_mode = None
    if trained_mode in MODES:
        return str(trained_mode)
    return sanitize_text(manifest.get("mode") or "walk") if manifest.fields else None


def resolve_destination(
    manifest: Manifest, name: str, slot: str | None, skill: str | None, hold: float | None
) -> str | Skill:
    """The slot or the skill that the flags select, or else the manifest."""
    if slot is None and skill is None:
        slot = manifest.get_slot()
        skill = name if slot is None else None
    if skill is not None:
        return make_skill(manifest, skill, hold)
    if slot is None or slot not in POLICY_SLOTS:
        raise make_unknown_name_error("slot", str(slot), POLICY_SLOTS)
    if hold is not None:
        raise UsageError("--hold is for a skill. Add --skill NAME.")
    return slot


def apply_inherited_fields(robot: Robot, skill: Skill) -> Skill:
    """`skill` as robotd will load it, with the values that it inherits from a built-in skill."""
    if robot.get_slots().get(skill.name, {}).get("overridden"):
        raise UsageError(
            f"the robot's {skill.name} slot overrides a skill of that name. Use --slot {skill.name}."
        )
    existing = robot.get_skills().get(skill.name, {})
    if existing.get("overridden"):  # `PolicyLoader` removes that one first.
        return skill
    inherited: Json = {key: existing.get(key) for key in UNCLEARABLE_FIELDS if getattr(skill, key) is None}
    return replace(skill, **inherited)


def list_unmeasured_losses(new: Setting, running_path: str | None, mode: str, compared: bool) -> list[str]:
    """The losses that the gate's comparison does not cover. `compared` is whether it made one."""
    losses = []
    if running_path and not compared:
        losses.append(
            f"the current {new.name}, {sanitize_text(running_path)}, is replaced without a comparison"
        )
    if new.skill is None and new.name in MODE_DEPENDENT_SLOTS:
        other_mode = "roller" if mode == "walk" else "walk"
        losses.append(
            f"the {new.name} policy of {other_mode} mode: a slot applies in both modes, so run "
            "`waddler flash --undo` before you switch"
        )
    return losses


def list_command_range_losses(new: Setting, old: Setting, config: RobotdConfig) -> list[str]:
    """Clearing a skill's field removes the skill first, and no call can set its command range again."""
    has_range = any(skill.name == new.name and skill.command_min for skill in config.skills)
    if not (has_range and new.skill and old.skill):
        return []
    if all((key in new.skill) == (key in old.skill) for key in UNCLEARABLE_FIELDS):
        return []
    return [f"the command range of {new.name}, even after --undo. `robotctl policy add` sets it again"]
