"""The telemetry that a link reports besides the control loop's `Sample`."""

from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from waddler.board.arrays import Array
from waddler.deploy_check import Link
from waddler.robot.faults import Fault
from waddler.sim.rotations import invert_quat, multiply_quats

IDENTITY_QUAT = (1.0, 0.0, 0.0, 0.0)


@dataclass
class Telemetry:
    """Values from the latest read. A field is None if the link does not measure it."""

    quat: Array = field(default_factory=lambda: np.array(IDENTITY_QUAT))
    """w, x, y, z; trunk to world."""
    temps_c: Array | None = None
    currents_ma: Array | None = None
    trunk: Array | None = None
    """Position in the world frame, m."""
    sim_time: float | None = None
    imu_repeat_count: int = 0
    """Consecutive IMU readings that were identical, although they should have changed."""
    fault: Fault | None = None
    """A fault that the link compensates for, and that must end the drive."""
    critical_device_lost: bool = False
    """A sensor or servo has failed without which the policy cannot stop the robot."""


class HardwareLink(Link, Protocol):
    telemetry: Telemetry


def rotate_vector(quat: Array, vector: Array) -> Array:
    return multiply_quats(multiply_quats(quat, np.array([0.0, *vector])), invert_quat(quat))[1:]
