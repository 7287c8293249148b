"""One forward roll over the head, within the second for which the board runs it."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar

import torch
from torch import Tensor

from waddler.board.arrays import put
from waddler.board.joints import HEAD
from waddler.board.tick import Tick
from waddler.configs import Config
from waddler.configs.commands import CommandRange
from waddler.configs.manifest import ManifestConfig
from waddler.envs.mdp.curricula import RAMP_UP
from waddler.envs.mdp.events import apply_forward_roll
from waddler.envs.mdp.observations import SYMMETRIC, ObservationTerm
from waddler.envs.mdp.resets import quat_from_tilt
from waddler.envs.mdp.rewards import common, skill
from waddler.envs.mdp.terms import reward_term
from waddler.envs.move import MOVE_CONFIG, MOVE_NETWORK, Keyframe, Move, MoveStep, reference_time
from waddler.envs.skill import LONG_HORIZON_PPO, RegularizationRewards, build_skill_observations, head_height
from waddler.envs.tasks.specs.roulade import ROULADE_DURATION_S, ROULADE_SPEC
from waddler.sim.simulation import Simulation

ROLL = (
    # Time; hip pitch, knee and ankle; neck and head pitch; the trunk's height and pitch.
    (0.12, (-0.5, 1.1, 0.25), (0.0, 1.0), 0.085, 0.35),
    (0.26, (-0.97, 0.47, 0.7), (-1.0, 0.88), 0.1, 0.84),
    (0.36, (-1.53, -0.68, 1.55), (-1.57, 0.1), 0.15, 1.23),
    (0.44, (-1.55, -1.3, 1.5), (-1.45, -0.1), 0.16, 1.7),
    (0.54, (-1.55, -0.12, 1.55), (-0.53, 0.0), 0.17, 2.66),
    (0.63, (-1.5, 1.08, 1.17), (0.83, 0.2), 0.12, 4.07),
    (0.73, (-1.2, 1.35, 1.3), (0.3, 0.0), 0.07, 5.6),
    (0.83, (-0.4, 1.4, 1.4), (-0.3, -0.2), 0.075, 6.5),
)


class RouladeStep(MoveStep):
    task: "Roulade"

    @cached_property
    def completion(self) -> Tensor:
        """1 just past a full turn, and 0 from 1.6 rad away."""
        return (1 - (self.task.roll_angle - math.tau - 0.1).abs() / 1.6).relu()


def roll_progress(step: RouladeStep) -> Tensor:
    """The rise of the episode's maximum pitch angle on this tick, up to a full turn, rad."""
    return step.task.roll_gain


def landing(step: RouladeStep) -> Tensor:
    """In the last 0.25 s, up to 1 for a full turn that ends slowly, on the feet and at standing height."""
    task, state = step.task, step.state
    predicted_angle = task.roll_angle + 0.2 * state.pitch_rate
    settled = common.exp_kernel((predicted_angle - math.tau - 0.15).abs(), 0.7)
    supported = common.feet_load(step) * common.capture_point(step).sqrt()
    raised = ((state.height - 0.06) / 0.045).clamp(0, 1)
    return (
        step.completion
        * (task.moment > ROULADE_DURATION_S - 0.25)
        * (10 + 8 * settled + 8 * supported + 16 * raised)
        / 42
    )


def handover_after_roll(step: RouladeStep) -> Tensor:
    """On the last tick, up to 1 for a full turn and a state from which a gait can continue."""
    return step.completion * skill.handover(step)


def roll_lag(step: RouladeStep) -> Tensor:
    """In the last 0.2 s, the angle still missing from 0.3 rad short of a full turn, up to 3 rad."""
    return (step.task.moment > ROULADE_DURATION_S - 0.2) * (math.tau - 0.3 - step.task.roll_angle).clamp(0, 3)


def head_descent_speed(step: RouladeStep) -> Tensor:
    """Below 0.105 m, the head's downward speed beyond 0.4 m/s."""
    return (step.task.head_descent_speed - 0.4).relu() * (step.contact.head_height < 0.105)


def descent_speed(step: RouladeStep) -> Tensor:
    """The trunk's downward speed beyond 0.35 m/s."""
    return (-step.state.velocity[:, 2] - 0.35).relu()


def hard_impact(step: RouladeStep) -> Tensor:
    """3.5 times the force on the head beyond 13 N, plus the force on the body beyond 20 N."""
    return 3.5 * (step.contact.head_force - 13).relu() + (step.contact.body_force - 20).relu()


def off_axis(step: RouladeStep) -> Tensor:
    """The sine of the lateral tilt, plus 0.02 times the yaw rate in rad/s."""
    return step.state.left_tilt.abs() + 0.02 * step.state.yaw_rate.abs()


def head_yaw_roll(step: RouladeStep) -> Tensor:
    """The magnitudes of head yaw and head roll, summed, rad."""
    return step.state.joint_angles[:, HEAD][:, 2:].abs().sum(1)


@dataclass(frozen=True)
class RouladeRewards(RegularizationRewards):
    roll: float = reward_term(50.0, roll_progress)
    landing: float = reward_term(42.0, landing)
    handover: float = reward_term(700.0, handover_after_roll)
    roll_lag: float = reward_term(-8.0, roll_lag)
    head_descent_speed: float = reward_term(-150.0, head_descent_speed, RAMP_UP)
    descent_speed: float = reward_term(-50.0, descent_speed, RAMP_UP)
    hard_impact: float = reward_term(-2.0, hard_impact, RAMP_UP)
    off_axis: float = reward_term(-15.0, off_axis)
    head_yaw_roll: float = reward_term(-2.0, head_yaw_roll)


class Roulade(Move):
    spec = ROULADE_SPEC
    default_config = replace(
        MOVE_CONFIG,
        minutes=60.0,
        eval_interval_steps=1_000_000,
        commands=CommandRange(twist=0.0),
        network=replace(MOVE_NETWORK, wrapper="tumbling_skill", init_action_std=0.4),
        ppo=replace(
            LONG_HORIZON_PPO,
            schedule_steps=3_000_000,
            max_action_std=(0.6, 0.2),
            gamma=(0.98, 0.99),
            scripted_start=True,
        ),
        manifest=ManifestConfig(
            description="Rolls forwards over its head. If it lands badly, it needs a gait that gets up.",
            kind="episodic",
            slot="roulade",
            duration_s=ROULADE_DURATION_S,
            chain=True,
        ),
    )
    reward_config = RouladeRewards
    critic_observations = build_skill_observations(
        reference_time,
        ObservationTerm("roll_angle", lambda step: step.task.roll_angle, SYMMETRIC),
        ObservationTerm("max_roll_angle", lambda step: step.task.max_roll_angle, SYMMETRIC),
        head_height,
    )
    step_context = RouladeStep
    keyframes = (
        Keyframe(0.0),
        *(Keyframe(time, (0, -0.087, *leg), head, height, pitch) for time, leg, head, height, pitch in ROLL),
        Keyframe(ROULADE_DURATION_S, pitch=math.tau),
    )

    state_keys: ClassVar[tuple[str, ...]] = (
        "roll_angle",
        "max_roll_angle",
        "pending_pitch_rate",
        "previous_head_height",
    )
    constant_keys: ClassVar[tuple[str, ...]] = ("roll_gain", "head_descent_speed")

    def __init__(self, config: Config, plant: Simulation, tick: Tick) -> None:
        super().__init__(config, plant, tick)
        self.roll_angle = torch.zeros(plant.num_envs)
        """The integral of the pitch rate, rad."""
        self.max_roll_angle = torch.zeros(plant.num_envs)
        self.pending_pitch_rate = torch.zeros(plant.num_envs)
        """Of an episode that starts in mid-roll. A reset leaves the robot at rest, so `steer` applies it."""
        self.previous_head_height = torch.zeros(plant.num_envs)
        # `update` overwrites these two.
        self.roll_gain = torch.zeros(plant.num_envs)
        self.head_descent_speed = torch.zeros(plant.num_envs)

    def start(self, env_mask: Tensor) -> Tensor:
        mid_roll_draw, time_draw = self.plant.uniform(2).T
        put(self.moment, env_mask, 0.85 * time_draw * (mid_roll_draw < 0.5 - 0.4 * self.progress))
        is_mid_roll = self.moment > 0
        height, pitch, offsets = self.reference_motion.get_pose(self.moment)
        pitch_rate = (self.reference_motion.get_pose(self.moment + 0.05).pitch - pitch) / 0.05
        put(self.pending_pitch_rate, env_mask, pitch_rate * is_mid_roll)
        stance_offsets, stance_pitch = self.pose_sampler.sample_stance()
        for angle in (self.roll_angle, self.max_roll_angle):
            put(angle, env_mask, pitch + stance_pitch)
        orientation = quat_from_tilt(pitch + stance_pitch, 0 * pitch)
        return self.pose_sampler.build_qpos(
            env_mask, offsets + stance_offsets, orientation, height * is_mid_roll
        )

    def steer(self) -> Tensor:
        self.advance_reference()
        apply_forward_roll(self.plant, self.pending_pitch_rate, radius=0.06)
        self.pending_pitch_rate.zero_()
        return super().steer()

    def update(self, step: RouladeStep) -> None:
        self.roll_angle += step.state.pitch_rate * self.dt
        self.roll_gain = (self.roll_angle.clamp(max=math.tau) - self.max_roll_angle).relu()
        self.max_roll_angle += self.roll_gain
        height = step.contact.head_height
        self.head_descent_speed = (self.previous_head_height - height) / self.dt * (self.age > 1)
        self.previous_head_height[:] = height

    def has_fallen(self, step: RouladeStep) -> Tensor:
        return torch.zeros_like(self.fallen)

    def is_complete(self) -> Tensor:
        return self.is_over

    def demonstrate(self, observation: Tensor) -> Tensor:
        return 1.35 * self.reference_motion.get_pose(self.moment + 0.1).joint_offsets
