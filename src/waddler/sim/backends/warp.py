"""The MuJoCo Warp back end: all environments step at once, on a GPU or, slowly, on the CPU."""

import copy
from collections.abc import Callable
from functools import partial
from itertools import product
from typing import ClassVar

import mujoco
import mujoco_warp as mjw
import numpy as np
import torch
import warp as wp
from torch import Tensor

from waddler.errors import UsageError, WaddlerError
from waddler.sim.backends.base import MAX_VELOCITY, PhysicsBackend
from waddler.sim.backends.graph_breaks import between_graphs
from waddler.sim.model_indices import RobotModel

wp.config.log_level = max(wp.config.log_level, wp.LOG_WARNING)

INITIAL_CAPACITY = {False: (16, 96), True: (48, 192)}
"""Contacts and constraint rows per environment, by whether more than the feet collide with the floor."""
MAX_CONSTRAINT_ROWS = 2048

_POSE_FIELDS = ("xpos", "xquat", "subtree_com")
_FORCE_FIELDS = ("qacc", "qfrc_bias", "qfrc_constraint", "sensordata")
_INPUT_FIELDS = ("qpos", "qvel", "qfrc_applied", "dof_frictionloss", "mocap_pos", "mocap_quat")
_PER_ENV_FIELDS = (
    *("body_mass", "body_inertia", "body_ipos", "body_subtreemass", "body_invweight0", "jnt_range"),
    *("dof_armature", "dof_damping", "dof_solref", "dof_frictionloss", "dof_invweight0"),
    *("geom_solref", "geom_margin", "geom_friction", "geom_dataid", "geom_rbound"),
)
_FLAG = mjw.OverflowType
_HARMLESS_OVERFLOWS = _FLAG.ITERATIONS | _FLAG.LS_ITERATIONS | _FLAG.BADQACC
_CAPACITY_OVERFLOWS = _FLAG.NEFC | _FLAG.NJMAX_NNZ | _FLAG.BROADPHASE | _FLAG.NARROWPHASE | _FLAG.CCD


def count_gpus() -> int:
    return wp.get_cuda_device_count()


class WarpPhysics(PhysicsBackend):
    """The tensors are float64 copies of Warp's float32 arrays, so that they behave as the CPU back end's do.

    Only `apply_randomization` and `collect_warnings` synchronize with the host. Warp's stream and torch's
    default stream wait for each other.
    """

    state_keys: ClassVar[tuple[str, ...]] = ("xquat", "_failed")

    xquat: Tensor

    def __init__(self, model: RobotModel, num_envs: int, device: torch.device) -> None:
        super().__init__(model)
        self._num_envs = num_envs
        self._device = wp.get_device(str(device))
        self._mj = copy.copy(model.mj)
        self._mj.opt.disableflags &= ~int(mujoco.mjtDisableBit.mjDSBL_MIDPHASE)  # Warp has none to turn off
        try:
            with wp.ScopedDevice(self._device):
                self.warp_model = mjw.put_model(self._mj, dict.fromkeys(_PER_ENV_FIELDS, num_envs))
        except (NotImplementedError, ValueError) as error:
            raise UsageError(f"MuJoCo Warp cannot run this model: {error} Use --device cpu.") from error
        self.warp_model.opt.warn_overflow = 0  # it would print a line for each environment and step
        self._fields: dict[str, np.ndarray] = {}
        self._pending_warnings: list[str] = []
        self._reported_overflows = _FLAG.NONE
        self._uses_graphs = self._device.is_cuda
        self._allocate_data(*INITIAL_CAPACITY[model.can_lie_down or model.has_terrain])
        self._input_fields = _INPUT_FIELDS if model.has_terrain else _INPUT_FIELDS[:4]
        for name in (*self._input_fields, *_POSE_FIELDS, *_FORCE_FIELDS, "dof_invweight0"):
            setattr(self, name, self._views[name].to(device, torch.float64))
        self.xmat = self.xpos.new_zeros(num_envs, model.mj.nbody, 9)
        self._quat_to_matrix = torch.tensor(_compute_quat_to_matrix_map(), device=device)
        self._failed = torch.zeros(num_envs, dtype=torch.bool, device=device)
        self._nominal_frictionloss = self.dof_frictionloss[0].clone()

    def _allocate_data(self, contacts: int, rows: int) -> None:
        with wp.ScopedDevice(self._device):
            self.warp_data = mjw.make_data(self._mj, self._num_envs, nconmax=contacts, njmax=rows)
        self.capacity = contacts, rows
        self._graphs: dict[Callable, wp.Graph] = {}
        self._views = _TensorViews(self.warp_model, self.warp_data)

    def _get_model_field(self, name: str) -> np.ndarray:
        if name not in self._fields:
            self._fields[name] = self._get_warp_array(name).numpy().copy()
        return self._fields[name]

    def _get_warp_array(self, name: str) -> wp.array:
        return getattr(self.warp_model.opt if "." in name else self.warp_model, name.removeprefix("opt."))

    def _commit_model_fields(self) -> None:
        with wp.ScopedDevice(self._device):
            for name, values in self._fields.items():
                self._get_warp_array(name).assign(values)
            groups = mjw.SetConstGroup.FIXED | mjw.SetConstGroup.INERT0
            mjw.set_const(self.warp_model, self.warp_data, groups)
            if "geom_rbound" in self._fields:  # set_const overwrites it, and the soles' meshes differ
                self._get_warp_array("geom_rbound").assign(self._fields["geom_rbound"])
        self.dof_invweight0.copy_(self._views["dof_invweight0"])

    def step(self, env_mask: np.ndarray | None = None) -> None:
        """An environment that diverges keeps its last valid state until it is reset."""
        assert env_mask is None, "Warp steps every environment"
        views = self._views
        for name in self._input_fields:
            views[name].copy_(getattr(self, name))
        between_graphs(partial(self.launch, mjw.step))
        is_valid = (views["qvel"].abs().amax(1) < MAX_VELOCITY) & (
            views["qacc"].abs().amax(1) < mujoco.mjMAXVAL
        )
        self._failed |= ~is_valid
        self._copy_outputs(("qpos", "qvel", *_POSE_FIELDS, *_FORCE_FIELDS), ~self._failed)

    def get_diverged_mask(self) -> Tensor:
        return self._failed.clone()

    def reset_envs(self, env_mask: Tensor, qpos: Tensor) -> None:
        """Forces read zero until the next step: computing them would cost a step of all environments."""
        rows = env_mask[:, None]
        torch.where(rows, qpos, self.qpos, out=self.qpos)
        torch.where(rows, self._nominal_frictionloss, self.dof_frictionloss, out=self.dof_frictionloss)
        for name in ("qvel", "qfrc_applied", *_FORCE_FIELDS):
            getattr(self, name).masked_fill_(rows, 0)
        self._views["qacc_warmstart"].masked_fill_(rows, 0)
        self._failed &= ~env_mask
        self._views["qpos"].copy_(self.qpos)
        between_graphs(partial(self.launch, _update_kinematics))
        self._copy_outputs(_POSE_FIELDS, env_mask)

    def _copy_outputs(self, names: tuple[str, ...], env_mask: Tensor) -> None:
        for name in names:
            output = getattr(self, name)
            torch.where(env_mask.view(-1, *[1] * (output.ndim - 1)), self._views[name], output, out=output)
        products = self.xquat[..., None] * self.xquat[..., None, :]
        torch.matmul(products.flatten(2), self._quat_to_matrix, out=self.xmat)

    def launch(self, function: Callable[[mjw.Model, mjw.Data], None]) -> None:
        """The first call compiles the kernels and, on a GPU, records the graph that later ones replay."""
        with wp.ScopedDevice(self._device):
            if function in self._graphs:
                wp.capture_launch(self._graphs[function])
                return
            function(self.warp_model, self.warp_data)
            if not self._uses_graphs:
                return
            try:
                with wp.ScopedCapture() as capture:
                    function(self.warp_model, self.warp_data)
                self._graphs[function] = capture.graph
            except RuntimeError as error:
                self._uses_graphs = False
                self._pending_warnings.append(
                    f"The physics runs without a CUDA graph, which is slower: {error}"
                )

    def collect_warnings(self) -> list[str]:
        """Reports contacts or constraints that exceeded the capacity, and doubles it."""
        flags = self.warp_data.overflow.numpy() & ~int(_HARMLESS_OVERFLOWS)
        overflow = _FLAG(int(np.bitwise_or.reduce(flags)))
        messages, self._pending_warnings = self._pending_warnings, []
        if not overflow:
            return messages
        env_count = int(np.count_nonzero(flags))
        problem = f"MuJoCo Warp overflowed ({overflow.name}) in {env_count} environments, and lost contacts"
        self.overflows += env_count
        self.warp_data.overflow.zero_()
        if overflow & _CAPACITY_OVERFLOWS:
            contacts, rows = (2 * size for size in self.capacity)
            if rows > MAX_CONSTRAINT_ROWS:
                raise WaddlerError(f"{problem}. Simplify the model's collisions, or use --device cpu.")
            self._allocate_data(contacts, rows)
            messages.append(f"{problem}. The capacity is now {contacts} contacts and {rows} constraints.")
        elif overflow & ~self._reported_overflows:
            self._reported_overflows |= overflow
            messages.append(
                f"{problem}. No setting prevents that: if task/overflows keeps rising, use --device cpu."
            )
        return messages


class _TensorViews:
    """Warp's arrays as tensors that share their memory."""

    __slots__ = ("_tensors",)  # hides the tensors from the graph capture's search for state

    def __init__(self, model: mjw.Model, data: mjw.Data) -> None:
        names = (*_INPUT_FIELDS, *_POSE_FIELDS, *_FORCE_FIELDS, "dof_invweight0", "qacc_warmstart")
        self._tensors = {
            name: wp.to_torch(getattr(model if name in _PER_ENV_FIELDS else data, name)) for name in names
        }

    def __getitem__(self, name: str) -> Tensor:
        return self._tensors[name]


def _compute_quat_to_matrix_map() -> np.ndarray:
    """Warp keeps no `xmat`. A rotation matrix is linear in the 16 products of its quaternion's components."""
    matrices = np.empty((2, 16, 9))
    for row, (a, b) in enumerate(product(np.eye(4), repeat=2)):
        mujoco.mju_quat2Mat(matrices[0, row], a + b)
        mujoco.mju_quat2Mat(matrices[1, row], a - b)
    return (matrices[0] - matrices[1]) / 4


def _update_kinematics(model: mjw.Model, data: mjw.Data) -> None:
    mjw.kinematics(model, data)
    mjw.com_pos(model, data)
