"""Conversion of environment snapshots of version 1, which held every attribute under its name at the time."""

from collections.abc import Mapping
from typing import Any

from waddler.envs.snapshot import Snapshot, list_state_keys, take_snapshot

_SKATING = {"rolling_start": "", "velocity_filter": ""}
RENAMED_STATE_KEYS: dict[str, Mapping[str, str | None]] = {
    "RobotEnv": {"_tick_count": "_ticks", "done": "ended"},
    "Walk": {
        "command_sampler": "steering",
        "twist_ramp": "",
        "tracking_error": "",
        "gait_tracker": "footwork",
        "scripted_gait": "_march",
        "remaining_twist": "to_come",
        "recovery_timer": "shaken",
    },
    "WalkRough": {"terrain_curriculum": ""},
    "OfficialWalk": {
        "raw_command": "stick",
        "event_timers": "waits",
        "peak_clearance": "peak",
        "achieved_twist": "twist",
    },
    "Skill": {"raw_command": "stick", "fallen": "fell", "fall_rate": "_falls"},
    "Phased": {"playback_rate": "pace"},
    "Skating": _SKATING,
    "SkatingMove": _SKATING,
    "StandUp": {"assistive_wrench": "", "standing_ticks": "time_up", "started_upright": "began_up"},
    "KickLeft": {"maxima": "best"},
    "Roulade": {
        "roll_angle": "angle",
        "max_roll_angle": "furthest",
        "pending_pitch_rate": "_spin",
        "previous_head_height": "_head_height",
    },
    "Rollers": {"twist_ramp": ""},
    "Spin": {"yaw_lag": "behind", "scripted_gait": "_march"},
    "VelocityCommandSampler": {"raw_command": "stick"},
    "TrackingErrorFilter": {"fast": "rough_error", "stride": "error", "slow": "drift"},
    "GaitTracker": {"stance_side": "stance", "stance_phase": "stance_time", "peak_clearance": "peak"},
    "TerrainCurriculum": {
        "commanded_distance": "_asked",
        "covered_distance": "_covered",
        "fall_count": "_fell",
    },
    "RollingStart": {"pending_speed": "_launch"},
    "VelocityFilter": {"yaw_rate": "turn_rate", "speed_change": "gained"},
    "AssistiveWrench": {"strength": "help"},
}
"""By class name: each state key, and the dotted path from the same object at which version 1 stored it.

An empty path is the object itself, and None means that version 1 had no such state. A class outside `envs`
holds its entries in its own `renamed_state_keys`.
"""


def migrate_snapshot(value: Any, saved: Snapshot) -> Snapshot:
    """`saved` with the state keys of `value`. A key that it lacks is left for the restore to report."""
    if saved[0] != "object" or not hasattr(value, "__dict__"):
        return saved
    renamed: dict[str, str | None] = {}
    for base in reversed(type(value).__mro__):
        if base.__module__.startswith("waddler."):
            renamed |= RENAMED_STATE_KEYS.get(base.__name__, vars(base).get("renamed_state_keys", {}))
    content = {} if hasattr(value, "state_keys") else dict(saved[1])
    for key in list_state_keys(value):
        if (path := renamed.get(key, key)) is None:
            content[key] = take_snapshot(getattr(value, key))
        elif (item := _find_item(saved, path)) is not None:
            content[key] = migrate_snapshot(getattr(value, key), item)
    return "object", content


def _find_item(saved: Snapshot, path: str) -> Snapshot | None:
    for name in filter(None, path.split(".")):
        if saved[0] != "object" or name not in saved[1]:
            return None
        saved = saved[1][name]
    return saved
