"""The simulated robot, and its domain randomization."""

from dataclasses import dataclass, replace
from typing import Annotated, Literal

from waddler.configs.bounds import Fraction, Span, Within


@dataclass(frozen=True)
class RobotConfig:
    """The robot that a policy is trained for and evaluated on."""

    generation: Literal["production", "prototype"] = "production"
    """The built-in model: the 821 g robot that ships, or the 737 g prototype."""
    model: str = ""
    """An MJCF scene that replaces the built-in model. Its joints are matched by name."""
    head_payload: Annotated[float, Within(0, 1)] = 0.0
    """Extra mass on the head, kg."""
    gears: Literal["either", "plastic", "mixed", "metal"] = "either"
    """`mixed` is metal on hip pitch, knee and neck pitch. `either` covers it and all-plastic."""
    faceted_wheels: bool = False
    """Make the built-in wheels polygons, which drag and bounce as those of the official scene do."""


@dataclass(frozen=True)
class DomainRandomizationConfig:
    """Ranges of uniform samples about the nominal robot. The defaults are those of the evaluation."""

    battery_voltage: Annotated[Span, Within(5, 10)] = (6.5, 8.2)
    """Without load, V."""
    voltage_drop_per_torque: Annotated[Span, Within(0, 1)] = (0.0, 0.2)
    """Volts lost per N·m of total torque."""
    delay: Annotated[Span, Within(0, 0.2)] = (0.015, 0.030)
    """Seconds from a target to the servo, in steps of 5 ms."""
    jitter_probability: Fraction = 0.5
    """Fraction of robots whose delay is resampled at every physics step."""
    floor_friction: Annotated[Span, Within(0.05, 5)] = (0.7, 1.3)
    """Sliding friction of the soles."""
    sole_size: Annotated[Span, Within(0.75, 1.25)] = (1.0, 1.0)
    """Factor on the length and width of each tread, to the nearest 0.1, on the built-in models."""
    trunk_mass: Annotated[Span, Within(0.2, 10)] = (0.95, 1.05)
    """Factor on the trunk's mass and inertia."""
    trunk_mass_offset: Annotated[Span, Within(-0.15, 1)] = (-0.031, 0.027)
    """Added to a production robot's trunk before that factor, kg. By default the total is 780-860 g."""
    ballast_probability: Fraction = 0.5
    """Fraction of prototype robots that carry the 54 g by which a weighed one exceeds its model."""
    center_of_mass: Annotated[float, Within(0, 0.05)] = 0.005
    """Largest shift of the trunk's and the head's center of mass on each axis, m."""
    metal_gear_probability: Fraction = 0.5
    """Fraction of robots with the mixed gear set, when `robot.gears` is `either`."""
    joint_friction: Annotated[Span, Within(0, 10)] = (0.9, 1.1)
    """Factor on gear friction."""
    armature: Annotated[Span, Within(0.2, 5)] = (0.9, 1.1)
    """Factor on each rotor's inertia."""
    bearing_friction: Annotated[Span, Within(0, 0.1)] = (0.0, 0.0015)
    """Of each wheel of the skates, N·m. The real ones have about 0.0015."""
    backlash: Annotated[Span, Within(0, 10)] = (0.0, 0.0)
    """To each side of every servo, degrees. Any backlash adds 14 joints, which slows the physics."""
    encoder_bias: Annotated[float, Within(0, 0.3)] = 0.015
    """Largest offset of each joint's encoder, rad."""
    imu_tilt: Annotated[Span, Within(0, 45)] = (0.0, 3.0)
    """Mounting error about a random axis, degrees."""
    imu_pitch: Annotated[Span, Within(-45, 45)] = (0.0, 0.0)
    """Additional mounting error in pitch, degrees."""
    noise: Annotated[float, Within(0, 20)] = 1.0
    """Factor on sensor noise."""
    velocity_lag_probability: Fraction = 1.0
    """Fraction of robots whose joint velocities arrive one tick late."""


@dataclass(frozen=True)
class StartSpread:
    """Reset noise: the largest offsets from the initial state that the task chose."""

    joints: Annotated[float, Within(0, 1)] = 0.0
    """Largest offset of each joint, rad."""
    tilt: Annotated[float, Within(0, 180)] = 0.0
    """Largest tilt, in any direction, degrees."""
    speed: Annotated[float, Within(0, 3)] = 0.0
    """Largest horizontal speed, in any direction, m/s."""


VARIED = DomainRandomizationConfig()
NOMINAL = DomainRandomizationConfig(
    battery_voltage=(7.4, 7.4),
    voltage_drop_per_torque=(0.0, 0.0),
    delay=(0.02, 0.02),
    jitter_probability=0.0,
    floor_friction=(1.0, 1.0),
    trunk_mass=(1.0, 1.0),
    trunk_mass_offset=(0.0, 0.0),
    ballast_probability=0.0,
    center_of_mass=0.0,
    metal_gear_probability=0.0,
    joint_friction=(1.0, 1.0),
    armature=(1.0, 1.0),
    bearing_friction=(0.0, 0.0),
    encoder_bias=0.0,
    imu_tilt=(0.0, 0.0),
    noise=0.0,
    velocity_lag_probability=0.0,
)
TRAINING = replace(
    VARIED,
    center_of_mass=0.007,
    encoder_bias=0.018,
    sole_size=(0.85, 1.15),
    imu_pitch=(-6.0, 6.0),
    velocity_lag_probability=0.85,
)
