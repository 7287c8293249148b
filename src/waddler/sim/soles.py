"""The geoms that a foot stands on, and a few points that bound them from below."""

from itertools import product

import mujoco
import numpy as np

from waddler.sim.skates import WHEEL_RADIUS

_SLOPES = (0, 0.03, 0.1, 0.3, 1)
"""Tangents of the tilts at which the lowest point of a foot is sampled."""
_DIRECTION_COUNT = 16


def find_ground_geoms(mj: mujoco.MjModel) -> np.ndarray:
    """A mask of the geoms that collide with the floor, which is every geom of the world or a mocap body."""
    floor = (mj.geom_bodyid == 0) | (mj.body_mocapid[mj.geom_bodyid] >= 0)
    contype = np.bitwise_or.reduce(mj.geom_contype[floor])
    conaffinity = np.bitwise_or.reduce(mj.geom_conaffinity[floor])
    return ((mj.geom_contype & conaffinity) | (mj.geom_conaffinity & contype)) != 0


def find_sole_geoms(mj: mujoco.MjModel, foot: int) -> np.ndarray:
    """Of the geoms of a foot and its wheels that collide with the floor, those with the highest priority."""
    on_foot = (mj.geom_bodyid == foot) | (mj.body_parentid[mj.geom_bodyid] == foot)
    geoms = np.flatnonzero(find_ground_geoms(mj) & on_foot)
    return geoms[mj.geom_priority[geoms] == mj.geom_priority[geoms].max(initial=0)]


def compute_sole_points(
    mj: mujoco.MjModel, data: mujoco.MjData, feet: list[int], sole_geoms: list[np.ndarray]
) -> np.ndarray:
    """`RobotModel.sole_points`, from the kinematics of a robot that stands level."""
    points = []
    for foot, geoms in zip(feet, sole_geoms, strict=True):
        wheels = np.flatnonzero(mj.body_parentid == foot)
        if len(wheels):
            spheres = np.array([(*_compute_wheel_center(mj, int(wheel)), WHEEL_RADIUS) for wheel in wheels])
        else:
            spheres = np.concatenate([_compute_bounding_spheres(mj, int(geom)) for geom in geoms])
        points.append(_select_lowest_spheres(spheres, data.xmat[foot].reshape(3, 3)))
    return np.stack([np.resize(spheres, (max(map(len, points)), 4)) for spheres in points])


def _compute_wheel_center(mj: mujoco.MjModel, wheel: int) -> np.ndarray:
    """Its center of mass in the foot's frame. The body's origin may be anywhere on the axle."""
    offset = np.empty(3)
    mujoco.mju_rotVecQuat(offset, mj.body_ipos[wheel], mj.body_quat[wheel])
    return mj.body_pos[wheel] + offset


def _select_lowest_spheres(spheres: np.ndarray, level_rotation: np.ndarray) -> np.ndarray:
    """The spheres that are lowest at some tilt of up to 45° from `level_rotation`."""
    directions = np.exp(2j * np.pi * np.arange(_DIRECTION_COUNT) / _DIRECTION_COUNT)
    slopes = np.outer(_SLOPES, directions).ravel()
    normals = np.column_stack([slopes.real, slopes.imag, np.ones(len(slopes))])
    normals /= np.hypot(abs(slopes), 1)[:, None]
    heights = normals @ level_rotation @ spheres[:, :3].T - spheres[:, 3]
    return spheres[np.unique(heights.argmin(1))]


def _compute_bounding_spheres(mj: mujoco.MjModel, geom: int) -> np.ndarray:
    """Spheres in the body's frame whose convex hull is the geom, or its bounding box for other shapes."""
    geom_type, size = mj.geom_type[geom], mj.geom_size[geom]
    radius = 0.0
    if geom_type == mujoco.mjtGeom.mjGEOM_MESH:
        mesh = mj.geom_dataid[geom]
        points = mj.mesh_vert[mj.mesh_vertadr[mesh] :][: mj.mesh_vertnum[mesh]]
    elif geom_type in (mujoco.mjtGeom.mjGEOM_CAPSULE, mujoco.mjtGeom.mjGEOM_SPHERE):
        points = np.array([[0, 0, -size[1]], [0, 0, size[1]]])
        radius = size[0]
    else:
        points = np.array(list(product((-1, 1), repeat=3))) * mj.geom_aabb[geom, 3:]
    rotation = np.empty(9)
    mujoco.mju_quat2Mat(rotation, mj.geom_quat[geom])
    points = points @ rotation.reshape(3, 3).T + mj.geom_pos[geom]
    return np.column_stack([points, np.full(len(points), radius)])
