"""The base classes of the tasks on skates, and their defaults."""

from dataclasses import replace
from typing import Any, ClassVar

import torch
from torch import Tensor

from waddler.board.joints import LEGS
from waddler.board.settings import PICK_END_PHASE
from waddler.board.tick import Tick
from waddler.configs import Config
from waddler.envs.mdp.context import StepContext
from waddler.envs.mdp.events import RollingStart
from waddler.envs.mdp.filters import VelocityFilter
from waddler.envs.mdp.observations import SYMMETRIC, observation_term
from waddler.envs.mdp.terminations import has_lost_balance
from waddler.envs.move import MOVE_NETWORK, Phased
from waddler.envs.skill import LONG_HORIZON_PPO, SKILL_CONFIG, Skill, SkillStep
from waddler.sim.simulation import Simulation

MIN_HEIGHT = 0.08
"""The trunk height below which a robot on skates has fallen, m."""
GLIDE_POSE_WEIGHTS = (2, 0.15, 1, 1, 1, 0, 0, 0, 0, 2, 0.15, 1, 1, 1)
"""Hip roll has little weight, as skates that are apart cannot slide together."""

ROLLER_BOARD = replace(SKILL_CONFIG.board, action_scale=0.8)
"""The board's settings in roller mode."""
SKATING_PPO = replace(LONG_HORIZON_PPO, gamma=(0.97, 0.98))
SKATING_CONFIG = replace(
    SKILL_CONFIG,
    board=ROLLER_BOARD,
    # Wheels that are not exactly round double the bearings' friction.
    randomization=replace(SKILL_CONFIG.randomization, bearing_friction=(0.0, 0.003), center_of_mass=0.007),
    ppo=SKATING_PPO,
    manifest=replace(SKILL_CONFIG.manifest, mode="roller"),
)
SKATING_MOVE_CONFIG = replace(
    SKATING_CONFIG,
    network=MOVE_NETWORK,
    ppo=replace(SKATING_PPO, scripted_start=True),
    manifest=replace(SKATING_CONFIG.manifest, slot="ground_pick", encoding="phase", end_phase=PICK_END_PHASE),
)


class SkatingStep(SkillStep):
    task: "Skating"


@observation_term(SYMMETRIC)
def forward_speed(step: Any) -> Tensor:
    return step.task.velocity_filter.speed


@observation_term(SYMMETRIC)
def bearing_friction(step: SkillStep) -> Tensor:
    return 1000 * step.task.plant.bearing_friction[:, 0].float()


class Skating(Skill):
    """Episodes start rolling, in a random stance."""

    entry_speeds: ClassVar[tuple[float, float]] = (0.0, 0.0)
    """The range of forward speeds at which episodes start, m/s."""
    default_config = SKATING_CONFIG
    step_context: ClassVar[type[StepContext]] = SkatingStep
    skates = True
    whole_body = False

    state_keys: ClassVar[tuple[str, ...]] = ("rolling_start", "velocity_filter")
    constant_keys: ClassVar[tuple[str, ...]] = ("leg_indices", "glide_pose_weights")

    def __init__(self, config: Config, plant: Simulation, tick: Tick) -> None:
        super().__init__(config, plant, tick)
        self.rolling_start = RollingStart(plant, self.entry_speeds)
        self.velocity_filter = VelocityFilter(plant.num_envs)
        self.leg_indices = torch.tensor(LEGS)
        self.glide_pose_weights = torch.tensor(GLIDE_POSE_WEIGHTS)

    def start(self, env_mask: Tensor) -> Tensor:
        self.velocity_filter.reset(env_mask, self.rolling_start.sample(env_mask))
        return self.first_pose(env_mask)

    def first_pose(self, env_mask: Tensor) -> Tensor:
        """Every environment's initial `qpos`."""
        return self.pose_sampler.sample_standing_qpos(env_mask, scale=0.6)

    def steer(self) -> Tensor:
        raw_command = super().steer()
        self.rolling_start.apply()
        return raw_command

    def update(self, step: Any) -> None:
        self.velocity_filter.update(step.state, self.age)

    def has_fallen(self, step: Any) -> Tensor:
        return has_lost_balance(step.state, MIN_HEIGHT)


class SkatingMove(Phased):
    """A move on skates, which the board drives by the phase of its `ground_pick` slot."""

    entry_speeds: ClassVar[tuple[float, float]] = (0.0, 0.0)
    default_config = SKATING_MOVE_CONFIG
    skates = True
    whole_body = False

    state_keys: ClassVar[tuple[str, ...]] = ("rolling_start", "velocity_filter")

    def __init__(self, config: Config, plant: Simulation, tick: Tick) -> None:
        super().__init__(config, plant, tick)
        self.rolling_start = RollingStart(plant, self.entry_speeds)
        self.velocity_filter = VelocityFilter(plant.num_envs)

    def start(self, env_mask: Tensor) -> Tensor:
        self.velocity_filter.reset(env_mask, self.rolling_start.sample(env_mask))
        return super().start(env_mask)

    def steer(self) -> Tensor:
        raw_command = super().steer()
        self.rolling_start.apply()
        return raw_command

    def update(self, step: Any) -> None:
        self.velocity_filter.update(step.state, self.age)
