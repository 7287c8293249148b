"""The files that a run reads: their absolute paths, their hashes, and their verification on a resume."""

import hashlib
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree

from waddler.configs import Config
from waddler.envs.tasks import find_task
from waddler.errors import UsageError
from waddler.export.local_paths import ROBOT_FILE_KEYS, get_path_values, map_path_values
from waddler.train.warm_start import split_checkpoint_name

TASK_KEY = "task"
"""The key of a user's task file among the input hashes."""
_ASSET_DIRECTORY_ATTRIBUTES = ("meshdir", "texturedir", "assetdir")


def make_paths_absolute(config: Config) -> Config:
    """So that the saved config is valid in any working directory. Other values, such as names, are kept."""

    def make_absolute(key: str, value: str) -> str:
        path = Path(split_checkpoint_name(value)[0])
        is_path = path.is_file() if key in ROBOT_FILE_KEYS else _holds_policy(path)
        absolute = str(Path(value).absolute())
        return absolute if is_path and absolute.isprintable() else value

    return map_path_values(config, make_absolute)


def _holds_policy(path: Path) -> bool:
    return path.is_file() or (path / "policy.onnx").is_file() or (path / "checkpoints").is_dir()


def compute_input_hashes(config: Config) -> dict[str, str]:
    """The SHA-256 of the robot's files and of a user's task file, by config key."""
    hashes = {}
    for key, value in get_path_values(config).items():
        if key in ROBOT_FILE_KEYS:
            hashes[key] = _hash_files(key, list(_list_referenced_files(Path(value))))
    if task_file := find_task(config.task).source:
        hashes[TASK_KEY] = _hash_files(TASK_KEY, [task_file])
    return hashes


def verify_robot_files(config: Config, hashes: dict[str, str], stored_hashes: dict[str, str]) -> list[str]:
    """Raise if a robot file differs from the run's. Returns a warning for each that has no stored hash."""
    warnings = []
    for key, path in get_path_values(config).items():
        if key in hashes and key not in stored_hashes:
            warnings.append(f"The checkpoint has no hash of {key}, so {path} cannot be verified.")
        elif key in hashes and hashes[key] != stored_hashes[key]:
            raise UsageError(
                f"{key} is {path}, whose content differs from the file that the run was trained with. "
                "Restore that file, or start a new run from this one with --init-from."
            )
    return warnings


def _hash_files(key: str, paths: list[Path]) -> str:
    """For one file, this is the SHA-256 of that file."""
    digest = hashlib.sha256()
    for path in paths:
        try:
            digest.update(path.read_bytes())
        except OSError as error:
            raise UsageError(f"cannot read {path} for {key}: {error.strerror}.") from error
    return digest.hexdigest()


def _list_referenced_files(path: Path) -> Iterator[Path]:
    """`path` and, if it is MJCF, the includes and assets that it references, in document order."""
    if not path.is_file():
        raise UsageError(f"{path} is not a file. If it has moved, give its new path with the same flag.")
    pending, visited = [path], {path.resolve()}
    asset_directories = [Path()]
    while pending:
        yield (current := pending.pop(0))
        elements = _read_xml_elements(current)
        for element in elements:
            attributes = element.attrib
            asset_directories += [Path(attributes[x]) for x in _ASSET_DIRECTORY_ATTRIBUTES if x in attributes]
        for name in filter(None, (element.get("file") for element in elements)):
            for root in (path.parent, current.parent):
                for candidate in (root / directory / name for directory in asset_directories):
                    if candidate.is_file() and candidate.resolve() not in visited:
                        visited.add(candidate.resolve())
                        pending.append(candidate)


def _read_xml_elements(path: Path) -> list[ElementTree.Element]:
    """Empty for a file that is not XML."""
    try:
        return list(ElementTree.parse(path).iter())
    except (ElementTree.ParseError, OSError, ValueError):
        return []
