"""What the real-time loop needs of a robot. Joint arrays hold 15 values in wire order."""

import math
from typing import NamedTuple, Protocol

import numpy as np

from waddler.board.arrays import Array
from waddler.board.joints import HOME
from waddler.board.settings import TICK
from waddler.board.tick import LEVEL_IMU
from waddler.board.wire import SERVOS, to_wire
from waddler.errors import WaddlerError


class LinkError(WaddlerError):
    """One exchange with the robot failed. The loop counts it and continues."""


class Sample(NamedTuple):
    positions: Array
    """rad."""
    velocities: Array
    """rad/s."""
    imu: Array
    """Gyro in rad/s, then gravity, in the trunk frame. A link to the real IMU applies `ImuMedian`."""
    imu_ready: bool = True
    height: float = math.nan
    """The trunk's height as a fraction of standing height, or NaN if the link does not know it."""


class Link(Protocol):
    """Any method may raise `LinkError`."""

    def read(self) -> Sample: ...

    def write(self, targets: Array) -> None:
        """Absolute targets in rad."""

    def gain(self, kp: int) -> None: ...

    def torque(self, on: bool) -> None: ...

    def slow(self) -> float:
        """The supply in volts. Read once a second."""


class BenchLink:
    """No physics: a level trunk, and servos that follow their targets with a first-order lag."""

    def __init__(self, volts: float = 7.4) -> None:
        self.volts = volts
        self.kp = 0
        self.powered = True
        self.positions = to_wire(HOME, 0.0)
        self.velocities = np.zeros(SERVOS)
        self.imu = np.array(LEVEL_IMU)

    def read(self) -> Sample:
        return Sample(self.positions, self.velocities, self.imu)

    def write(self, targets: Array) -> None:
        step = (targets - self.positions) * (0.2 * self.powered)
        self.positions, self.velocities = self.positions + step, step / TICK

    def gain(self, kp: int) -> None:
        self.kp = kp

    def torque(self, on: bool) -> None:
        self.powered = on

    def slow(self) -> float:
        return self.volts
