"""Faults that end a drive. The response depends on the `FaultKind`, never on the message."""

from dataclasses import dataclass
from enum import StrEnum

from waddler.errors import WaddlerError


class FaultKind(StrEnum):
    """The values are those of `fault_kind` in the output of `waddler drive --json`."""

    IMU_FROZEN = "imu_frozen"
    IMU_LOST = "imu_lost"
    SERVO_LOST = "servo_lost"
    SERVO_HARDWARE_ERROR = "servo_hardware_error"
    OVERHEATED = "overheated"
    BATTERY_EMPTY = "battery_empty"
    LINK_LOST = "link_lost"
    INFERENCE_FAILED = "inference_failed"
    POLICY_STOPPED = "policy_stopped"
    PICKED_UP = "picked_up"
    FELL = "fell"
    NOT_STILL = "not_still"
    SIGNAL = "signal"
    OTHER = "other"

    @property
    def invalidates_imu(self) -> bool:
        """Whether the reported tilt is stale after this fault, so that a fall would go undetected."""
        return self in (FaultKind.IMU_FROZEN, FaultKind.IMU_LOST)


@dataclass(frozen=True)
class Fault:
    kind: FaultKind
    message: str


class FaultError(WaddlerError):
    def __init__(self, fault: Fault) -> None:
        super().__init__(fault.message)
        self.fault = fault


FROZEN_IMU = Fault(FaultKind.IMU_FROZEN, "the IMU is frozen")
FELL = Fault(FaultKind.FELL, "the robot fell")
