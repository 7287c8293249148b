"""Merging nested mappings into config dataclasses, with each value checked against its field."""

from collections.abc import Mapping
from dataclasses import Field, fields, is_dataclass, replace
from functools import cache
from typing import Annotated, Any, Literal, TypeVar, get_args, get_origin, get_type_hints

from waddler.board.reading import is_number
from waddler.configs.bounds import ORDERED, Within
from waddler.configs.migration import describe_replacement
from waddler.configs.table import TaskTable
from waddler.errors import UsageError, make_unknown_name_error

T = TypeVar("T")

MAX_LIST_LENGTH = 8
# The board's settings are defined below this package, so their bounds are kept here.
_BOARD_BOUNDS = {
    "board.action_scale": Within(0.05, 2),
    "board.legs_lowpass": Within(0.01, 1),
    "board.head_lowpass": Within(0.01, 1),
    "board.cmd_alpha": Within(0.01, 1),
    "board.head_alpha": Within(0.01, 1),
    "board.nominal_voltage": Within(5, 10),
    "board.gain": Within(1, 2000),
}


def get_key_fields(section: Any) -> dict[str, Field]:
    """The fields of a config dataclass that are TOML keys, by name."""
    return {field.name: field for field in fields(section) if field.metadata.get("is_key", True)}


def to_mapping(section: Any) -> dict[str, Any]:
    """A config dataclass as nested dicts. An empty `TaskTable` is left out."""
    mapping = {}
    for name in get_key_fields(section):
        value = getattr(section, name)
        if is_dataclass(value):
            mapping[name] = to_mapping(value)
        elif not isinstance(value, TaskTable):
            mapping[name] = value
        elif value:
            mapping[name] = dict(value)
    return mapping


def find_changes(original: Mapping[str, Any], changed: Mapping[str, Any]) -> dict[str, Any]:
    """The values of the nested mapping `changed` that differ from those of `original`."""
    return {
        name: find_changes(original.get(name, {}), value) if isinstance(value, Mapping) else value
        for name, value in changed.items()
        if name not in original or value != original[name]
    }


def is_schedule(key: str, value: Any) -> bool:
    """Whether the field `key` holds the initial and final value of a schedule, as `value` does."""
    return key.startswith("ppo.") and isinstance(value, tuple) and len(value) == 2


def merge_section(base: T, values: Mapping[str, Any], prefix: str = "") -> T:
    """The dataclass `base` with `values`. `prefix` is its dotted key, for error messages."""
    section_type: Any = type(base)
    key_fields = get_key_fields(base)
    types = _get_field_types(section_type)
    changes = {}
    for name, value in values.items():
        key = f"{prefix}{name}"
        if name not in key_fields:
            if replacement := describe_replacement(key):
                raise UsageError(f"the config key {key!r} is now {replacement}.")
            raise make_unknown_name_error("config key", key, (prefix + valid for valid in key_fields))
        current = getattr(base, name)
        if not is_dataclass(current) and types[name] is not TaskTable:
            if is_number(value) and is_schedule(key, key_fields[name].default):
                value = (value, value)
            bounds = key_fields[name].metadata.get("bounds", _BOARD_BOUNDS.get(key))
            changes[name] = _check_value(key, value, types[name], bounds)
        elif not isinstance(value, Mapping):
            raise UsageError(f"{key} is {value!r}, expected a table such as [{key}]")
        elif types[name] is TaskTable:
            changes[name] = _merge_table(current, value)
        else:
            changes[name] = merge_section(current, value, f"{key}.")
    return replace(base, **changes)  # type: ignore[type-var]


@cache
def _get_field_types(section_type: type) -> dict[str, Any]:
    return get_type_hints(section_type, include_extras=True)


def _merge_table(table: Mapping[str, Any], values: Mapping[str, Any]) -> TaskTable:
    merged = TaskTable(table)
    for name, value in values.items():
        if isinstance(value, Mapping):
            merged[name] = _merge_table(merged[name] if isinstance(merged.get(name), dict) else {}, value)
        else:
            merged[name] = tuple(value) if isinstance(value, list) else value
    return merged


def _check_value(key: str, value: Any, field_type: Any, bounds: Within | None) -> Any:
    def require(condition: bool, expected: str) -> None:
        if not condition:
            raise UsageError(f"{key} is {value!r}, expected {expected}")

    is_ordered = False
    if get_origin(field_type) is Annotated:
        field_type, *marks = get_args(field_type)
        is_ordered = ORDERED in marks
        bounds = next((mark for mark in reversed(marks) if isinstance(mark, Within)), bounds)
    if get_origin(field_type) is Literal:
        if value not in get_args(field_type):
            raise make_unknown_name_error(key, str(value), map(str, get_args(field_type)))
    elif get_origin(field_type) is tuple:
        item_types = get_args(field_type)
        lengths = range(1, MAX_LIST_LENGTH + 1) if item_types[-1] is Ellipsis else [len(item_types)]
        if item_types[0] is str:
            lengths, expected = range(MAX_LIST_LENGTH**2), "a list of strings"
        elif len(lengths) > 1:
            expected = f"a list of {lengths[0]} to {lengths[-1]} numbers"
        else:
            expected = f"a list of {lengths[0]} numbers"
        require(isinstance(value, list | tuple) and len(value) in lengths, expected)
        items = tuple(_check_value(key, item, item_types[0], bounds) for item in value)
        require(not is_ordered or items[0] <= items[1], ORDERED)
        return items
    elif field_type in (bool, str):
        require(isinstance(value, field_type), "true or false" if field_type is bool else "text in quotes")
    else:
        expected = "a whole number" if field_type is int else "a number"
        require(is_number(value) and value == field_type(value), expected)
        if bounds:
            require(bounds.low <= value <= bounds.high, f"{expected} from {bounds.low} to {bounds.high}")
        return field_type(value)
    return value
