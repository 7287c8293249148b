"""Fifteen XL330 servos and the IMU board, emulated on a pseudo-terminal in front of a simulated robot.

Written from Robotis' description of protocol 2.0. It shares no packet code with their SDK.
"""

import contextlib
import os
import select
import struct
import threading
import tty
from typing import TYPE_CHECKING

import numpy as np

from waddler.board.arrays import Array
from waddler.board.wire import SERVO_IDS
from waddler.robot.links import registers as reg
from waddler.robot.links.hardware import rotate_vector
from waddler.robot.service import Service
from waddler.sim.rotations import invert_quat, multiply_quats

if TYPE_CHECKING:
    from waddler.robot.duck import SimDuck

HEADER = b"\xff\xff\xfd\x00"
BROADCAST_ID = 0xFE
TABLE_SIZE = 256
# Instructions.
PING = 0x01
READ = 0x02
WRITE = 0x03
STATUS = 0x55
SYNC_READ = 0x82
SYNC_WRITE = 0x83
FAST_SYNC_READ = 0x8A
# Error codes.
INSTRUCTION_ERROR = 2
ACCESS_ERROR = 7

_MODEL_NUMBER = 1200
_FIRMWARE_VERSION = 52
_STUFFING_PATTERN = HEADER[:3]
_GYRO_NOISE_COUNTS = 2


def _compute_crc_entry(crc: int) -> int:
    for _ in range(8):
        crc = (crc << 1 ^ (0x8005 if crc & 0x8000 else 0)) & 0xFFFF
    return crc


_CRC_TABLE = [_compute_crc_entry(byte << 8) for byte in range(256)]


def compute_crc16(data: bytes, crc: int = 0) -> int:
    for byte in data:
        crc = (crc << 8 & 0xFFFF) ^ _CRC_TABLE[crc >> 8 ^ byte]
    return crc


def build_packet(device: int, payload: bytes) -> bytes:
    payload = payload.replace(_STUFFING_PATTERN, _STUFFING_PATTERN + b"\xfd")
    packet = HEADER + struct.pack("<BH", device, len(payload) + 2) + payload
    return packet + struct.pack("<H", compute_crc16(packet))


class ServoEmulator(Service):
    """Open `device` as the bus. `unresponsive`, `frozen_imu` and `corrupt_replies` inject faults."""

    def __init__(self, body: "SimDuck", board: str = "zero3", fast_read: bool = True) -> None:
        self.body = body
        self.mount = np.array(reg.IMU_MOUNTS[board])
        self.fast_read = fast_read
        self.unresponsive: set[int] = set()
        self.frozen_imu = False
        self.corrupt_replies = False
        self.tables = {device: bytearray(TABLE_SIZE) for device in (*SERVO_IDS, reg.IMU_ID)}
        for servo, count in zip(SERVO_IDS, reg.to_counts(body.read().positions), strict=True):
            table = self.tables[servo]
            struct.pack_into("<H4xBB", table, 0, _MODEL_NUMBER, _FIRMWARE_VERSION, servo)
            table[reg.OPERATING_MODE] = reg.POSITION_MODES[0]
            table[reg.TORQUE_ENABLE] = body.powered
            reg.GAIN_BLOCK.pack_into(table, reg.GAINS, 0, 0, body.kp)
            struct.pack_into("<i", table, reg.GOAL, count)
        self._random = np.random.default_rng(0)
        self._master, self._slave = os.openpty()
        tty.setraw(self._slave)
        os.set_blocking(self._master, False)
        self.device = os.ttyname(self._slave)
        super().__init__(self._serve)

    def _release_resources(self) -> None:
        os.close(self._master)
        os.close(self._slave)

    def _serve(self, stop_event: threading.Event) -> None:
        buffer = b""
        while not stop_event.is_set():
            if not select.select([self._master], [], [], 0.05)[0]:
                buffer = b""  # A servo discards a packet that is interrupted.
                continue
            with contextlib.suppress(BlockingIOError):
                buffer += os.read(self._master, 4096)
            while (start := buffer.find(HEADER)) >= 0 and len(buffer) >= start + 7:
                end = start + 7 + int.from_bytes(buffer[start + 5 : start + 7], "little")
                if len(buffer) < end:
                    break
                packet = buffer[start:end]
                if len(packet) < 10 or compute_crc16(packet[:-2]) != int.from_bytes(packet[-2:], "little"):
                    buffer = buffer[start + 1 :]
                    continue
                buffer = buffer[end:]
                payload = packet[7:-2].replace(_STUFFING_PATTERN + b"\xfd", _STUFFING_PATTERN)
                with contextlib.suppress(struct.error, BlockingIOError):
                    reply = self._handle_packet(packet[4], payload[0], payload[1:])
                    os.write(self._master, self._random.bytes(len(reply)) if self.corrupt_replies else reply)
            if start < 0:
                buffer = buffer[-3:]

    def _handle_packet(self, device: int, instruction: int, params: bytes) -> bytes:
        if device == BROADCAST_ID:
            address, size = struct.unpack_from("<HH", params)
            if instruction == SYNC_WRITE:
                for offset in range(4, len(params) - size, size + 1):
                    self._write_table(params[offset], address, params[offset + 1 : offset + 1 + size])
                self._apply_registers(address, size)
            elif instruction == SYNC_READ or (instruction == FAST_SYNC_READ and self.fast_read):
                return self._sync_read(params[4:], address, size, instruction == FAST_SYNC_READ)
            return b""
        if not self._is_responsive(device):
            return b""
        table = self.tables[device]
        error = 0
        data = b""
        if instruction == PING:
            data = bytes([*table[:2], table[reg.FIRMWARE_VERSION]])
        elif instruction == READ:
            address, size = struct.unpack("<HH", params)
            self._update_measurements(address)
            data = bytes(table[address : address + size])
        elif instruction == WRITE:
            (address,) = struct.unpack_from("<H", params)
            error = 0 if self._write_table(device, address, params[2:]) else ACCESS_ERROR
            self._apply_registers(address, len(params) - 2)
        else:
            error = INSTRUCTION_ERROR
        return build_packet(device, bytes([STATUS, error]) + data)

    def _sync_read(self, devices: bytes, address: int, size: int, fast: bool) -> bytes:
        self._update_measurements(address)
        fast_header = HEADER + struct.pack("<BHB", BROADCAST_ID, 1 + len(devices) * (size + 4), STATUS)
        reply = fast_header if fast else b""
        crc = crc_length = 0
        for device in devices:
            if not self._is_responsive(device):  # Each device waits for the previous one's reply.
                break
            data = bytes(self.tables[device][address : address + size])
            if fast:  # One unstuffed packet, to which each device appends its data and the running CRC.
                reply += bytes([0, device]) + data
                crc = compute_crc16(reply[crc_length:], crc)
                crc_length = len(reply)
                reply += struct.pack("<H", crc)
            else:
                reply += build_packet(device, bytes([STATUS, 0]) + data)
        return reply

    def _is_responsive(self, device: int) -> bool:
        return device in self.tables and device not in self.unresponsive

    def _write_table(self, device: int, address: int, data: bytes) -> bool:
        """The registers below `TORQUE_ENABLE` are EEPROM, which is locked while the torque is on."""
        if device not in SERVO_IDS or address + len(data) > reg.PRESENT:
            return False
        if address < reg.TORQUE_ENABLE and self.tables[device][reg.TORQUE_ENABLE]:
            return False
        self.tables[device][address : address + len(data)] = data
        return True

    def _apply_registers(self, address: int, size: int) -> None:
        """The simulated robot has a single torque switch, which is on when every servo's is."""
        tables = [self.tables[servo] for servo in SERVO_IDS]
        self.body.gain([reg.GAIN_BLOCK.unpack_from(table, reg.GAINS)[2] for table in tables])
        if address <= reg.TORQUE_ENABLE < address + size:
            self.body.torque(all(table[reg.TORQUE_ENABLE] for table in tables))
        if address <= reg.GOAL < address + size:
            self.body.write(
                reg.from_counts([struct.unpack_from("<i", table, reg.GOAL)[0] for table in tables])
            )

    def _update_measurements(self, address: int) -> None:
        telemetry = self.body.telemetry
        with self.body.lock:
            sample = self.body.read()
            gyro = self.body.raw_imu[:3]
            quat = multiply_quats(telemetry.quat, self.mount)
            columns: list[Array] = [telemetry.currents_ma, sample.velocities / reg.RAD_S_PER_COUNT]
        columns += [(sample.positions + np.pi) / reg.RAD_PER_COUNT, telemetry.temps_c]
        decivolts = round(10 * self.body.slow()) if address > reg.PRESENT else 0
        rows = np.rint(columns).astype(int).T.tolist()
        for servo, (*present, temperature) in zip(SERVO_IDS, rows, strict=True):
            reg.SERVO_BLOCK.pack_into(self.tables[servo], reg.PRESENT, 0, *present)
            if decivolts:
                reg.SUPPLY_BLOCK.pack_into(self.tables[servo], reg.SUPPLY, decivolts, temperature)
        if not self.frozen_imu:
            counts = rotate_vector(invert_quat(self.mount), gyro) / reg.GYRO_RAD_S_PER_COUNT
            counts += self._random.normal(0, _GYRO_NOISE_COUNTS, 3)
            counts = np.rint(counts).clip(-(2**15), 2**15 - 1).astype(int)
            vector = quat[1:] * np.copysign(1, quat[0])
            reg.IMU_BLOCK.pack_into(self.tables[reg.IMU_ID], reg.PRESENT, *counts, *vector)
