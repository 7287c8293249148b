import mujoco
import numpy as np
import pytest
import torch

from waddler.sim import rotations

BOTH_LIBRARIES = pytest.mark.parametrize("convert", [np.asarray, torch.tensor], ids=["numpy", "torch"])


def make_quat(yaw, pitch, roll):
    quat = np.empty(4)
    mujoco.mju_euler2Quat(quat, np.array([yaw, pitch, roll]), "zyx")
    return quat


@BOTH_LIBRARIES
def test_euler_angles_and_gravity_match_mujoco(convert):
    quat, matrix = make_quat(2.0, -0.4, 0.7), np.empty(9)
    mujoco.mju_quat2Mat(matrix, quat)
    functions = (rotations.compute_yaw, rotations.compute_pitch, rotations.compute_roll)
    assert [float(function(convert(quat))) for function in functions] == pytest.approx([2.0, -0.4, 0.7])
    assert rotations.compute_projected_gravity(convert(quat[None]))[0].tolist() == pytest.approx(-matrix[6:])


@BOTH_LIBRARIES
def test_products_and_inverses_match_mujoco(convert):
    left, right, expected = make_quat(2.0, -0.4, 0.7), make_quat(-0.3, 1.1, 0.2), np.empty(4)
    mujoco.mju_mulQuat(expected, left, right)
    assert rotations.multiply_quats(convert(left), convert(right)).tolist() == pytest.approx(expected)
    mujoco.mju_negQuat(expected, left)
    assert rotations.invert_quat(convert(left)).tolist() == pytest.approx(expected)


def test_a_rotation_vector_of_90_degrees_about_z_takes_x_to_y():
    identity, quarter_turn = rotations.compute_rotation_matrices(np.array([[0, 0, 0], [0, 0, np.pi / 2]]))
    assert identity == pytest.approx(np.eye(3))
    assert quarter_turn @ (1, 0, 0) == pytest.approx([0, 1, 0])
