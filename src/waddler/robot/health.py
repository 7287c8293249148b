"""The conditions in robotd's health report under which the robot must not be driven."""

from waddler.board.reading import get_nested
from waddler.board.safety import EMPTY_VOLTS
from waddler.robot.faults import FROZEN_IMU, Fault, FaultKind
from waddler.robot.links.json_lines import Json, sanitize_text
from waddler.robot.state import get_number

MAX_TEMP_C = 65.0
"""An XL330 shuts itself down at 70 °C, and the robot then collapses."""
MIN_DRIVE_VOLTS = EMPTY_VOLTS + 0.05
MAX_STALE_IMU_BLOCKS = 25


def find_health_fault(health: Json, max_temp_c: float = MAX_TEMP_C) -> Fault | None:
    """IMU faults come first, since they change how the robot is stopped."""
    if get_nested(health, "imu.missing") is True:
        return Fault(FaultKind.IMU_LOST, "the IMU board does not respond")
    if (get_number(health, "imu.consecutive_stale_blocks") or 0) >= MAX_STALE_IMU_BLOCKS:
        return FROZEN_IMU
    temperature = get_number(health, "motors.max_c")
    if temperature is not None and temperature >= max_temp_c:
        servo = sanitize_text(get_nested(health, "motors.hottest"))
        message = f"{servo} is at {temperature:.0f} °C, and the limit is {max_temp_c:.0f} °C. Let it cool"
        return Fault(FaultKind.OVERHEATED, message)
    volts = get_number(health, "battery.volts")
    if volts and volts <= MIN_DRIVE_VOLTS:
        return Fault(FaultKind.BATTERY_EMPTY, f"the battery is empty, at {volts:.2f} V. Charge it")
    if missing := get_nested(health, "bus.missing"):
        return Fault(FaultKind.SERVO_LOST, f"servos {sanitize_text(missing)} do not respond")
    return None
