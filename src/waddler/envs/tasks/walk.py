"""Track the commanded velocity and yaw rate, stand at zero command, and recover from pushes."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar

import torch
from torch import Tensor

from waddler.board.arrays import put
from waddler.board.joints import LEGS
from waddler.board.observation import COMMAND, LOOK, OBSERVATION_MIRROR_SIGNS, TWIST
from waddler.board.tick import Tick
from waddler.configs import Config
from waddler.configs.limiting import TIPPING_PITCH, Limiter, predict_pitch
from waddler.envs.mdp import observations
from waddler.envs.mdp.commands import CommandSampler, TwistRamp, VelocityCommandSampler
from waddler.envs.mdp.context import StepContext
from waddler.envs.mdp.curricula import LinearSchedule
from waddler.envs.mdp.events import apply_random_push
from waddler.envs.mdp.filters import TrackingErrorFilter
from waddler.envs.mdp.gait_tracker import GaitTracker
from waddler.envs.mdp.observations import (
    ANTISYMMETRIC,
    SYMMETRIC,
    TWIST_VECTOR,
    ObservationTerm,
    mirror_signs,
)
from waddler.envs.mdp.rewards import common, velocity
from waddler.envs.mdp.scripted_gait import ScriptedGait
from waddler.envs.mdp.terminations import has_lost_balance
from waddler.envs.mdp.terms import RewardConfig, reward_term, termination_penalty
from waddler.envs.task import Task, compute_twist_metrics
from waddler.envs.tasks.specs.walk import WALK_SPEC
from waddler.sim.simulation import Simulation

POSE_WEIGHTS = (2, 4, 0.5, 0.5, 1, 0, 0, 0, 0, 2, 4, 0.5, 0.5, 1)
EVENT_INTERVAL_TICKS = 5
"""Sampling commands and pushes costs as much as all the rewards, so it runs on every fifth tick."""
LOW_DISTURBANCE_PUSH_SCALE = 0.2

# Schedules, over multiples of `walk.curriculum_steps`. At first, stepping must earn far more than standing.
LEVEL = LinearSchedule((0.25, 0), (1, 1))
FROM_QUARTER = LinearSchedule((0.25, 0.25), (1, 1))
FROM_HALF = LinearSchedule((0.25, 0.5), (1, 1))
FALL_PENALTY_LEVEL = LinearSchedule((2, 0), (3, 1))
"""With these penalties from the start, the policy would not start walking."""
GAIT_PENALTY_LEVEL = LinearSchedule((3.5, 0), (4.5, 1))
"""Without it, a long run gains its last tracking precision by hopping and shuffling."""


@dataclass(frozen=True)
class WalkRewards(RewardConfig):
    """The weights of the reward terms. A penalty has a negative weight."""

    track_lin_vel_instant: float = reward_term(8.0, velocity.track_lin_vel_instant)
    track_lin_vel: float = reward_term(12.0, velocity.track_lin_vel, FROM_HALF)
    track_ang_vel: float = reward_term(7.0, velocity.track_ang_vel, FROM_HALF)
    track_vel_filtered: float = reward_term(32.0, velocity.track_vel_filtered, LEVEL)
    stride: float = reward_term(2.0, velocity.swing_foot_velocity)
    gait: float = reward_term(4.5, velocity.single_support, LinearSchedule((0.25, 3.5), (1, 1)))
    stand_contact: float = reward_term(6.0, velocity.stand_contact)
    com_over_feet: float = reward_term(5.0, velocity.com_over_feet)
    upright: float = reward_term(1.0, common.upright)
    pose: float = reward_term(1.0, velocity.default_pose)
    feet_slip: float = reward_term(-1.0, common.feet_slip)
    feet_too_high: float = reward_term(-1.5, velocity.feet_too_high, FROM_QUARTER)
    feet_too_low: float = reward_term(-62.0, velocity.feet_too_low, LEVEL)
    trunk_tilt: float = reward_term(-4.0, common.trunk_tilt, LEVEL)
    stand_foot_lift: float = reward_term(-25.0, velocity.stand_foot_lift, LEVEL)
    base_height: float = reward_term(-5.0, velocity.base_height, LEVEL)
    short_stance: float = reward_term(
        -15.0, velocity.short_stance, LinearSchedule(*LEVEL.knots, (3.5, 1), (4.5, 3))
    )
    flight_phase: float = reward_term(
        -30.0, common.flight_phase, LinearSchedule(*FROM_QUARTER.knots, (3.5, 1), (4.5, 3))
    )
    long_stance: float = reward_term(-15.0, velocity.long_stance, LEVEL)
    lin_vel_z: float = reward_term(-150.0, common.lin_vel_z_l2, LEVEL)
    predicted_pitch: float = reward_term(-10.0, velocity.predicted_pitch, FALL_PENALTY_LEVEL)
    action_rate: float = reward_term(-0.08, common.action_rate_l2, FROM_QUARTER)
    joint_torques: float = reward_term(-20.0, common.joint_torques_l2, LEVEL)
    joint_pos_limits: float = reward_term(-40.0, velocity.joint_pos_limits, LEVEL)
    ang_vel_xy: float = reward_term(-0.02, common.ang_vel_xy_l2)
    termination: float = termination_penalty(-800.0, LEVEL)


class WalkStep(StepContext):
    task: "Walk"

    @cached_property
    def predicted_pitch(self) -> Tensor:
        return predict_pitch(self.state.imu)

    @cached_property
    def twist_error(self) -> Tensor:
        return self.state.twist - self.task.twist

    @cached_property
    def speed_fraction(self) -> Tensor:
        """The commanded speed as a fraction of 0.2 m/s, up to 1."""
        return (self.task.twist[:, :2].norm(dim=1) / 0.2).clamp(max=1)

    @cached_property
    def target_clearance(self) -> Tensor | float:
        return self.task.get_target_clearance()

    @cached_property
    def max_clearance(self) -> Tensor:
        return self.state.foot_clearances.amax(1)

    @cached_property
    def standing(self) -> Tensor:
        return 1 - self.task.moving

    @cached_property
    def undisturbed(self) -> Tensor:
        return self.task.recovery_timer == 0


WALK_OBSERVATIONS: tuple[ObservationTerm, ...] = (
    observations.base_lin_vel.mark_estimated(2),
    observations.base_height,
    observations.com_lin_vel.mark_estimated(),
    observations.foot_forces.mark_estimated(),
    observations.foot_clearances.mark_estimated(),
    observations.foot_positions,
    observations.foot_velocities,
    ObservationTerm("fast_error", lambda step: step.task.tracking_error.fast, TWIST_VECTOR),
    ObservationTerm("stride_error", lambda step: step.task.tracking_error.stride, TWIST_VECTOR),
    ObservationTerm("slow_error", lambda step: 10 * step.task.tracking_error.slow, TWIST_VECTOR),
    ObservationTerm("remaining_twist", lambda step: step.task.remaining_twist, TWIST_VECTOR),
    observations.make_joint_targets(3.0),
    ObservationTerm(
        "raw_command",
        lambda step: step.task.limiter(step.task.command_sampler.raw_command)[0][:, : LOOK.stop],
        mirror_signs(*OBSERVATION_MIRROR_SIGNS[COMMAND][: LOOK.stop]),
    ),
    ObservationTerm("low_disturbance", lambda step: step.task.low_disturbance, SYMMETRIC),
    ObservationTerm("moving", lambda step: step.task.moving, SYMMETRIC),
    ObservationTerm("recovery_timer", lambda step: step.task.recovery_timer, SYMMETRIC),
    ObservationTerm("peak_clearance", lambda step: 30 * step.task.gait_tracker.peak_clearance, SYMMETRIC),
    ObservationTerm("stance_phase", lambda step: step.task.gait_tracker.stance_phase.clamp(max=3), SYMMETRIC),
    ObservationTerm("stance_side", lambda step: step.task.gait_tracker.stance_side, ANTISYMMETRIC),
)


class Walk(Task):
    spec = WALK_SPEC
    reward_config: ClassVar[type[RewardConfig]] = WalkRewards
    config_sections = ("walk",)
    reward_section = "walk.rewards"
    critic_observations: ClassVar[tuple[ObservationTerm, ...]] = WALK_OBSERVATIONS
    step_context: ClassVar[type[StepContext]] = WalkStep
    is_gait = True
    min_num_envs = 1024  # 512 reach the tracking limits as soon, but take longer to stop falling

    state_keys: ClassVar[tuple[str, ...]] = (
        *("command_sampler", "twist_ramp", "tracking_error", "gait_tracker", "scripted_gait"),
        *("remaining_twist", "moving", "recovery_timer"),
    )
    constant_keys: ClassVar[tuple[str, ...]] = (
        "limiter",
        "low_disturbance",
        "pose_weights",
        "leg_indices",
        "soft_leg_limits",
    )

    def __init__(self, config: Config, plant: Simulation, tick: Tick) -> None:
        super().__init__(config, plant, tick)
        walk, num_envs = config.walk, plant.num_envs
        limiter = Limiter(walk.limits, tick.command)
        self.limiter: Callable[[Tensor], tuple[Tensor, Tensor]] = limiter
        self.low_disturbance = (
            torch.arange(num_envs) + 0.5 < walk.low_disturbance_fraction * num_envs
        ).float()
        self.pose_weights = torch.tensor(POSE_WEIGHTS)
        self.leg_indices = torch.tensor(LEGS)
        self.soft_leg_limits = plant.joint_limits[:, self.leg_indices].float() + torch.tensor(
            [[0.06], [-0.06]]
        )

        self.command_sampler: CommandSampler = VelocityCommandSampler(
            walk, plant, limiter.high, self.low_disturbance
        )
        self.twist_ramp = TwistRamp(
            num_envs, walk.limits.fastest, walk.limits.acceleration, config.control_hz
        )
        self.tracking_error = TrackingErrorFilter(num_envs)
        self.gait_tracker = GaitTracker(walk.gait, num_envs, self.dt)
        self.scripted_gait = ScriptedGait(num_envs, self.dt)
        self.remaining_twist = torch.zeros(num_envs, 3)
        """The limited command minus `twist`."""
        self.moving = torch.zeros(num_envs)
        """1 for the robots that should be stepping."""
        self.recovery_timer = torch.zeros(num_envs)
        """The time left after a push or a loss of balance in which steps at zero command are rewarded, s."""

    @classmethod
    def scale_schedules(cls, config: Config, scale: Callable[[int], int]) -> Config:
        return replace(
            config, walk=replace(config.walk, curriculum_steps=scale(config.walk.curriculum_steps))
        )

    @classmethod
    def uses_extended_spec(cls, config: Config) -> bool:
        return config.walk.thorough

    @property
    def progress(self) -> float:
        """Multiples of `walk.curriculum_steps`."""
        return self.steps / max(1, self.config.walk.curriculum_steps)

    @property
    def curriculum_level(self) -> float:
        return LEVEL(self.progress)

    @property
    def gait_penalty_level(self) -> float:
        return GAIT_PENALTY_LEVEL(self.progress)

    @property
    def twist(self) -> Tensor:
        """The twist that the rewards track."""
        return self.twist_ramp.twist

    def get_target_clearance(self) -> Tensor | float:
        """Of the swing foot, m."""
        return self.config.walk.gait.lift * (1 + 0.05 * self.gait_penalty_level)

    def start(self, env_mask: Tensor) -> Tensor:
        for state in (self.command_sampler.raw_command, self.twist, self.recovery_timer):
            put(state, env_mask, 0.0)
        self.tracking_error.reset(env_mask)
        self.gait_tracker.reset(env_mask)
        return self.plant.home_qpos

    def steer(self) -> Tensor:
        self.surprised = torch.zeros_like(self.surprised)
        if self.ticks % EVENT_INTERVAL_TICKS == 0:
            dt = EVENT_INTERVAL_TICKS * self.dt
            resampled = self.command_sampler.resample(dt, self.curriculum_level)
            push_speed = self.push_robots(dt)
            self.surprised = resampled | (push_speed > 0)
        return self.command_sampler.raw_command

    def push_robots(self, dt: float) -> Tensor:
        """Apply the pushes of the last `dt` seconds and start their recovery. Returns their speeds, m/s."""
        walk = self.config.walk
        max_speed = (
            walk.push * self.curriculum_level * (1 - (1 - LOW_DISTURBANCE_PUSH_SCALE) * self.low_disturbance)
        )
        speed = apply_random_push(self.plant, max_speed, walk.push_interval, dt)
        put(self.recovery_timer, speed > 0.15, 0.6)
        return speed

    def update(self, step: WalkStep) -> None:
        timer = torch.maximum(self.recovery_timer, 0.3 * (step.predicted_pitch.abs() > TIPPING_PITCH))
        self.recovery_timer = (timer - self.dt).clamp(min=0)
        command, is_commanded = self.limiter(self.smoothed_command)
        command = command[:, TWIST] * is_commanded
        self.twist_ramp.update(command)
        self.remaining_twist = command - self.twist
        self.moving = (is_commanded[:, 0] | self.twist.any(1) | (self.recovery_timer > 0)).float()
        self.tracking_error.update(step.twist_error)
        self.gait_tracker.update(step.state, self.moving)

    def has_fallen(self, step: WalkStep) -> Tensor:
        return has_lost_balance(step.state, min_height=0.07)

    def get_extra_fall_penalty(self) -> float:
        """In the low-disturbance environments, as a multiple of the `termination` weight."""
        return 4 + 8 * FALL_PENALTY_LEVEL(self.progress)

    def total(self, terms: Tensor, failed: Tensor) -> Tensor:
        """The sum is clipped at zero, or a fall would be a way to avoid the penalties."""
        factor = 1 + self.get_extra_fall_penalty() * self.low_disturbance
        termination_weight = self.weights.get_scheduled_weight("termination", self.progress)
        return terms.sum(0).clamp(min=0) + termination_weight * factor * failed

    def demonstrate(self, observation: Tensor) -> Tensor:
        return self.scripted_gait(observation, self.twist, self.moving)

    def report(self) -> dict[str, float]:
        metrics = compute_twist_metrics(self.twist, self.twist + self.tracking_error.stride)
        return metrics | {"difficulty": self.curriculum_level}
