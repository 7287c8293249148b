"""Running a user's Python file to find the task in it."""

import inspect
import re
import runpy
import traceback
from pathlib import Path

from waddler.envs.skill import Skill
from waddler.envs.task import Task
from waddler.envs.trial import Spec
from waddler.errors import UsageError

_OBSERVATION_TERMS = "`critic_observations`, whose terms carry their mirror and their estimated columns"
REPLACED_MEMBERS = {
    "hint_mirror": _OBSERVATION_TERMS,
    "guessable": _OBSERVATION_TERMS,
    "fall_cost": 'the weight `termination`, as in defaults = {"rewards": {"termination": -200}}',
    "fewest_robots": "`min_num_envs`",
    "midway_share": "`mid_motion_start_probability`",
    "variation": "`get_randomization`",
}
"""Members of the base classes that earlier versions read, and that would now be ignored."""


def read_task_file(path: Path) -> type[Task]:
    if not path.is_file():
        raise UsageError(f"the task {path} is not a file. Give a .py file, or a name from `waddler tasks`.")
    if not re.fullmatch(r"[A-Za-z][\w-]*", path.stem, re.ASCII):
        raise UsageError(f"a task is named after its file. Rename {path} with letters, digits and _ only.")
    module_name = f"waddler_task_{path.stem}"
    try:
        namespace = runpy.run_path(str(path), run_name=module_name)
    except Exception as error:  # The file can raise anything.
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        location = f"{path}, line {frames[-1].lineno}" if frames else path
        raise UsageError(f"{location}: {type(error).__name__}: {error}") from error
    classes = {
        value for value in namespace.values() if inspect.isclass(value) and value.__module__ == module_name
    }
    tasks = [x for x in classes if issubclass(x, Task) and isinstance(getattr(x, "spec", None), Spec)]
    if len(tasks) != 1:
        raise UsageError(
            f"{path} defines {len(tasks)} tasks, expected one subclass of BasicTask with a `spec`."
        )
    _check_task_class(tasks[0], f"{path}: {tasks[0].__name__}")
    return tasks[0]


def _check_task_class(task: type[Task], label: str) -> None:
    if missing := sorted(task.__abstractmethods__):
        raise UsageError(f"{label} must define {', '.join(missing)}.")
    base, hooks = (Skill, ("pay", "score")) if issubclass(task, Skill) else (Task, ("score",))
    if all(getattr(task, name) is getattr(base, name) for name in (*hooks, "reward_config")):
        raise UsageError(f"{label} must define {hooks[0]}, or a reward_config.")
    for name, replacement in REPLACED_MEMBERS.items():
        if hasattr(task, name) and not hasattr(Task, name):
            raise UsageError(f"{label} defines `{name}`, which is replaced by {replacement}.")
