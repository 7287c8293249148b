"""Reward terms of the skills: contact penalties, and the tracking of a reference motion."""

from __future__ import annotations

from typing import TYPE_CHECKING

import torch
from torch import Tensor

from waddler.board.joints import HEAD
from waddler.envs.mdp.context import StepContext
from waddler.envs.mdp.rewards.common import capture_point, exp_kernel
from waddler.envs.metrics import STALL_SPEED, STALL_TORQUE

if TYPE_CHECKING:
    from waddler.envs.move import MoveStep
    from waddler.envs.skill import SkillStep


def stalled_joints(step: StepContext) -> Tensor:
    """The number of joints with over 0.36 N·m at under 1 rad/s."""
    is_loaded = step.task.plant.torque.abs() > 0.9 * STALL_TORQUE
    return (is_loaded & (step.state.joint_velocities.abs() < 2 * STALL_SPEED)).sum(1)


def head_impact(step: SkillStep) -> Tensor:
    """The floor's force on the head beyond 6 N, up to 40 N."""
    return (step.contact.head_force - 6).clamp(0, 40)


def body_impact(step: SkillStep) -> Tensor:
    """The floor's force on all but the head and feet beyond 15 N, up to 60 N."""
    return (step.contact.body_force - 15).clamp(0, 60)


def head_deviation(step: SkillStep) -> Tensor:
    """The norm of the head joints' errors from their commands, rad."""
    return step.squared_pose_errors[:, HEAD].sum(1).sqrt()


def track_pose(step: MoveStep) -> Tensor:
    """The kernel of the norm of the joint errors from the reference, with scale 0.8 rad."""
    return exp_kernel(step.reference_pose_error, 0.8)


def track_height(step: MoveStep) -> Tensor:
    """The kernel of the trunk's height error from the reference, with scale 0.015 m."""
    return exp_kernel(step.reference_height_error, 0.015)


def track_tilt(step: MoveStep) -> Tensor:
    """The kernel of the trunk's tilt error from the reference, with scale 0.25."""
    return exp_kernel(step.reference_tilt_error, 0.25)


def handover(step: MoveStep) -> Tensor:
    """On the last tick, up to 1 for a state and a last action from which a gait can continue."""
    state, action = step.state, step.task.tick.last_action
    stillness = exp_kernel(state.base_ang_vel.norm(dim=1), 4) * exp_kernel(
        state.foot_clearances.amax(1), 0.03
    )
    small_action = exp_kernel(action.norm(dim=1), 2) * exp_kernel(action[:, HEAD].norm(dim=1), 0.4)
    product = track_pose(step) * track_tilt(step) * capture_point(step) * stillness * small_action
    return step.task.is_over * torch.sqrt(product)
