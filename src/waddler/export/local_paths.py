"""The config values that are local paths, and their removal from everything that is exported."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from waddler.configs import Config
from waddler.configs.document import flattened, merge_document

ROBOT_FILE_KEYS = ("robot.model",)
POLICY_KEYS = ("init_from", "walk.recovery_policy")
"""Their values are paths, or names of shipped policies."""


def get_path_values(config: Config) -> dict[str, str]:
    """The values that are set, by their dotted keys."""
    values = flattened(config)
    return {key: values[key] for key in (*ROBOT_FILE_KEYS, *POLICY_KEYS) if values.get(key)}


def map_path_values(config: Config, convert: Callable[[str, str], str]) -> Config:
    """`config` with each of `get_path_values` replaced by `convert(key, value)`."""
    for key, value in get_path_values(config).items():
        document: Any = convert(key, value)
        for name in reversed(key.split(".")):
            document = {name: document}
        config = merge_document(config, document)
    return config


def remove_local_paths(config: Config) -> Config:
    """`config` with each path reduced to its last component."""
    return map_path_values(config, _strip_directories)


def redact_local_paths(document: Any, config: Config) -> Any:
    """A JSON document with the paths of `config` reduced to their last components in all its strings."""
    if isinstance(document, dict):
        return {key: redact_local_paths(value, config) for key, value in document.items()}
    if isinstance(document, list | tuple):
        return [redact_local_paths(item, config) for item in document]
    if isinstance(document, str):
        for key, value in get_path_values(config).items():
            document = document.replace(value, _strip_directories(key, value))
    return document


def _strip_directories(key: str, value: str) -> str:
    if os.sep not in value and "/" not in value:
        return value
    # Without the prefix, a run directory named `walk` would read as the shipped policy.
    return ("./" if key in POLICY_KEYS else "") + Path(value).name
