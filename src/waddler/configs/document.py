"""Reading, writing and validating configs as TOML."""

from collections.abc import Mapping
from dataclasses import is_dataclass, replace
from pathlib import Path
from typing import Any

import tomli_w

from waddler.board.reading import parse_toml, read_document
from waddler.configs.fields import merge_section, to_mapping
from waddler.configs.migration import FORMAT, is_complete_document, iterate_leaves, migrate_document
from waddler.configs.resource_limits import check_resource_limits
from waddler.configs.run import Config
from waddler.errors import UsageError
from waddler.policies import CONFIG_FILE


def to_toml(config: Config) -> str:
    """Every value, apart from the sections that neither the task nor its wrapper reads."""
    document = to_mapping(config)
    for name in ("walk", "commands"):
        if name not in config.wrapper_sections and getattr(config, name) == getattr(Config(), name):
            del document[name]
    return tomli_w.dumps({"format": FORMAT, **document})


def from_toml(text: str) -> Config:
    return _merge_stored_document(Config(), parse_toml(text))


def read_config(path: str | Path, base: Config | None = None) -> Config:
    """`base`, or the defaults, with the values of a complete or partial TOML file."""
    document = read_document(Path(path), "a TOML config", 1, parse_toml)
    try:
        return _merge_stored_document(base or Config(), document)
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from None


def read_run_config(run: Path) -> Config:
    if not (run / CONFIG_FILE).is_file() or not (run / "checkpoints").is_dir():
        raise UsageError(
            f"{run} is not a run directory, which has {CONFIG_FILE} and checkpoints/. "
            "Give one that `waddler train` wrote, or start a new run with --out."
        )
    return read_config(run / CONFIG_FILE)


def flattened(section: Any) -> dict[str, Any]:
    """Every value of a config dataclass or of a nested mapping, by its dotted key."""
    return dict(iterate_leaves(to_mapping(section) if is_dataclass(section) else section))


def merge_document(base: Config, document: Mapping[str, Any]) -> Config:
    """`base` with the values of a nested mapping, each checked against its field."""
    values = dict(document)
    if (version := values.pop("format", FORMAT)) not in range(1, FORMAT + 1):
        raise UsageError(f"format is {version!r}, and this Waddler reads up to {FORMAT}. Upgrade Waddler.")
    if version < FORMAT:
        values = migrate_document(values, base.network.wrapper)
    config = merge_section(base, values)
    return replace(config, defaults_task=config.task) if is_complete_document(document) else config


def validate(config: Config) -> Config:
    """The same config, or a `UsageError` that names the first invalid value."""
    config = merge_section(config, to_mapping(config))
    check_resource_limits(config)
    return config


def _merge_stored_document(base: Config, document: Mapping[str, Any]) -> Config:
    """A handwritten file has no `format`, so it may have the keys of any. No key has changed its meaning."""
    return merge_document(base, {"format": 1, **document} if "format" not in document else document)
