"""Reward terms of the velocity-tracking tasks."""

from __future__ import annotations

from typing import TYPE_CHECKING

from torch import Tensor

from waddler.configs.limiting import STANDING_PITCH, TIPPING_PITCH
from waddler.envs.mdp.rewards.common import exp_kernel

if TYPE_CHECKING:
    from waddler.envs.tasks.walk import WalkStep


def track_lin_vel_instant(step: WalkStep) -> Tensor:
    """1 minus this tick's linear velocity error in units of 0.4 m/s. Its slope is the same at any error."""
    return 1 - step.twist_error[:, :2].norm(dim=1) / 0.4


def track_lin_vel(step: WalkStep) -> Tensor:
    """The kernel of the linear velocity error over a stride, with scale 0.12 m/s."""
    return exp_kernel(step.task.tracking_error.stride[:, :2].norm(dim=1), 0.12)


def track_ang_vel(step: WalkStep) -> Tensor:
    """The kernel of the yaw rate error over a stride, with scale 0.35 rad/s."""
    return exp_kernel(step.task.tracking_error.stride[:, 2].abs(), 0.35)


def track_vel_filtered(step: WalkStep) -> Tensor:
    """Kernels of the errors over 0.5 s: linear (0.04 m/s) times 2 at rest to 1 at speed, plus half of yaw."""
    error = step.task.tracking_error.slow
    linear = (2 - step.speed_fraction) * exp_kernel(error[:, :2].norm(dim=1), 0.04)
    return linear + 0.5 * exp_kernel(error[:, 2].abs(), 0.16)


def swing_foot_velocity(step: WalkStep) -> Tensor:
    """The kernel (0.4 m/s) of the swing foot's velocity past the stance foot, minus twice the command."""
    left_velocity, right_velocity = step.state.foot_velocities.unbind(1)
    swing = (left_velocity - right_velocity) * step.task.gait_tracker.load_balance.sign()[:, None]
    return exp_kernel((swing - 2 * step.task.twist[:, :2]).norm(dim=1), 0.4)


def single_support(step: WalkStep) -> Tensor:
    """Up to 1.2 with the weight on the stance foot and the other lifted, until the step is due to end."""
    tracker = step.task.gait_tracker
    left_clearance, right_clearance = step.state.foot_clearances.T
    lift_balance = ((left_clearance - right_clearance) / step.target_clearance).clamp(-1, 1)
    timing = (tracker.stance_phase / 0.375).clamp(max=1) * (tracker.stance_phase < 1.01)
    return (0.5 * tracker.load_balance + 0.7 * lift_balance) * tracker.stance_side * timing


def stand_contact(step: WalkStep) -> Tensor:
    """At zero command, the smaller foot force as a fraction of 2 N, up to 1."""
    return (step.state.foot_forces.amin(1) / 2).clamp(max=1) * step.standing


def com_over_feet(step: WalkStep) -> Tensor:
    """At zero command, the kernel (0.01 m) of the center of mass's distance from the middle of the feet."""
    return exp_kernel(step.state.foot_positions.mean(1).norm(dim=1), 0.01) * step.standing


def default_pose(step: WalkStep) -> Tensor:
    """The kernel of the weighted squared offsets of the leg joints from HOME, with scale 1 rad²."""
    return exp_kernel(step.joint_offsets.square() @ step.task.pose_weights, 1.0)


def feet_too_high(step: WalkStep) -> Tensor:
    """Foot clearance beyond 7 mm above the target, in units of 15 mm, up to 2."""
    return ((step.max_clearance - (step.target_clearance + 0.007)) / 0.015).clamp(0, 2)


def feet_too_low(step: WalkStep) -> Tensor:
    """Once per step, 0 at the target clearance to 1 at two thirds of it. It counts in full from 0.2 m/s."""
    task, tracker = step.task, step.task.gait_tracker
    deficit = (3 * (1 - tracker.previous_peak_clearance / step.target_clearance)).clamp(0, 1)
    return deficit * tracker.step_ended * (step.speed_fraction + 0.4 * task.gait_penalty_level * task.moving)


def stand_foot_lift(step: WalkStep) -> Tensor:
    """At zero command and not recovering from a push, 0 with a foot 1 mm up to 1 at 4 mm."""
    return step.standing * (step.speed_fraction < 0.1) * ((step.max_clearance - 0.001) / 0.003).clamp(0, 1)


def base_height(step: WalkStep) -> Tensor:
    """The trunk's distance from the range `walk.gait.height`, in units of 10 mm, up to 2."""
    height = step.state.height
    return ((height - height.clamp(*step.task.config.walk.gait.height)).abs() / 0.01).clamp(max=2)


def short_stance(step: WalkStep) -> Tensor:
    """Once per step, 0 at 78 % of the target duration to 1 at 53 %, unless recovering from a push."""
    tracker = step.task.gait_tracker
    deficit = ((0.78 - tracker.previous_stance_phase) / 0.25).clamp(0, 1)
    return deficit * tracker.step_ended * step.task.moving * step.undisturbed


def long_stance(step: WalkStep) -> Tensor:
    """Up to 1 for a step past 120 % of its duration, plus up to 2 for still joints under a command."""
    overdue = (step.task.gait_tracker.stance_phase - 1.2).clamp(0, 1)
    stillness = (1 - step.state.joint_velocities.square().sum(1) / 15).clamp(min=0) * step.task.moving
    return (overdue + 2 * stillness) * step.undisturbed


def predicted_pitch(step: WalkStep) -> Tensor:
    """The pitch 0.15 s ahead beyond 0.2 rad, in units of 0.2 rad, up to 2."""
    pitch = (
        step.predicted_pitch + STANDING_PITCH * step.speed_fraction
    )  # at speed, the risk is a forward fall
    return (pitch.abs() / TIPPING_PITCH - 1).clamp(0, 2)


def joint_pos_limits(step: WalkStep) -> Tensor:
    """How far the leg joints are into the last 0.06 rad of their ranges, summed, rad."""
    angles = step.state.joint_angles[:, step.task.leg_indices]
    return (angles - angles.clamp(*step.task.soft_leg_limits)).abs().sum(1)
