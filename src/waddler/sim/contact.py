"""The state that skills need: impact forces, the pose of the head, and the ball."""

from typing import ClassVar, NamedTuple

import torch
from torch import Tensor

from waddler.sim.simulation import Simulation
from waddler.sim.state import make_column_index


class ContactState(NamedTuple):
    """One row per environment. Forces are zero without `whole_body`, and `ball` is zero without a ball."""

    head_force: Tensor
    """The floor's vertical force on the head, N."""
    body_force: Tensor
    """The floor's vertical force on all parts but the head and the feet, N."""
    head_height: Tensor
    """Of the point midway between the head roll joint and the mouth tip, m."""
    mouth_height: Tensor
    """Of the mouth tip, m."""
    mouth_down: Tensor
    """The sine of the angle by which the mouth points below the horizontal."""
    ball: Tensor
    """(num_envs, 6): `ball_position`, then `ball_velocity`."""

    @property
    def ball_position(self) -> Tensor:
        """(num_envs, 3) in the world frame, m."""
        return self.ball[:, :3]

    @property
    def ball_velocity(self) -> Tensor:
        """(num_envs, 3) in the world frame, m/s."""
        return self.ball[:, 3:]


class ContactReader:
    state_keys: ClassVar[tuple[str, ...]] = ()

    def __init__(self, simulation: Simulation) -> None:
        model = self._model = simulation.model
        self._physics = simulation.physics
        self._mouth_tip = torch.tensor(model.mouth_tip, dtype=torch.float32)
        self._backward_axis = torch.tensor(model.head_backward_axis, dtype=torch.float32)
        self._zeros = torch.zeros(simulation.num_envs, 6)
        if model.has_impact_sensors:
            sensors = ("left_foot_force", "right_foot_force", "head_force", "total_force")
            self._force_columns = make_column_index(model.get_vertical_force_columns(*sensors))

    def read_state(self) -> ContactState:
        physics, model = self._physics, self._model
        head_force = body_force = self._zeros[:, 0]
        if model.has_impact_sensors:
            forces = physics.sensordata[:, self._force_columns].float().abs()
            head_force = forces[:, 2]
            body_force = (forces[:, 3] - forces[:, :3].sum(1)).clamp(min=0)
        ball = self._zeros
        if model.has_ball:
            position = physics.qpos[:, model.ball_position_columns]
            ball = torch.cat([position, physics.qvel[:, model.ball_velocity_columns]], 1).float()
        vertical_axis = physics.xmat[:, model.head, 6:].float()
        joint_height = physics.xpos[:, model.head, 2].float()
        tip_offset = vertical_axis @ self._mouth_tip
        return ContactState(
            head_force=head_force,
            body_force=body_force,
            head_height=joint_height + tip_offset / 2,
            mouth_height=joint_height + tip_offset,
            mouth_down=vertical_axis @ self._backward_axis,
            ball=ball,
        )
