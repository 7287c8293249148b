"""The one table of config keys that earlier formats stored, and their conversion to the current format."""

from collections.abc import Iterator, Mapping
from typing import Any

from waddler.errors import UsageError

FORMAT = 2

RENAMED_KEYS = {
    "judge_every": "eval_interval_steps",
    "save_every": "save_interval_s",
    "substeps": "decimation",
    "variation": "randomization",
    "variation.volts": "randomization.battery_voltage",
    "variation.sag": "randomization.voltage_drop_per_torque",
    "variation.jitter_share": "randomization.jitter_probability",
    "variation.ballast_share": "randomization.ballast_probability",
    "variation.metal_share": "randomization.metal_gear_probability",
    "variation.speed_lag_share": "randomization.velocity_lag_probability",
    "variation.centre_of_mass": "randomization.center_of_mass",
    "walk.ease_in": "walk.curriculum_steps",
    "walk.rises_with": "walk.recovery_policy",
    "network.gets_up": "network.use_recovery_policy",
    "network.exploration": "network.init_action_std",
    "ppo.robots": "ppo.num_envs",
    "ppo.settle": "ppo.schedule_steps",
    "ppo.stretch": "ppo.schedule_scale_exponent",
    "ppo.horizon": "ppo.num_steps_per_env",
    "ppo.widest": "ppo.max_action_std",
    "ppo.epochs": "ppo.num_epochs",
    "ppo.minibatches": "ppo.num_minibatches",
    "ppo.skip_surprises": "ppo.mask_disturbance_steps",
    "ppo.levelling": "ppo.advantage_scale_exponent",
    "ppo.clip": "ppo.clip_range",
    "ppo.entropy": "ppo.entropy_coef",
    "ppo.guessing": "ppo.estimator_loss_coef",
    "ppo.optimiser": "ppo.optimizer",
    "ppo.averaging": "ppo.ema_fraction",
    "adapt": "fine_tune",
    "adapt.settled": "fine_tune.schedule_start_fraction",
    "adapt.exploration": "fine_tune.init_action_std",
    "adapt.averaging": "fine_tune.ema_fraction",
    "adapt.ease_in": "fine_tune.curriculum_steps",
    "adapt.critic_steps": "fine_tune.critic_warmup_steps",
    "commands.look": "commands.head_range",
    "walk.limits.look": "walk.limits.head_range",
    "walk.sheltered_share": "walk.low_disturbance_fraction",
    "walk.standing_share": "walk.standing_probability",
    "walk.reversal_share": "walk.reversal_probability",
    "walk.rewards.keeping_up": "walk.rewards.track_lin_vel_instant",
    "walk.rewards.speed": "walk.rewards.track_lin_vel",
    "walk.rewards.turn": "walk.rewards.track_ang_vel",
    "walk.rewards.precision": "walk.rewards.track_vel_filtered",
    "walk.rewards.rest": "walk.rewards.stand_contact",
    "walk.rewards.poise": "walk.rewards.com_over_feet",
}
"""Dotted keys of format 1 and their current names. A renamed section applies to every key below it."""

NEGATED_KEYS = {
    "walk.rewards.slip": "walk.rewards.feet_slip",
    "walk.rewards.high_step": "walk.rewards.feet_too_high",
    "walk.rewards.low_step": "walk.rewards.feet_too_low",
    "walk.rewards.lean": "walk.rewards.trunk_tilt",
    "walk.rewards.fidget": "walk.rewards.stand_foot_lift",
    "walk.rewards.crouch": "walk.rewards.base_height",
    "walk.rewards.hurry": "walk.rewards.short_stance",
    "walk.rewards.flight": "walk.rewards.flight_phase",
    "walk.rewards.dawdle": "walk.rewards.long_stance",
    "walk.rewards.bounce": "walk.rewards.lin_vel_z",
    "walk.rewards.tipping": "walk.rewards.predicted_pitch",
    "walk.rewards.jerk": "walk.rewards.action_rate",
    "walk.rewards.torque": "walk.rewards.joint_torques",
    "walk.rewards.stops": "walk.rewards.joint_pos_limits",
    "walk.rewards.rocking": "walk.rewards.ang_vel_xy",
    "walk.rewards.fall": "walk.rewards.termination",
}
"""Penalties, whose weights were positive in format 1, and their current names."""

WRAPPER_KEYS = (
    "network.reflexes",
    "commands.limit",
    "commands.skating",
    "commands.reverses",
    "commands.tumbles",
)
"""The booleans of format 1 that selected `network.wrapper`."""

ALWAYS_STORED_KEYS = {"task", "seed", "threads", "minutes", "judge_every", "robot.gears", "ppo.robots"}
"""A document with all of these is a complete config that Waddler wrote, of whichever release."""
IMPLIED_VALUES: dict[str, Any] = {"robot.generation": "prototype"}
"""What a complete config of format 1 means for keys that it did not have, where the default now differs."""

_SKILL_TASKS = (
    *("standup", "sitstand", "ground_pick", "kick_left", "kick_right", "roulade"),
    *("rollers", "swizzle", "roller_slope", "roller_standup", "roller_crouch", "spin"),
)


def get_current_key(key: str) -> str:
    """The current name of a dotted key of format 1."""
    if key in WRAPPER_KEYS:
        return "network.wrapper"
    if current_key := RENAMED_KEYS.get(key, NEGATED_KEYS.get(key)):
        return current_key
    section, _, name = key.rpartition(".")
    return f"{get_current_key(section)}.{name}" if section else key


def describe_replacement(key: str, as_flag: bool = False) -> str:
    """What replaces a key of format 1, for an error message. Empty if `key` is not one."""
    old_sections = {current: old for old, current in RENAMED_KEYS.items()}
    section, separator, name = key.partition(".")
    key = old_sections.get(section, section) + separator + name if separator else key
    if (current_key := get_current_key(key)) in (key, section + separator + name):
        return ""
    shown = f"--{current_key.replace('_', '-')}" if as_flag else repr(current_key)
    return f"{shown}, with a negative value" if key in NEGATED_KEYS else shown


def is_complete_document(document: Mapping[str, Any]) -> bool:
    """Whether Waddler wrote the document, so that it has every key of its format."""
    return {"format", "task", "robot", "board", "network", "ppo", "manifest"} <= document.keys()


def migrate_document(document: Mapping[str, Any], base_wrapper: str = "walk") -> dict[str, Any]:
    """A parsed document of format 1 with the current keys. It applies to a config with `base_wrapper`."""
    values = dict(iterate_leaves(document))
    if switches := {key: values.pop(key) for key in WRAPPER_KEYS if key in values}:
        values["network.wrapper"] = _select_wrapper(switches, base_wrapper)
        if switches.get("commands.reverses"):
            values["commands.acceleration"] = (0.4, 1000.0, 0.4)
    if switches and values.keys() >= ALWAYS_STORED_KEYS:
        unread_sections = _list_unread_sections(values)
        values = IMPLIED_VALUES | {
            k: value for k, value in values.items() if not k.startswith(unread_sections)
        }
    migrated: dict[str, Any] = {}
    for key, value in values.items():
        is_negated = key in NEGATED_KEYS and type(value) in (int, float)
        _set_leaf(migrated, get_current_key(key), -value if is_negated else value)
    return migrated


def unflatten(values: Mapping[str, Any]) -> dict[str, Any]:
    """A nested mapping of values that are given by dotted keys."""
    table: dict[str, Any] = {}
    for key, value in values.items():
        _set_leaf(table, key, value)
    return table


def iterate_leaves(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """The dotted key and the value of everything in a nested mapping that is not itself a mapping."""
    for name, value in table.items():
        if isinstance(value, Mapping):
            yield from iterate_leaves(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value


def _set_leaf(table: dict[str, Any], key: str, value: Any) -> None:
    *sections, name = key.split(".")
    for section in sections:
        if not isinstance(table := table.setdefault(section, {}), dict):
            raise UsageError(f"{section} is {table!r}, expected a table that holds {key}")
    if name in table:
        raise UsageError(f"{key} is set twice, under its current and its former name. Remove one.")
    table[name] = value


def _select_wrapper(switches: Mapping[str, Any], base_wrapper: str) -> str:
    for key, value in switches.items():
        if not isinstance(value, bool):
            raise UsageError(f"{key} is {value!r}, expected true or false")
    if switches.get("network.reflexes", base_wrapper == "walk"):
        return "walk"
    if not switches.get("commands.limit", base_wrapper not in ("walk", "none")):
        return "none"
    if switches.get("commands.skating", base_wrapper.endswith("skating")):
        is_reversible = switches.get("commands.reverses", base_wrapper == "reversible_skating")
        return "reversible_skating" if is_reversible else "skating"
    return "tumbling_skill" if switches.get("commands.tumbles", base_wrapper == "tumbling_skill") else "skill"


def _list_unread_sections(values: Mapping[str, Any]) -> tuple[str, ...]:
    """Format 1 stored every section for every task. These are the prefixes of those that had no effect."""
    if values.get("task") in _SKILL_TASKS:
        return ("walk.rewards.",) if values["network.wrapper"] == "walk" else ("walk.",)
    unread_commands = ("commands.",) if values["network.wrapper"] in ("walk", "none") else ()
    return (*unread_commands, "walk.rewards.") if values.get("walk.recipe") == "official" else unread_commands
