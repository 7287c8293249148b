"""Initial states in which a gait takes over from another network in mid-motion."""

import math

import torch
from torch import Tensor

from waddler.board.arrays import put
from waddler.board.joints import JOINTS
from waddler.board.tick import Tick
from waddler.envs.mdp.resets import PoseSampler, pad_action, quat_from_tilt
from waddler.sim.simulation import Simulation

MAX_JOINT_OFFSETS = (0.25, 0.15, 0.7, 0.7, 0.5, 0.5, 0.6, 0.6, 0.2, 0.25, 0.15, 0.7, 0.7, 0.5)
"""Of the free leg and the head, rad. The stance leg gets a fifth of its offsets."""
LEG_SIDES = (*[1.0] * 5, *[0.0] * 4, *[-1.0] * 5)
MAX_TILT = 0.15
MAX_ACTION_NOISE = 0.6


class TakeoverSampler:
    def __init__(self, simulation: Simulation, tick: Tick) -> None:
        self._uniform = simulation.uniform
        self._tick = tick
        self._poses = PoseSampler(simulation, tick)
        self._max_joint_offsets = torch.tensor(MAX_JOINT_OFFSETS)
        self._leg_sides = torch.tensor(LEG_SIDES)

    def sample_qpos(self, env_mask: Tensor, severity: Tensor) -> Tensor:
        """A tilted pose with one leg displaced, and an unrelated last action. At `severity` 0 it is HOME."""
        tilt, direction, side = self._uniform(3).T
        tilt, direction = MAX_TILT * severity * tilt, math.tau * direction
        is_stance_leg = self._leg_sides * (side[:, None] - 0.5) > 0
        offsets = (
            severity[:, None] * self._max_joint_offsets * (1 - 0.8 * is_stance_leg) * self._sample_signed()
        )
        orientation = quat_from_tilt(tilt * direction.cos(), tilt * direction.sin())
        qpos = self._poses.build_qpos(env_mask, offsets, orientation, 0 * tilt)
        action_noise = MAX_ACTION_NOISE * severity[:, None] * self._sample_signed()
        put(self._tick.last_action, env_mask, pad_action(offsets + action_noise, self._tick))
        return qpos

    def _sample_signed(self) -> Tensor:
        return 2 * self._uniform(JOINTS) - 1
