"""Get up from any lying pose, then stand and track the head and body commands."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar

import torch
from torch import Tensor

from waddler.board.arrays import put
from waddler.board.falling import is_toppling
from waddler.board.intents import BODY_POSE
from waddler.board.joints import HEAD, JOINTS
from waddler.board.observation import LOOK
from waddler.board.tick import Tick
from waddler.configs import Config
from waddler.configs.commands import CommandRange
from waddler.configs.manifest import ManifestConfig
from waddler.envs.mdp.commands import UniformCommand
from waddler.envs.mdp.curricula import RAMP_UP
from waddler.envs.mdp.events import AssistiveWrench, RandomPush, randomize_gain
from waddler.envs.mdp.observations import SYMMETRIC, ObservationTerm
from waddler.envs.mdp.resets import quat_from_tilt
from waddler.envs.mdp.rewards import common
from waddler.envs.mdp.rewards.common import exp_kernel
from waddler.envs.mdp.terms import RewardConfig, reward_term
from waddler.envs.skill import (
    LONG_HORIZON_PPO,
    SKILL_CONFIG,
    SKILL_NETWORK,
    RegularizationRewards,
    Skill,
    SkillStep,
    build_skill_observations,
    head_height,
    mouth_down,
)
from waddler.envs.tasks.specs.standup import STANDUP_SPEC
from waddler.sim.simulation import Simulation

CROUCH = (0, 0, -0.5, 1.25, 0.75, 0, 0, 0, 0, 0, 0, 0.5, -1.25, -0.75)
HEAD_ABOVE_TRUNK = 0.054
"""When standing, m."""


class StandUpStep(SkillStep):
    task: "StandUp"

    @cached_property
    def upright_fraction(self) -> Tensor:
        return (self.state.upright / 0.93).clamp(0, 1)

    @cached_property
    def target_height(self) -> Tensor:
        return self.task.standing_height + self.task.tick.command[:, BODY_POSE.start]

    @cached_property
    def height_fraction(self) -> Tensor:
        return (self.state.height / (self.target_height - 0.003)).clamp(max=1)

    @cached_property
    def head_fraction(self) -> Tensor:
        """Without the head's height, the policy converges to resting on its feet and its beak."""
        return (self.contact.head_height / (self.target_height + HEAD_ABOVE_TRUNK)).clamp(max=1)

    @cached_property
    def rise_fraction(self) -> Tensor:
        return self.upright_fraction * self.height_fraction * self.head_fraction

    @cached_property
    def standing(self) -> Tensor:
        """Near 1 only for a robot that stands."""
        return self.rise_fraction**3


def rise(step: StandUpStep) -> Tensor:
    """Up to 10, from the trunk's uprightness and height, the head's height, their product and its cube."""
    return (
        step.state.upright
        + step.height_fraction
        + 2 * step.head_fraction
        + 3 * step.rise_fraction
        + 3 * step.standing
    )


def upright_feet_load(step: StandUpStep) -> Tensor:
    """The feet's mean force as a fraction of 2 N, times the trunk's uprightness."""
    return step.upright_fraction * common.feet_load(step)


def standing_pose(step: StandUpStep) -> Tensor:
    """Standing, the kernel of the squared pose error (1.5 rad²), plus 0.75 of the head's (0.15 rad²)."""
    errors = step.squared_pose_errors
    return step.standing * (exp_kernel(errors.sum(1), 1.5) + 0.75 * exp_kernel(errors[:, HEAD].sum(1), 0.15))


def standing_tilt(step: StandUpStep) -> Tensor:
    """Standing, the kernel of the error from the commanded roll and pitch, with scale 0.15."""
    _, roll, pitch = step.task.tick.command[:, BODY_POSE].T
    error = torch.hypot(step.state.forward_tilt - pitch.sin(), step.state.left_tilt + roll.sin())
    return step.standing * exp_kernel(error, 0.15)


def standing_height(step: StandUpStep) -> Tensor:
    """Standing, the kernel of the error from the commanded height, with scale 0.012 m."""
    return step.standing * exp_kernel((step.state.height - step.target_height).abs(), 0.012)


def standing_stillness(step: StandUpStep) -> Tensor:
    """Standing, the kernel of the joint speeds' norm, with scale 6 rad/s."""
    return step.standing * exp_kernel(step.state.joint_velocities.norm(dim=1), 6)


def limp_fall(step: StandUpStep) -> Tensor:
    """1 where the board's limp-fall condition holds at a tilt under 60°."""
    return is_toppling(step.state.imu) & (step.state.upright > 0.5)


@dataclass(frozen=True)
class StandUpRewards(RegularizationRewards):
    rise: float = reward_term(1.0, rise)
    feet_load: float = reward_term(1.0, upright_feet_load)
    pose: float = reward_term(2.0, standing_pose)
    tilt: float = reward_term(4.0, standing_tilt)
    height: float = reward_term(4.0, standing_height)
    stillness: float = reward_term(1.5, standing_stillness)
    limp_fall: float = reward_term(-2.0, limp_fall, RAMP_UP)
    action: float = reward_term(-0.01, common.action_l2)


class StandUp(Skill):
    spec = STANDUP_SPEC
    default_config = replace(
        SKILL_CONFIG,
        eval_interval_steps=1_000_000,
        coarse_steps=2_000_000,
        commands=CommandRange(twist=0.0),
        network=replace(SKILL_NETWORK, init_action_std=0.6),
        ppo=replace(
            LONG_HORIZON_PPO,
            schedule_steps=4_000_000,
            max_action_std=(0.8, 0.3),
            gamma=(0.975, 0.98),
            entropy_coef=(0.012, 0.006),
        ),
        manifest=ManifestConfig(
            description="Gets up from lying, then stands and follows the body and head commands.",
            slot="stand",
            entry_pose="any",
            action_scale=1.0,
        ),
    )
    reward_config: ClassVar[type[RewardConfig]] = StandUpRewards
    critic_observations = build_skill_observations(
        ObservationTerm("assistance", lambda step: step.task.assistive_wrench.strength, SYMMETRIC),
        head_height,
        mouth_down,
    )
    step_context = StandUpStep
    events = (
        RandomPush(max_speed=0.15, get_eligible=lambda task: task.standing_ticks > 0),
        UniformCommand(slice(LOOK.start, BODY_POSE.stop), interval_s=1.2),
    )
    episode_ticks = 175

    state_keys: ClassVar[tuple[str, ...]] = ("assistive_wrench", "standing_ticks", "started_upright")
    constant_keys: ClassVar[tuple[str, ...]] = ("crouch_offsets",)

    def __init__(self, config: Config, plant: Simulation, tick: Tick) -> None:
        super().__init__(config, plant, tick)
        self.crouch_offsets = torch.tensor(CROUCH)
        self.assistive_wrench = AssistiveWrench(plant)
        self.standing_ticks = torch.zeros(plant.num_envs)
        self.started_upright = torch.zeros(plant.num_envs)

    def start(self, env_mask: Tensor) -> Tensor:
        """At first most episodes start nearly upright, so that the end of the motion is learned first."""
        lying_draw, tilt_draw, direction_draw, crouch_draw, assistance_draw = self.plant.uniform(5).T
        is_lying = lying_draw < min(0.8, 0.2 + 1.2 * self.progress)
        tilt = torch.where(is_lying, 0.6 + 1.4 * tilt_draw.sqrt(), 0.4 * tilt_draw**2)
        direction = math.tau * direction_draw
        joint_noise = torch.where(is_lying, 0.5, 0.1)[:, None] * (2 * self.plant.uniform(JOINTS) - 1)
        crouch = (1.5 * crouch_draw - 0.5 - 0.3 * (tilt > 1.3)).clamp(min=0)
        randomize_gain(self.plant, env_mask, self.config.board.gain)
        put(self.assistive_wrench.strength, env_mask, assistance_draw * max(0.0, 1 - 1.5 * self.progress))
        put(self.standing_ticks, env_mask, 0.0)
        put(self.started_upright, env_mask, (~is_lying).float())
        offsets = crouch[:, None] * self.crouch_offsets + joint_noise
        orientation = quat_from_tilt(tilt * direction.cos(), tilt * direction.sin())
        return self.pose_sampler.build_qpos(env_mask, offsets, orientation, 0.06 + 0.01 * is_lying)

    def steer(self) -> Tensor:
        return super().steer() * min(1.0, 1.5 * self.progress)

    def update(self, step: StandUpStep) -> None:
        self.assistive_wrench.apply(step.state)
        self.standing_ticks[:] = (self.standing_ticks + 1) * (step.standing > 0.7)
        # An episode that started upright trains balance, so it times out soon after a fall.
        is_truncated = (self.started_upright > 0) & (step.state.upright < 0.6) & (self.plant.uniform() < 0.2)
        put(self.age, is_truncated, self.episode_ticks)

    def has_fallen(self, step: StandUpStep) -> Tensor:
        return torch.zeros_like(self.fallen)
