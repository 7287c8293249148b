"""The controller's inputs and outputs. Every array has one row per robot."""

import math
from typing import NamedTuple

from waddler.board.arrays import Array

NO_SLOT = -1


class Sensors(NamedTuple):
    """One tick's readings. The fields with defaults also take one value for all robots."""

    imu: Array
    """[N, 6] gyro in rad/s, then gravity, after any median filter of the link."""
    positions: Array
    """[N, 14] rad, absolute."""
    velocities: Array
    """[N, 14] rad/s."""
    mouth: Array | float | None = None
    """The mouth's position in rad. None, for a body with no mouth joint, stands for its last target."""
    fresh: Array | bool = True
    """False where the read failed; that robot's other fields are then ignored."""
    imu_ready: Array | bool = True
    height: Array | float = math.nan
    """The trunk's height as a fraction of standing height, or NaN if unknown. Under 0.5 is seated."""
    picked_up: Array | bool = False
    """Starts the pick-up pause, whatever a classifier says."""
    mouth_velocity: Array | float = 0.0


class Request(NamedTuple):
    """The inference that each robot needs."""

    observations: Array
    """[N, 61] float32."""
    slots: Array
    """[N] indices into `RobotdConfig.slots`, or `NO_SLOT` where no policy drives."""
    reset: Array
    """[N] True where recurrent state must be zeroed first."""
    mouth_observations: Array | None = None
    """[N, 4] the mouth's position, velocity, last action and command, for a 65-input network."""
    mouth_actions: Array | None = None
    """[N] output buffer, initially NaN. The bank writes the mouth's action where the network owns it."""


class Output(NamedTuple):
    """What to send to the servos, and why."""

    targets: Array
    """[N, 14] rad, absolute and clamped."""
    mouth: Array
    """[N] rad."""
    gains: Array
    torque: Array
    """[N] False from start-up until enabled, and after relax or power-off."""
    labels: Array
    """[N] str: a network's label, or `held`, `homing`, `limp_fall`, `limp_pose` or `rest`."""
    unclamped: Array
    """[N, 15] the 14 targets and then the mouth's, before the clamp."""
    limp_fired: Array
    """[N] True on the one tick on which limp-fall fires."""
    deadman: Array
    not_finite: Array
    picked_up: Array
    """[N] True during a pick-up pause."""
    parked: Array
    """[N] True from when the stand-up watchdog gives up until the robot is upright and still."""

    def limited_by(self, index: int = 0) -> list[str]:
        """The board's names for the safety rules that changed this robot's command or targets."""
        clamped = (self.unclamped[index] != (*self.targets[index], self.mouth[index])).any()
        rules = {"deadman": self.deadman[index], "joint_range": clamped, "not_finite": self.not_finite[index]}
        return [name for name, applied in rules.items() if applied]
