"""Fall recovery: limp-fall, its ramp to HOME, and the watchdog on the attempt to stand up that follows."""

import numpy as np
from numpy import count_nonzero

from waddler.board.arrays import Array
from waddler.board.power import LIMP_FALL, LIMP_POSE, READY, PowerStateMachine
from waddler.board.robotd import RobotdConfig
from waddler.board.safety import FallDetector, StandUpWatchdog
from waddler.board.scheduler import PolicyScheduler
from waddler.board.sensor_buffer import SensorBuffer


class FallRecovery:
    """Moves `power` through limp-fall's stages. In roller mode it also selects the get-up network."""

    def __init__(
        self,
        config: RobotdConfig,
        sensors: SensorBuffer,
        power: PowerStateMachine,
        scheduler: PolicyScheduler,
    ) -> None:
        num_envs = len(power.stage)
        self._enabled = config.safety.limp_fall
        self._sensors = sensors
        self._power = power
        self._scheduler = scheduler
        self.detector = FallDetector(config, num_envs)
        self.watchdog = StandUpWatchdog(config, num_envs)
        self.fired = np.zeros(num_envs, bool)
        """Where limp-fall fired on this tick."""

    @property
    def getting_up(self) -> Array:
        return self.watchdog.active & self._scheduler.can_get_up

    @property
    def _on_skates(self) -> bool:
        return self._scheduler.config.policy.on_skates

    def update(self, supervised: Array, was_driving: Array, elapsed_s: float) -> Array | None:
        """Count a tick. Returns the robots whose ramp to HOME has ended and whose policy must be reset.

        `supervised` robots are enabled and homed. Recovery is abandoned for the others.
        """
        if not self._enabled:
            return None
        sensors, power, watchdog = self._sensors, self._power, self.watchdog
        posed = self._update_limp_stages(supervised) if count_nonzero(power.stage) else None
        idle = supervised & self._scheduler.idle
        self.fired = self.detector.predict_fall(
            sensors.imu, idle & was_driving & sensors.fresh & sensors.imu_ready
        )
        if count_nonzero(self.fired):
            power.enter(LIMP_FALL, self.fired)
        if count_nonzero(watchdog.active):
            watchdog.active &= idle & (self._scheduler.can_get_up or not self._on_skates)
            attempting = was_driving & (power.stage == READY)
            timed_out = watchdog.update(sensors.imu, sensors.fresh, attempting, elapsed_s, self._on_skates)
            power.start_ramp(LIMP_POSE, timed_out, sensors.positions)
        if count_nonzero(watchdog.parked):
            watchdog.parked &= supervised
            watchdog.release_parked(sensors.imu, sensors.fresh, power.stage == READY)
        return posed

    def start_watchdog(self, started: Array) -> None:
        """Call where a policy has just started. On skates, only a fallen robot with a get-up is timed."""
        needs_get_up = self.detector.fallen & self._scheduler.can_get_up
        self.watchdog.start(started & needs_get_up if self._on_skates else started)

    def _update_limp_stages(self, supervised: Array) -> Array:
        sensors, power, can_get_up = self._sensors, self._power, self._scheduler.can_get_up
        aborted = power.in_limp_fall & ~supervised
        power.enter(READY, aborted)
        power.hold_pose(aborted, sensors.positions)
        posed = power.finish_ramp(LIMP_POSE)
        self.watchdog.start(posed & ~self.watchdog.parked & can_get_up)
        landed = (power.stage == LIMP_FALL) & self.detector.detect_landing(sensors.imu, sensors.fresh)
        landed |= power.has_timed_out(LIMP_FALL)
        power.start_ramp(LIMP_POSE, landed, sensors.positions)
        self.watchdog.park(landed & (self._on_skates and not can_get_up))
        return posed
