"""The JSON form of a skill, as in `robot.setSkill`'s params and `robot.skills`' result."""

from dataclasses import replace

from waddler.board.robotd import Skill
from waddler.robot.links.json_lines import Json

SKILL_PARAMS = {
    "name": "string",
    "path": "string",
    "duration": "number",
    "command": "triple",
    "unwind": "triple",
    "unwind_s": "number",
    "chain": "boolean",
    "action_scale": "number",
    "gain_ratio": "number",
    "entry_pose": "string",
}
"""The type of each key that describes a skill. Each is also a field of `Skill`."""


def encode_skill(skill: Skill, omit_default_pose: bool = False) -> Json:
    """Fields that are None are omitted."""
    values = {key: getattr(skill, key) for key in SKILL_PARAMS}
    if omit_default_pose and skill.entry_pose == "standing":
        del values["entry_pose"]
    return {
        key: list(value) if isinstance(value, tuple) else value
        for key, value in values.items()
        if value is not None
    }


def decode_skill(params: Json, base: Skill) -> Skill:
    """`base`, with the fields that `params` sets."""
    values = {key: params[key] for key in SKILL_PARAMS if params.get(key) is not None}
    fields: Json = {key: tuple(value) if isinstance(value, list) else value for key, value in values.items()}
    return replace(base, **fields)
