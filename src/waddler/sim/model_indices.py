"""The indices of the robot's joints, bodies and sensors in a compiled model, whichever file it came from."""

from dataclasses import dataclass
from typing import ClassVar

import mujoco
import numpy as np

from waddler.board.joints import HOME, JOINT_NAMES
from waddler.board.wire import MOUTH, WIRE_NAMES, mouth_angle
from waddler.sim.skates import WHEEL_RADIUS
from waddler.sim.soles import compute_sole_points, find_ground_geoms, find_sole_geoms

BASE_POSITION, BASE_QUAT = slice(0, 3), slice(3, 7)
"""The trunk's columns in `qpos`, and in a row of `Simulation.get_pose`."""
POSE_JOINTS = slice(7, None)
"""The joint angles in a row of `Simulation.get_pose`."""
BASE_LIN_VEL, BASE_ANG_VEL = slice(0, 3), slice(3, 6)
"""The trunk's columns in `qvel`: linear in the world frame, angular in the trunk's frame."""

ANKLES = ("left_ankle", "right_ankle")
MOUTH_JOINT = WIRE_NAMES[MOUTH]
BALL_JOINT = "waddler_ball"
SENSOR_PREFIX = "waddler_"
TREAD_PREFIX = "tread_"
_MOUTH_TIP_OFFSET = (0.07774, 0.0, -0.00809)
"""From the head roll joint, in m in the trunk's frame at zero joint angles, for a model without the site."""


@dataclass(frozen=True)
class RobotModel:
    """A compiled model and the indices of the robot's parts. Pairs of feet are left, then right."""

    state_keys: ClassVar[tuple[str, ...]] = ()

    mj: mujoco.MjModel
    hz: int
    """The control rate."""
    servos: np.ndarray
    """Ids of the 14 joints of `JOINT_NAMES`."""
    actuated_joints: np.ndarray
    """Ids of the joints with a simulated servo: `servos`, or with a mouth the 15 of `WIRE_NAMES`."""
    backlash_joints: np.ndarray
    """Ids of the backlash hinges in the order of `actuated_joints`. Empty without backlash."""
    trunk: int
    head: int
    feet: list[int]
    """Body ids."""
    sole_geoms: list[np.ndarray]
    """Per foot, the ids of the geoms that it stands on."""
    sole_points: np.ndarray
    """(2, points, 4): x, y, z in the foot's frame and a radius, in m. One of them is always the lowest."""
    mouth_tip: np.ndarray
    """Its position in the head's frame, m."""
    head_backward_axis: np.ndarray
    """The unit vector from the mouth to the back of the head, in the head's frame."""
    home: np.ndarray
    """`qpos` at HOME, standing on the floor."""
    can_lie_down: bool
    """Whether more than the feet collide with the floor."""
    sensor_columns: dict[str, slice]
    """The columns of `sensordata`, by the names that `load_model` gives its sensors."""
    ball_position_columns: slice | None
    """Of `qpos`. None without a ball."""
    ball_velocity_columns: slice | None
    """Of `qvel`."""
    tread_meshes: dict[float, int]
    """Mesh ids of the sole by scale, where 1 is nominal. Only the built-in models have them."""
    wheel_dofs: np.ndarray
    """The wheels' columns in `qvel`. Empty without skates."""
    wheel_rates: np.ndarray
    """Each wheel's rad/s per m/s of forward velocity."""
    has_terrain: bool
    """Whether the floor is replaced by the four tiles of a `Ground`."""

    @property
    def has_mouth(self) -> bool:
        """Whether the mouth is a simulated servo."""
        return len(self.actuated_joints) > len(self.servos)

    @property
    def has_ball(self) -> bool:
        return self.ball_position_columns is not None

    @property
    def has_impact_sensors(self) -> bool:
        """Whether the floor's forces on the head and on the whole robot are measured."""
        return "head_force" in self.sensor_columns

    def insert_mouth_column(self, values: np.ndarray, mouth_value: float) -> np.ndarray:
        """(num_envs, 14) joint values with a column for each of `actuated_joints`."""
        return np.insert(values, MOUTH, mouth_value, axis=1) if self.has_mouth else values

    def get_vertical_force_columns(self, *sensor_names: str) -> np.ndarray:
        return np.array([self.sensor_columns[name].start + 2 for name in sensor_names])


def index_model(
    mj: mujoco.MjModel, *, hz: int, prefix: str, built_in: bool, mouth: bool, terrain: bool
) -> RobotModel:
    """`prefix` precedes the robot's names. Raises `ValueError` if the model cannot be used."""
    servos = np.array([mj.joint(prefix + name).id for name in JOINT_NAMES])
    actuated_names = [prefix + name for name in (WIRE_NAMES if mouth else JOINT_NAMES)]
    backlash_joints = [_find_joint(mj, f"{name}_backlash") for name in actuated_names]
    trunk = int(mj.body_rootid[mj.jnt_bodyid[servos[0]]])
    if mj.jnt_type[0] != mujoco.mjtJoint.mjJNT_FREE or mj.jnt_bodyid[0] != trunk:
        raise ValueError("the first joint must be a free joint on the robot's trunk")
    feet = [int(mj.joint(prefix + ankle).bodyid[0]) for ankle in ANKLES]
    wheels = np.flatnonzero(np.isin(mj.body_parentid, feet))
    sole_geoms = [find_sole_geoms(mj, foot) for foot in feet]
    if not all(map(len, sole_geoms)):
        raise ValueError("the feet have no floor to touch. Give the scene file that adds one")
    ground_bodies = mj.geom_bodyid[find_ground_geoms(mj)]
    robot_bodies = ground_bodies[mj.body_rootid[ground_bodies] == trunk]

    data = mujoco.MjData(mj)
    data.qpos[BASE_POSITION], data.qpos[BASE_QUAT] = 0, (1, 0, 0, 0)
    head_roll = mj.joint(prefix + "head_roll")
    mouth_tip = _find_mouth_tip(mj, data, prefix)
    data.qpos[mj.jnt_qposadr[servos]] = HOME
    if (mouth_joint := _find_joint(mj, prefix + MOUTH_JOINT)) >= 0:
        data.qpos[mj.jnt_qposadr[mouth_joint]] = mouth_angle(0.0)
    mujoco.mj_kinematics(mj, data)
    sole_points = compute_sole_points(mj, data, feet, sole_geoms)
    heights = np.einsum("fpi,fi->fp", sole_points[..., :3], data.xmat[feet, 6:]) - sole_points[..., 3]
    data.qpos[2] = -(heights + data.xpos[feet, 2:]).min()

    ball = _find_joint(mj, BALL_JOINT)
    return RobotModel(
        mj=mj,
        hz=hz,
        servos=servos,
        actuated_joints=np.array([mj.joint(name).id for name in actuated_names]),
        backlash_joints=np.array([joint for joint in backlash_joints if joint >= 0], dtype=int),
        trunk=trunk,
        head=int(head_roll.bodyid[0]),
        feet=feet,
        sole_geoms=sole_geoms,
        sole_points=sole_points,
        mouth_tip=mouth_tip,
        head_backward_axis=head_roll.axis.copy(),
        home=data.qpos.copy(),
        can_lie_down=not np.isin(robot_bodies, [*feet, *wheels]).all(),
        sensor_columns={
            mj.sensor(index).name.removeprefix(SENSOR_PREFIX): slice(int(start), int(start + width))
            for index, (start, width) in enumerate(zip(mj.sensor_adr, mj.sensor_dim, strict=True))
        },
        ball_position_columns=_make_vector_slice(mj.jnt_qposadr[ball]) if ball >= 0 else None,
        ball_velocity_columns=_make_vector_slice(mj.jnt_dofadr[ball]) if ball >= 0 else None,
        tread_meshes=_find_tread_meshes(mj) if built_in and not len(wheels) else {},
        wheel_dofs=mj.body_dofadr[wheels],
        wheel_rates=np.sign(data.xaxis[mj.body_jntadr[wheels], 1]) / WHEEL_RADIUS,
        has_terrain=terrain,
    )


def _find_joint(mj: mujoco.MjModel, name: str) -> int:
    """Its id, or -1."""
    return mujoco.mj_name2id(mj, mujoco.mjtObj.mjOBJ_JOINT, name)


def _make_vector_slice(start: int) -> slice:
    return slice(int(start), int(start) + 3)


def _find_tread_meshes(mj: mujoco.MjModel) -> dict[float, int]:
    return {int(mj.mesh(index).name.removeprefix(TREAD_PREFIX)) / 100: index for index in range(mj.nmesh)}


def _find_mouth_tip(mj: mujoco.MjModel, data: mujoco.MjData, prefix: str) -> np.ndarray:
    """`data` holds a level trunk and zero joint angles."""
    joint = mj.joint(prefix + "head_roll")
    head = int(joint.bodyid[0])
    site = mujoco.mj_name2id(mj, mujoco.mjtObj.mjOBJ_SITE, prefix + "mouth_tip")
    if site >= 0 and mj.site_bodyid[site] == head:
        return mj.site_pos[site].copy()
    mujoco.mj_kinematics(mj, data)
    position = data.site_xpos[site] if site >= 0 else data.xanchor[joint.id] + _MOUTH_TIP_OFFSET
    return (position - data.xpos[head]) @ data.xmat[head].reshape(3, 3)
