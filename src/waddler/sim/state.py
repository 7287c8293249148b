"""The true state of each robot, in frames that do not depend on its position or heading."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from waddler.board.joints import JOINTS, LEFT_LEG, RIGHT_LEG
from waddler.board.wire import MOUTH
from waddler.sim.backends.base import PhysicsBackend
from waddler.sim.ground import Ground
from waddler.sim.model_indices import BASE_ANG_VEL, BASE_QUAT, RobotModel
from waddler.sim.rotations import compute_forward_axis, compute_projected_gravity

CONTACT_FORCE_THRESHOLD = 0.5
"""A foot is in contact with the ground from this vertical force on, N."""


@dataclass(frozen=True)
class Motion:
    """The robot's state, with one row per environment. Pairs of feet are left, then right.

    The heading frame is level, with x forward and y to the left. Averages are over the last tick.
    """

    state_keys: ClassVar[tuple[str, ...]] = (  # a task may keep the previous tick's state
        *("imu", "twist", "velocity", "height", "joint_angles", "joint_velocities", "servo_angles"),
        *("servo_velocities", "foot_forces", "foot_clearances", "foot_velocities", "foot_positions"),
        "com_velocity",
    )
    renamed_state_keys: ClassVar[dict[str, str | None]] = {
        "joint_velocities": "joint_speeds",
        "foot_positions": "foot_places",
        "com_velocity": "mass_velocity",
        "servo_angles": "joint_angles",
        "servo_velocities": "joint_speeds",
    }

    imu: Tensor
    """(num_envs, 6): `base_ang_vel`, then `projected_gravity`."""
    twist: Tensor
    """(num_envs, 3): average forward and lateral velocity in m/s, and yaw rate in rad/s."""
    velocity: Tensor
    """(num_envs, 3): the trunk's instantaneous velocity in the heading frame, m/s."""
    height: Tensor
    """Of the trunk above the ground under the feet, m."""
    joint_angles: Tensor
    """(num_envs, 14), rad."""
    joint_velocities: Tensor
    """(num_envs, 14), rad/s."""
    servo_angles: Tensor
    """`joint_angles`, or with a simulated mouth all 15 angles in the order of `WIRE_NAMES`."""
    servo_velocities: Tensor
    """The same columns, rad/s."""
    foot_forces: Tensor
    """(num_envs, 2): the vertical force from the ground, N."""
    foot_clearances: Tensor
    """(num_envs, 2): the height of each sole's lowest point, m."""
    foot_velocities: Tensor
    """(num_envs, 2, 2): each sole's average horizontal velocity in the heading frame, m/s."""
    foot_positions: Tensor
    """(num_envs, 2, 2): each sole's horizontal offset from the center of mass in the heading frame, m."""
    com_velocity: Tensor
    """(num_envs, 2): the center of mass's average horizontal velocity in the heading frame, m/s."""

    @property
    def base_ang_vel(self) -> Tensor:
        """(num_envs, 3): the angular velocity in the trunk's frame, rad/s."""
        return self.imu[:, :3]

    @property
    def projected_gravity(self) -> Tensor:
        """(num_envs, 3): the unit vector of gravity in the trunk's frame, (0, 0, -1) when upright."""
        return self.imu[:, 3:]

    @property
    def upright(self) -> Tensor:
        """The cosine of the trunk's tilt: 1 when upright, 0 when lying."""
        return -self.projected_gravity[:, 2]

    @property
    def forward_tilt(self) -> Tensor:
        """The sine of the trunk's lean forward."""
        return self.projected_gravity[:, 0]

    @property
    def left_tilt(self) -> Tensor:
        """The sine of the trunk's lean to its left."""
        return self.projected_gravity[:, 1]

    @property
    def roll_rate(self) -> Tensor:
        """About the trunk's forward axis, rad/s. Positive leans it to the right."""
        return self.base_ang_vel[:, 0]

    @property
    def pitch_rate(self) -> Tensor:
        """About the trunk's lateral axis, rad/s. Positive leans it forward."""
        return self.base_ang_vel[:, 1]

    @property
    def yaw_rate(self) -> Tensor:
        """About the trunk's vertical axis, rad/s. Positive turns it to the left."""
        return self.base_ang_vel[:, 2]

    @property
    def mouth_angle(self) -> Tensor:
        """In rad, from -0.087 (closed) to 0.524. It requires a simulated mouth."""
        return self._get_mouth_column(self.servo_angles)

    @property
    def mouth_velocity(self) -> Tensor:
        """In rad/s. It requires a simulated mouth."""
        return self._get_mouth_column(self.servo_velocities)

    @staticmethod
    def _get_mouth_column(values: Tensor) -> Tensor:
        if values.shape[1] == JOINTS:
            raise AttributeError("the mouth is not simulated in this task")
        return values[:, MOUTH]


def make_column_index(indices: np.ndarray) -> slice | Tensor:
    """An index for these columns: a slice, which is much faster, if they are evenly spaced."""
    strides = set(np.diff(indices))
    if len(strides) == 1 and min(strides) > 0:
        return slice(int(indices[0]), int(indices[-1]) + 1, int(min(strides)))
    return torch.tensor(indices)


def drop_mouth_column(values: Tensor) -> Tensor:
    """The 14 joints' columns of a tensor with 14 or 15."""
    return values if values.shape[1] == JOINTS else torch.cat([values[:, :MOUTH], values[:, MOUTH + 1 :]], 1)


def compute_heading(quat: Tensor) -> Tensor:
    """The heading as a unit complex number, so that a rotation into the heading frame is a product."""
    x, y = compute_forward_axis(quat)
    return torch.complex(x + 1e-12, y).sgn()


def compute_toe_out_and_splay(joints: Tensor) -> tuple[Tensor, Tensor]:
    """The legs' mean outward hip yaw and hip roll. `joints` holds angles or velocities."""
    yaw, roll = (joints[:, LEFT_LEG] - joints[:, RIGHT_LEG]).T[:2] / 2
    return -yaw, roll


class StateReader:
    """Computes `Motion` from the physics state."""

    state_keys: ClassVar[tuple[str, ...]] = ("heading", "_previous_positions", "_has_previous")
    renamed_state_keys: ClassVar[dict[str, str | None]] = {
        "_previous_positions": "_places",
        "_has_previous": "_has_moved",
    }

    def __init__(self, model: RobotModel, physics: PhysicsBackend, ground: Ground | None = None) -> None:
        mj, num_envs = model.mj, len(physics.qpos)
        self._physics = physics
        self._ground = ground
        self._joint_columns = [
            (make_column_index(mj.jnt_qposadr[joints]), make_column_index(mj.jnt_dofadr[joints]))
            for joints in (model.actuated_joints, model.backlash_joints)
            if len(joints)
        ]
        self._feet = make_column_index(np.array(model.feet))
        self._force_columns = make_column_index(
            model.get_vertical_force_columns("left_foot_force", "right_foot_force")
        )
        points = torch.tensor(model.sole_points, dtype=torch.float32)
        self._sole_points = points[..., :3].transpose(1, 2)
        self._sole_radii = points[:, None, :, 3]
        self._sole_centers = points[..., :3].mean(1)[:, None]
        self._previous_positions = torch.zeros(num_envs, 4, dtype=torch.complex128)
        """World x + iy of the trunk, both soles and the center of mass, at the last `advance`."""
        self._has_previous = torch.zeros(num_envs, 1, dtype=torch.bool)
        self.heading = torch.ones(num_envs, dtype=torch.complex128)
        """At the last `advance`, as a unit complex number."""

    def reset_envs(self, env_mask: Tensor) -> None:
        self._has_previous &= ~env_mask[:, None]

    def read_servos(self) -> tuple[Tensor, Tensor]:
        """Angles and velocities at the servos' outputs, which include any backlash."""
        qpos, qvel = self._physics.qpos, self._physics.qvel
        (positions, dofs), *backlash_columns = self._joint_columns
        angles, velocities = qpos[:, positions].float(), qvel[:, dofs].float()
        for positions, dofs in backlash_columns:
            angles = angles + qpos[:, positions].float()
            velocities = velocities + qvel[:, dofs].float()
        return angles, velocities

    def read_sole_positions(self) -> Tensor:
        """(num_envs, 2, 2): the world x and y of each sole's center, m."""
        rotations = self._physics.xmat[:, self._feet, :6].float().view(-1, 2, 2, 3)
        return self._physics.xpos[:, self._feet, :2] + (rotations * self._sole_centers).sum(3)

    def advance(self) -> Motion:
        """The current state. Call it once per tick: average velocities are differences between calls."""
        motion, self._previous_positions, self.heading = self._compute_state()
        self._has_previous.fill_(True)
        return motion

    def read_state(self) -> Motion:
        """The current state, without an effect on the next `advance`."""
        return self._compute_state()[0]

    def _compute_state(self) -> tuple[Motion, Tensor, Tensor]:
        physics = self._physics
        quat = physics.qpos[:, BASE_QUAT].T.contiguous().T  # contiguous components are faster
        heading = compute_heading(quat)
        to_heading_frame = heading.conj().resolve_conj()[:, None]
        soles = self.read_sole_positions()
        forces = physics.sensordata[:, self._force_columns].float().abs_()
        height, clearances = self._compute_heights(soles, forces)

        center_of_mass = physics.subtree_com[:, physics.model.trunk, None, :2]
        positions = torch.view_as_complex(torch.cat([physics.qpos[:, None, :2], soles, center_of_mass], 1))
        displacements = torch.view_as_real((positions - self._previous_positions) * to_heading_frame)
        yaw_change = (heading * self.heading.conj()).angle().float()[:, None]
        changes = torch.cat([yaw_change, displacements.flatten(1).float()], 1)
        rates = torch.where(self._has_previous, changes * physics.model.hz, 0.0)
        yaw_rate, trunk_velocity, foot_velocities, com_velocity = rates.split([1, 2, 4, 2], 1)
        horizontal_velocity = torch.complex(physics.qvel[:, :1], physics.qvel[:, 1:2]) * to_heading_frame
        foot_offsets = (positions[:, 1:3] - positions[:, 3:]) * to_heading_frame

        angles, velocities = self.read_servos()
        angular_velocity = physics.qvel[:, BASE_ANG_VEL]
        gravity = compute_projected_gravity(quat)
        if lead := physics.correction.position_lead:
            angles = angles.add(velocities, alpha=-lead)
            gravity = gravity.add(torch.linalg.cross(angular_velocity, gravity), alpha=lead)
        velocity = [horizontal_velocity.real, horizontal_velocity.imag, physics.qvel[:, 2:3]]
        motion = Motion(
            imu=torch.cat([angular_velocity, gravity], 1).float(),
            twist=torch.cat([trunk_velocity, yaw_rate], 1),
            velocity=torch.cat(velocity, 1).float(),
            height=height,
            joint_angles=drop_mouth_column(angles),
            joint_velocities=drop_mouth_column(velocities),
            servo_angles=angles,
            servo_velocities=velocities,
            foot_forces=forces,
            foot_clearances=clearances,
            foot_velocities=foot_velocities.view(-1, 2, 2),
            foot_positions=torch.view_as_real(foot_offsets).float(),
            com_velocity=com_velocity,
        )
        return motion, positions, heading

    def _compute_heights(self, soles: Tensor, forces: Tensor) -> tuple[Tensor, Tensor]:
        """`Motion.height` and `Motion.foot_clearances`."""
        physics = self._physics
        vertical_axes = physics.xmat[:, self._feet, 6:].float().transpose(0, 1)
        point_heights = torch.bmm(vertical_axes, self._sole_points) - self._sole_radii
        clearances = point_heights.amin(2).T + physics.xpos[:, self._feet, 2].float()
        height = physics.qpos[:, 2].float()
        if self._ground is None:
            return height, clearances
        ground_heights = self._ground.compute_surface(soles.float())[0]
        in_air = forces < CONTACT_FORCE_THRESHOLD
        return height - ground_heights.mean(1), (clearances - ground_heights).relu() * in_air
