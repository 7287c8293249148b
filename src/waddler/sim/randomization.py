"""Domain randomization. Parameters are always sampled about the nominal values, and never accumulate."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import ClassVar

import numpy as np

from waddler.board.joints import JOINT_NAMES, JOINTS
from waddler.configs import DomainRandomizationConfig, RobotConfig
from waddler.sim.actuator import MIXED_METAL_JOINTS
from waddler.sim.rotations import compute_rotation_matrices
from waddler.sim.scene import detect_generation

PROTOTYPE_BALLAST = 0.0538
"""The mass by which a weighed prototype exceeds its model, kg."""
DELAY_STEP = 0.005
"""The resolution of the target delay, s."""
SUMMARY_SIGNS = (1, -1, 1, -1, 1, 1, 1, 1, 1)
"""The signs of the columns of `RandomizedParameters.summarize` under a left-right mirror."""


@dataclass(frozen=True)
class RandomizedParameters:
    """One row per environment. `DomainRandomizationConfig` gives the meanings and the units."""

    state_keys: ClassVar[tuple[str, ...]] = (
        *("battery_voltage", "voltage_drop_per_torque", "min_delay", "max_delay", "floor_friction"),
        *("sole_size", "trunk_mass", "trunk_mass_offset", "head_payload", "trunk_com_offset"),
        *("head_com_offset", "has_metal_gears", "joint_friction", "armature", "backlash", "encoder_bias"),
        *("imu_mount", "noise", "has_velocity_lag", "bearing_friction"),
    )
    renamed_state_keys: ClassVar[dict[str, str | None]] = {
        "battery_voltage": "volts",
        "voltage_drop_per_torque": "sag",
        "min_delay": "shortest_delay",
        "max_delay": "longest_delay",
        "trunk_mass_offset": "ballast",
        "trunk_com_offset": "trunk_shift",
        "head_com_offset": "head_shift",
        "has_metal_gears": "metal",
        "has_velocity_lag": "speed_lag",
    }

    battery_voltage: np.ndarray
    voltage_drop_per_torque: np.ndarray
    min_delay: np.ndarray
    """In units of `DELAY_STEP`. Equal to `max_delay` in an environment without jitter."""
    max_delay: np.ndarray
    floor_friction: np.ndarray
    sole_size: np.ndarray
    """A column per foot."""
    trunk_mass: np.ndarray
    trunk_mass_offset: np.ndarray
    """On the prototype, its ballast."""
    head_payload: np.ndarray
    trunk_com_offset: np.ndarray
    head_com_offset: np.ndarray
    has_metal_gears: np.ndarray
    """A column per joint."""
    joint_friction: np.ndarray
    armature: np.ndarray
    backlash: np.ndarray
    """In rad."""
    encoder_bias: np.ndarray
    imu_mount: np.ndarray
    """Rotation matrices from the IMU's frame to the trunk's."""
    noise: np.ndarray
    has_velocity_lag: np.ndarray
    bearing_friction: np.ndarray

    def __len__(self) -> int:
        return len(self.battery_voltage)

    def summarize(self) -> np.ndarray:
        """The parameters that affect a policy most, scaled for the critic's observation."""
        return np.hstack(
            [
                100 * (self.trunk_com_offset + self.head_com_offset)[:, :2],
                20 * self.imu_mount[:, 2, :2],
                self.min_delay + self.max_delay,
                self.has_metal_gears.mean(1, keepdims=True),
                20 * self.trunk_mass_offset,
                self.floor_friction,
                self.battery_voltage,
            ]
        )


def sample_parameters(
    robot: RobotConfig,
    ranges: DomainRandomizationConfig,
    num_envs: int,
    rng: np.random.Generator,
    skates: bool = False,
) -> RandomizedParameters:
    """The order of the draws is part of what a seed reproduces."""

    def sample_uniform(limits: tuple[float, float], width: int = 1) -> np.ndarray:
        return rng.uniform(*limits, (num_envs, width))

    def sample_symmetric(limit: float, width: int) -> np.ndarray:
        return sample_uniform((-limit, limit), width)

    def sample_mask(probability: float) -> np.ndarray:
        return rng.random((num_envs, 1)) < probability

    def sample_mass_offset() -> np.ndarray:
        if detect_generation(robot) == "prototype":
            return PROTOTYPE_BALLAST * sample_mask(ranges.ballast_probability)
        return sample_uniform(ranges.trunk_mass_offset)

    min_delay, max_delay = (round(seconds / DELAY_STEP) for seconds in ranges.delay)
    has_jitter = sample_mask(ranges.jitter_probability)
    constant_delay = rng.integers(min_delay, max_delay + 1, (num_envs, 1))
    metal_probability = {"either": ranges.metal_gear_probability, "plastic": 0.0}.get(robot.gears, 1.0)
    metal_joints = np.isin(JOINT_NAMES, JOINT_NAMES if robot.gears == "metal" else MIXED_METAL_JOINTS)
    axes = rng.normal(size=(num_envs, 3))
    imu_rotations = axes / np.linalg.norm(axes, axis=1, keepdims=True) * sample_uniform(ranges.imu_tilt)
    imu_rotations[:, 1:2] += sample_uniform(ranges.imu_pitch)
    return RandomizedParameters(
        battery_voltage=sample_uniform(ranges.battery_voltage),
        voltage_drop_per_torque=sample_uniform(ranges.voltage_drop_per_torque),
        min_delay=np.where(has_jitter, min_delay, constant_delay),
        max_delay=np.where(has_jitter, max_delay, constant_delay),
        floor_friction=sample_uniform(ranges.floor_friction),
        sole_size=sample_uniform(ranges.sole_size, 2),
        trunk_mass=sample_uniform(ranges.trunk_mass),
        trunk_mass_offset=sample_mass_offset(),
        head_payload=np.full((num_envs, 1), robot.head_payload),
        trunk_com_offset=sample_symmetric(ranges.center_of_mass, 3),
        head_com_offset=sample_symmetric(ranges.center_of_mass, 3),
        has_metal_gears=sample_mask(metal_probability) & metal_joints,
        joint_friction=sample_uniform(ranges.joint_friction),
        armature=sample_uniform(ranges.armature, JOINTS),
        backlash=np.radians(sample_uniform(ranges.backlash)),
        encoder_bias=sample_symmetric(ranges.encoder_bias, JOINTS),
        imu_mount=compute_rotation_matrices(np.radians(imu_rotations)),
        noise=np.full((num_envs, 1), ranges.noise),
        has_velocity_lag=sample_mask(ranges.velocity_lag_probability),
        bearing_friction=sample_uniform(ranges.bearing_friction) if skates else np.zeros((num_envs, 1)),
    )


def concatenate_parameters(groups: Sequence[RandomizedParameters]) -> RandomizedParameters:
    names = [field.name for field in fields(RandomizedParameters)]
    return RandomizedParameters(
        *(np.concatenate([getattr(group, name) for group in groups]) for name in names)
    )
