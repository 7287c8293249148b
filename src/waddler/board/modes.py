"""The board's two modes: `walk`, and `roller` for a robot on skates."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from waddler.board.manifest import find_manifest
from waddler.board.robotd import RobotdConfig, parse_robotd_layers
from waddler.board.settings import MODES


def _get_defaults(config: RobotdConfig, mode: str) -> RobotdConfig:
    policy = {"mode": mode, "roller_getup": config.policy.roller_getup}
    return parse_robotd_layers([{"policy": policy}], config.installed_set)


def switch_mode(config: RobotdConfig, mode: str) -> RobotdConfig:
    """The same board in `mode`. Settings that were left at one mode's default take the other's."""
    if mode == config.policy.mode:
        return config
    old_defaults, new_defaults = _get_defaults(config, config.policy.mode), _get_defaults(config, mode)

    def switch_section(name: str) -> Any:
        current, new = getattr(config, name), getattr(new_defaults, name)
        changes = {
            key: getattr(new, key)
            for key, default in vars(getattr(old_defaults, name)).items()
            if getattr(current, key) == default and key not in config.explicit_keys - {"mode"}
        }
        return replace(current, **changes)

    return replace(config, tick=switch_section("tick"), policy=switch_section("policy"))


def get_policy_mode(policy: Path) -> str | None:
    """The mode that a file's manifest names, if it names one."""
    manifest = find_manifest(policy)
    return manifest.get("mode") if manifest and manifest.get("mode") in MODES else None


def apply_policy_period(policy: Path | None, config: RobotdConfig) -> RobotdConfig:
    """`config` with the `ground_pick_period` that the manifest of `policy` gives, unless `config` sets one.

    This simulates a board that was configured for the file. A real one takes the period from
    `robotd.toml` or from its installed set, and never from the manifest of a file that is loaded.
    """
    manifest = find_manifest(policy) if policy else None
    period = manifest.get("command.period_s") if manifest else None
    default_period = _get_defaults(config, config.policy.mode).policy.ground_pick_period
    is_set = (
        "ground_pick_period" in config.explicit_keys or config.policy.ground_pick_period != default_period
    )
    if period is None or period <= 0 or is_set:
        return config
    return replace(config, policy=replace(config.policy, ground_pick_period=period))


def get_simulation_config(policy: Path) -> RobotdConfig:
    """The settings for simulating a file: the defaults of its mode, with its own period."""
    return apply_policy_period(policy, switch_mode(RobotdConfig(), get_policy_mode(policy) or "walk"))
