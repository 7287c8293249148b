"""One simulated robot behind the `Link` interface."""

import contextlib
import threading
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import mujoco
import numpy as np
import torch

from waddler.board.arrays import Array
from waddler.board.joints import HOME
from waddler.board.settings import TICK, TickSettings
from waddler.board.wire import MOUTH, SERVOS, from_wire, to_wire
from waddler.configs import NOMINAL, DomainRandomizationConfig, RobotConfig
from waddler.deploy_check import Sample
from waddler.robot.links.hardware import Telemetry
from waddler.robot.links.json_lines import Json
from waddler.robot.links.supervisor import STIFF_GAIN
from waddler.robot.service import Service
from waddler.sim.model import load_model
from waddler.sim.randomization import sample_parameters
from waddler.sim.rotations import compute_yaw, multiply_quats
from waddler.sim.simulation import Simulation

SERVO_TEMP_C = 32.0
MA_PER_NM = 100.0
POWER_UP_SUPPORT_S = 4.0


def resolve_simulated_robot(gait: Path, choice: RobotConfig | Mapping[str, Any]) -> tuple[RobotConfig, str]:
    """The robot that `gait` was trained for, with `choice` applied, and a description of it."""
    from waddler.evaluate import Deployment

    deployment = Deployment.resolve(gait, slot="walk", robot=choice)
    return deployment.bench.robot, deployment.robot_description


class SimDuck:
    """Starts at HOME, pinned until the torque is first enabled. Each `write` simulates one tick.

    Inside `free_running`, the wall clock drives the ticks instead. All methods are thread-safe.

    At robotd's gain and without a policy the robot topples in 1 s, and robotd's ramp to HOME takes 2 s.
    The trunk is therefore supported from power-up until the targets stop converging on HOME, as an owner
    has to support it. There is no support at `STIFF_GAIN`, nor during a policy change unless `spot` is used.
    """

    def __init__(
        self,
        robot: RobotConfig | None = None,
        variation: DomainRandomizationConfig = NOMINAL,
        powered: bool = False,
        imu_roll: float = 0.0,
        seed: int = 0,
        skates: bool = False,
        ball: bool = False,
    ) -> None:
        """`imu_roll` rotates the IMU about the trunk's x axis, in degrees. `seed` samples `variation`."""
        torch.set_num_threads(1)  # A thread pool adds latency to tensors of one row.
        robot = robot or RobotConfig()
        self._has_mouth = robot.generation == "production" and not robot.model
        backlash = variation.backlash[1] > 0
        model = load_model(
            robot, backlash=backlash, whole_body=True, skates=skates, ball=ball, mouth=self._has_mouth
        )
        parameters = sample_parameters(robot, variation, 1, np.random.default_rng(seed), skates)
        cos, sin = np.cos(np.radians(imu_roll)), np.sin(np.radians(imu_roll))
        parameters.imu_mount[0] @= np.array([[1, 0, 0], [0, cos, -sin], [0, sin, cos]])
        self.simulation = Simulation(model, parameters, 1, torch.Generator().manual_seed(0))
        self.lock = threading.RLock()
        self.powered = powered
        self.pinned = not powered
        self.ticks = 0
        self.kp: int | Array = TickSettings.gain
        self.telemetry = Telemetry(temps_c=np.full(SERVOS, SERVO_TEMP_C))
        self._write_event = threading.Event()
        self._targets = to_wire(self.simulation.get_pose()[0, 7:].numpy(), 0.0)
        self._lockstep = True
        self._support_ticks = 0
        self._imu_mount = parameters.imu_mount[0]
        self._imu_mount_quat = np.empty(4)
        mujoco.mju_mat2Quat(self._imu_mount_quat, self._imu_mount.ravel())
        self._update_sensors()

    @property
    def upright(self) -> bool:
        """Whether the true tilt is under 45°."""
        return self._gravity_z < -np.sqrt(0.5)

    def read(self) -> Sample:
        with self.lock:
            return self._sample

    def write(self, targets: Array) -> None:
        with self.lock:
            previous_error = np.abs(from_wire(self._targets) - HOME)
            self._targets = np.array(targets, float)
            if (np.abs(from_wire(self._targets) - HOME) - previous_error).max() > 0.005:
                self._support_ticks = 0
            if self._lockstep:
                self.step()
        self._write_event.set()

    def gain(self, kp: int | Array) -> None:
        """A scalar, or one value for each of the 15 servos."""
        self.kp = kp

    def torque(self, on: bool) -> None:
        if on != self.powered:
            self.support_trunk(POWER_UP_SUPPORT_S if on else 0.0)
        self.powered = on
        self.pinned = self.pinned and not on

    def support_trunk(self, seconds: float) -> None:
        """Hold the trunk level for at most `seconds`. This does not lift a robot that has fallen."""
        self._support_ticks = round(seconds / TICK) if self.upright else 0

    def slow(self) -> float:
        with self.lock:
            return float(self.simulation.get_voltage())

    def spot(self, frame: Json) -> None:
        """A listener for `Daemon.listeners` that simulates an owner who holds the robot during homing."""
        if frame["policy"] == "homing":
            self.support_trunk(2 * TICK)

    def step(self) -> None:
        with self.lock, torch.inference_mode():
            self._support_ticks -= 1
            if self._support_ticks >= 0 and np.min(self.kp) < STIFF_GAIN:
                quat = self.simulation.base_quat.numpy()[0]
                half_yaw = compute_yaw(quat) / 2
                quat[:] = np.cos(half_yaw), 0, 0, np.sin(half_yaw)
                self.simulation.base_lin_vel[0, :2] = 0
                self.simulation.base_ang_vel[0] = 0
            if not self.pinned:
                self.simulation.gain = self._select_servos(np.broadcast_to(self.kp, SERVOS) * self.powered)
                self.simulation.step(self._select_servos(self._targets))
            self.ticks += 1
            self._update_sensors()

    @contextlib.contextmanager
    def free_running(self) -> Iterator[None]:
        """Simulate in real time, whether or not a client writes."""

        def run_in_real_time(stop_event: threading.Event) -> None:
            next_step_time = time.monotonic()
            while not stop_event.wait(max(0.0, next_step_time - time.monotonic())):
                # Without this wait, writes that arrive close to a step would be dropped or applied twice.
                self._write_event.wait(TICK / 2)
                self._write_event.clear()
                self.step()
                next_step_time = max(next_step_time + TICK, time.monotonic() - TICK)

        self._lockstep = False
        try:
            with Service(run_in_real_time):
                yield
        finally:
            self._lockstep = True

    def _select_servos(self, values: Array) -> torch.Tensor:
        """The simulated servos' columns of 15 values in wire order."""
        return torch.tensor((values if self._has_mouth else from_wire(values))[None], dtype=torch.float32)

    def _expand_to_wire(self, values: torch.Tensor, mouth_value: float) -> Array:
        """A model without a mouth joint reports `mouth_value` for it."""
        row = values[0].numpy().astype(float)
        return row if self._has_mouth else to_wire(row, mouth_value)

    def _update_sensors(self) -> None:
        simulation = self.simulation
        state = simulation.state_reader.advance()
        imu, positions, velocities = simulation.read_sensors(state)
        pose = simulation.physics.qpos[0, :7].numpy().copy()
        true_imu = np.stack([state.base_ang_vel[0].numpy(), state.projected_gravity[0].numpy()])
        self.raw_imu = (true_imu @ self._imu_mount).ravel()
        """Gyro and gravity before the median filter, which the client of a wire protocol applies."""
        self._gravity_z = float(true_imu[1, 2])
        self.telemetry.trunk = pose[:3]
        self.telemetry.quat = multiply_quats(pose[3:], self._imu_mount_quat)
        self.telemetry.currents_ma = MA_PER_NM * self._expand_to_wire(simulation.servo_torque.abs(), 0.0)
        self.telemetry.sim_time = round(self.ticks * TICK, 6)
        height = float(pose[2] / simulation.model.home[2])
        self._sample = Sample(
            self._expand_to_wire(positions, self._targets[MOUTH]),
            self._expand_to_wire(velocities, 0.0),
            imu[0].numpy().astype(float),
            True,
            height,
        )
