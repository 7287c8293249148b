"""The task registry: the built-in tasks, and those that the user has loaded from a file."""

from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium

from waddler.configs import Config, WalkConfig
from waddler.configs.document import merge_document
from waddler.configs.fields import find_changes, to_mapping
from waddler.configs.migration import iterate_leaves, unflatten
from waddler.envs.task import Task
from waddler.envs.task_file import read_task_file
from waddler.envs.tasks.flagship import Flagship
from waddler.envs.tasks.ground_pick import GroundPick
from waddler.envs.tasks.kick import KickLeft, KickRight
from waddler.envs.tasks.official import OfficialWalk
from waddler.envs.tasks.roller_crouch import RollerCrouch
from waddler.envs.tasks.roller_slope import RollerSlope
from waddler.envs.tasks.roller_standup import RollerStandUp
from waddler.envs.tasks.rollers import Rollers
from waddler.envs.tasks.roulade import Roulade
from waddler.envs.tasks.sitstand import SitStand
from waddler.envs.tasks.spin import Spin
from waddler.envs.tasks.standup import StandUp
from waddler.envs.tasks.swizzle import Swizzle
from waddler.envs.tasks.velstand import FlagshipVelStand, VelStand
from waddler.envs.tasks.walk import Walk
from waddler.envs.tasks.walk_rough import WalkRough
from waddler.envs.trial import Spec
from waddler.errors import UsageError, make_unknown_name_error


class Entry(NamedTuple):
    recipes: dict[str, type[Task]]
    """The classes that train it, by `walk.recipe`. The first is the default."""
    spec: Spec
    source: Path | None = None
    """The file of a user's task."""

    @property
    def task_class(self) -> type[Task]:
        return next(iter(self.recipes.values()))

    @property
    def is_gait(self) -> bool:
        """Whether the walk's trials evaluate it. A user's task is evaluated by its own `spec`."""
        return self.task_class.is_gait and not self.source


TASKS: dict[str, Entry] = {}


def add_task(name: str, task: type[Task], source: Path | None = None, **other_recipes: type[Task]) -> None:
    TASKS[name] = Entry({WalkConfig.recipe: task, **other_recipes}, task.spec, source)
    gymnasium.registry.pop(get_gymnasium_id(name), None)
    gymnasium.register(
        get_gymnasium_id(name),
        entry_point="waddler.envs.gym:GymEnv",
        vector_entry_point="waddler.envs.gym:GymVectorEnv",
        kwargs={"task": str(source or name)},
    )


def get_gymnasium_id(name: str) -> str:
    return f"waddler/{name.title().replace('_', '')}-v0"


def find_task(name: str) -> Entry:
    """This never runs a file, so it is safe on a name that a config or a policy gives."""
    if name not in TASKS:
        error = make_unknown_name_error("task", name, TASKS)
        raise UsageError(f"{error}. For a task of your own, name its file: --task FILE.py")
    return TASKS[name]


def load_task(task: str | Path) -> str:
    """The name of a task that the user requests. A Python file is run, and named after its stem."""
    path = Path(task)
    if path.suffix != ".py":
        find_task(str(task))
        return str(task)
    if path.stem in TASKS and not TASKS[path.stem].source:
        raise UsageError(f"{path.stem} is the name of a built-in task. Rename {path}.")
    add_task(path.stem, read_task_file(path), path.resolve())
    return path.stem


def get_task_class(config: Config) -> type[Task]:
    recipes = find_task(config.task).recipes
    if config.walk.recipe not in recipes:
        raise make_unknown_name_error(f"recipe for {config.task}", config.walk.recipe, recipes)
    return recipes[config.walk.recipe]


def config_for(task: str | Path) -> Config:
    """The default config of a task, given by name or as a file."""
    name = load_task(task)
    return replace(_build_default_config(TASKS[name].task_class), task=name, defaults_task=name)


def resolve_task_config(config: Config) -> Config:
    """`config` with its task's defaults, and with every value of the sections that the task defines."""
    entry = find_task(config.task)
    if config.defaults_task != config.task:
        original = _build_default_config(
            TASKS[config.defaults_task].task_class if config.defaults_task in TASKS else Task
        )
        changes = find_changes(to_mapping(original), to_mapping(config)) | {"task": config.task}
        config = replace(
            merge_document(_build_default_config(entry.task_class), changes), defaults_task=config.task
        )
    task = get_task_class(config)
    if entry.source and task.reward_section != "walk.rewards":  # format 1 stored these for every task
        config = replace(config, walk=replace(config.walk, rewards=WalkConfig().rewards))
    _check_sections_are_read(config, task, is_built_in=not entry.source)
    sections = {key: to_mapping(section) for key, section in task.load_sections(config).items()}
    return merge_document(config, unflatten(sections))


def _build_default_config(task: type[Task]) -> Config:
    """A built-in task's `default_config` is complete. A user's class applies its `defaults` to its bases'."""
    if "default_config" in vars(task):
        config = task.default_config
    else:
        *other_bases, last_base = (base for base in task.__bases__ if issubclass(base, Task))
        config = _build_default_config(last_base)
        for base in reversed(other_bases):
            shared_base = next(x for x in base.__mro__ if issubclass(last_base, x) and issubclass(x, Task))
            shared, own = (to_mapping(_build_default_config(x)) for x in (shared_base, base))
            config = merge_document(config, find_changes(shared, own))
    # A run directory stores its task file, so `defaults` may have the keys of any format.
    defaults: dict[str, Any] = vars(task).get("defaults", {})
    return merge_document(config, {"format": 1, **defaults}) if defaults else config


def _check_sections_are_read(config: Config, task: type[Task], is_built_in: bool) -> None:
    """Refuse a value that would have no effect. A user's task may read `walk` and `commands` itself."""
    read_sections = {*task.config_sections, *config.wrapper_sections} if is_built_in else {"walk", "commands"}
    unread_sections = {"walk", "commands", "walk.rewards", "rewards", "env"} - read_sections
    unread_prefixes = tuple(f"{key}." for key in unread_sections)
    own_prefixes = tuple(f"{key}." for key in task.get_section_types())
    for key, _ in iterate_leaves(find_changes(to_mapping(Config()), to_mapping(config))):
        if key.startswith(unread_prefixes) and not key.startswith(own_prefixes):
            raise UsageError(
                f"the task {config.task} does not read {key}. Remove it. Its reward weights are in "
                f"[{task.reward_section}], and `waddler train {config.task} --help-all` lists its keys."
            )


add_task("walk", Walk, flagship=Flagship, official=OfficialWalk)
add_task("velstand", VelStand, flagship=FlagshipVelStand)
add_task("standup", StandUp)
add_task("sitstand", SitStand)
add_task("ground_pick", GroundPick)
add_task("kick_left", KickLeft)
add_task("kick_right", KickRight)
add_task("walk_rough", WalkRough)
add_task("roulade", Roulade)
add_task("rollers", Rollers)
add_task("swizzle", Swizzle)
add_task("roller_slope", RollerSlope)
add_task("roller_standup", RollerStandUp)
add_task("roller_crouch", RollerCrouch)
add_task("spin", Spin)
