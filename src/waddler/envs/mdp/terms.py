"""Declaring reward terms as the fields of a task's config, and evaluating them."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from typing import Any

from torch import Tensor

from waddler.configs.bounds import Within
from waddler.envs.mdp.context import StepContext

RewardFunction = Callable[[Any], Tensor]
"""Maps a `StepContext` to one unweighted value per environment. It changes no state."""
WeightSchedule = Callable[[float], float]
"""Maps the task's `progress` to a factor on a weight."""

MAX_WEIGHT = 100_000


def reward_term(weight: float, function: RewardFunction, schedule: WeightSchedule | None = None) -> Any:
    """A field of a `RewardConfig`: the reward per second is `weight * schedule(progress) * function(step)`.

    A penalty has a negative weight. A config may change a weight or zero it, but not reverse its sign.
    """
    bounds = Within(-MAX_WEIGHT if weight <= 0 else 0, MAX_WEIGHT if weight >= 0 else 0)
    description = " ".join((inspect.getdoc(function) or "").split("\n\n")[0].split())
    metadata = {"function": function, "schedule": schedule, "bounds": bounds, "help": description}
    return field(default=float(weight), metadata=metadata)


def termination_penalty(weight: float, schedule: WeightSchedule | None = None) -> Any:
    """The field `termination` of a `RewardConfig`. The task's `total` applies it."""
    description = "1 on the tick of a fall. It is added after the other terms are summed."
    metadata = {"schedule": schedule, "bounds": Within(-MAX_WEIGHT, 0), "help": description}
    return field(default=float(weight), metadata=metadata)


@dataclass(frozen=True)
class RewardConfig:
    """The weights of the reward terms. A penalty has a negative weight."""

    def get_scheduled_weight(self, name: str, progress: float) -> float:
        schedule = self.__dataclass_fields__[name].metadata["schedule"]
        return getattr(self, name) * (schedule(progress) if schedule else 1.0)

    def compute_terms(self, step: StepContext) -> dict[str, Tensor]:
        """The weighted value of each term, by name."""
        progress = step.task.progress
        return {
            term.name: self.get_scheduled_weight(term.name, progress) * term.metadata["function"](step)
            for term in fields(self)
            if "function" in term.metadata
        }
