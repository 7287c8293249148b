"""A config section whose keys the task defines."""

from typing import Any


class TaskTable(dict[str, Any]):
    """Plain values, so that a config opens without its task's code. Treat it as immutable.

    A key that is absent has the task's default. `waddler.envs.tasks.resolve_task_config` checks the values
    against the task's dataclass, and adds the absent ones.
    """

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self))
