"""The XL330's control table and the IMU board's data block, as far as the board uses them."""

import math
import struct

import numpy as np

from waddler.board.arrays import Array
from waddler.board.tick import ImuMedian
from waddler.robot.links.hardware import IDENTITY_QUAT, rotate_vector
from waddler.sim.rotations import compute_projected_gravity, invert_quat, multiply_quats

BAUD_RATE = 1_000_000
IMU_ID = 200

# Register addresses.
FIRMWARE_VERSION = 6
OPERATING_MODE = 11
TORQUE_ENABLE = 64
IMPACT_GUARD_ENABLE = 67
HARDWARE_ERROR = 70
GAINS = 80
GOAL = 116
PRESENT = 124
SUPPLY = 144

POSITION_MODES = (3, 5)
IMPACT_GUARD_FIRMWARE = 4
"""The firmware version whose impact guard is off until `IMPACT_GUARD_ENABLE` is set."""
HARDWARE_ERROR_BITS = {0x04: "overheating", 0x08: "encoder fault", 0x10: "electrical fault", 0x20: "overload"}
"""Bit 0 (input voltage) is omitted: a charged battery exceeds the XL330's voltage limit and sets it."""

GAIN_BLOCK = struct.Struct("<HHH")
"""D, I, P."""
SERVO_BLOCK = struct.Struct("<hhii")
"""PWM, current in mA, velocity, position."""
IMU_BLOCK = struct.Struct("<3h3e")
"""Gyro, then the quaternion's x, y, z."""
SUPPLY_BLOCK = struct.Struct("<HB")
"""Tenths of a volt, °C."""

COUNTS_PER_TURN = 4096
RAD_PER_COUNT = math.tau / COUNTS_PER_TURN
RAD_S_PER_COUNT = 0.229 * math.tau / 60
GYRO_RAD_S_PER_COUNT = math.radians(0.0175)
IMU_MOUNTS = {
    "zero3": (math.sqrt(0.5), 0.0, math.sqrt(0.5), 0.0),
    "beta": IDENTITY_QUAT,
    "face-board-v1": IDENTITY_QUAT,
}
"""The rotation from the IMU chip's frame to the trunk's, by `[board] version`."""
IMU_READY_SAMPLES = 25


def to_counts(angles: Array) -> Array:
    """π itself would be 4096, which a servo rejects."""
    counts = COUNTS_PER_TURN * (np.asarray(angles) + math.pi) / math.tau
    return np.clip(counts, 0, COUNTS_PER_TURN - 1).astype(int)


def from_counts(counts: Array) -> Array:
    return np.asarray(counts) * RAD_PER_COUNT - math.pi


class ImuDecoder:
    """Converts the IMU board's blocks to median-filtered gyro and gravity in the trunk's frame."""

    def __init__(self, mount: Array) -> None:
        self.mount = np.array(mount)
        self.quat = np.array(IDENTITY_QUAT)
        self.repeat_count = 0
        self._median = ImuMedian(np.zeros(1))
        self._valid_count = 0
        self._previous_block = b""

    @property
    def ready(self) -> bool:
        return self._valid_count >= IMU_READY_SAMPLES

    def __call__(self, block: bytes) -> Array:
        values = np.array(IMU_BLOCK.unpack(block))
        vector = values[3:]
        repeated = block == self._previous_block
        if any(block[6:]) and np.isfinite(vector).all() and (squared_norm := vector @ vector) <= 1.02:
            quat = multiply_quats(
                np.array([math.sqrt(max(0.0, 1 - squared_norm)), *vector]), invert_quat(self.mount)
            )
            self.quat = quat / np.linalg.norm(quat)
            # Unlike robotd, do not count repeats: an IMU that is frozen at startup must never be ready.
            self._valid_count += not repeated
        self.repeat_count = self.repeat_count + 1 if repeated else 0
        self._previous_block = block
        gyro = rotate_vector(self.mount, values[:3] * GYRO_RAD_S_PER_COUNT)
        return self._median(np.concatenate([gyro, compute_projected_gravity(self.quat)])[None])[0]
