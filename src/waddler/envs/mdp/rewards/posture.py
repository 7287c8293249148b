"""Reward terms of the flagship gait: the commanded head and body pose, and recovery from pushes."""

from __future__ import annotations

from typing import TYPE_CHECKING

import torch
from torch import Tensor

from waddler.board.joints import HEAD
from waddler.envs.mdp.rewards import common, velocity
from waddler.envs.mdp.rewards.common import exp_kernel

if TYPE_CHECKING:
    from waddler.envs.tasks.flagship import FlagshipStep

TARGET_NEUTRAL_HEIGHT = 0.115
"""Of the trunk at a height command of zero, m."""


def track_vel_l1(step: FlagshipStep) -> Tensor:
    """1 minus the errors over a stride, in units of 0.25 m/s and 2 rad/s. It has a slope at any error."""
    error = step.task.tracking_error.stride
    return 1 - error[:, :2].norm(dim=1) / 0.25 - error[:, 2].abs() / 2


def track_head(step: FlagshipStep) -> Tensor:
    """1 minus the norm of the head joints' errors in units of 0.5 rad, down to -1."""
    return (1 - step.joint_offsets[:, HEAD].norm(dim=1) / 0.5).clamp(min=-1)


def track_body_tilt(step: FlagshipStep) -> Tensor:
    """Standing, 1 minus the tilt error in units of 0.2 rad, down to -1: doubled in a pose, else halved."""
    return step.standing * (0.5 + 1.5 * step.is_posing) * (1 - step.tilt_error / 0.2).clamp(min=-1)


def track_body_height(step: FlagshipStep) -> Tensor:
    """Standing, 1 minus the height error in units of 25 mm, down to -1: times 1.3 in a pose, else 0.3."""
    error = (step.neutral_height - TARGET_NEUTRAL_HEIGHT).abs()
    return step.standing * (0.3 + step.is_posing) * (1 - error / 0.025).clamp(min=-1)


def upright(step: FlagshipStep) -> Tensor:
    """The kernel of the squared tilt error, with scale 0.05 rad²."""
    return exp_kernel(step.tilt_error.square(), 0.05)


def trunk_tilt(step: FlagshipStep) -> Tensor:
    """The tilt error beyond 0.12 rad, in units of 0.1 rad, up to 3. It is relaxed at top speed."""
    return ((step.tilt_error - 0.12) / 0.1).clamp(0, 3) * step.gait_penalty_scale


def base_height(step: FlagshipStep) -> Tensor:
    """The trunk's distance from `walk.gait.height` plus the height command, in units of 10 mm, up to 2."""
    height = step.neutral_height
    return ((height - height.clamp(*step.task.config.walk.gait.height)).abs() / 0.01).clamp(max=2)


def feet_too_low(step: FlagshipStep) -> Tensor:
    """Once per step, the clearance deficit in thirds of the target. It counts in full from 0.2 m/s."""
    tracker = step.task.gait_tracker
    deficit = 3 * (1 - tracker.previous_peak_clearance / step.target_clearance).clamp(min=0)
    return deficit * tracker.step_ended * (0.3 + 0.7 * step.speed_fraction) * step.undisturbed


def short_stance(step: FlagshipStep) -> Tensor:
    """As for the walk, and relaxed at top speed."""
    return velocity.short_stance(step) * step.gait_penalty_scale


def flight_phase(step: FlagshipStep) -> Tensor:
    """As for the walk, and relaxed at top speed."""
    return common.flight_phase(step) * step.gait_penalty_scale


def lin_vel_z_l2(step: FlagshipStep) -> Tensor:
    """As for the walk, and relaxed at top speed."""
    return common.lin_vel_z_l2(step) * step.gait_penalty_scale


def predicted_pitch(step: FlagshipStep) -> Tensor:
    """As for the walk, relative to the pitch command, and relaxed at top speed."""
    return velocity.predicted_pitch(step) * step.gait_penalty_scale


def push_recovery(step: FlagshipStep) -> Tensor:
    """After a push, exp(-3 sin² tilt). It then replaces the tracking and gait terms."""
    return step.is_recovering * torch.exp(-3 * step.state.projected_gravity[:, :2].square().sum(1))
