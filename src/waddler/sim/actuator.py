"""The XL330 servo as BAM's M6 model (Rhoban): a voltage-driven motor with load-dependent gear friction."""

from dataclasses import dataclass, fields

import torch
from torch import Tensor

DUTY_PER_RAD = 0.002877377502
"""Duty cycle per rad of error and unit of firmware gain."""
MIN_VOLTAGE, MAX_VOLTAGE = 6.0, 8.2

# Stiff enough that a joint at rest does not creep.
FRICTION_SOLREF = (-5e4, -200.0)
FRICTION_SOLIMP = (0.99, 0.9999, 0.001, 0.5, 2.0)


@dataclass(frozen=True)
class ServoParameters:
    """Fitted parameters, in SI units at the output shaft."""

    kt: float
    resistance: float
    armature: float
    viscous: float
    base: float
    stribeck: float
    motor: float
    external: float
    motor_stribeck: float
    external_stribeck: float
    motor_quadratic: float
    external_quadratic: float
    stribeck_velocity: float
    stribeck_exponent: float
    current_limit: float
    """Amperes: in the motor for plastic gears, from the supply for metal."""


PLASTIC = ServoParameters(
    kt=0.3660134969,
    resistance=2.811392354,
    armature=0.001807743283,
    viscous=0.005359668275,
    base=0.004771183166,
    stribeck=0.004676345799,
    motor=0.2667860954,
    external=8.515871897e-6,
    motor_stribeck=1.072291840e-5,
    external_stribeck=0.08077928979,
    motor_quadratic=0.009972471242,
    external_quadratic=0.004902565732,
    stribeck_velocity=2.890372094,
    stribeck_exponent=8.683259908,
    current_limit=1.75,
)
METAL = ServoParameters(
    kt=0.3533070882,
    resistance=2.523831904,
    armature=0.001660110238,
    viscous=0.005114937185,
    base=0.009835757281,
    stribeck=0.002640965356,
    motor=0.1677002022,
    external=0.1570735488,
    motor_stribeck=0.2286663284,
    external_stribeck=0.08320882517,
    motor_quadratic=0.005397735405,
    external_quadratic=0.003456817567,
    stribeck_velocity=0.1826973121,
    stribeck_exponent=6.126070721,
    current_limit=1.0,
)
MIXED_METAL_JOINTS = ("left_hip_pitch", "left_knee", "neck_pitch", "right_hip_pitch", "right_knee")
"""The joints that have metal gears on a robot with the mixed set."""


class Servos:
    """The model's formulas for (num_envs, joints) servos."""

    def __init__(self, has_metal_gears: Tensor) -> None:
        metal = has_metal_gears
        p = self._parameters = {
            field.name: torch.where(metal, getattr(METAL, field.name), getattr(PLASTIC, field.name))
            for field in fields(ServoParameters)
        }
        self.armature = p["armature"]
        self.viscous_damping = p["viscous"]
        self._torque_per_volt = p["kt"] / p["resistance"]
        self.back_emf_damping = p["kt"] * self._torque_per_volt
        """N·m per rad/s."""
        self.max_torque = MAX_VOLTAGE * self._torque_per_volt.amax(1, keepdim=True)
        """The actuator's force range, N·m."""
        # Both current limits keep the voltage within `center * emf ± sqrt(a * emf² + b * supply + c)`.
        # Plastic servos on a robot that also has metal ones run without a limit.
        voltage_drop = p["resistance"] * p["current_limit"]
        self._limit_center = 1 - 0.5 * metal
        self._limit_a = 0.25 * metal
        self._limit_b = voltage_drop * metal
        self._limit_c = torch.where(metal.any(1, keepdim=True), 1e6, voltage_drop**2) * ~metal

    def compute_torque(self, duty: Tensor, velocity: Tensor, supply: Tensor) -> Tensor:
        """Motor torque in N·m. `duty` is the firmware's request before its limits, and `supply` is in V."""
        emf = self._parameters["kt"] * velocity
        center = self._limit_center * emf
        half_range = self._limit_c.addcmul(self._limit_b, supply).addcmul_(self._limit_a * emf, emf).sqrt_()
        voltage = (duty * supply).clamp_(center - half_range, center + half_range).clamp_(-supply, supply)
        return voltage.sub_(emf).mul_(self._torque_per_volt)

    def compute_friction_limit(self, motor: Tensor, external: Tensor, velocity: Tensor) -> Tensor:
        """The gears' maximum friction torque under the `motor` and `external` torques, all in N·m."""
        p = self._parameters
        # The clamp changes the result by less than 1e-8, and avoids the slow underflow path of exp().
        exponent = (velocity.abs() / p["stribeck_velocity"]).clamp_(1e-2, 2.0).log_()
        stribeck_factor = exponent.mul_(p["stribeck_exponent"]).exp_().clamp_(max=20.0).neg_().exp_()
        motor_squared, external_squared = motor * motor, external * external
        motor_is_larger = (motor_squared - external_squared).sign_().clamp_(min=0.0)
        static = motor_squared.mul_(p["motor_quadratic"]).lerp_(
            external_squared.mul_(p["external_quadratic"]), motor_is_larger
        )
        static += (p["external_stribeck"] * external).addcmul_(p["motor_stribeck"], motor, value=-1).abs_()
        sliding = (p["external"] * external).addcmul_(p["motor"], motor, value=-1).abs_()
        return sliding.add_(p["base"]).addcmul_(stribeck_factor, static.add_(p["stribeck"]))


def compute_applied_friction(
    acceleration: Tensor, velocity: Tensor, inverse_inertia: Tensor, limit: Tensor, damping: float
) -> Tensor:
    """The torque that MuJoCo's friction constraint applied in a step that began at `velocity`.

    A batch does not expose constraint rows, but this row's force follows from its solref and solimp.
    """
    damping /= FRICTION_SOLIMP[1]
    stiffness = FRICTION_SOLIMP[0] / (1 - FRICTION_SOLIMP[0])
    torque = acceleration.add(velocity, alpha=damping).mul_(-stiffness).div_(inverse_inertia)
    return torque.clamp_(-limit, limit)
