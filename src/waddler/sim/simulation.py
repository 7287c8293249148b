"""A batch of simulated robots as the board sees them: servo targets go in, sensor readings come out."""

import math
from typing import ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor

from waddler.board.arrays import put
from waddler.board.settings import TickSettings
from waddler.board.tick import ImuMedian
from waddler.sim.actuator import DUTY_PER_RAD, MIN_VOLTAGE, Servos, compute_applied_friction
from waddler.sim.device import CPU, Device
from waddler.sim.ground import Ground
from waddler.sim.model_indices import BASE_ANG_VEL, BASE_LIN_VEL, BASE_POSITION, BASE_QUAT, RobotModel
from waddler.sim.randomization import DELAY_STEP, RandomizedParameters
from waddler.sim.state import Motion, StateReader, compute_heading, drop_mouth_column, make_column_index

# Half-widths of the uniform sensor noise.
GYRO_NOISE = 0.03
GRAVITY_NOISE = 0.01
JOINT_POSITION_NOISE = 0.001
JOINT_VELOCITY_NOISE = 0.25


class SensorReadings(NamedTuple):
    """What the board reads. The joints' columns are those of `Motion.servo_angles`."""

    imu: Tensor
    """The gyro, then projected gravity, after the median filter."""
    positions: Tensor
    velocities: Tensor


class Simulation:
    """Bodies, servos, batteries and sensors, independent of tasks and policies.

    It has 14 servos, or 15 in the order of `WIRE_NAMES` if the model was loaded with `mouth=True`.
    """

    state_keys: ClassVar[tuple[str, ...]] = (
        *("generator", "physics", "ground", "state_reader", "parameters", "gain", "wheel_brake_torque"),
        *("servo_torque", "_external_torque", "_previous_velocity", "_total_torque", "_target_history"),
        "imu_median",
    )
    renamed_state_keys: ClassVar[dict[str, str | None]] = {
        "state_reader": "meter",
        "parameters": "traits",
        "wheel_brake_torque": "brakes",
        "servo_torque": "torque",
        "_external_torque": "_external",
        "_previous_velocity": "_late_speed",
        "_total_torque": "_drawn",
        "_target_history": "_targets",
        "imu_median": "_median",
    }

    def __init__(
        self,
        model: RobotModel,
        parameters: RandomizedParameters,
        threads: int,
        generator: torch.Generator,
        device: Device = CPU,
    ) -> None:
        """Create and use it with `device` as torch's default."""
        mj, servo_count = model.mj, len(model.actuated_joints)
        self.model = model
        self.generator = generator
        self.num_envs = num_envs = len(parameters)
        self.physics = device.create_physics(model, num_envs, threads)
        self.ground = Ground(num_envs) if model.has_terrain else None
        self.state_reader = StateReader(model, self.physics, self.ground)
        self.home_qpos = torch.as_tensor(model.home).expand(num_envs, -1)
        self.joint_qpos_columns = make_column_index(mj.jnt_qposadr[model.servos])
        """The columns of the 14 joints in `qpos`."""
        self.joint_limits = torch.tensor(mj.jnt_range[model.servos].T)
        """(2, 14): their lower and upper limits, rad."""
        self.gain = torch.full((num_envs, 1), float(TickSettings.gain))
        """The firmware's proportional gain. 0 leaves only the back-EMF damping."""
        self.wheel_brake_torque = torch.zeros(num_envs, 1)
        """Friction that a task adds to each wheel's bearing, N·m."""
        self.servo_torque = torch.zeros(num_envs, servo_count)
        """Of every motor in the last physics step, N·m."""
        self._external_torque = torch.zeros(num_envs, servo_count)
        self._previous_velocity = torch.zeros(num_envs, servo_count)
        self._total_torque = torch.zeros(num_envs, 1)
        self._target_history = torch.zeros(1, num_envs, servo_count)  # newest first
        self.imu_median = ImuMedian(self.servo_torque)
        self._servo_dofs = make_column_index(mj.jnt_dofadr[model.actuated_joints])
        self._wheel_dofs = torch.tensor(model.wheel_dofs)
        self._wheel_rates = torch.tensor(model.wheel_rates)
        self.apply_randomization(parameters)
        self.reset_envs(torch.ones(num_envs, dtype=torch.bool), self.home_qpos)

    @property
    def torque(self) -> Tensor:
        """(num_envs, 14): `servo_torque` without the mouth."""
        return drop_mouth_column(self.servo_torque)

    @property
    def base_position(self) -> Tensor:
        """The trunk's world position, m. This and the next six are writable float64 views of the physics."""
        return self.physics.qpos[:, BASE_POSITION]

    @property
    def base_quat(self) -> Tensor:
        return self.physics.qpos[:, BASE_QUAT]

    @property
    def base_lin_vel(self) -> Tensor:
        """In the world frame, m/s."""
        return self.physics.qvel[:, BASE_LIN_VEL]

    @property
    def base_ang_vel(self) -> Tensor:
        """In the trunk's frame, rad/s."""
        return self.physics.qvel[:, BASE_ANG_VEL]

    @property
    def base_force(self) -> Tensor:
        """An external force on the trunk in the world frame, N. It lasts until it is changed or reset."""
        return self.physics.qfrc_applied[:, BASE_LIN_VEL]

    @property
    def base_torque(self) -> Tensor:
        """An external torque on the trunk in its own frame, N·m."""
        return self.physics.qfrc_applied[:, BASE_ANG_VEL]

    @property
    def ball_position(self) -> Tensor:
        """In the world frame, m. It requires a model with a ball."""
        if not self.model.has_ball:
            raise AttributeError("the model has no ball")
        return self.physics.qpos[:, self.model.ball_position_columns]

    @property
    def angular_momentum(self) -> Tensor:
        """(num_envs, 3): of the robot about its center of mass, kg·m²/s. It requires `body_sensors`."""
        return self.physics.sensordata[:, self.model.sensor_columns["angular_momentum"]].float()

    @property
    def self_contact_count(self) -> Tensor:
        """The number of contacts between the robot's own parts. It requires `body_sensors`."""
        return self.physics.sensordata[:, self.model.sensor_columns["self_contact_count"].start].float()

    def apply_randomization(self, parameters: RandomizedParameters) -> None:
        """Replace the parameters of every robot, and keep its state. The mouth's servo stays nominal."""

        def to_tensor(values: np.ndarray) -> Tensor:
            return torch.tensor(values, dtype=torch.float32)

        model = self.model
        self.parameters = parameters
        self.parameter_summary = to_tensor(parameters.summarize())
        self.bearing_friction = torch.tensor(parameters.bearing_friction)
        self._servos = Servos(torch.as_tensor(model.insert_mouth_column(parameters.has_metal_gears, False)))
        self.physics.apply_randomization(parameters, self._servos)
        self._inverse_inertia = self.physics.dof_invweight0[:, self._servo_dofs].float()
        self._battery_voltage = to_tensor(parameters.battery_voltage)
        self._voltage_drop_per_torque = to_tensor(parameters.voltage_drop_per_torque)
        self._friction_scale = to_tensor(parameters.joint_friction)
        self._encoder_bias = to_tensor(model.insert_mouth_column(parameters.encoder_bias, 0.0))
        self._imu_mount = to_tensor(parameters.imu_mount)
        servo_count = len(model.actuated_joints)
        noise = (GYRO_NOISE, GRAVITY_NOISE, JOINT_POSITION_NOISE, JOINT_VELOCITY_NOISE)
        self._noise = to_tensor(parameters.noise * np.repeat(noise, (3, 3, servo_count, servo_count)))
        self._has_velocity_lag = to_tensor(parameters.has_velocity_lag)
        self._min_delay = to_tensor(parameters.min_delay)
        self._delay_choice_count = to_tensor(parameters.max_delay - parameters.min_delay + 1)
        history_length = 1 + math.ceil(parameters.max_delay.max() * DELAY_STEP * model.hz - 1e-9)
        ages = torch.arange(history_length).clamp(max=len(self._target_history) - 1)
        self._target_history = self._target_history[ages]

    def set_decimation(self, decimation: int) -> None:
        """Take `decimation` physics steps per tick from now on."""
        if decimation != self.physics.decimation:
            self.physics.decimation = decimation
            self.apply_randomization(self.parameters)

    def uniform(self, *shape: int) -> Tensor:
        """(num_envs, *shape) samples from [0, 1)."""
        return torch.rand(self.num_envs, *shape, generator=self.generator)

    def reset_envs(self, env_mask: Tensor, qpos: Tensor) -> None:
        """Set the selected environments to their rows of `qpos`, at rest and with that pose as the target."""
        self.physics.reset_envs(env_mask, qpos)
        self.state_reader.reset_envs(env_mask)
        self.imu_median.reset(env_mask)
        angles, _ = self.state_reader.read_servos()
        self._target_history[:] = torch.where(env_mask[:, None], angles, self._target_history)
        for state in (self.servo_torque, self._external_torque, self._previous_velocity, self._total_torque):
            put(state, env_mask, 0.0)

    def push(self, velocity: Tensor) -> None:
        """Add a (num_envs, 2) horizontal world velocity to each whole robot, m/s."""
        self.physics.qvel[:, :2] += velocity

    def set_rolling_velocity(self, env_mask: Tensor, velocity: Tensor) -> None:
        """Set the selected robots and their wheels rolling along their heading at `velocity`, m/s."""
        qvel = self.physics.qvel
        heading = torch.view_as_real(compute_heading(self.base_quat))
        put(qvel[:, :2], env_mask, velocity[:, None] * heading)
        wheel_velocity = velocity[:, None] * self._wheel_rates
        qvel[:, self._wheel_dofs] = torch.where(env_mask[:, None], wheel_velocity, qvel[:, self._wheel_dofs])

    def get_pose(self) -> Tensor:
        """(num_envs, 21): the trunk's position and quaternion, then the 14 joint angles."""
        angles, _ = self.state_reader.read_servos()
        return torch.cat([self.physics.qpos[:, : BASE_QUAT.stop].float(), drop_mouth_column(angles)], 1)

    def get_voltage(self) -> Tensor:
        """(num_envs, 1): the supply voltage under the current load."""
        voltage = self._battery_voltage.addcmul(self._voltage_drop_per_torque, self._total_torque, value=-1)
        return voltage.clamp_(min=MIN_VOLTAGE)

    def step(self, targets: Tensor, env_mask: np.ndarray | None = None) -> None:
        """Run one tick with a target for every servo, rad. Environments outside `env_mask` are skipped."""
        physics, servos, dofs = self.physics, self._servos, self._servo_dofs
        duty_per_rad = DUTY_PER_RAD * self.gain
        if len(self._wheel_dofs):
            physics.dof_frictionloss[:, self._wheel_dofs] = self.bearing_friction + self.wheel_brake_torque
        if self.ground:
            feet_midpoint = self.state_reader.read_sole_positions().mean(1).float()
            physics.mocap_pos[:], physics.mocap_quat[:] = self.ground.compute_tile_poses(feet_midpoint)
        for substep, target in enumerate(self._delay_targets(targets - self._encoder_bias)):
            angle, velocity = self.state_reader.read_servos()
            if substep == 0:
                self._previous_velocity = velocity
            rotor_velocity = physics.qvel[:, dofs].float() if len(self.model.backlash_joints) else velocity
            friction_limit = servos.compute_friction_limit(
                self.servo_torque, self._external_torque, rotor_velocity
            ).mul_(self._friction_scale)
            duty = (target - angle).mul_(duty_per_rad)
            torque = servos.compute_torque(duty, rotor_velocity, self.get_voltage())
            self._total_torque = torque.abs().sum(1, keepdim=True)
            self.servo_torque = torque.clamp_(-servos.max_torque, servos.max_torque)
            physics.dof_frictionloss[:, dofs] = friction_limit.double()
            physics.qfrc_applied[:, dofs] = self.servo_torque.double()
            physics.step(env_mask)
            friction = compute_applied_friction(
                physics.qacc[:, dofs].float(),
                rotor_velocity,
                self._inverse_inertia,
                friction_limit,
                physics.correction.friction_damping,
            )
            load = (physics.qfrc_constraint - physics.qfrc_bias)[:, dofs].float()
            self._external_torque = load.sub_(friction)

    def _delay_targets(self, targets: Tensor) -> Tensor:
        """The target that reaches the servos in each substep. One that arrives mid-step is interpolated."""
        decimation = self.physics.decimation
        history = self._target_history = torch.cat([targets[None], self._target_history[:-1]])
        jitter = (self.uniform(decimation, 1).transpose(0, 1) * self._delay_choice_count).floor_()
        substep_ends = torch.arange(1.0, decimation + 1).view(-1, 1, 1)
        elapsed = substep_ends - (jitter + self._min_delay) * (DELAY_STEP * self.model.hz * decimation)
        delayed = history[-1].expand(decimation, -1, -1)
        for age in reversed(range(len(history) - 1)):
            delayed = delayed.lerp(history[age], (elapsed + age * decimation).clamp_(0, 1))
        return delayed

    def read_sensors(self, motion: Motion) -> SensorReadings:
        """Call it once per tick: it advances the IMU's median filter."""
        imu = torch.bmm(motion.imu.view(-1, 2, 3), self._imu_mount).view(-1, 6)
        velocities = motion.servo_velocities.lerp(self._previous_velocity, self._has_velocity_lag)
        readings = torch.cat([imu, motion.servo_angles + self._encoder_bias, velocities], 1)
        readings.addcmul_(self._noise, self.uniform(readings.shape[1]).sub_(0.5), value=2)
        imu, positions, velocities = readings.split([6, velocities.shape[1], velocities.shape[1]], 1)
        return SensorReadings(self.imu_median(imu), positions, velocities)
