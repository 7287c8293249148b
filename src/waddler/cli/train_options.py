"""Parsing the arguments of `waddler train`. Every key of the task's config is a flag."""

import difflib
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import dataclass, field, make_dataclass, replace
from pathlib import Path
from types import GenericAlias
from typing import Annotated, Any

import tyro

from waddler.board.modes import switch_mode
from waddler.board.robotd import read_robotd_config
from waddler.cli.parser import Parser
from waddler.cli.robot_flags import read_robot_profile
from waddler.cli.train_help import format_short_help
from waddler.configs import Config, WalkConfig
from waddler.configs.document import flattened, merge_document, read_config, read_run_config, validate
from waddler.configs.fields import find_changes, is_schedule, to_mapping
from waddler.configs.migration import describe_replacement, unflatten
from waddler.configs.presets import PRESETS
from waddler.errors import UsageError, escape_control_characters, make_unknown_name_error

FULL_HELP_FLAG = "--help-all"
COMMON_NAMES = {
    "lr": "ppo.learning_rate",
    "learning_rate": "ppo.learning_rate",
    "envs": "ppo.num_envs",
    "n_envs": "ppo.num_envs",
    "n_steps": "ppo.num_steps_per_env",
    "num_steps": "ppo.num_steps_per_env",
    "batch_size": "ppo.num_minibatches",
    "num_learning_epochs": "ppo.num_epochs",
    "ent_coef": "ppo.entropy_coef",
    "desired_kl": "ppo.target_kl",
    "total_timesteps": "steps",
    "max_iterations": "steps",
    "log_dir": "out",
    "checkpoint": "init_from",
    "gpu": "device",
}
"""The names that other trainers give to a flag, and the nearest key here."""
_TOP_LEVEL = tyro.conf.arg(name="")


@dataclass(frozen=True)
class Options:
    """The options that are not part of the config."""

    out: Path | None = None
    """A new run directory. By default, a dated one under runs/."""
    resume: Path | None = None
    """A run to continue exactly where it stopped. Only its budgets, threads and device may change."""
    preset: str | None = None
    """A named set of changes to the defaults."""
    config: Path | None = None
    """A TOML file, which overrides the defaults and the preset. Flags override it."""
    robot_profile: Path | None = None
    """A TOML file whose [robot] table replaces the config's."""
    model: str | None = None
    """Short for --robot.model."""
    robotd_config: Path | None = None
    """A robotd.toml, whose tick settings and control rate override the config file's."""
    seeds: tuple[int, ...] = ()
    """Train with each of these in turn, into OUT/seed-N, and tabulate the runs."""


def parse(argv: Sequence[str]) -> tuple[Config, Options]:
    task_name = argv[0] if argv and not argv[0].startswith("-") else None
    flags = list(argv if task_name is None else argv[1:])
    sources = _parse_sources(flags)
    base = _build_base_config(task_name or sources.task, sources)
    if sources.help and not sources.help_all:
        print(format_short_help(base))
        raise SystemExit(0)

    from waddler.envs.tasks import resolve_task_config

    defaults = _build_flag_defaults(resolve_task_config(base), for_display=sources.help_all)
    config_type: Any = Annotated[type(defaults), _TOP_LEVEL]
    flags_type: Any = GenericAlias(tuple, (config_type, Annotated[Options, _TOP_LEVEL]))
    (parsed, options), unknown_arguments = tyro.cli(
        flags_type,
        default=(defaults, Options()),
        prog="waddler train [TASK]",
        description=Config.__doc__,
        args=["--help"] if sources.help_all else _expand_constant_schedules(flags, base),
        return_unknown_args=True,
    )
    if unknown_arguments:
        raise _make_unknown_flag_error(unknown_arguments[0], base.task, _list_flag_keys(defaults))
    changes = find_changes(to_mapping(defaults), to_mapping(parsed)) | {"task": base.task}
    config = validate(resolve_task_config(merge_document(base, changes)))
    _check_options(options, config)
    return config, options


def _parse_sources(flags: Sequence[str]) -> Namespace:
    """The flags that determine which other flags exist, and their defaults."""
    parser = Parser("train", None, add_help=False)
    for flag in ("--task", "--preset", "--config", "--model", "--robotd-config"):
        parser.add_argument(flag)
    for flag in ("--resume", "--robot-profile"):
        parser.add_argument(flag, type=Path)
    parser.add_argument("--walk.recipe", dest="recipe")
    parser.add_argument("-h", "--help", action="store_true")
    parser.add_argument(FULL_HELP_FLAG, action="store_true")
    sources, _ = parser.parse_known_args(flags)
    if sources.preset is not None and sources.preset not in PRESETS:
        raise make_unknown_name_error("preset", sources.preset, PRESETS)
    return sources


def _build_base_config(task_argument: str | None, sources: Namespace) -> Config:
    """The task's defaults, or a resumed run's config; then the preset; then the files."""

    def apply_config_files(config: Config) -> Config:
        config = merge_document(config, PRESETS.get(sources.preset, {}))
        return config if sources.config is None else read_config(sources.config, config)

    saved = None if sources.resume is None else read_run_config(sources.resume)
    config = apply_config_files(saved or Config())
    if (task_argument or config.task) != Config.task:  # the walk's --help need not import torch
        from waddler.envs.tasks import config_for, find_task

        if task_argument is None:  # a task file runs only if the command line names it
            find_task(config.task)
        defaults = config_for(task_argument or config.task)
        config = replace(apply_config_files(saved or defaults), task=defaults.task)
    else:
        config = replace(config, task=Config.task)
    config = replace(config, defaults_task=config.task)

    if sources.robot_profile is not None:
        config = replace(config, robot=read_robot_profile(sources.robot_profile))
    changes = {} if sources.robotd_config is None else _read_board_settings(sources.robotd_config, config)
    changes |= {} if sources.model is None else {"robot": {"model": sources.model}}
    changes |= {} if sources.recipe is None else {"walk": {"recipe": sources.recipe}}
    return merge_document(config, changes)


def _read_board_settings(path: str, config: Config) -> dict[str, Any]:
    """The settings of a robotd.toml, in the mode that the policy runs in."""
    board = switch_mode(read_robotd_config(path), config.manifest.mode)
    if board.unknown_keys:
        note = f"Note: {path} has unknown keys, which are ignored: {', '.join(board.unknown_keys)}."
        print(escape_control_characters(note, keep_newlines=False))
    return {"board": to_mapping(board.tick), "control_hz": board.hz}


def _build_flag_defaults(base: Config, for_display: bool) -> Any:
    """`base` as an instance of a subclass of `Config` whose flags are the keys that its task reads."""
    from waddler.envs.tasks import get_task_class

    task = get_task_class(base)
    if for_display:
        text_values = {key: value for key, value in flattened(base).items() if isinstance(value, str)}
        escaped = {key: escape_control_characters(value) for key, value in text_values.items()}
        base = merge_document(base, unflatten(escaped))
    sections = task.load_sections(base)
    walk = _retype_fields(base.walk, WalkConfig, {"rewards": sections.get("walk.rewards")})
    read_sections = {*task.config_sections, *base.wrapper_sections}
    overrides = {
        "walk": walk if "walk" in read_sections else None,
        "commands": base.commands if "commands" in read_sections else None,
        "rewards": sections.get("rewards"),
        "env": sections.get("env"),
        "defaults_task": None,
    }
    return _retype_fields(base, Config, overrides)


def _retype_fields(section: Any, section_type: type, values: dict[str, Any]) -> Any:
    """A copy of a dataclass in which fields take `values` and their types. None removes a field's flags."""
    fields = [
        (name, Annotated[None, tyro.conf.Suppress], field(default=None, metadata={"is_key": False}))
        if value is None
        else (name, type(value), field(default=value))
        for name, value in values.items()
    ]
    namespace = {"__doc__": section_type.__doc__}
    subclass = make_dataclass(
        section_type.__name__, fields, bases=(section_type,), namespace=namespace, frozen=True
    )
    return subclass(**vars(section) | values)


def _expand_constant_schedules(flags: Sequence[str], config: Config) -> list[str]:
    """`flags` with a single number after a schedule's flag repeated as its final value."""
    schedule_keys = {key for key, value in flattened(config).items() if is_schedule(key, value)}
    expanded = []
    for index, argument in enumerate(flags):
        flag, separator, value = argument.partition("=")
        is_last_value = index + 1 == len(flags) or flags[index + 1].startswith("--")
        if is_last_value and separator and _to_key(flag) in schedule_keys:
            expanded += [flag, value, value]
        elif (
            is_last_value
            and index
            and _to_key(flags[index - 1]) in schedule_keys
            and not argument.startswith("--")
        ):
            expanded += [argument, argument]
        else:
            expanded.append(argument)
    return expanded


def _check_options(options: Options, config: Config) -> None:
    if options.resume and options.out and options.out.resolve() != options.resume.resolve():
        raise UsageError("--resume continues in the run's own directory. Remove --out, or use --init-from.")
    if options.seeds and (options.resume or len(set(options.seeds)) < len(options.seeds)):
        raise UsageError("--seeds takes different seeds, for new runs. Resume each by its own directory.")
    for seed in options.seeds:
        validate(replace(config, seed=seed))


def _list_flag_keys(defaults: Any) -> list[str]:
    return [*vars(Options()), *flattened(defaults)]


def _to_key(flag: str) -> str:
    return flag.lstrip("-").replace("-", "_")


def _to_flag(key: str) -> str:
    return f"--{key.replace('_', '-')}"


def _make_unknown_flag_error(argument: str, task_name: str, keys: list[str]) -> UsageError:
    if not argument.startswith("-"):
        return UsageError(
            f"{argument!r} belongs to no flag. The task comes first: waddler train TASK --flag VALUE"
        )
    flag = argument.partition("=")[0]
    section, separator, name = _to_key(flag).rpartition(".")
    name = name.removeprefix("no_")
    key = section + separator + name
    listing = f"`waddler train {task_name} {FULL_HELP_FLAG}` lists the flags."
    if section.split(".")[0] in ("walk", "commands") and not any(x.startswith(f"{section}.") for x in keys):
        return UsageError(f"the task {task_name} does not read {flag}. {listing}")
    if replacement := describe_replacement(key, as_flag=True):
        return UsageError(f"the flag {flag} is now {replacement}. {listing}")
    suggestion = _find_closest_key(key, keys)
    hint = f" Did you mean {_to_flag(suggestion)!r}?" if suggestion else ""
    return UsageError(f"unknown flag {flag!r}.{hint} {listing}")


def _find_closest_key(key: str, keys: list[str]) -> str | None:
    """By the last part of the key where that is known or nearly right, and otherwise by all of it."""
    section, _, name = key.rpartition(".")
    siblings = [x for x in keys if x.rpartition(".")[0] == section]
    # Where several sections have a name, the first one wins.
    by_name = {x.rpartition(".")[2]: x for x in reversed(keys)} | COMMON_NAMES
    by_name |= {x.rpartition(".")[2]: x for x in siblings}
    if matches := difflib.get_close_matches(name, by_name, n=1, cutoff=0.75):
        return by_name[matches[0]]
    return next(iter(difflib.get_close_matches(key, keys, n=1, cutoff=0.75)), None)
