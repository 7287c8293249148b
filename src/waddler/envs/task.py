"""What a task gives the environment: initial states, commands, rewards, terminations and observations."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from operator import attrgetter
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import torch
from torch import Tensor

from waddler.board.joints import HOME
from waddler.board.layout import MOUTH_COMMAND
from waddler.board.observation import COMMANDS
from waddler.board.tick import Tick
from waddler.configs import Config, DomainRandomizationConfig
from waddler.configs.fields import merge_section
from waddler.envs.mdp.context import StepContext
from waddler.envs.mdp.observations import ObservationTerm
from waddler.envs.mdp.terminations import exceeds_tilt
from waddler.envs.mdp.terms import RewardConfig
from waddler.envs.trial import Spec
from waddler.errors import UsageError
from waddler.sim.simulation import Simulation
from waddler.sim.state import Motion

PAST_EVERY_CURRICULUM = 10**12
"""A step count at which every curriculum is complete."""


if TYPE_CHECKING:
    assignable_property = property
else:

    class assignable_property:
        """A property that an instance attribute shadows, since a user's task may have one of that name."""

        def __init__(self, getter: Callable[[Any], Any]) -> None:
            self._getter = getter

        def __get__(self, instance: Any, owner: type) -> Any:
            return self if instance is None else self._getter(instance)


class Prerequisite(NamedTuple):
    """A trained policy that a run embeds in its own."""

    task: str
    policy: str
    """The run or shipped policy to use. If it is empty, the run first trains `task`."""


class Task(ABC):
    """State has one row per environment and changes through masks, so that shapes never vary.

    On each tick the environment steps the physics, calls `start` for the episodes that have ended, then
    `steer`, reads the state, and calls `score`, `total` and `hints`.
    """

    spec: ClassVar[Spec]
    """The trials that evaluate the exported file and end the run."""
    default_config: ClassVar[Config] = Config()
    """The complete default config."""
    defaults: ClassVar[dict[str, Any]] = {}
    """Changes to the config of the base class, in the shape of a TOML file."""
    reward_config: ClassVar[type[RewardConfig]] = RewardConfig
    """The reward terms and their default weights."""
    env_config: ClassVar[type | None] = None
    """A frozen dataclass of the task's own settings, which is the section `env`."""
    config_sections: ClassVar[tuple[str, ...]] = ()
    """Which of the sections `walk` and `commands` the task reads."""
    reward_section: ClassVar[str] = "rewards"
    """The section that holds the weights."""
    critic_observations: ClassVar[tuple[ObservationTerm, ...]]
    """What the critic sees besides the noise-free observation and the randomized parameters."""
    step_context: ClassVar[type[StepContext]] = StepContext
    """The type of the terms' argument."""

    is_gait: ClassVar[bool] = False
    """Whether `spec` includes the walk's trials."""
    base_task: ClassVar[str] = ""
    """A task that this one extends without changing its rewards or critic, so that they share checkpoints."""
    episode_ticks: ClassVar[int] = 1000
    """The maximum episode length."""
    min_num_envs: ClassVar[int] = 0
    """A lower bound on the `ppo.num_envs` that is derived from the threads."""
    body_sensors: ClassVar[bool] = False
    """Add sensors of angular momentum and self-contacts, at some cost."""
    whole_body: ClassVar[bool] = False
    """Let more than the feet touch the floor, at some cost."""
    ball: ClassVar[bool] = False
    """Add a ball. Its position and quaternion come last in `qpos`."""
    skates: ClassVar[bool] = False
    """Put the robot on skates."""
    uneven: ClassVar[bool] = False
    """Replace the floor with `plant.ground`, at some cost."""

    state_keys: ClassVar[tuple[str, ...]] = ("steps", "age", "surprised")
    """The attributes that a resume restores, besides those of the base classes."""
    constant_keys: ClassVar[tuple[str, ...]] = (
        "config",
        "plant",
        "tick",
        "weights",
        "settings",
        "home",
        "dt",
        "global_num_envs",
    )
    """The attributes that it does not. One that is in neither list is restored."""

    def __init__(self, config: Config, plant: Simulation, tick: Tick) -> None:
        self.config = config
        self.plant = plant
        self.tick = tick
        sections = self.load_sections(config)
        self.weights: RewardConfig = sections[self.reward_section]
        self.settings: Any = sections.get("env")
        """An instance of `env_config`."""
        self.home = torch.tensor(HOME)
        self.dt = 1 / config.control_hz
        self.steps = 0
        """Environment steps of the run so far, on all workers."""
        self.global_num_envs = plant.num_envs
        """The number of environments on all workers."""
        self.age = torch.zeros(plant.num_envs)
        """Ticks since each episode began. The environment counts them."""
        self.surprised = torch.zeros(plant.num_envs, dtype=torch.bool)
        """`steer` may mark here the environments that it has just pushed or given a new command."""

    @classmethod
    def get_section_types(cls) -> dict[str, type]:
        """The dataclasses of the sections that the task defines, by dotted key."""
        return {cls.reward_section: cls.reward_config} | ({"env": cls.env_config} if cls.env_config else {})

    @classmethod
    def load_sections(cls, config: Config) -> dict[str, Any]:
        """Instances of those dataclasses, with the values of `config` checked against their fields."""
        return {
            key: merge_section(section_type(), attrgetter(key)(config), f"{key}.")
            for key, section_type in cls.get_section_types().items()
        }

    @classmethod
    def scale_schedules(cls, config: Config, scale: Callable[[int], int]) -> Config:
        """`config` with `scale` applied to the length in steps of each curriculum that the task owns."""
        return config

    @classmethod
    def uses_extended_spec(cls, config: Config) -> bool:
        return False

    @classmethod
    def get_prerequisite(cls, config: Config) -> Prerequisite | None:
        is_required = config.network.use_recovery_policy
        return Prerequisite("standup", config.walk.recovery_policy) if is_required else None

    @property
    def ticks(self) -> int:
        """Steps of each environment so far."""
        return self.steps // self.global_num_envs

    @property
    def smoothed_command(self) -> Tensor:
        """A writable view of the 13 smoothed commands, without the mouth's."""
        return self.tick.command[:, :COMMANDS]

    @property
    def mouth_command(self) -> Tensor:
        """The mouth angle that the board requests, rad. It requires `network.drives_mouth`."""
        return self.tick.command[:, MOUTH_COMMAND]

    @assignable_property
    def progress(self) -> float:
        """The argument of the task's schedules. By default it runs from 0 to 1 over `ppo.schedule_steps`."""
        return min(1.0, (self.steps + 1) / max(1, self.config.ppo.schedule_steps))

    def get_randomization(self) -> DomainRandomizationConfig:
        """The ranges from which the next physical parameters are sampled."""
        return self.config.randomization

    @abstractmethod
    def start(self, env_mask: Tensor) -> Tensor:
        """Reset the task's state in the masked environments. Returns every environment's initial `qpos`."""

    @abstractmethod
    def steer(self) -> Tensor:
        """Apply the task's events, and return the 13 raw commands for the next tick.

        With `network.drives_mouth`, a 14th column may give the mouth's command, which is otherwise random.
        """

    def score(self, motion: Motion, action_change: Tensor) -> tuple[dict[str, Tensor], Tensor]:
        """The weighted reward terms of the tick that has just run, and which episodes have terminated."""
        step = self.step_context(self, motion, action_change)
        self.update(step)
        return self.weights.compute_terms(step), self.has_fallen(step)

    def update(self, step: Any) -> None:  # noqa: B027
        """Advance the state that the reward terms read. `step` is a `step_context`."""

    def has_fallen(self, step: Any) -> Tensor:
        """Which robots have fallen."""
        return exceeds_tilt(step.state)

    def total(self, terms: Tensor, failed: Tensor) -> Tensor:
        """The reward per second, from the terms stacked on the first axis."""
        return terms.sum(0)

    def hints(self, motion: Motion) -> Tensor:
        """The `critic_observations`, side by side."""
        step = self.step_context(self, motion)
        return torch.cat([term(step) for term in self.critic_observations], 1)

    def demonstrate(self, observation: Tensor) -> Tensor:
        """The actions of a scripted controller, for behavior cloning. Call it once per tick."""
        raise UsageError("this task has no scripted controller to clone. Add --ppo.no-scripted-start.")

    def report(self) -> dict[str, float]:
        """The current values of the task's metrics, which are logged as `task/*`."""
        return {}


def compute_twist_metrics(commanded: Tensor, achieved: Tensor) -> dict[str, float]:
    """Means over the environments with a command. Only the velocity along the commanded direction counts."""
    metrics: dict[str, float] = {}
    for name, axes in (("speed", slice(0, 2)), ("turn", slice(2, 3))):
        magnitude = commanded[:, axes].norm(dim=1)
        projection = (achieved * commanded)[:, axes].sum(1) / (magnitude + 1e-3)
        env_count = (magnitude > 1e-3).sum().clamp(min=1)
        metrics[f"commanded_{name}"] = float(magnitude.sum() / env_count)
        metrics[name] = float(projection.sum() / env_count)
    return metrics
