"""The state frames and health reports of the simulated robotd, in the real daemon's shapes."""

import time

import numpy as np

from waddler.board.observation import LOOK, TWIST
from waddler.board.safety import EMPTY_VOLTS, FULL_VOLTS
from waddler.board.wire import WIRE_NAMES, to_wire
from waddler.deploy_check import Frame, Loop, Sample
from waddler.robot.links.hardware import Telemetry
from waddler.robot.links.json_lines import Json
from waddler.sim.rotations import compute_yaw


def build_state_frame(loop: Loop, frame: Frame, sample: Sample, telemetry: Telemetry) -> Json:
    controller = loop.controller
    output = frame.output
    command = controller.tick.command[0]
    move = {
        "requested": controller.intents.requested_command[0, TWIST].tolist(),
        "applied": command[TWIST].tolist(),
    }
    if limits := output.limited_by():
        move["limited_by"] = limits
    state = {
        "t": frame.time if telemetry.sim_time is None else telemetry.sim_time,
        "t_ns": time.monotonic_ns(),
        "move": move,
        "head": command[LOOK].tolist(),
        "policy": output.labels[0],
        "safety": {
            "fallen": bool(controller.fall_detector.fallen[0]),
            "limp": output.labels[0] == "limp_fall",
            "gravity": sample.imu[3:].tolist(),
            "gain": int(output.gains[0]),
            "picked_up": bool(output.picked_up[0]),
        },
        "loop": {"hz": loop.recent_hz or float(controller.config.hz), "missed": loop.missed},
        "joints": sample.positions.tolist(),
        "targets": to_wire(output.unclamped[0, :-1], output.unclamped[0, -1]).tolist(),
        "velocities": sample.velocities.tolist(),
        "imu": {"gyro": sample.imu[:3].tolist(), "quat": list(map(float, telemetry.quat))},
    }
    if telemetry.currents_ma is not None:
        state["currents_ma"] = telemetry.currents_ma.tolist()
    if telemetry.trunk is not None:
        state["odom"] = {"position": telemetry.trunk.tolist(), "yaw": float(compute_yaw(telemetry.quat))}
    return state


def build_health_report(
    loop: Loop, telemetry: Telemetry, tick_age_s: float, imu_ready: bool, stale_imu_count: int
) -> Json:
    controller = loop.controller
    read_errors = int(controller.read_errors[0])
    reason = loop.last_error if read_errors and loop.get_health_fault() else loop.get_health_fault()
    health: Json = {
        "healthy": reason is None,
        "control_loop": {
            "target_hz": float(controller.config.hz),
            "achieved_hz": loop.recent_hz,
            "ticks": loop.ticks,
            "missed": loop.missed,
            "last_tick_age_ms": round(1000 * tick_age_s),
        },
        "bus": {"consecutive_errors": read_errors, "startup_failures": 0},
        "imu": {
            "ready": imu_ready,
            "stale_blocks": stale_imu_count,
            "consecutive_stale_blocks": telemetry.imu_repeat_count,
        },
    }
    if reason:
        health["reason"] = reason
    if volts := float(controller.tick.battery.volts[0]):
        percent = 100 * float(np.clip((volts - EMPTY_VOLTS) / (FULL_VOLTS - EMPTY_VOLTS), 0, 1))
        health["battery"] = {"volts": round(volts, 2), "percent": round(percent, 1)}
    if (temps := telemetry.temps_c) is not None:
        health["motors"] = {
            "hottest": WIRE_NAMES[temps.argmax()],
            "max_c": float(temps.max()),
            "mean_c": float(temps.mean()),
        }
    return health
