"""Reward terms of the gaits on skates."""

from __future__ import annotations

from typing import TYPE_CHECKING

import torch
from torch import Tensor

from waddler.board.joints import LEFT_LEG, RIGHT_LEG
from waddler.configs.commands import COMPASS_RANGE
from waddler.envs.mdp.rewards.common import exp_kernel
from waddler.sim.state import compute_toe_out_and_splay

if TYPE_CHECKING:
    from waddler.envs.skating import SkatingStep
    from waddler.envs.skill import SkillStep
    from waddler.envs.tasks.rollers import RollersStep


def torque_excess(step: SkillStep) -> Tensor:
    """Servo torque beyond 0.33 N·m, summed. Skates cannot slide sideways, so a hip that tries stalls."""
    return (step.task.plant.torque.abs() - 0.33).relu().sum(1)


def glide_pose(step: SkatingStep) -> Tensor:
    """The product of kernels of the legs' offsets from HOME (0.8 rad) and of their speeds (6 rad/s)."""
    pose_error = (step.squared_pose_errors @ step.task.glide_pose_weights).sqrt()
    leg_speed = step.state.joint_velocities[:, step.task.leg_indices].norm(dim=1)
    return exp_kernel(pose_error, 0.8) * exp_kernel(leg_speed, 6)


def predicted_tilt(step: SkatingStep) -> Tensor:
    """The sine of the tilt 0.15 s ahead beyond 0.2, in units of 0.2, up to 2."""
    state = step.state
    tilt = torch.hypot(state.forward_tilt + 0.15 * state.pitch_rate, state.left_tilt - 0.15 * state.roll_rate)
    return (tilt / 0.2 - 1).clamp(0, 2)


def low_base_height(step: SkatingStep) -> Tensor:
    """How far the trunk is more than 15 mm below its standing height, m."""
    return (step.task.standing_height - 0.015 - step.state.height).relu()


def stroke(step: RollersStep) -> Tensor:
    """From -1 to 1: below the target speed, toes out while the skates part and in while they close.

    The speed itself responds too slowly to guide an untrained policy.
    """
    spread_rate = compute_toe_out_and_splay(step.state.joint_velocities)[1]
    return (1 - step.braking) * (step.speed_deficit * step.toe_angle * spread_rate / 0.25).tanh()


def brake_wedge(step: RollersStep) -> Tensor:
    """While braking, 1 with the toes 0.22 rad in, falling by 1 for each 0.3 rad of error at speed."""
    return step.braking * (1 - (step.speed / 0.1).clamp(0.2, 1) * (step.toe_angle + 0.22).abs() / 0.3)


def brake_reversal(step: RollersStep) -> Tensor:
    """The backward speed while braking, m/s."""
    return step.braking * (-step.speed).relu()


def leg_spread(step: RollersStep) -> Tensor:
    """The hips' outward roll beyond 0.27 rad."""
    return (step.spread_angle - 0.27).relu()


def leg_asymmetry(step: RollersStep) -> Tensor:
    """The difference between the legs' mirrored joint angles, summed, rad. It counts a fifth in a turn."""
    angles = step.state.joint_angles
    straightness = 1 - (step.yaw_rate_command.abs() / 0.3).clamp(max=0.8)
    return straightness * (angles[:, LEFT_LEG] + angles[:, RIGHT_LEG]).abs().sum(1)


def acceleration(step: RollersStep) -> Tensor:
    """The change of speed on this tick toward the target speed, m/s."""
    return step.speed_deficit * step.task.velocity_filter.speed_change.clamp(min=-0.008)


def track_speed(step: RollersStep) -> Tensor:
    """Under throttle, 1 minus the speed error in units of 0.5 m/s, plus 0.25 of its kernel (0.05 m/s)."""
    error = (step.speed - step.target_speed).abs()
    return step.throttled * (1 - error / 0.5 + 0.25 * exp_kernel(error, 0.05))


def coast_pose(step: RollersStep) -> Tensor:
    """At zero throttle, the product of kernels of the legs' offsets (0.8 rad) and speeds (6 rad/s)."""
    return (1 - step.throttled) * glide_pose(step)


def coast_drag(step: RollersStep) -> Tensor:
    """At zero throttle, the speed that was lost on this tick, m/s."""
    return (1 - step.throttled) * (-step.task.velocity_filter.speed_change * step.speed.sign()).relu()


def coast_toe_angle(step: RollersStep) -> Tensor:
    """At zero throttle, the toes' angle from parallel, rad."""
    return (1 - step.throttled) * step.toe_angle.abs()


def track_heading(step: RollersStep) -> Tensor:
    """1 minus the heading error that the wrapper has integrated, in units of 0.4 rad."""
    return 1 - step.heading_error.abs() / COMPASS_RANGE


def yaw_rate_error(step: RollersStep) -> Tensor:
    """The error of the yaw rate from the command plus the heading error per second, rad/s."""
    yaw_rate = step.task.velocity_filter.yaw_rate
    return (yaw_rate - step.throttled * step.yaw_rate_command - step.heading_error).abs()


def driven_torque_excess(step: RollersStep) -> Tensor:
    """Servo torque beyond 0.33 N·m, summed. It counts 15 % while the target speed is not zero."""
    return (1 - 0.85 * (step.target_speed != 0)) * torque_excess(step)
