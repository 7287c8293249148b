"""A physics back end: MuJoCo's state as tensors with a row per environment, and a step function."""

from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np
from torch import Tensor

from waddler.sim.actuator import Servos
from waddler.sim.model_indices import RobotModel
from waddler.sim.randomization import RandomizedParameters
from waddler.sim.timestep_correction import compute_correction

MAX_VELOCITY = 1e3
"""A simulation in which any component of `qvel` reaches this value has diverged."""


class PhysicsBackend(ABC):
    """The tensors have MuJoCo's names, are float64, and are never replaced."""

    state_keys: ClassVar[tuple[str, ...]] = (
        *("decimation", "qpos", "qvel", "qfrc_applied", "dof_frictionloss", "mocap_pos", "mocap_quat"),
        *("qacc", "qfrc_bias", "qfrc_constraint", "sensordata", "xpos", "xmat", "subtree_com"),
    )
    renamed_state_keys: ClassVar[dict[str, str | None]] = {"decimation": "substeps"}

    # Inputs, which may be written to. The mocap tensors exist only in a model with terrain.
    qpos: Tensor
    qvel: Tensor
    qfrc_applied: Tensor
    dof_frictionloss: Tensor
    mocap_pos: Tensor
    mocap_quat: Tensor

    # Outputs, which describe the start of the last step.
    qacc: Tensor
    qfrc_bias: Tensor
    qfrc_constraint: Tensor
    sensordata: Tensor
    xpos: Tensor
    xmat: Tensor
    subtree_com: Tensor
    dof_invweight0: Tensor

    capacity: tuple[int, ...] = ()
    """The sizes of a back end's fixed buffers. When they change, its internal arrays are reallocated."""
    overflows = 0
    """How often an environment's contacts or constraints have exceeded `capacity`."""

    def __init__(self, model: RobotModel) -> None:
        self.model = model
        self.decimation = round(1 / model.hz / model.mj.opt.timestep)
        """Physics steps per tick. Call `apply_randomization` after a change."""
        self.correction = compute_correction(model.mj.opt.timestep)

    def apply_randomization(self, parameters: RandomizedParameters, servos: Servos) -> None:
        """Write each environment's model fields, starting from the nominal model."""
        timestep = 1 / self.model.hz / self.decimation
        self.correction = compute_correction(timestep)
        self._set_inertials(parameters)
        self._get_model_field("opt.timestep")[:] = timestep
        self._set_joints(parameters, servos)
        self._set_contacts(parameters)
        self._commit_model_fields()

    def _set_inertials(self, parameters: RandomizedParameters) -> None:
        mj, trunk, head = self.model.mj, self.model.trunk, self.model.head
        mass, inertia, center = map(self._get_model_field, ("body_mass", "body_inertia", "body_ipos"))
        mass[:, [trunk]] = (mj.body_mass[trunk] + parameters.trunk_mass_offset) * parameters.trunk_mass
        mass[:, [head]] = mj.body_mass[head] + parameters.head_payload
        for body, offset in ((trunk, parameters.trunk_com_offset), (head, parameters.head_com_offset)):
            inertia[:, body] = mj.body_inertia[body] * (mass[:, [body]] / mj.body_mass[body])
            center[:, body] = mj.body_ipos[body] + offset

    def _set_joints(self, parameters: RandomizedParameters, servos: Servos) -> None:
        model, get_field = self.model, self._get_model_field
        dofs = model.mj.jnt_dofadr[model.actuated_joints]
        armature = servos.armature.numpy(force=True) * model.insert_mouth_column(parameters.armature, 1.0)
        back_emf_armature = self.correction.back_emf_lag * servos.back_emf_damping.numpy(force=True)
        get_field("dof_armature")[:, dofs] = armature + back_emf_armature
        get_field("dof_damping")[:, dofs] = servos.viscous_damping.numpy(force=True)
        get_field("dof_solref")[:, dofs, 1] = -self.correction.friction_damping
        if len(model.backlash_joints):
            limits = np.maximum(parameters.backlash, 1e-5)[..., None] * (-1, 1)
            get_field("jnt_range")[:, model.backlash_joints] = limits

    def _set_contacts(self, parameters: RandomizedParameters) -> None:
        model, mj, get_field = self.model, self.model.mj, self._get_model_field
        soles = np.concatenate(model.sole_geoms)
        get_field("geom_solref")[:, soles] = mj.geom_solref[soles] * self.correction.contact_solref_scale
        get_field("geom_margin")[:, soles] = mj.geom_margin[soles] + self.correction.contact_margin
        get_field("geom_friction")[:, :, 0] = parameters.floor_friction
        if model.tread_meshes:
            scales = np.array(list(model.tread_meshes))
            nearest = np.abs(parameters.sole_size[..., None] - scales).argmin(2)
            get_field("geom_dataid")[:, soles] = np.array(list(model.tread_meshes.values()))[nearest]
            get_field("geom_rbound")[:, soles] = mj.geom_rbound[soles] * scales[nearest]

    @abstractmethod
    def _get_model_field(self, name: str) -> np.ndarray:
        """A writable field of the model, with a row per environment."""

    @abstractmethod
    def _commit_model_fields(self) -> None:
        """Make the written fields take effect."""

    @abstractmethod
    def step(self, env_mask: np.ndarray | None = None) -> None:
        """One physics step of the selected environments, or of all."""

    @abstractmethod
    def get_diverged_mask(self) -> Tensor:
        """The environments whose simulation has diverged since their last reset."""

    @abstractmethod
    def reset_envs(self, env_mask: Tensor, qpos: Tensor) -> None:
        """Set the selected environments to their rows of `qpos`, at rest."""

    def collect_warnings(self) -> list[str]:
        """Messages for the user about the steps since the last call."""
        return []
