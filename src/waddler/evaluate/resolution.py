"""What a file says about its deployment: its training config, its robot, its slot and its task."""

from collections.abc import Mapping
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from waddler.board.manifest import Manifest, find_manifest
from waddler.board.robotd import NETWORKS
from waddler.configs import Config, RobotConfig
from waddler.configs.document import from_toml, read_run_config
from waddler.deploy_check import Model
from waddler.envs.tasks import TASKS, config_for, find_task
from waddler.errors import UsageError
from waddler.policies import CONFIG_FILE

RobotChoice = RobotConfig | Mapping[str, Any] | None
"""A whole robot, or fields that override those of the robot that the file was trained for."""


def read_training_config(model: Model) -> Config | None:
    """The config in a Waddler file's metadata, or None for any other file."""
    if "waddler_version" not in model.metadata or "config" not in model.metadata:
        return None
    try:
        return from_toml(model.metadata["config"])
    except (UsageError, ValueError) as error:
        raise UsageError(f"cannot read the config inside {model.path}: {error}. Export it again.") from error


def convert_to_manifest(config: Config) -> Manifest:
    """The fields of the manifest that an export of `config` has, as far as they decide how it is run."""
    declared = config.manifest
    document = {
        "name": config.task,
        "kind": declared.kind,
        "slot": declared.slot,
        "mode": declared.mode,
        "chain": declared.chain,
        "entry_pose": declared.entry_pose,
        "duration_s": declared.duration_s,
        "unwind_s": declared.unwind_s,
        "action_scale": config.tick.action_scale,
        "command": {
            "encoding": declared.encoding,
            "idle": list(declared.idle),
            "period_s": declared.period_s or None,
        },
    }
    return Manifest(Path(config.task), document)


def read_file_manifest(model: Model, config: Config | None) -> Manifest:
    """The manifest beside the file, else the one that its training config implies, else an empty one."""
    return find_manifest(model.path) or (convert_to_manifest(config) if config else Manifest(model.path, {}))


def get_slot_kind(slot: str | None) -> str:
    """Slots of one kind get the same commands from the board."""
    return slot if slot and slot in NETWORKS else "skill"


def get_task_manifest(task: str) -> Manifest:
    return convert_to_manifest(config_for(task))


def select_task(preferred: str | None, slot: str, mode: str) -> str:
    """`preferred` if its trials can run in `slot`, else the first built-in task for that slot, else ""."""
    if preferred in TASKS:
        manifest = get_task_manifest(preferred)
        same_kind = get_slot_kind(manifest.get_slot()) == get_slot_kind(slot)
        if find_task(preferred).source or (same_kind and manifest.get("mode") == mode):
            return preferred
    for task in (name for name, entry in TASKS.items() if not entry.source):
        manifest = get_task_manifest(task)
        if (manifest.get_slot(), manifest.get("mode")) == (slot, mode):
            return task
    return ""


def resolve_robot(model: Model, config: Config | None, choice: RobotChoice) -> tuple[RobotConfig, str]:
    """The robot to evaluate on, and a description that says where it comes from."""
    if isinstance(choice, RobotConfig):
        return choice, f"the given robot{describe_changes(choice)}"
    overrides = dict(choice or {})
    robot = replace(config.robot if config else RobotConfig(), **overrides)
    source = "the robot that it was trained for" if config else "the default robot"
    if overrides:
        source += " with the given changes"
    if robot.model and "model" not in overrides:
        scene = _find_training_scene(model, Path(robot.model))
        if not scene:
            source += f", but WITHOUT its robot.model {Path(robot.model).name}, which was not found"
        robot = replace(robot, model=scene)
    return robot, source + describe_changes(robot)


def _find_training_scene(model: Model, recorded_path: Path) -> str:
    """The path of the scene that the file was trained on, or "". Its run's config has the full path."""
    paths = [recorded_path] if recorded_path.is_absolute() else []
    if (model.path.parent / "checkpoints").is_dir() and (model.path.parent / CONFIG_FILE).is_file():
        paths.append(Path(read_run_config(model.path.parent).robot.model))
    return next((str(path) for path in paths if path.is_file() and path.name == recorded_path.name), "")


def describe_changes(robot: RobotConfig) -> str:
    """The fields that differ from the default. Descriptions are published, so paths keep only their name."""
    changes = []
    for name in (field.name for field in fields(RobotConfig)):
        value = getattr(robot, name)
        if value != getattr(RobotConfig(), name):
            changes.append(f"{name} = {Path(value).name if name == 'model' else value}")
    return f" ({', '.join(changes)})" if changes else ""
