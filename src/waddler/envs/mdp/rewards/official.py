"""Reward terms of the official walk recipe."""

from functools import cached_property
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from waddler.board.joints import HEAD, LEGS
from waddler.board.observation import LOOK, TWIST
from waddler.envs.mdp.context import StepContext
from waddler.envs.mdp.rewards.common import exp_kernel

if TYPE_CHECKING:
    from waddler.envs.tasks.official import OfficialWalk

TARGET_CLEARANCE = 0.02
"""Of the swing foot, m."""


class OfficialStep(StepContext):
    task: "OfficialWalk"

    @cached_property
    def twist_command(self) -> Tensor:
        return self.task.tick.command[:, TWIST]

    @cached_property
    def moving(self) -> Tensor:
        return self.twist_command[:, :2].norm(dim=1) + self.twist_command[:, 2].abs() > 0.01

    @cached_property
    def in_contact(self) -> Tensor:
        return self.state.foot_forces > 0

    @cached_property
    def foot_heights(self) -> Tensor:
        return self.state.foot_clearances.clamp(min=0)

    @cached_property
    def foot_speeds(self) -> Tensor:
        return self.state.foot_velocities.norm(dim=2)

    @cached_property
    def base_lin_vel(self) -> Tensor:
        """The trunk's velocity in its own frame, from that in the heading frame."""
        up = -self.state.projected_gravity
        forward = torch.nn.functional.normalize(torch.tensor([1.0, 0, 0]) - up[:, :1] * up)
        axes = torch.stack([forward, torch.linalg.cross(up, forward), up], 1)
        return (self.state.velocity[:, :, None] * axes).sum(1)


def track_lin_vel(step: OfficialStep) -> Tensor:
    """The kernel of the squared linear velocity error, vertical included, with scale 0.1 (m/s)²."""
    return exp_kernel((step.base_lin_vel - step.twist_command * torch.tensor([1, 1, 0])).square().sum(1), 0.1)


def track_ang_vel(step: OfficialStep) -> Tensor:
    """The kernel of the squared angular velocity error on all three axes, with scale 0.5 (rad/s)²."""
    error = step.state.base_ang_vel - step.twist_command * torch.tensor([0, 0, 1])
    return exp_kernel(error.square().sum(1), 0.5)


def variable_posture(step: OfficialStep) -> Tensor:
    """The kernel of the legs' mean squared offset from HOME, in tolerances that widen under a command."""
    return exp_kernel(
        (step.joint_offsets[:, LEGS] / step.task.pose_stds[step.moving.long()]).square().mean(1), 1
    )


def feet_air_time(step: OfficialStep) -> Tensor:
    """Under a command, the number of feet that have been in the air for 0.125 to 0.3 s."""
    return step.moving * ((step.task.air_time > 0.125) & (step.task.air_time < 0.3)).sum(1)


def track_head(step: OfficialStep) -> Tensor:
    """The mean kernel of the head joints' squared errors, with scale 0.25 rad²."""
    return exp_kernel((step.joint_offsets[:, HEAD] - step.task.tick.command[:, LOOK]).square(), 0.25).mean(1)


def head_bias(step: OfficialStep) -> Tensor:
    """The mean magnitude of the head joints' errors over about a second, rad."""
    return step.task.head_bias.abs().mean(1)


def feet_clearance(step: OfficialStep) -> Tensor:
    """Under a command, each foot's distance from 20 mm of clearance times its speed, summed, m²/s."""
    return step.moving * ((step.foot_heights - TARGET_CLEARANCE).abs() * step.foot_speeds).sum(1)


def feet_swing_height(step: OfficialStep) -> Tensor:
    """Under a command, the squared relative error of a foot's peak clearance from 20 mm, as it lands."""
    return step.moving * step.task.landing_error.square().sum(1)


def feet_slip(step: OfficialStep) -> Tensor:
    """Under a command, the squared speed of each foot that is in contact, summed, (m/s)²."""
    return step.moving * (step.foot_speeds.square() * step.in_contact).sum(1)


def horizontal_ang_vel_l2(step: OfficialStep) -> Tensor:
    """The squared angular velocity about the world's horizontal axes, (rad/s)²."""
    rates = step.state.base_ang_vel
    return rates.square().sum(1) - (rates * step.state.projected_gravity).sum(1).square()


def angular_momentum_l2(step: OfficialStep) -> Tensor:
    """The squared angular momentum of the whole robot, (kg·m²/s)²."""
    return step.task.plant.angular_momentum.square().sum(1)


def joint_pos_limits(step: OfficialStep) -> Tensor:
    """How far the joints are outside the middle 90 % of their ranges, summed, rad."""
    angles = step.state.joint_angles
    return (angles - angles.clamp(*step.task.soft_joint_limits)).abs().sum(1)


def self_collisions(step: OfficialStep) -> Tensor:
    """The number of contacts between the robot's own parts."""
    return step.task.plant.self_contact_count
