"""The Dynamixel bus through Robotis' SDK, for running Waddler's control loop with robotd stopped."""

import contextlib
import errno
import fcntl
import os
import select
import struct
import sys
import termios
import time
from collections.abc import Iterator, Sequence

import numpy as np

from waddler.board.arrays import Array
from waddler.board.settings import TICK
from waddler.board.tick import LEVEL_IMU
from waddler.board.wire import SERVO_IDS, WIRE_NAMES
from waddler.deploy_check import LinkError, Sample
from waddler.errors import UsageError, WaddlerError, make_unknown_name_error
from waddler.robot.faults import Fault, FaultKind
from waddler.robot.links import registers as reg
from waddler.robot.links.hardware import Telemetry

try:
    import dynamixel_sdk as sdk
    import serial
except ImportError as error:
    raise UsageError("the servo bus needs Robotis' SDK: pip install dynamixel-sdk") from error

CRITICAL_DEVICES = frozenset({reg.IMU_ID, 12, 13, 14, 22, 23, 24})
"""The IMU board, and each leg's hip pitch, knee and ankle. The policy cannot balance without any of them."""

_TIOCGEXCL = 0x80045440  # Linux; missing from Python's termios.
_ALERT_BIT = 0x80
_COUNTS_PER_TICK = reg.RAD_S_PER_COUNT * TICK / reg.RAD_PER_COUNT
"""Position counts per tick at a velocity of one count."""
# Coefficients of the second-order model that estimates the position of an unresponsive servo.
_VELOCITY_RETENTION = 0.55
_ERROR_GAIN = 0.1
_OFFSET_ALPHA = 0.04
_DEVICE_NAMES = {reg.IMU_ID: "the IMU board"} | {
    servo: f"servo {servo} ({name})" for servo, name in zip(SERVO_IDS, WIRE_NAMES, strict=True)
}


class _NoResponseError(LinkError):
    def __init__(self, device: int) -> None:
        super().__init__(f"no valid response from {_DEVICE_NAMES[device]}")
        self.device = device


class _ExclusivePort(sdk.PortHandler):
    """The SDK's port, opened exclusively, on the monotonic clock, and blocking where the SDK busy-waits."""

    def __init__(self, device: str, timeout: float) -> None:
        super().__init__(device)
        self.timeout = timeout
        self._deadline = 0.0
        # Root can open a port that robotd holds, and pyserial would then flush robotd's pending input.
        probe = os.open(device, os.O_RDWR | os.O_NOCTTY | os.O_NONBLOCK)
        try:
            if sys.platform == "linux" and any(fcntl.ioctl(probe, _TIOCGEXCL, bytes(4))):
                raise OSError(errno.EBUSY, os.strerror(errno.EBUSY))
            self.ser = serial.Serial(device, reg.BAUD_RATE, timeout=0, write_timeout=timeout, exclusive=True)
            fcntl.ioctl(probe, termios.TIOCEXCL)
        finally:
            os.close(probe)

    def readPort(self, length: int) -> bytes:
        select.select([self.ser], [], [], max(0.0, self._deadline - time.monotonic()))
        return self.ser.read(length)

    def setPacketTimeout(self, _: int) -> None:
        self._deadline = time.monotonic() + self.timeout

    def isPacketTimeout(self) -> bool:
        # The SDK calls this after each partial read. Input that is already buffered gets one more timeout.
        overdue = time.monotonic() - self._deadline
        return overdue > 0 and (overdue > self.timeout or not self.ser.in_waiting)


class BusLink:
    """Opening the link writes no register. `impact_guard` is `[bus] impact_guard` of robotd.toml."""

    def __init__(
        self, device: str, board: str = "zero3", timeout: float = 0.03, impact_guard: bool = False
    ) -> None:
        if board not in reg.IMU_MOUNTS:
            raise make_unknown_name_error("board version", board, reg.IMU_MOUNTS)
        self.device = device
        self.telemetry = Telemetry()
        self._impact_guard = impact_guard
        self._imu = reg.ImuDecoder(reg.IMU_MOUNTS[board])
        self._packets = sdk.PacketHandler(2.0)
        self._lost_device: int | None = None
        self._goals: Array | None = None
        self._counts = np.zeros(len(SERVO_IDS))
        self._counts_per_tick = np.zeros(len(SERVO_IDS))
        self._goal_offsets = np.zeros(len(SERVO_IDS))
        try:
            self._port = _ExclusivePort(device, timeout)
        except OSError as error:
            busy = error.errno in (errno.EBUSY, errno.EAGAIN)
            remedy = "Stop robotd first." if busy else "Check that it is the servos' serial port."
            raise UsageError(f"cannot open {device}: {error.strerror or error}. {remedy}") from error
        try:
            self._probe_devices()
        except BaseException:
            self.close()
            raise

    def read(self) -> Sample:
        blocks = self._read_available_devices()
        if self._lost_device is not None and self._lost_device in SERVO_IDS:
            blocks[self._lost_device] = self._estimate_block(SERVO_IDS.index(self._lost_device))
        _, currents, velocities, counts = np.array([reg.SERVO_BLOCK.unpack(blocks[i]) for i in SERVO_IDS]).T
        if self._goals is not None and self._lost_device is None:
            self._goal_offsets += _OFFSET_ALPHA * (self._goals - counts - self._goal_offsets)
        self._counts = counts
        self._counts_per_tick = velocities * _COUNTS_PER_TICK
        imu = self._imu(blocks[reg.IMU_ID]) if reg.IMU_ID in blocks else np.array(LEVEL_IMU)
        self.telemetry.currents_ma = np.abs(currents)
        self.telemetry.quat = self._imu.quat
        self.telemetry.imu_repeat_count = self._imu.repeat_count
        return Sample(reg.from_counts(counts), velocities * reg.RAD_S_PER_COUNT, imu, self._imu.ready)

    def write(self, targets: Array) -> None:
        self._goals = reg.to_counts(targets)
        data = b"".join(struct.pack("<Bi", *pair) for pair in zip(SERVO_IDS, self._goals, strict=True))
        with self._translate_errors():
            if result := self._packets.syncWriteTxOnly(self._port, reg.GOAL, 4, list(data), len(data)):
                raise LinkError(f"writing to {self.device}: {self._packets.getTxRxResult(result)}")

    def gain(self, kp: int) -> None:
        self._write_register(SERVO_IDS, reg.GAINS, reg.GAIN_BLOCK.pack(0, 0, kp))

    def torque(self, on: bool) -> None:
        if on:  # The register is in RAM, and every restart of a servo clears it.
            self._write_register(self._guarded_servos, reg.IMPACT_GUARD_ENABLE, bytes([self._impact_guard]))
        self._write_register(SERVO_IDS, reg.TORQUE_ENABLE, bytes([on]))

    def slow(self) -> float:
        blocks = self._sync_read(self._exclude_lost(SERVO_IDS), reg.SUPPLY, reg.SUPPLY_BLOCK.size)
        rows = [reg.SUPPLY_BLOCK.unpack(blocks[i]) if i in blocks else (0, 0) for i in SERVO_IDS]
        decivolts, self.telemetry.temps_c = np.array(rows, float).T
        self._check_hardware_errors()
        return float(decivolts[decivolts > 0].mean() / 10) if decivolts.any() else 0.0

    def close(self) -> None:
        """The servos keep their torque and their last goal."""
        with contextlib.suppress(OSError):
            fcntl.ioctl(self._port.ser, termios.TIOCNXCL)
        self._port.closePort()

    def _probe_devices(self) -> None:
        try:
            self._sync_read([reg.IMU_ID], reg.PRESENT, reg.IMU_BLOCK.size)
            modes = self._sync_read(SERVO_IDS, reg.OPERATING_MODE, 1)
            versions = self._sync_read(SERVO_IDS, reg.FIRMWARE_VERSION, 1)
        except LinkError as error:
            raise WaddlerError(f"{self.device}: {error}. Check the battery and the cables.") from error
        if invalid := [_DEVICE_NAMES[i] for i, mode in modes.items() if mode[0] not in reg.POSITION_MODES]:
            raise WaddlerError(f"{', '.join(invalid)}: not in position mode. Set operating mode 3.")
        self._guarded_servos = [i for i in SERVO_IDS if versions[i][0] == reg.IMPACT_GUARD_FIRMWARE]
        self._fast_read = sdk.GroupSyncRead(self._port, self._packets, reg.PRESENT, reg.SERVO_BLOCK.size)
        for device in _DEVICE_NAMES:
            self._fast_read.addParam(device)
        with self._translate_errors():  # Servo firmware before version 46 ignores this instruction.
            self._has_fast_read = self._fast_read.fastSyncRead() == sdk.COMM_SUCCESS

    def _check_hardware_errors(self) -> None:
        """A servo that has shut itself down still responds, so only this register reveals it."""
        for servo, (status,) in self._sync_read(self._exclude_lost(SERVO_IDS), reg.HARDWARE_ERROR, 1).items():
            if causes := [cause for bit, cause in reg.HARDWARE_ERROR_BITS.items() if status & bit]:
                message = f"{_DEVICE_NAMES[servo]} has shut down ({', '.join(causes)}). Power-cycle the robot"
                self._report_fault(servo, Fault(FaultKind.SERVO_HARDWARE_ERROR, message))

    def _report_fault(self, device: int, fault: Fault) -> None:
        if self.telemetry.fault is None or fault.kind.invalidates_imu:
            self.telemetry.fault = fault
        self.telemetry.critical_device_lost |= device in CRITICAL_DEVICES

    def _read_available_devices(self) -> dict[int, bytes]:
        """One unresponsive device fails a whole sync read, which would drop the robot, so it is excluded."""
        if self._has_fast_read and self._lost_device is None:
            with self._translate_errors(), contextlib.suppress(IndexError):  # The SDK, on a short packet.
                if self._fast_read.fastSyncRead() == sdk.COMM_SUCCESS:
                    return {device: bytes(data) for device, data in self._fast_read.data_dict.items()}
        try:
            return self._sync_read(self._exclude_lost(list(_DEVICE_NAMES)), reg.PRESENT, reg.SERVO_BLOCK.size)
        except _NoResponseError as error:
            if self._lost_device is not None or self._goals is None:
                raise
            lost = error.device
        try:
            blocks = self._sync_read(
                [i for i in _DEVICE_NAMES if i != lost], reg.PRESENT, reg.SERVO_BLOCK.size
            )
        except _NoResponseError:
            raise LinkError(f"no valid response on {self.device}: the bus is disconnected or noisy") from None
        self._lost_device = lost
        kind = FaultKind.IMU_LOST if lost == reg.IMU_ID else FaultKind.SERVO_LOST
        self._report_fault(lost, Fault(kind, f"{_DEVICE_NAMES[lost]} stopped responding"))
        return blocks

    def _estimate_block(self, index: int) -> bytes:
        """The data block of an unresponsive servo, assuming that it still tracks its goal."""
        goal = (self._counts if self._goals is None else self._goals - self._goal_offsets)[index]
        step = _VELOCITY_RETENTION * self._counts_per_tick[index] + _ERROR_GAIN * (goal - self._counts[index])
        return reg.SERVO_BLOCK.pack(0, 0, round(step / _COUNTS_PER_TICK), round(self._counts[index] + step))

    def _sync_read(self, devices: Sequence[int], address: int, size: int) -> dict[int, bytes]:
        blocks = {}
        with self._translate_errors():
            self._packets.syncReadTx(self._port, address, size, list(devices), len(devices), False)
            for device in devices:
                data, result, _ = self._packets.readRx(self._port, device, size)
                if result != sdk.COMM_SUCCESS or len(data) != size:
                    raise _NoResponseError(device)
                blocks[device] = bytes(data)
        return blocks

    def _write_register(self, servos: Sequence[int], address: int, data: bytes) -> None:
        """Attempts every servo, even after one fails."""
        failed = []
        with self._translate_errors():
            for servo in self._exclude_lost(servos):
                result, status = self._packets.writeTxRx(self._port, servo, address, len(data), list(data))
                if result != sdk.COMM_SUCCESS or status & ~_ALERT_BIT:
                    failed.append(_DEVICE_NAMES[servo])
        if failed:
            raise LinkError(f"register {address} was not written on {', '.join(failed)}")

    def _exclude_lost(self, devices: Sequence[int]) -> list[int]:
        return [device for device in devices if device != self._lost_device]

    @contextlib.contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except (OSError, termios.error) as error:
            self._port.is_using = False
            raise LinkError(f"the bus on {self.device} is disconnected: {error}") from error
