"""The board's constants, and the settings of a gait's tick. Names and defaults are those of `robotd.toml`."""

from dataclasses import dataclass

CONTROL_HZ = 50
TICK = 1 / CONTROL_HZ
"""The control period in seconds. The board uses this nominal value however late a tick runs."""

MODES = ("walk", "roller")
NETWORKS = ("walk", "stand", "sitstand", "ground_pick")
"""The slots that the daemon commands itself. Each skill adds a slot under its own name."""
SKILL_SLOTS = ("kick_left", "kick_right", "roulade")
POLICY_SLOTS = (*NETWORKS, *SKILL_SLOTS)
"""The slots that `robot.loadPolicy` accepts."""
SIT_TOGGLE = "sit_toggle"

PICK_END_PHASE = 0.7
SETTLE_SECONDS, RISE_SECONDS = 2.0, 1.0
"""The default durations of the descent into the seat and of the rise."""


@dataclass(frozen=True)
class TickSettings:
    """Command smoothing, action scaling and target filtering."""

    action_scale: float = 0.9
    """Radians of target per unit of action."""
    legs_lowpass: float = 0.7
    """Weight of the new target in the legs' low-pass filter; 1 disables it."""
    head_lowpass: float = 0.5
    """Weight of the new target in the head's low-pass filter; 1 disables it."""
    voltage_adapt: bool = True
    """Multiply actions by nominal_voltage over the battery voltage."""
    nominal_voltage: float = 7.4
    """Volts at which that factor is 1."""
    cmd_alpha: float = 0.2
    """Smoothing factor of the twist and body commands per tick; 1 disables it."""
    head_alpha: float = 0.2
    """Smoothing factor of the head command per tick; 1 disables it."""
    gain: int = 200
    """The servos' proportional gain."""


UNFILTERED = {"action_scale": 1.0, "legs_lowpass": 1.0, "head_lowpass": 1.0, "voltage_adapt": False}
"""The settings under which a target is HOME plus the action, as in the official training."""
