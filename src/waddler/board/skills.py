"""Skill definitions, from `[[policy.skill]]` entries and from manifests."""

from dataclasses import dataclass, replace
from pathlib import PurePosixPath

from waddler.board.manifest import Manifest, parse_entry_pose
from waddler.board.reading import is_twist
from waddler.board.settings import NETWORKS, SIT_TOGGLE, SKILL_SLOTS
from waddler.board.toml_values import Table, Twist, get_field_types, pop_table, pop_values
from waddler.errors import UsageError

_PARAMS_TYPES = {"action_scale": float, "gain_ratio": float}


@dataclass(frozen=True)
class Skill:
    """One `[[policy.skill]]`: a network that runs for a fixed time on a constant command."""

    name: str
    duration: float
    """Seconds."""
    path: str | None = None
    command: Twist = (0.0, 0.0, 0.0)
    unwind: Twist = (0.0, 0.0, 0.0)
    """The command for the `unwind_s` seconds after `duration`."""
    unwind_s: float = 0.0
    chain: bool = False
    """Run again if requested again just before the end."""
    action_scale: float | None = None
    gain_ratio: float | None = None
    entry_pose: str = "standing"
    """`standing` or `seated`: the only pose that it starts from."""
    command_min: Twist | None = None
    command_max: Twist | None = None
    """The range in which a request may replace `command`. Without both bounds, none may."""

    def get_command_refusal(self, command: Twist) -> str | None:
        """Why a request may not run this skill on `command`, or None if it may."""
        if not is_twist(command):
            return f"command {list(command)} is not three finite numbers"
        if self.command_min is None or self.command_max is None:
            return "it declares no command range, so it takes no command: set command_min and command_max"
        for axis, value, low, high in zip("xyz", command, self.command_min, self.command_max, strict=True):
            if not low <= value <= high:
                limit = (
                    f"and must be exactly {low:g}"
                    if low == high
                    else f"outside the allowed {low:g} to {high:g}"
                )
                return f"command {axis} is {value:g}, {limit}"
        return None


BUILT_IN_SKILLS = (
    Skill("kick_left", 0.5, "ball_kick_left.onnx"),
    Skill("kick_right", 0.5, "ball_kick_right.onnx"),
    Skill("roulade", 1.0, "roulade.onnx", chain=True),
)
"""The timing of the three skill slots where the installed set gives none."""


def parse_skill(entry: Table, unknown_keys: list[str]) -> Skill:
    """Consume one `[[policy.skill]]` table, adding to `unknown_keys`. Raises `ValueError`."""
    params = pop_table(entry, "params")
    values = pop_values(entry, "policy.skill", get_field_types(Skill, exclude=tuple(_PARAMS_TYPES)))
    values |= pop_values(params, "policy.skill.params", _PARAMS_TYPES)
    unknown_keys += [f"policy.skill.{key}" for key in (*entry, *(f"params.{key}" for key in params))]
    name = values.get("name", "")
    if not name or name in (*NETWORKS, SIT_TOGGLE):
        raise ValueError(f"policy.skill.name is {name!r}: give each skill a name of its own")
    if "duration" not in values:
        raise ValueError(f"the skill {name!r} has no duration: add one, in seconds")
    values["entry_pose"] = parse_entry_pose(values.get("entry_pose"))
    return Skill(**{"path": f"{name}.onnx", **values})


def make_skill(
    manifest: Manifest, name: str, duration: float | None = None, path: str | None = None
) -> Skill:
    """The skill that `robotctl policy add` writes for `manifest`. `duration` replaces its `duration_s`."""
    if not name or name in (*NETWORKS, SIT_TOGGLE):
        raise UsageError(f"{name!r} cannot be a skill's name. Choose another, or use --slot.")
    if manifest.encoding != "constant":
        raise UsageError(
            f"a skill gets a constant command, and this policy needs {manifest.encoding!r}. Use --slot."
        )
    duration = manifest.get("duration_s") if duration is None else duration
    if duration is None or not duration > 0:
        raise UsageError("a skill needs a duration above 0, in its manifest's duration_s or from --hold S")
    entry = {
        "name": name,
        "path": path,
        "duration": duration,
        "chain": manifest.get("chain"),
        "unwind": manifest.get("command.idle"),
        "unwind_s": manifest.get("unwind_s"),
        "entry_pose": manifest.entry_pose,
    }
    if manifest.get("action_scale") is not None:
        entry["params"] = {"action_scale": manifest.get("action_scale")}
    try:
        return parse_skill({key: value for key, value in entry.items() if value is not None}, [])
    except ValueError as error:
        raise UsageError(f"{manifest.path} does not give a valid skill: {error}. Correct it.") from error


def resolve_skills(
    policy: Table, installed_set: Manifest | None, unknown_keys: list[str]
) -> tuple[Skill, ...]:
    """The built-in skills, replaced by name by those of `installed_set`, then by those of `[policy]`."""
    skills = {skill.name: skill for skill in BUILT_IN_SKILLS}
    for entry in installed_set.list_entries() if installed_set else ():
        file_name = str(entry.get("file"))
        name = entry.get("name") or PurePosixPath(file_name).stem
        is_skill = entry.get("kind") == "episodic" and entry.encoding == "constant"
        if is_skill and entry.get("duration_s") and name not in (*NETWORKS, SIT_TOGGLE):
            skills[name] = make_skill(entry, name, path=file_name)
    entries = policy.pop("skill", [])
    if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        raise ValueError("policy.skill is not a list of tables: start each skill with [[policy.skill]]")
    for table in entries:
        skill = parse_skill(table, unknown_keys)
        skills[skill.name] = skill
    for name, path in pop_values(policy, "policy", dict.fromkeys(SKILL_SLOTS, str | None)).items():
        skills[name] = replace(skills[name], path=path)
    return tuple(skill for skill in skills.values() if skill.path is not None)
