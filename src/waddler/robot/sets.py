"""Sets of policies: the shipped one, and a directory that `waddler publish` wrote."""

from collections.abc import Mapping
from pathlib import Path

from waddler.board.modes import apply_policy_period, get_policy_mode, switch_mode
from waddler.board.robotd import MODES, NETWORKS, RobotdConfig
from waddler.deploy_check import PolicyBank
from waddler.errors import UsageError
from waddler.policies import find_policy, shipped

SHIPPED_SET = {
    "walk": {
        "walk": "velstand",
        "stand": "standup",
        **{name: name for name in ("sitstand", "ground_pick", "kick_left", "kick_right", "roulade")},
    },
    "roller": {"walk": "rollers", "stand": "roller_standup", "ground_pick": "roller_crouch"},
}
"""The shipped policy for each slot in each mode. In a set, both modes share the other slots' files."""


def get_file_names(config: RobotdConfig) -> dict[str, str]:
    """The file name that the daemon loads from its set, for each slot that is not disabled."""
    names = {slot: getattr(config.policy, slot) for slot in NETWORKS}
    names |= {skill.name: skill.path for skill in config.skills}
    return {slot: name for slot, name in names.items() if name}


def get_shipped_set() -> dict[str, Path]:
    """The shipped policies for both modes, by the daemon's default file names."""
    files: dict[str, Path] = {}
    for mode in MODES:
        names = get_file_names(switch_mode(RobotdConfig(), mode))
        for slot, name in SHIPPED_SET[mode].items():
            files[names.get(slot, f"{name}.onnx")] = shipped()[name]
    return files


def bank_for(
    config: RobotdConfig, overrides: Mapping[str, str | Path], directory: Path | None = None
) -> PolicyBank:
    """The files of `overrides` in their slots. The rest are those of a set's `directory`, or shipped."""
    mode, names = config.policy.mode, get_file_names(config)
    files = {slot: find_policy(file).absolute() for slot, file in overrides.items()}
    for file in files.values():
        if get_policy_mode(file) not in (None, mode):
            raise UsageError(
                f"{file} is for {get_policy_mode(file)} mode, and the board is in {mode} mode. "
                "Choose another, or change policy.mode in robotd.toml."
            )
    if directory is None:
        defaults = {slot: shipped()[name] for slot, name in SHIPPED_SET[mode].items() if slot in names}
    else:
        paths = {slot: (directory / name).absolute() for slot, name in names.items()}
        defaults = {slot: path for slot, path in paths.items() if path.is_file()}
        if "walk" not in defaults | files:
            raise UsageError(f"{directory} has no {names['walk']}. Give a set that `waddler publish` wrote.")
    files = defaults | files
    return PolicyBank(files, apply_policy_period(files.get("ground_pick"), config))
