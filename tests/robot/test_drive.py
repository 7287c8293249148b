"""Faults in mid-stride, in lock-step with the simulated robot."""

import contextlib
import os
import signal

import numpy as np
import pytest
from onnx_fixtures import linear, pickup_classifier, random_policy
from robot_fixtures import (
    FaultInjector,
    KinematicBody,
    inject_nan_actions,
    make_bank,
    open_emulated_bus,
    run_lockstep_drive,
    stays_upright_unattended,
)

from waddler.board.joints import HOME
from waddler.board.layout import MOUTH_LAYOUT
from waddler.board.wire import MOUTH, SERVO_IDS, WIRE_NAMES, from_wire
from waddler.errors import WaddlerError
from waddler.robot.drive import Drive
from waddler.robot.duck import SimDuck
from waddler.robot.emulation.body_server import serve_body
from waddler.robot.faults import Fault, FaultKind
from waddler.robot.links.local import LocalRobot
from waddler.robot.links.remote_io import RemoteLink
from waddler.robot.stick import Steady


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda body: os.kill(os.getpid(), signal.SIGINT), "stopped by SIGINT"),
        (lambda body: os.kill(os.getpid(), signal.SIGTERM), "stopped by SIGTERM"),
        (lambda body: 1 / 0, "unexpected ZeroDivisionError"),
        (lambda body: body.telemetry.temps_c.put(WIRE_NAMES.index("left_knee"), 66), "left_knee is at 66 °C"),
    ],
)
def test_a_fault_in_mid_stride_ends_with_the_robot_standing(fault, message):
    body = SimDuck(powered=True)
    result = run_lockstep_drive(body, FaultInjector(lambda: fault(body)))
    assert message in result.fault and result.ending == "standing" and result.seconds < 1.6
    assert stays_upright_unattended(body)


def test_a_nan_action_stops_the_robot_and_never_reaches_a_servo():
    body, policies = SimDuck(powered=True), make_bank()
    result = run_lockstep_drive(
        body, FaultInjector(lambda: inject_nan_actions(policies, once=True)), policies
    )
    assert "expected 14 finite actions" in result.fault and result.ending == "standing"
    assert stays_upright_unattended(body)


def test_a_policy_that_keeps_failing_leaves_the_robot_crouched():
    body, policies = SimDuck(powered=True), make_bank()
    result = run_lockstep_drive(body, FaultInjector(lambda: inject_nan_actions(policies)), policies)
    assert "expected 14 finite actions" in result.fault and result.ending == "crouched on the floor"
    assert stays_upright_unattended(body)


@pytest.mark.parametrize(
    ("device", "message", "ending"),
    [
        (32, "servo 32 (head_yaw)", "standing"),
        (23, "servo 23 (left_knee)", "crouched on the floor"),
        (200, "the IMU board", "crouched on the floor, unless it fell unseen"),
    ],
)
def test_an_unresponsive_device_in_mid_stride_does_not_drop_the_robot(device, message, ending):
    with open_emulated_bus() as (body, bus, link):
        result = run_lockstep_drive(link, FaultInjector(lambda: bus.unresponsive.add(device)))
    assert (result.fault, result.ending) == (f"{message} stopped responding", ending)
    assert stays_upright_unattended(body)


@pytest.mark.parametrize(("speed", "at"), [(0.0, 1.0), (0.2, 1.0), (0.2, 1.08), (0.2, 1.16), (0.2, 1.24)])
def test_a_frozen_imu_crouches_the_robot_at_any_point_of_its_stride(speed, at):
    with open_emulated_bus() as (body, bus, link):
        result = run_lockstep_drive(
            link, FaultInjector(lambda: setattr(bus, "frozen_imu", True), at, (speed, 0.0, 0.0))
        )
    assert result.fault == "the IMU is frozen" and result.ending.startswith("crouched")
    assert result.seconds < at + 0.2 and stays_upright_unattended(body) and body.read().height < 0.7


def test_an_imu_that_repeats_itself_twice_is_not_frozen():
    class RepeatingImuSource(Steady):
        def poll(self, seconds):
            bus.frozen_imu = round(seconds / 0.02) in (20, 21)
            return super().poll(seconds)

    with open_emulated_bus() as (_, bus, link):
        result = run_lockstep_drive(link, RepeatingImuSource((0.1, 0, 0), 0.6))
    assert (result.fault, result.ending) == ("", "standing")


def test_a_body_whose_imu_freezes_crouches_too():
    body = SimDuck(powered=True)
    update_sensors = body._update_sensors

    def update_all_but_the_imu():
        last = body.raw_imu
        update_sensors()
        body.raw_imu = last

    with serve_body(body, 0) as server, contextlib.closing(RemoteLink(*server.address, 2.0)) as link:
        result = run_lockstep_drive(
            link, FaultInjector(lambda: setattr(body, "_update_sensors", update_all_but_the_imu))
        )
    assert result.fault == "the IMU is frozen" and stays_upright_unattended(body)


def test_a_robot_crouches_when_only_its_replies_are_corrupted():
    def corrupt_replies():
        bus.corrupt_replies, link._port.timeout = True, 0.002

    with open_emulated_bus() as (body, bus, link):
        result = run_lockstep_drive(link, FaultInjector(corrupt_replies), state_timeout_s=0.5)
    assert "disconnected or noisy" in result.fault and result.ending.startswith("out of reach")
    assert stays_upright_unattended(body) and body.read().height < 0.7


@pytest.mark.parametrize("label", ["homing", "sit"])
def test_a_robot_that_no_gait_is_balancing_is_not_made_to_crouch(label, tmp_path):
    body, still = KinematicBody(), linear(tmp_path / "p.onnx", np.zeros((61, 14)))
    robot = LocalRobot(make_bank(still, sitstand=still), body, driving=label == "sit", lockstep=True)
    robot.do("sit_toggle") if label == "sit" else robot.enable()
    assert [robot.get_latest_state().label for _ in range(3)][-1] == label
    body.telemetry.imu_repeat_count = 25
    assert [robot.get_latest_state().label for _ in range(20)][-1] == label
    assert from_wire(body.positions) == pytest.approx(HOME, abs=1e-3)


def test_the_local_loop_homes_a_standing_robot_without_support():
    body = SimDuck()
    body.support_trunk = lambda seconds: None
    result = run_lockstep_drive(body, Steady((0.1, 0, 0), 0.5), driving=False)
    assert (result.fault, result.ending) == ("", "standing") and body.upright


def test_a_disconnected_bus_leaves_a_standing_robot_its_torque():
    with open_emulated_bus() as (body, bus, link):
        result = run_lockstep_drive(link, FaultInjector(bus.close, 0.5, (0.0, 0.0, 0.0)), state_timeout_s=0.5)
    assert "is disconnected" in result.fault and result.ending.startswith("out of reach")
    assert body.powered and all(bus.tables[servo][64] for servo in SERVO_IDS)


def test_a_body_that_disconnects_gives_one_message_and_keeps_its_torque():
    body = SimDuck()
    with serve_body(body, 0) as server, contextlib.closing(RemoteLink(*server.address, 2.0)) as link:
        result = run_lockstep_drive(link, FaultInjector(server.close, 0), driving=False, state_timeout_s=0.3)
    assert result.fault.startswith("the body at 127.0.0.1") and result.ending.startswith("out of reach")
    assert body.powered


def test_with_a_sit_policy_the_robot_sits_only_once_it_is_still():
    body, states = SimDuck(powered=True), []
    policies = make_bank(sitstand="sitstand")
    result = run_lockstep_drive(
        body, FaultInjector(lambda: 1 / 0), policies, on_state=lambda state, _: states.append(state)
    )
    last_walking = [state for state in states if state.label == "walk"][-1]
    assert result.ending == "seated" and np.abs(last_walking.applied).max() < 0.005
    assert np.abs(last_walking.frame["velocities"]).max() < 1 and body.powered and body.upright


@pytest.mark.parametrize(
    ("make_unfit", "message"),
    [
        (lambda body: setattr(body, "volts", 6.5), "battery is empty"),
        (lambda body: setattr(body.telemetry, "temps_c", np.full(15, 68.0)), "68 °C"),
        (lambda body: setattr(body, "imu", np.array([0, 0, 0, 1.0, 0, 0])), "not upright"),
    ],
)
def test_an_unfit_robot_is_refused_untouched(make_unfit, message):
    body = KinematicBody()
    body.torque = body.gain = body.write = lambda _: pytest.fail("the servos were written to")
    make_unfit(body)
    with pytest.raises(WaddlerError, match=message):
        run_lockstep_drive(body, Steady((0.1, 0, 0), 1), driving=False)


def test_a_gamepad_that_overrides_the_twist_is_named_and_the_clients_own_echo_is_not(tmp_path):
    for twist in (None, (0.0, 0.0, 0.0), (0.0, 0.1, 0.0)):
        robot = LocalRobot(
            make_bank(linear(tmp_path / "p.onnx", np.zeros((61, 14)))), KinematicBody(), True, lockstep=True
        )
        if twist:
            robot.move = lambda _, robot=robot, twist=twist: LocalRobot.move(robot, twist)
        result = Drive(robot, Steady((0.2, 0, 0), 1.5)).run()
        assert ["gamepad" in warning for warning in result.warnings] == [True] * bool(twist)


@pytest.mark.parametrize(
    ("fault", "ending"),
    [
        (Fault(FaultKind.IMU_LOST, "any text"), "still, but may have fallen unseen: take hold of it"),
        (Fault(FaultKind.SERVO_LOST, "the IMU is frozen on the IMU board"), "seated"),
    ],
)
def test_the_response_to_a_fault_depends_on_its_kind_and_not_its_message(fault, ending, tmp_path):
    body = KinematicBody()
    policy = linear(tmp_path / "zero.onnx", np.zeros((61, 14)))
    source = FaultInjector(lambda: setattr(body.telemetry, "fault", fault), 0.1)
    report = run_lockstep_drive(body, source, make_bank(policy, sitstand=policy)).as_json()
    assert (report["ok"], report["fault_kind"], report["ending"]) == (False, fault.kind.value, ending)
    assert list(report) == [
        "ok",
        "fault",
        "fault_kind",
        "signal",
        "ending",
        "seconds",
        "distance",
        "warnings",
    ]


def test_emotions_get_no_number_key_and_an_untested_api_is_reported(tmp_path):
    policy = linear(tmp_path / "zero.onnx", np.zeros((61, 14)))
    robot = LocalRobot(
        make_bank(policy, sitstand=policy, kick_left=policy), KinematicBody(), True, lockstep=True
    )
    assert not Drive(robot, Steady((0, 0, 0), 0.1)).run().warnings
    changes = {"robot.subscribe": {"skills": ["kick_left", "happy"]}, "hello": {"api_version": 80}}
    request = robot.request
    robot.request = lambda method, params: request(method, params) | changes.get(method, {})
    drive = Drive(robot, Steady((0, 0, 0), 0.1))
    assert drive.skills == ["sit_toggle", "kick_left"]
    assert "has API 80, and Waddler is tested up to API 79" in drive.run().warnings[0]


def test_a_pickup_pause_ends_the_drive(tmp_path):
    classifier = pickup_classifier(tmp_path / "always.onnx", np.zeros((50, 63)), bias=10)
    policy = linear(tmp_path / "zero.onnx", np.zeros((61, 14)))
    robot = LocalRobot(make_bank(policy), KinematicBody(), True, lockstep=True, pickup_model=classifier)
    result = Drive(robot, Steady((0.1, 0, 0), 3)).run()
    assert result.fault_kind == FaultKind.PICKED_UP and result.seconds == pytest.approx(1.05, abs=0.05)


def test_a_policy_that_owns_the_mouth_moves_the_simulated_jaw(tmp_path):
    angles = []
    for owns_mouth in (False, True):
        body = SimDuck(powered=True)
        policy = random_policy(tmp_path / f"{owns_mouth}.onnx", 0, MOUTH_LAYOUT, owns_mouth)
        robot = LocalRobot(make_bank(policy), body, True, lockstep=True)
        angles.append([robot.get_latest_state().targets[MOUTH] for _ in range(10)])
    assert np.ptp(angles[0]) == 0 and np.ptp(angles[1]) > 1e-3 and abs(body.read().velocities[MOUTH]) > 0
