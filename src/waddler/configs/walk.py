"""The section of the velocity-tracking tasks: command limits, gait, pushes and curriculum."""

from dataclasses import dataclass, field
from typing import Annotated, Literal

from waddler.configs.bounds import Fraction, Span, Steps, Within
from waddler.configs.table import TaskTable

Speed = Annotated[float, Within(0.01, 5)]
Seconds = Annotated[float, Within(0.1, 1000)]
DEFAULT_HEAD_RANGE = (0.3, 0.3, 0.9, 0.25)
FULL_HEAD_RANGE = (1.1, 1.1, 1.4, 0.31)
"""The head range of the official recipe, rad."""


@dataclass(frozen=True)
class CommandLimits:
    """The range of training commands, to which the exported graph limits any command.

    The trials follow a speed limit that is beyond their own range, or more than 20 % short of it.
    """

    forward: Speed = 0.34
    """Forward speed, m/s. Above the default, the gait develops a flight phase."""
    backward: Speed = 0.26
    """Backward speed, m/s. Near 0.3 the gait hops."""
    sideways: Speed = 0.2
    """Lateral speed, m/s."""
    turn: Speed = 1.0
    """Yaw rate, rad/s."""
    acceleration: Annotated[tuple[float, float, float], Within(0.05, 1000)] = (0.38, 0.33, 2.2)
    """Slew limits: forward and lateral in m/s², yaw in rad/s². A step change of the command causes falls."""
    head_range: Annotated[tuple[float, float, float, float], Within(0.01, 3)] = DEFAULT_HEAD_RANGE
    """Neck pitch, head pitch, head yaw and head roll, rad to each side of HOME."""

    @property
    def fastest(self) -> tuple[float, float, float]:
        """The largest magnitude of each axis of the twist."""
        return max(self.forward, self.backward), self.sideways, self.turn


@dataclass(frozen=True)
class Gait:
    """The target gait. Each field changes both the reward and the limits of the trials."""

    height: Annotated[Span, Within(0.08, 0.13)] = (0.107, 0.119)
    """Trunk height, m. The trials allow 7 mm less and, for a custom gait, 7 mm more."""
    lift: Annotated[float, Within(0.004, 0.04)] = 0.015
    """Clearance of the swing foot, m. The trials require two thirds of it."""
    cadence: Annotated[float, Within(1.5, 6)] = 3.125
    """Steps a second per foot. The trials allow 28 % more or, for a custom value, 28 % fewer."""


@dataclass(frozen=True)
class WalkConfig:
    """The velocity-tracking tasks."""

    recipe: Literal["waddler", "flagship", "official"] = "waddler"
    """The set of commands, pushes and rewards. `official` has its own pushes and curricula."""
    thorough: bool = False
    """Evaluate the run on the extended spec: tighter errors, stronger pushes and wider randomization."""
    recovery_policy: str = ""
    """For `velstand`: a trained `standup` run or policy to use instead of training one."""
    gait: Gait = field(default_factory=Gait)
    limits: CommandLimits = field(default_factory=CommandLimits)
    rewards: TaskTable = field(default_factory=TaskTable)
    push: Annotated[float, Within(0, 3)] = 0.36
    """Largest velocity change of a push in training, m/s."""
    push_interval: Seconds = 1.0
    """Mean time between pushes, s."""
    low_disturbance_fraction: Fraction = 0.5
    """Fraction of environments with weak pushes only. They train tracking, and the others recovery."""
    command_interval: Seconds = 2.2
    """Mean time between command resamples, s."""
    standing_probability: Fraction = 0.3
    """Probability that a new twist command is exactly zero."""
    reversal_probability: Fraction = 0.25
    """Probability that a new command moves every axis to its opposite limit."""
    curriculum_steps: Steps = 700_000
    """Environment steps over which pushes, reversals, head commands and most penalties reach full size."""
