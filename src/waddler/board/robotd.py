"""`robotd.toml`: the board's settings, with the daemon's names and defaults."""

import copy
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from waddler.board.arrays import Array
from waddler.board.manifest import Manifest
from waddler.board.reading import parse_toml, read_document
from waddler.board.settings import (
    CONTROL_HZ,
    MODES,
    NETWORKS,
    PICK_END_PHASE,
    RISE_SECONDS,
    SETTLE_SECONDS,
    SIT_TOGGLE,
    TickSettings,
)
from waddler.board.skills import BUILT_IN_SKILLS, Skill, make_skill, resolve_skills
from waddler.board.toml_values import Table, Twist, get_field_types, pop_table, pop_values
from waddler.errors import UsageError

__all__ = [
    "BUILT_IN_SKILLS",
    "INSTALLED_SET_MANIFEST",
    "MODES",
    "NETWORKS",
    "SIT_TOGGLE",
    "PickupSettings",
    "PolicySettings",
    "RobotdConfig",
    "SafetySettings",
    "Skill",
    "Twist",
    "format_toml_lines",
    "make_skill",
    "parse_robotd_layers",
    "read_robotd_config",
]

INSTALLED_SET_MANIFEST = "/opt/robot/policies/current/manifest.json"
"""On the robot: the manifest that gives the default skills, and the timing of the pick and the sit."""


@dataclass(frozen=True)
class PolicySettings:
    """The keys of `[policy]` that `TickSettings` does not hold. A disabled slot is None."""

    enabled: bool = True
    mode: str = "walk"
    walk: str | None = "velstand.onnx"
    stand: str | None = None
    sitstand: str | None = "alpha_sitstand.onnx"
    ground_pick: str | None = "alpha_ground_pick.onnx"
    standing_action_scale: float = 1.0
    standing_gain_ratio: float = 0.8
    ground_pick_period: float = 4.0
    ground_pick_action_scale: float = 1.0
    ground_pick_gain_ratio: float = 1.0
    roller_getup: bool = True
    """Whether roller mode has a default `stand` network, which it runs after a fall."""
    accel_vx: float = 0.0
    accel_vy: float = 0.0
    accel_vyaw: float = 0.0
    """Limits on the twist's rate of change, in m/s² and rad/s². 0 is no limit."""

    # The daemon derives these; they are not keys.
    getup_action_scale: float = 0.9
    """The `action_scale` key, or walk mode's default."""
    ground_pick_end_phase: float = PICK_END_PHASE
    sitstand_ramp_s: float = SETTLE_SECONDS
    sitstand_rise_s: float = RISE_SECONDS
    """These three come from the installed set."""

    @property
    def on_skates(self) -> bool:
        return self.mode == "roller"


@dataclass(frozen=True)
class SafetySettings:
    """`[safety]`. Keys that end in `_z` are values of projected gravity's z, which is -1 upright."""

    deadman_ms: int = 500
    fall_gravity_z: float = -0.5
    fall_debounce_ms: int = 200
    battery_empty_shutdown: bool = True
    gain_limp: int = 50
    limp_fall: bool = True
    limp_fall_tilt_z: float = -0.9
    limp_fall_predict_z: float = -0.5
    limp_fall_lookahead_ms: int = 300
    limp_fall_debounce_ms: int = 60
    limp_fall_arm_ms: int = 200
    """Time upright before limp-fall can fire, and before the stand-up watchdog counts the robot as up."""
    limp_fall_still_rate: float = 1.0
    limp_fall_still_ms: int = 200
    limp_fall_max_ms: int = 1500
    limp_fall_pose_ms: int = 600
    limp_fall_pose_gain: int = 160
    limp_fall_standup_ms: int = 3000
    limp_fall_standup_retries: int = 3
    """0 disables the stand-up watchdog, and with it roller mode's get-up."""
    limp_fall_standup_resume_ms: int = 1000


@dataclass(frozen=True)
class PickupSettings:
    """`[pickup]`: the classifier that pauses the policy while the robot is held."""

    enabled: bool = True
    model: str | None = "/opt/robot/daemon/current/models/pickup_detector.onnx"
    """The classifier's path on the robot."""
    pause_threshold: float = 0.8
    resume_threshold: float = 0.35
    roller: bool = True
    """Whether it also runs in roller mode."""


@dataclass(frozen=True)
class RobotdConfig:
    """Everything in `robotd.toml` that changes what a tick does."""

    tick: TickSettings = field(default_factory=TickSettings)
    policy: PolicySettings = field(default_factory=PolicySettings)
    safety: SafetySettings = field(default_factory=SafetySettings)
    skills: tuple[Skill, ...] = BUILT_IN_SKILLS
    hz: int = CONTROL_HZ
    unknown_keys: tuple[str, ...] = ()
    """Dotted names of the keys that the board would report and ignore."""
    pickup: PickupSettings = field(default_factory=PickupSettings)
    explicit_keys: frozenset[str] = field(default=frozenset(), compare=False, repr=False)
    """The keys of `[policy]` that the file sets. They apply in both modes."""
    installed_set: Manifest | None = field(default=None, compare=False, repr=False)
    """None stands for the official set."""

    @property
    def slots(self) -> tuple[str, ...]:
        return (*NETWORKS, *(skill.name for skill in self.skills))

    @property
    def max_twist_step(self) -> Array | None:
        """The largest change of each twist component per tick, or None if none is limited."""
        limits = self.policy.accel_vx, self.policy.accel_vy, self.policy.accel_vyaw
        return np.array([limit / self.hz or math.inf for limit in limits]) if any(limits) else None

    def ticks(self, seconds: float) -> int:
        """The number of ticks after which `seconds` have passed."""
        return math.ceil(seconds * self.hz - 1e-9)

    def with_skill(self, skill: Skill) -> "RobotdConfig":
        """A copy in which `skill` is added, or replaces the skill of the same name."""
        skills = {other.name: other for other in self.skills} | {skill.name: skill}
        return replace(self, skills=tuple(skills.values()))


CONTROL_KEYS = ("cmd_alpha", "head_alpha")
"""The fields of `TickSettings` that are in `[control]`. The rest are in `[policy]`."""
_DERIVED_FIELDS = ("getup_action_scale", "ground_pick_end_phase", "sitstand_ramp_s", "sitstand_rise_s")
_ROLLER_DEFAULTS = {
    "walk": "roller.onnx",
    "ground_pick": "roller_crouch.onnx",
    "action_scale": 0.8,
    "ground_pick_period": 3.0,
    "ground_pick_action_scale": 0.8,
    "accel_vx": 1.0,
}
_OFFICIAL_ROLLER_PICK_PERIOD = 5.0

# Keys and sections that the daemon knows, and that do not affect the tick as Waddler models it.
_IGNORED_KEYS = {
    "board": "version",
    "bus": "port fast_sync_read battery_voltage_based_pwm_limit impact_guard impact_guard_v_min "
    "impact_guard_brake_ms impact_guard_decel impact_guard_i_hold_ma impact_guard_v_fast "
    "impact_guard_pwm_fast",
    "control": "publish_velocity_and_load",
    "pickup": "",
    "policy": "allow_community",
    "safety": "",
}
_IGNORED_SECTIONS = (
    "audio autonomous chorale detect duck_detector emotions follow head_imu idle imu_head laser map media "
    "netpad pad pad_axes pad_body pad_drive pad_head pad_imu_head_control pad_roller person_detector soccer "
    "theremin update_gate"
)


def read_robotd_config(path: str | Path, installed_set: Manifest | None = None) -> RobotdConfig:
    """The settings in a whole `robotd.toml` or a fragment. Absent keys take the board's defaults."""
    document = read_document(Path(path), "a robotd.toml", 1, parse_toml)
    try:
        return _parse_config(document, installed_set)
    except ValueError as error:
        raise UsageError(f"{path}: {error}") from error


def parse_robotd_layers(documents: Iterable[Table], installed_set: Manifest | None = None) -> RobotdConfig:
    """The settings in parsed files, each merged over those before it. Raises `ValueError`."""
    merged: Table = {}
    for document in copy.deepcopy(list(documents)):
        for name, value in document.items():
            both_tables = isinstance(value, dict) and isinstance(merged.get(name), dict)
            merged[name] = merged[name] | value if both_tables else value
    return _parse_config(merged, installed_set)


def _parse_config(document: Table, installed_set: Manifest | None) -> RobotdConfig:
    """Removes each known key from `document`, so that the remaining keys are the unknown ones."""
    sections = {name: pop_table(document, name) for name in _IGNORED_KEYS}
    policy = sections["policy"]
    explicit_keys = frozenset(policy)
    if policy.get("mode", "walk") not in MODES:
        raise ValueError(f'policy.mode is {policy["mode"]!r}, expected "walk" or "roller"')

    tick_types = get_field_types(TickSettings, exclude=CONTROL_KEYS)
    control = pop_values(sections["control"], "control", dict.fromkeys(CONTROL_KEYS, float) | {"hz": int})
    hz = control.pop("hz", CONTROL_HZ)
    if not 1 <= hz <= 1000:
        raise ValueError(f"control.hz is {hz}, expected 1 to 1000")
    values = pop_values(policy, "policy", tick_types | get_field_types(PolicySettings, _DERIVED_FIELDS))
    if "action_scale" in values:
        values["getup_action_scale"] = values["action_scale"]
    values = _get_mode_defaults(values, installed_set) | values
    tick = TickSettings(**control, **{key: values.pop(key) for key in tick_types if key in values})
    settings = PolicySettings(**values)
    if settings.walk is None:
        raise ValueError('policy.walk is "none", but the walk slot cannot be disabled: give a file')

    safety = SafetySettings(**pop_values(sections["safety"], "safety", get_field_types(SafetySettings)))
    pickup = PickupSettings(**pop_values(sections["pickup"], "pickup", get_field_types(PickupSettings)))
    if not 0 < pickup.resume_threshold < pickup.pause_threshold < 1:
        raise ValueError(
            f"pickup.resume_threshold is {pickup.resume_threshold:g} and pickup.pause_threshold "
            f"{pickup.pause_threshold:g}, expected 0 < resume_threshold < pause_threshold < 1"
        )

    unknown_keys = [name for name in document if name not in _IGNORED_SECTIONS.split()]
    skills = resolve_skills(policy, installed_set, unknown_keys)
    for name, table in sections.items():
        unknown_keys += [f"{name}.{key}" for key in table if key not in _IGNORED_KEYS[name].split()]
    return RobotdConfig(
        tick,
        settings,
        safety,
        skills,
        hz,
        tuple(sorted(set(unknown_keys))),
        pickup,
        explicit_keys,
        installed_set,
    )


def _get_mode_defaults(values: Table, installed_set: Manifest | None) -> Table:
    """The defaults that depend on the mode in `values` or on the installed set."""
    mode = values.get("mode", "walk")
    defaults: dict[str, Any] = {}
    if mode == "roller":
        defaults |= _ROLLER_DEFAULTS
        if values.get("roller_getup", True):
            defaults["stand"] = "roller_stand_up.onnx"
        if installed_set is None:
            defaults["ground_pick_period"] = _OFFICIAL_ROLLER_PICK_PERIOD
    # The first matching entry takes precedence.
    timing: dict[str, dict[str, Any]] = {}
    for entry in installed_set.list_entries() if installed_set else ():
        is_pick = entry.get("kind") == "episodic" and (entry.get("command.period_s") or 0) > 0
        if is_pick and (entry.get("mode") or "walk") == mode:
            pick = {
                "ground_pick_period": entry.get("command.period_s"),
                "ground_pick_end_phase": entry.get("command.end_phase"),
                "ground_pick_action_scale": entry.get("action_scale"),
            }
            timing.setdefault("ground_pick", pick)
        elif entry.get("kind") == "scripted" and entry.encoding == "posture_flag":
            sit = {"sitstand_ramp_s": entry.get("ramp_s"), "sitstand_rise_s": entry.get("unwind_s")}
            timing.setdefault("sitstand", sit)
    for fields in timing.values():
        defaults |= {key: float(value) for key, value in fields.items() if value is not None}
    return defaults


def format_toml_lines(values: Mapping[str, float | bool]) -> str:
    """The lines of `robotd.toml` that set these fields of `TickSettings`."""
    sections: dict[str, list[str]] = {}
    for key, value in values.items():
        section = "[control]" if key in CONTROL_KEYS else "[policy]"
        sections.setdefault(section, [section]).append(f"{key} = {str(value).lower()}")
    return "\n".join(line for lines in sections.values() for line in lines)
