"""Quaternion math on numpy arrays or torch tensors. The last axis is (w, x, y, z); angles are in rad."""

import numpy as np

from waddler.board.arrays import Array, library


def multiply_quats(left: Array, right: Array) -> Array:
    """The rotation `right` followed by `left`."""
    a, b, c, d = _split(left)
    w, x, y, z = _split(right)
    components = [
        a * w - b * x - c * y - d * z,
        a * x + b * w + c * z - d * y,
        a * y + c * w - b * z + d * x,
        a * z + b * y - c * x + d * w,
    ]
    return library(right).stack(components, -1)


def invert_quat(quat: Array) -> Array:
    w, x, y, z = _split(quat)
    return library(quat).stack([w, -x, -y, -z], -1)


def compute_projected_gravity(quat: Array) -> Array:
    """The unit vector of gravity in the frame of a body with this orientation."""
    w, x, y, z = _split(quat)
    return library(quat).stack([2 * (w * y - x * z), -2 * (w * x + y * z), 2 * (x * x + y * y) - 1], -1)


def compute_forward_axis(quat: Array) -> tuple[Array, Array]:
    """The world x and y components of the body's x axis."""
    w, x, y, z = _split(quat)
    return 1 - 2 * (y * y + z * z), 2 * (w * z + x * y)


def compute_yaw(quat: Array) -> Array:
    """The heading, positive to the left of the world's x axis."""
    x, y = compute_forward_axis(quat)
    return library(quat).arctan2(y, x)


def compute_roll(quat: Array) -> Array:
    """Positive for a body that leans to its right."""
    _, left, up = _split(compute_projected_gravity(quat))
    return library(quat).arctan2(-left, -up)


def compute_pitch(quat: Array) -> Array:
    """Positive for a body that leans forward, from -π/2 to π/2."""
    return library(quat).arcsin(compute_projected_gravity(quat)[..., 0].clip(-1, 1))


def compute_rotation_matrices(rotation_vectors: np.ndarray) -> np.ndarray:
    """(n, 3, 3) matrices for (n, 3) rotation vectors, by Rodrigues' formula."""
    cross = np.cross(np.eye(3), rotation_vectors[:, None])
    half_turns = np.linalg.norm(rotation_vectors, axis=1)[:, None, None] / np.pi
    return np.eye(3) + np.sinc(half_turns) * cross + np.sinc(half_turns / 2) ** 2 / 2 * cross @ cross


def _split(array: Array) -> Array:
    return np.moveaxis(array, -1, 0) if isinstance(array, np.ndarray) else array.unbind(-1)
