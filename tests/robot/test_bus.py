import contextlib
import math
import struct

import numpy as np
import pytest
from robot_fixtures import make_bank

from waddler.board.joints import HOME
from waddler.board.wire import SERVO_IDS, WIRE_NAMES, to_wire
from waddler.errors import UsageError, WaddlerError
from waddler.robot.duck import SimDuck
from waddler.robot.emulation.servo_bus import ServoEmulator, build_packet
from waddler.robot.faults import FaultKind
from waddler.robot.links import registers as reg
from waddler.robot.links.bus import CRITICAL_DEVICES, BusLink
from waddler.robot.links.local import LocalRobot


def test_the_emulator_frames_a_ping_as_robotis_manual_does():
    assert build_packet(1, b"\x01") == bytes.fromhex("ff ff fd 00 01 03 00 01 19 4e")


def test_goals_are_truncated_counts_that_a_servo_accepts():
    assert reg.to_counts([-math.pi, -0.0001, 0.0, math.pi / 2, math.pi]).tolist() == [
        0,
        2047,
        2048,
        3072,
        4095,
    ]


def test_the_default_mount_turns_the_chip_into_the_trunk():
    decode = reg.ImuDecoder(reg.IMU_MOUNTS["zero3"])
    half = math.radians(90 + 20) / 2  # The chip on a trunk that is 20° nose down.
    block = struct.pack("<3h3e", 100, 200, 300, 0, math.sin(half), 0)
    decode(block)
    imu = decode(block)
    assert np.degrees(imu[:3]) == pytest.approx([5.25, 3.5, -1.75])
    assert imu[3:] == pytest.approx([0.342, 0, -0.940], abs=3e-3)
    for invalid in ((0, 0, 0), (math.nan, 0, 0), (1, 1, 0)):
        assert decode(struct.pack("<3h3e", 0, 0, 0, *invalid))[3:] == pytest.approx(imu[3:])
    for _ in range(50):
        decode(block)
    assert not decode.ready


@pytest.mark.parametrize(("board", "fast"), [("zero3", True), ("beta", False), ("face-board-v1", True)])
def test_the_sdk_reads_from_the_emulator_what_the_robot_senses(board, fast):
    body = SimDuck(powered=True)
    body.telemetry.temps_c[:] = np.arange(40, 55)
    with ServoEmulator(body, board, fast) as bus, contextlib.closing(BusLink(bus.device, board, 0.5)) as link:
        for _ in range(8):
            link.write(to_wire(HOME, 0.0) + np.linspace(-0.2, 0.2, 15))
            sample = link.read()
        truth = body.read()
        assert np.abs(truth.velocities).max() > 0.2 and np.abs(truth.imu[:3]).max() > 0.05
        for actual, expected, tolerance in zip(sample[:3], truth[:3], (1e-3, 0.013, 0.01), strict=True):
            assert actual == pytest.approx(expected, abs=tolerance)
        assert link.slow() == pytest.approx(7.4) and link.telemetry.temps_c.tolist() == list(range(40, 55))
        link.gain(160)
        assert bus.tables[13][80:86] == bytes([0, 0, 0, 0, 160, 0]) and link._has_fast_read == fast


def test_start_up_takes_the_measured_pose_before_the_torque_and_ramps_home():
    body = SimDuck()
    pose = body.simulation.home_qpos.clone()
    pose[0, body.simulation.model.mj.jnt_qposadr[body.simulation.model.servos[7]]] = 1.0  # head yaw
    body.simulation.reset_envs(pose[:, 2] > 0, pose)
    body.step()
    with ServoEmulator(body) as bus, contextlib.closing(BusLink(bus.device, timeout=0.5)) as link:
        robot = LocalRobot(make_bank(), link, lockstep=True)
        robot.get_latest_state()
        assert not body.powered
        robot.enable()
        targets = [robot.get_latest_state().targets[7] for _ in range(100)]
    assert body.powered and targets == pytest.approx(np.linspace(1, 0.01, 100), abs=0.01)


def test_the_port_is_held_exclusively_and_a_missing_servo_is_named():
    with ServoEmulator(SimDuck()) as bus:
        with (
            contextlib.closing(BusLink(bus.device, timeout=0.5)),
            pytest.raises(UsageError, match="Stop robotd"),
        ):
            BusLink(bus.device)
        bus.unresponsive.add(12)
        with pytest.raises(WaddlerError, match=r"servo 12 \(right_hip_pitch\)"):
            BusLink(bus.device, timeout=0.5)


def test_the_critical_devices_are_the_imu_and_the_sagittal_leg_joints():
    names = {name for servo, name in zip(SERVO_IDS, WIRE_NAMES, strict=True) if servo in CRITICAL_DEVICES}
    assert names == {
        f"{side}_{joint}" for side in ("left", "right") for joint in ("hip_pitch", "knee", "ankle")
    }
    assert reg.IMU_ID in CRITICAL_DEVICES


def test_a_servo_that_has_shut_down_is_reported_and_the_voltage_alert_is_not():
    with ServoEmulator(SimDuck()) as bus, contextlib.closing(BusLink(bus.device, timeout=0.5)) as link:
        bus.tables[32][70] = 0x01
        link.slow()
        assert link.telemetry.fault is None
        bus.tables[23][70] = 0x21
        link.slow()
        assert (
            link.telemetry.fault.kind == FaultKind.SERVO_HARDWARE_ERROR
            and link.telemetry.critical_device_lost
        )
        assert "left_knee) has shut down (overload)" in link.telemetry.fault.message


@pytest.mark.parametrize("impact_guard", [False, True])
def test_torque_on_sets_the_impact_guard_of_v4_servos_only(impact_guard):
    with ServoEmulator(SimDuck()) as bus:
        bus.tables[13][6] = 4
        with contextlib.closing(BusLink(bus.device, timeout=0.5, impact_guard=impact_guard)) as link:
            link.torque(True)
        assert [servo for servo in SERVO_IDS if bus.tables[servo][67]] == ([13] if impact_guard else [])
