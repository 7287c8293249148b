"""Reading an MJCF file, and recognizing the Microduck in it."""

import contextlib
import functools
import warnings
from collections.abc import Iterator
from pathlib import Path

import mujoco

from waddler.board.joints import JOINT_NAMES
from waddler.configs import RobotConfig
from waddler.errors import UsageError
from waddler.sim.model_indices import MOUTH_JOINT


def get_model_path(robot: RobotConfig) -> Path:
    return Path(robot.model) if robot.model else Path(__file__).with_name(f"{robot.generation}.xml")


@contextlib.contextmanager
def open_scene(path: Path) -> Iterator[tuple[mujoco.MjSpec, str]]:
    """Yields the parsed file and the prefix of the robot's names. MuJoCo's errors become `UsageError`."""
    if not path.is_file():
        raise UsageError(f"the model {path} is not a file. Give the path of a Microduck MJCF scene.")
    try:
        with _redirect_warnings():
            spec = _parse_file(path)
            yield spec, _find_prefix(spec, path)
    except (ValueError, OSError) as error:
        raise UsageError(f"cannot load {path} as an MJCF scene: {str(error).strip()}") from error


def detect_generation(robot: RobotConfig) -> str:
    """`robot.generation`, unless `robot.model` names a scene: only a production robot has a mouth joint."""
    return _detect_scene_generation(Path(robot.model)) if robot.model else robot.generation


@functools.cache
def _detect_scene_generation(path: Path) -> str:
    with open_scene(path) as (spec, prefix):
        return "prototype" if spec.joint(prefix + MOUTH_JOINT) is None else "production"


def _parse_file(path: Path) -> mujoco.MjSpec:
    if path.suffix in (".xml", ".mjz", ".zip"):
        return mujoco.MjSpec.from_file(str(path))
    # MuJoCo selects its parser by the suffix. A virtual file beside it keeps relative paths valid.
    virtual_path = f"{path}.xml"
    return mujoco.MjSpec.from_file(virtual_path, include={virtual_path: path.read_bytes()})


def _find_prefix(spec: mujoco.MjSpec, path: Path) -> str:
    names = {joint.name for joint in spec.joints}
    first = JOINT_NAMES[0]
    # In the file's order, so that of several robots the first is chosen.
    prefixes = [joint.name.removesuffix(first) for joint in spec.joints if joint.name.endswith(first)] or [""]
    missing = {prefix: [name for name in JOINT_NAMES if prefix + name not in names] for prefix in prefixes}
    prefix = min(prefixes, key=lambda candidate: len(missing[candidate]))
    if missing[prefix]:
        joints = ", ".join(prefix + name for name in missing[prefix])
        raise UsageError(f"{path} is not a Microduck: it has no joint named {joints}")
    return prefix


@contextlib.contextmanager
def _redirect_warnings() -> Iterator[None]:
    """MuJoCo would write its warnings to MUJOCO_LOG.TXT in the working directory.

    Those about the settings of an attached model are dropped, since Waddler replaces these settings.
    """
    previous_handler = mujoco.get_mju_user_warning()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Attach conflict")
        mujoco.set_mju_user_warning(warnings.warn)
        try:
            yield
        finally:
            mujoco.set_mju_user_warning(previous_handler)
