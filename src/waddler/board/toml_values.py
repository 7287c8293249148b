"""Typed extraction of the values in a parsed `robotd.toml`. Errors are `ValueError`s that name the key."""

import reprlib
from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from waddler.board.reading import is_number, is_twist

Twist = tuple[float, float, float]
Table = dict[str, Any]


def get_field_types(settings_class: Any, exclude: tuple[str, ...] = ()) -> dict[str, Any]:
    return {field.name: field.type for field in fields(settings_class) if field.name not in exclude}


def pop_table(parent: Table, name: str) -> Table:
    table = parent.pop(name, {})
    if not isinstance(table, dict):
        raise ValueError(f"{name} is {reprlib.repr(table)}, expected a table such as [{name}]")
    return table


def pop_values(table: Table, section: str, types: Mapping[str, Any]) -> Table:
    """Remove the keys of `types` from `table`, and return their validated values."""
    return {key: _convert(f"{section}.{key}", table.pop(key), types[key]) for key in types if key in table}


def _convert(key: str, value: Any, value_type: Any) -> Any:
    """A path of `"none"` becomes None. The suffix of `key` determines a number's range."""

    def require(condition: bool, expected: str) -> None:
        if not condition:
            raise ValueError(f"{key} is {reprlib.repr(value)}, expected {expected}")

    if value_type is bool:
        require(isinstance(value, bool), "true or false, without quotes")
        return value
    if value_type in (str, str | None):
        require(isinstance(value, str), "a string, in quotes")
        return None if value_type is not str and value.lower() == "none" else value
    if value_type is int:
        require(type(value) is int and 0 <= value < 2**63, "an integer, 0 or more")
        require(value < 2**16 or "gain" not in key, "a gain below 65536")
        return value
    if value_type in (Twist, Twist | None):
        require(is_twist(value), "three numbers")
        return tuple(map(float, value))
    require(is_number(value), "a finite number, without quotes")
    require(value >= 0 or key.endswith("_z"), "0 or more")
    require(value > 0 or not key.endswith(("_period", "_voltage", ".duration")), "more than 0")
    require(value <= 1 or not key.endswith(("_alpha", "_lowpass")), "a fraction from 0 to 1")
    return float(value)
