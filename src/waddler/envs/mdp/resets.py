"""Initial states: the poses from which skills start, and the noise of `config.start`."""

import math

import torch
from torch import Tensor

from waddler.board.arrays import put
from waddler.board.joints import HOME, JOINTS, LEFT_LEG, RIGHT_LEG
from waddler.board.tick import Tick
from waddler.board.wire import MOUTH
from waddler.configs.robot import StartSpread
from waddler.sim.model_indices import BASE_QUAT
from waddler.sim.rotations import multiply_quats
from waddler.sim.simulation import Simulation

CLEARANCE_PER_RAD = 0.08
"""About the furthest, in m, that a foot drops for each rad of tilt or joint offset."""
STANCE_NOISE = (0.08, 0.04, 0.04, 0.04, 0.04, 0.1, 0.1, 0.3, 0.1, 0.08, 0.04, 0.04, 0.04, 0.04)
"""The largest independent offset of each joint, rad."""
STANCE_MODES = (
    (0, 0, 0.15, 0, -0.15, 0, 0, 0, 0, 0, 0, 0.15, 0, -0.15),  # one foot ahead
    (0, 0, 0.07, 0.14, 0.07, 0, 0, 0, 0, 0, 0, -0.07, -0.14, -0.07),  # knees bent
    (0, 0, 0.08, 0, 0, 0, 0, 0, 0, 0, 0, -0.08, 0, 0),  # leaning back
)
"""The largest correlated offsets, rad."""


def quat_from_tilt(pitch: Tensor, roll: Tensor) -> Tensor:
    """The quaternions of the rotation vectors (roll, pitch, 0)."""
    angle = torch.hypot(pitch, roll) + 1e-9
    scale = (angle / 2).sin() / angle
    return torch.stack([(angle / 2).cos(), scale * roll, scale * pitch, 0 * angle], 1)


def pad_action(action: Tensor, tick: Tick) -> Tensor:
    """`action` with the width of the tick's layout. A mouth that it leaves out gets zero."""
    if action.shape[1] == tick.last_action.shape[1]:
        return action
    return torch.cat([action[:, :MOUTH], torch.zeros_like(action[:, :1]), action[:, MOUTH:]], 1)


class PoseSampler:
    """Start poses for a policy that takes over from any gait."""

    def __init__(self, simulation: Simulation, tick: Tick) -> None:
        self._simulation = simulation
        self._tick = tick
        self._home = torch.tensor(HOME)
        self._joint_limits = simulation.joint_limits.float()
        self._stance_noise = torch.tensor(STANCE_NOISE)
        self._stance_modes = torch.tensor(STANCE_MODES)

    def sample_stance(self) -> tuple[Tensor, Tensor]:
        """Random joint offsets of a standing robot, and the trunk pitch that leaves its soles level."""
        uniform = self._simulation.uniform
        offsets = (2 * uniform(len(STANCE_MODES)) - 1) @ self._stance_modes
        offsets += self._stance_noise * (2 * uniform(JOINTS) - 1)
        hip, knee, ankle = (offsets[:, LEFT_LEG] - offsets[:, RIGHT_LEG]).T[2:] / 2
        return offsets, knee - hip - ankle

    def build_qpos(
        self, env_mask: Tensor, offsets: Tensor, orientation: Tensor, min_height: Tensor
    ) -> Tensor:
        """A `qpos` with a sole on the floor, or with the trunk at `min_height` if that is higher.

        It also sets the last action of the masked environments to a noisy one that would hold the pose.
        """
        simulation = self._simulation
        qpos = simulation.home_qpos.clone()
        angles = (self._home + offsets).clamp(*self._joint_limits)
        qpos[:, simulation.joint_qpos_columns] = angles.to(qpos.dtype)
        qpos[:, BASE_QUAT] = orientation
        simulation.reset_envs(env_mask, qpos)
        qpos[:, 2] = torch.maximum(
            qpos[:, 2] - simulation.state_reader.read_state().foot_clearances.amin(1), min_height
        )
        target_offsets = angles - self._home + 0.1 * (2 * simulation.uniform(JOINTS) - 1)
        action = target_offsets / self._tick.settings.action_scale
        put(self._tick.last_action, env_mask, pad_action(action, self._tick))
        return qpos

    def sample_standing_qpos(self, env_mask: Tensor, scale: float) -> Tensor:
        """A random stance, with its offsets multiplied by `scale`."""
        offsets, pitch = self.sample_stance()
        return self.build_qpos(env_mask, scale * offsets, quat_from_tilt(scale * pitch, 0 * pitch), 0 * pitch)


def reset_with_noise(simulation: Simulation, env_mask: Tensor, qpos: Tensor, spread: StartSpread) -> None:
    """Reset the masked environments to `qpos`, with random joint offsets, tilt and velocity."""
    if spread == StartSpread():
        simulation.reset_envs(env_mask, qpos)
        return
    qpos = qpos.clone()
    offsets = spread.joints * (2 * simulation.uniform(JOINTS) - 1)
    qpos[:, simulation.joint_qpos_columns] = (qpos[:, simulation.joint_qpos_columns] + offsets).clamp(
        *simulation.joint_limits
    )

    tilt, tilt_direction, speed, push_direction = simulation.uniform(4).double().T
    tilt = math.radians(spread.tilt) * tilt
    axis = _to_planar_vectors((tilt / 2).sin(), tilt_direction)
    rotation = torch.cat([(tilt / 2).cos()[:, None], axis, torch.zeros_like(axis[:, :1])], 1)
    qpos[:, BASE_QUAT] = multiply_quats(rotation, qpos[:, BASE_QUAT])
    qpos[:, 2] += CLEARANCE_PER_RAD * (tilt + spread.joints)
    simulation.reset_envs(env_mask, qpos)
    simulation.push(_to_planar_vectors(spread.speed * speed * env_mask, push_direction))


def _to_planar_vectors(lengths: Tensor, turns: Tensor) -> Tensor:
    return torch.view_as_real(torch.polar(lengths, math.tau * turns))
