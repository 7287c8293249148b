"""The CPU back end: MuJoCo's batched simulation on a pool of threads."""

import contextlib
import os
import warnings
from collections.abc import Iterator
from typing import ClassVar

import mujoco
import numpy as np
import torch
from mujoco.batch import Batch, SimulationError
from torch import Tensor

from waddler.sim.backends.base import MAX_VELOCITY, PhysicsBackend
from waddler.sim.model_indices import RobotModel

_WARNING = mujoco.mjtWarning
_BAD_STATE_WARNINGS = slice(_WARNING.mjWARN_BADQPOS.value, _WARNING.mjWARN_BADQACC.value + 1)
_DATA_FIELDS = (
    *("qpos", "qvel", "qfrc_applied", "qacc", "qfrc_bias", "qfrc_constraint"),
    *("sensordata", "xpos", "xmat", "subtree_com"),
)


def available_threads() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextlib.contextmanager
def torch_threads(count: int) -> Iterator[None]:
    """Limit torch to `count` threads. Its idle threads spin, and would take the cores from MuJoCo's."""
    previous_count = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(previous_count)


class CpuPhysics(PhysicsBackend):
    """The tensors are views of MuJoCo's memory."""

    state_keys: ClassVar[tuple[str, ...]] = ("_state", "_warnings", "_failed")

    def __init__(self, model: RobotModel, num_envs: int, threads: int) -> None:
        super().__init__(model)
        self.batch = Batch(model.mj, num_envs, min(threads or available_threads(), num_envs))
        mocap_fields = ("mocap_pos", "mocap_quat") if model.has_terrain else ()
        with warnings.catch_warnings(action="ignore"):  # torch warns that it has no read-only tensors
            for name in (*_DATA_FIELDS, *mocap_fields):
                setattr(self, name, torch.from_numpy(self.batch.bind(name)))
        self.dof_frictionloss = torch.from_numpy(self.batch.expand("dof_frictionloss"))
        self.dof_invweight0 = torch.from_numpy(self.batch.expand("dof_invweight0"))
        self._state = self.batch.state
        self._warnings = self.batch.warning
        self._failed = np.zeros(num_envs, bool)

    def _get_model_field(self, name: str) -> np.ndarray:
        return self.batch.expand(name)

    def _commit_model_fields(self) -> None:
        self.batch.set_const()

    def step(self, env_mask: np.ndarray | None = None) -> None:
        try:
            self.batch.step(env_mask)
        except SimulationError as error:
            self._failed[error.ids] = True

    def get_diverged_mask(self) -> Tensor:
        """MuJoCo silently resets a bad state, which only its warning counters reveal.

        It checks at the start of a step, so the result of the last step is checked here.
        """
        warned = self._warnings[:, _BAD_STATE_WARNINGS, 1].any(1) | self._failed
        return torch.from_numpy(warned) | ~(self.qvel.abs().amax(1) < MAX_VELOCITY)

    def reset_envs(self, env_mask: Tensor, qpos: Tensor) -> None:
        ids = np.flatnonzero(env_mask.numpy())
        self._state[ids] = 0
        self._warnings[ids] = 0
        if self.model.has_terrain:  # out of contact until the next step positions the tiles
            self.mocap_pos.numpy()[ids] = (0, 0, -100)
            self.mocap_quat.numpy()[ids] = (1, 0, 0, 0)
        self._failed[ids] = False
        self.qpos.numpy()[ids] = qpos.numpy()[ids]
        self.dof_frictionloss.numpy()[ids] = self.model.mj.dof_frictionloss
        with contextlib.suppress(SimulationError):  # the next step reports it
            self.batch.forward(ids)
