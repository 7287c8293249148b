"""The base class of the skills: events, regularization penalties and the critic's observations."""

from dataclasses import dataclass, replace
from functools import cached_property, reduce
from operator import or_
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.nn.functional import pad

from waddler.board.observation import COMMANDS
from waddler.board.tick import Tick
from waddler.configs import Config
from waddler.configs.commands import POSTURE
from waddler.envs.basic import BASIC_CONFIG, BasicTask
from waddler.envs.mdp import observations
from waddler.envs.mdp.context import StepContext
from waddler.envs.mdp.curricula import RAMP_UP, LinearSchedule
from waddler.envs.mdp.events import Event
from waddler.envs.mdp.observations import (
    ANTISYMMETRIC,
    PLANAR_VECTOR,
    SYMMETRIC,
    ObservationTerm,
    mirror_signs,
    observation_term,
)
from waddler.envs.mdp.reference_motion import SKATE_HEIGHT, STANDING_HEIGHT
from waddler.envs.mdp.resets import PoseSampler
from waddler.envs.mdp.rewards import common, skill
from waddler.envs.mdp.terms import RewardConfig, reward_term, termination_penalty
from waddler.sim.contact import ContactReader, ContactState
from waddler.sim.simulation import Simulation
from waddler.sim.state import Motion

Terms = dict[str, Tensor]

TASK_COLUMN_COUNT = 8
"""The critic's columns for a skill's own state. All skills have as many, so their critics have one shape."""
REGULARIZATION = LinearSchedule((0, 0.05), (1, 1))
"""At full size from the start, these penalties would make doing nothing optimal."""

SKILL_NETWORK = replace(BASIC_CONFIG.network, wrapper="skill")
SKILL_PPO = replace(
    BASIC_CONFIG.ppo,
    num_steps_per_env=(12, 24),
    gamma=(0.96, 0.97),
    ema_fraction=0.1,
    max_action_std=(0.4, 0.15),
    advantage_scale_exponent=0.4,
    actor_lambda=(0.8, 0.7),
)
LONG_HORIZON_PPO = replace(SKILL_PPO, gae_lambda=0.9, actor_lambda=(0.9, 0.8), advantage_scale_exponent=0.0)
"""For a delayed reward. With scaled advantages, the policy refines a resting pose and never leaves it."""
SKILL_CONFIG = replace(
    BASIC_CONFIG,
    eval_interval_steps=500_000,
    randomization=replace(
        BASIC_CONFIG.randomization, imu_pitch=(-2.0, 2.0), center_of_mass=0.005, encoder_bias=0.015
    ),
    network=SKILL_NETWORK,
    ppo=SKILL_PPO,
)


@dataclass(frozen=True)
class RegularizationRewards(RewardConfig):
    """The weights of the reward terms. A penalty has a negative weight."""

    action_rate: float = reward_term(-0.15, common.action_rate_l2, REGULARIZATION)
    joint_torques: float = reward_term(-12.0, common.joint_torques_l2, REGULARIZATION)
    stalled_joints: float = reward_term(-0.4, skill.stalled_joints, REGULARIZATION)
    joint_vel: float = reward_term(-0.04, common.joint_vel_excess, REGULARIZATION)
    head_impact: float = reward_term(-0.5, skill.head_impact, REGULARIZATION)
    body_impact: float = reward_term(-0.1, skill.body_impact, REGULARIZATION)


@dataclass(frozen=True)
class SkillRewards(RegularizationRewards):
    termination: float = termination_penalty(-100.0, RAMP_UP)


class SkillStep(StepContext):
    task: "Skill"

    @cached_property
    def contact(self) -> ContactState:
        return self.task.contact_reader.read_state()

    @cached_property
    def commanded_offsets(self) -> Tensor:
        """The joint offsets from HOME that the head and body commands imply, rad."""
        return self.task.smoothed_command @ self.task.command_jacobian

    @cached_property
    def squared_pose_errors(self) -> Tensor:
        """Of each joint from the commanded pose, rad²."""
        return (self.joint_offsets - self.commanded_offsets).square()


@observation_term(mirror_signs(1, 1))
def impact_forces(step: SkillStep) -> Tensor:
    return torch.stack([step.contact.head_force, step.contact.body_force], 1).log1p()


@observation_term(PLANAR_VECTOR)
def feet_center(step: SkillStep) -> Tensor:
    return 30 * step.state.foot_positions.mean(1)


@observation_term(SYMMETRIC)
def servo_gain(step: SkillStep) -> Tensor:
    return step.task.plant.gain / 40


@observation_term(ANTISYMMETRIC)
def lateral_gravity(step: SkillStep) -> Tensor:
    return step.state.left_tilt


@observation_term(SYMMETRIC)
def head_height(step: SkillStep) -> Tensor:
    return step.contact.head_height


@observation_term(SYMMETRIC)
def mouth_down(step: SkillStep) -> Tensor:
    return step.contact.mouth_down


@observation_term(mirror_signs(*[1] * TASK_COLUMN_COUNT))
def task_goals(step: SkillStep) -> Tensor:
    columns = torch.stack(step.task.goals(step.contact) or [torch.zeros_like(step.task.age)], 1)
    return pad(columns, (0, TASK_COLUMN_COUNT - columns.shape[1]))


def build_skill_observations(*task_terms: ObservationTerm) -> tuple[ObservationTerm, ...]:
    """The terms that all skills share, around a skill's own."""
    padding_width = TASK_COLUMN_COUNT - sum(term.width for term in task_terms)
    padding = [observations.make_padding(padding_width)] if padding_width > 0 else []
    shared = (observations.make_joint_targets(1.0), impact_forces, feet_center, servo_gain)
    return *observations.BASE_AND_FEET, *shared, *task_terms, *padding, lateral_gravity


class Skill(BasicTask):
    """The whole body collides, and the exported graph limits the commands to `config.commands`."""

    default_config = SKILL_CONFIG
    reward_config: ClassVar[type[RewardConfig]] = SkillRewards
    config_sections = ("commands",)
    critic_observations = build_skill_observations(task_goals)
    step_context: ClassVar[type[StepContext]] = SkillStep
    events: ClassVar[tuple[Event, ...]] = ()
    """Pushes and command resamples, which run in this order on each tick."""
    whole_body = True

    state_keys: ClassVar[tuple[str, ...]] = ("raw_command", "fallen", "fall_rate")
    constant_keys: ClassVar[tuple[str, ...]] = (
        *("standing_height", "contact_reader", "pose_sampler", "command_bounds", "command_jacobian"),
    )

    def __init__(self, config: Config, plant: Simulation, tick: Tick) -> None:
        super().__init__(config, plant, tick)
        self.standing_height = STANDING_HEIGHT + (SKATE_HEIGHT if self.skates else 0.0)
        self.contact_reader = ContactReader(plant)
        self.pose_sampler = PoseSampler(plant, tick)
        self.command_bounds = torch.tensor(config.commands.bounds())
        self.command_jacobian = torch.tensor(POSTURE)
        self.raw_command = torch.zeros(plant.num_envs, COMMANDS)
        self.fallen = torch.zeros(plant.num_envs, dtype=torch.bool)
        self.fall_rate = torch.zeros(())
        """Falls per environment and tick, smoothed."""

    def steer(self) -> Tensor:
        if self.events:
            self.surprised = reduce(or_, [event(self) for event in self.events])
        return self.raw_command

    def pay(self, motion: Motion, touch: ContactState) -> tuple[Terms, Tensor | None, Tensor | None]:
        """Further weighted terms; which robots have fallen; which episodes are complete.

        This is for a task without a `reward_config`. A mask of None leaves the decision to `has_fallen` or
        `is_complete`.
        """
        return {}, None, None

    def goals(self, touch: ContactState) -> list[Tensor]:
        """Up to 8 symmetric columns for the critic, for a task without `critic_observations`."""
        return []

    def is_complete(self) -> Tensor | None:
        """Which episodes end without the termination penalty. None if none ever does."""
        return None

    def score(self, motion: Motion, action_change: Tensor) -> tuple[Terms, Tensor]:
        step: Any = self.step_context(self, motion, action_change)
        self.update(step)
        terms, fallen, complete = self.pay(motion, step.contact)
        for name, term in self.weights.compute_terms(step).items():
            terms[name] = terms[name] + term if name in terms else term
        fallen = self.has_fallen(step) if fallen is None else fallen
        complete = self.is_complete() if complete is None else complete
        self.fall_rate.lerp_((fallen & ~self.fallen).float().mean(), 0.1)
        self.fallen[:] = fallen
        return terms, fallen if complete is None else fallen | complete

    def total(self, terms: Tensor, failed: Tensor) -> Tensor:
        if not isinstance(self.weights, SkillRewards):
            return terms.sum(0)
        return terms.sum(0) + self.weights.get_scheduled_weight("termination", self.progress) * self.fallen

    def report(self) -> dict[str, float]:
        return {"falls_per_minute": 60 * self.config.control_hz * float(self.fall_rate)}
