"""Each robot's latest sensor sample, which stands in for a few failed reads."""

import math

import numpy as np

from waddler.board.arrays import Array, put
from waddler.board.joints import JOINTS
from waddler.board.power import HOME_POSE
from waddler.board.safety import GRAVITY_Z
from waddler.board.signals import Sensors
from waddler.board.tick import LEVEL_IMU

COAST_TICKS = 3
"""Consecutive failed reads during which the policy runs on the last sample."""
_MAX_SEATED_HEIGHT = 0.5
_MAX_SEATED_GRAVITY_Z = -math.cos(math.radians(45))


class SensorBuffer:
    """`positions` and `velocities` are [N, 15]: the 14 joints, then the mouth."""

    def __init__(self, num_envs: int) -> None:
        self.imu = np.tile(LEVEL_IMU, (num_envs, 1))
        self.positions = np.tile(HOME_POSE, (num_envs, 1))
        self.velocities = np.zeros_like(self.positions)
        self.height = np.full(num_envs, np.nan)
        self.imu_ready = np.zeros(num_envs, bool)
        self.fresh = np.zeros(num_envs, bool)
        """Where this tick's read succeeded."""
        self.usable = np.zeros(num_envs, bool)
        """Where the sample is at most `COAST_TICKS` old."""
        self.read_errors = np.zeros(num_envs, int)
        """Consecutive failed reads."""

    def update(self, sensors: Sensors | None, mouth_target: Array) -> None:
        """Store the rows of `sensors` that are fresh. `mouth_target` stands in for an unmeasured mouth."""
        self.fresh[:] = sensors is not None and sensors.fresh
        if sensors is not None:
            for stored, value in (
                (self.imu, sensors.imu),
                (self.positions[:, :JOINTS], sensors.positions),
                (self.positions[:, JOINTS], mouth_target if sensors.mouth is None else sensors.mouth),
                (self.velocities[:, :JOINTS], sensors.velocities),
                (self.velocities[:, JOINTS], sensors.mouth_velocity),
                (self.height, sensors.height),
                (self.imu_ready, sensors.imu_ready),
            ):
                if sensors.fresh is True:
                    stored[...] = value
                else:
                    put(stored, self.fresh, value)
        self.read_errors = (self.read_errors + 1) * ~self.fresh
        self.usable = self.fresh | (self.usable & (self.read_errors <= COAST_TICKS))

    def has_finite_pose(self) -> Array:
        return self.usable & np.isfinite(self.positions).all(axis=1)

    def detect_seated(self, default: Array) -> Array:
        """Where the trunk is low and upright. `default` replaces the height test where that is unknown."""
        is_low = np.where(np.isnan(self.height), default, self.height < _MAX_SEATED_HEIGHT)
        return is_low & self.imu_ready & (self.imu[:, GRAVITY_Z] <= _MAX_SEATED_GRAVITY_Z)
