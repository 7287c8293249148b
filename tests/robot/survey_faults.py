"""Counts the robots that are upright 10 s after each fault.

Usage: PYTHONPATH=tests python tests/robot/survey_faults.py [FAULT ...]

Each case has its own randomized robot, command and gait phase, and is driven over the emulated bus in
simulated time. Each bus timeout advances the physics by the 30 ms that it would take on a robot.
"""

import sys
from dataclasses import replace

from robot_fixtures import (
    FaultInjector,
    inject_nan_actions,
    make_bank,
    open_emulated_bus,
    stays_upright_unattended,
)

from waddler.board.settings import TICK
from waddler.board.wire import SERVO_IDS, WIRE_NAMES
from waddler.configs import VARIED
from waddler.robot.drive import Drive
from waddler.robot.faults import FaultKind
from waddler.robot.links import registers as reg
from waddler.robot.links.local import LocalRobot

TWISTS = ((0.2, 0, 0), (0.3, 0, 0), (-0.15, 0, 0), (0, 0.15, 0), (0, 0, 1.0), (0, 0, 0))
CASE_COUNTS = {
    "exception": 12,
    "frozen_imu": 24,
    "nan": 12,
    "corrupted": 12,
    "unresponsive": 15,
    "stuck": 15,
    "disconnected": 6,
}
"""An `unresponsive` servo still tracks its goal. A `stuck` one also keeps its last goal."""
BUS_TIMEOUT_S = 0.03
RANDOMIZATION = replace(VARIED, battery_voltage=(7.0, 8.2))


def run_case(fault, case):
    """Whether the robot stays upright, with the policies that `waddler drive` loads by default."""
    policies = make_bank(sitstand="sitstand")
    servo = SERVO_IDS[case % len(SERVO_IDS)]
    with open_emulated_bus(variation=RANDOMIZATION, seed=case) as (body, bus, link):
        robot = LocalRobot(policies, link, True, lockstep=True)
        port = link._port
        write_table = bus._write_table
        is_packet_timeout = port.isPacketTimeout
        unsimulated_s = 0.0

        def simulate_timeout():
            nonlocal unsimulated_s
            if timed_out := is_packet_timeout():
                robot.daemon.loop.clock.sleep(BUS_TIMEOUT_S)
                unsimulated_s += BUS_TIMEOUT_S
                while unsimulated_s >= TICK - 1e-9:
                    unsimulated_s -= TICK
                    body.step()
            return timed_out

        def ignore_goal(device, address, data):
            return (device, address) == (servo, reg.GOAL) or write_table(device, address, data)

        def inject_fault():
            port.isPacketTimeout = simulate_timeout
            bus.frozen_imu = fault == "frozen_imu"
            if fault == "corrupted":
                bus.corrupt_replies = True
                port.timeout = 0.02
            if fault in ("unresponsive", "stuck"):
                bus.unresponsive.add(servo)
            if fault == "stuck":
                bus._write_table = ignore_goal
            if fault == "nan":
                inject_nan_actions(policies)
            if fault == "disconnected":
                bus.close()
            if fault == "exception":
                raise RuntimeError("injected")

        twist = TWISTS[case % len(TWISTS)]
        source = FaultInjector(inject_fault, 1.2 + TICK * (5 * case % 17), twist)
        result = Drive(robot, source, unattended=True, state_timeout_s=0.5).run()
    assert source.injected or result.fault_kind == FaultKind.FELL, result
    return stays_upright_unattended(body)


if __name__ == "__main__":
    for fault in sys.argv[1:] or CASE_COUNTS:
        count = CASE_COUNTS[fault]
        fallen = [case for case in range(count) if not run_case(fault, case)]
        servos = [WIRE_NAMES[case % len(SERVO_IDS)] for case in fallen]
        details = servos if fault in ("unresponsive", "stuck") else fallen
        print(f"{fault}: {count - len(fallen)} of {count} are upright. Fallen: {details}", flush=True)
