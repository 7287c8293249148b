"""Reward terms that any task can use."""

import torch
from torch import Tensor

from waddler.envs.mdp.context import StepContext
from waddler.sim.state import CONTACT_FORCE_THRESHOLD


def exp_kernel(error: Tensor, scale: float) -> Tensor:
    """`exp(-error / scale)`: 1 at zero error, and 0.37 at `scale`."""
    return torch.exp(error * (-1 / scale))


def action_rate_l2(step: StepContext) -> Tensor:
    """The squared change of the action since the last tick, summed over the joints."""
    return step.action_change.square().sum(1)


def action_l2(step: StepContext) -> Tensor:
    """The squared action, summed over the joints."""
    return step.task.tick.last_action.square().sum(1)


def joint_torques_l2(step: StepContext) -> Tensor:
    """The mean squared servo torque, (N·m)²."""
    return step.task.plant.torque.square().mean(1)


def joint_vel_excess(step: StepContext) -> Tensor:
    """The squared joint speed beyond 6 rad/s, summed over the joints, (rad/s)²."""
    return (step.state.joint_velocities.abs() - 6).clamp(min=0).square().sum(1)


def lin_vel_z_l2(step: StepContext) -> Tensor:
    """The squared vertical velocity of the trunk, up to 0.06 (m/s)². It suppresses hopping."""
    return step.state.velocity[:, 2].square().clamp(max=0.06)


def ang_vel_xy_l2(step: StepContext) -> Tensor:
    """The squared roll and pitch rates, (rad/s)²."""
    return step.state.base_ang_vel[:, :2].square().sum(1)


def upright(step: StepContext) -> Tensor:
    """The kernel of the squared sine of the tilt, with scale 0.05."""
    return exp_kernel(1 - step.state.upright.square(), 0.05)


def flat_orientation(step: StepContext) -> Tensor:
    """The kernel of the sine of the tilt, with scale 0.2."""
    return exp_kernel(step.state.projected_gravity[:, :2].norm(dim=1), 0.2)


def trunk_tilt(step: StepContext) -> Tensor:
    """The sine of the tilt beyond 0.12 (7°), in units of 0.1, up to 3."""
    return ((step.state.projected_gravity[:, :2].norm(dim=1) - 0.12) / 0.1).clamp(0, 3)


def zero_yaw_rate(step: StepContext) -> Tensor:
    """The kernel of the yaw rate, with scale 0.5 rad/s."""
    return exp_kernel(step.state.twist[:, 2].abs(), 0.5)


def track_mouth(step: StepContext) -> Tensor:
    """The kernel of the mouth's error from its command, with scale 0.1 rad."""
    return exp_kernel((step.state.mouth_angle - step.task.mouth_command).abs(), 0.1)


def feet_slip(step: StepContext) -> Tensor:
    """The squared horizontal speed of each foot that is in contact, summed, (m/s)²."""
    state = step.state
    return (state.foot_velocities.square().sum(2) * (state.foot_forces > CONTACT_FORCE_THRESHOLD)).sum(1)


def flight_phase(step: StepContext) -> Tensor:
    """0 with 3 N or more on the two feet together, rising to 1 with none."""
    return (1 - step.state.foot_forces.sum(1) / 3).clamp(min=0)


def both_feet_contact(step: StepContext) -> Tensor:
    """1 with over 1 N on each foot."""
    return (step.state.foot_forces > 1).all(1).float()


def both_feet_loaded(step: StepContext) -> Tensor:
    """The smaller foot force as a fraction of 1.5 N, up to 1."""
    return (step.state.foot_forces.amin(1) / 1.5).clamp(max=1)


def feet_load(step: StepContext) -> Tensor:
    """Each foot's force as a fraction of 2 N, up to 1, averaged over the feet."""
    return (step.state.foot_forces / 2).clamp(max=1).mean(1)


def capture_point(step: StepContext) -> Tensor:
    """The kernel of the distance from the capture point to the middle of the feet, with scale 0.02 m."""
    state = step.state
    return exp_kernel((state.foot_positions.mean(1) - 0.11 * state.com_velocity).norm(dim=1), 0.02)
