"""Fall detection and the stand-up watchdog, batched over robots. Counters are consecutive ticks."""

import numpy as np
from numpy import count_nonzero

from waddler.board.arrays import Array
from waddler.board.falling import is_toppling
from waddler.board.observation import GRAVITY, GYRO
from waddler.board.power import TIME_TOLERANCE_S
from waddler.board.robotd import RobotdConfig

EMPTY_VOLTS, FULL_VOLTS = 6.6, 8.2
ROLLER_UPRIGHT_S = 1.0
"""In roller mode, the time upright after which the get-up network hands back to the gait."""
GRAVITY_Z = GRAVITY.stop - 1
"""The index of projected gravity's z in an IMU sample."""


def _is_still(imu: Array, config: RobotdConfig) -> Array:
    return np.linalg.norm(imu[:, GYRO], axis=1) < config.safety.limp_fall_still_rate


class FallDetector:
    """The `fallen` flag, limp-fall's trigger, and its test for having landed."""

    def __init__(self, config: RobotdConfig, num_envs: int) -> None:
        self.config = config
        self.fallen = np.zeros(num_envs, bool)
        """It stops nothing. Limp-fall does not fire while it is set."""
        self._armed = np.zeros(num_envs, bool)
        self._down_ticks = np.zeros(num_envs, int)
        self._upright_ticks = np.zeros(num_envs, int)
        self._toppling_ticks = np.zeros(num_envs, int)
        self._still_ticks = np.zeros(num_envs, int)

    def update(self, imu: Array, valid: Array) -> None:
        """Update `fallen` for the robots that have a `valid` sample: a fresh one from a ready IMU."""
        settings = self.config.safety
        down = imu[:, GRAVITY_Z] > settings.fall_gravity_z
        if not (count_nonzero(down) or count_nonzero(self._down_ticks)):
            return
        self._down_ticks = np.where(valid, (self._down_ticks + 1) * down, self._down_ticks)
        self.fallen = self._down_ticks >= max(1, self.config.ticks(settings.fall_debounce_ms / 1000))

    def predict_fall(self, imu: Array, eligible: Array) -> Array:
        """The robots for which limp-fall fires on this tick. Robots that are not `eligible` are disarmed."""
        settings, count_ticks = self.config.safety, self.config.ticks
        eligible = eligible & ~self.fallen
        upright = eligible & (imu[:, GRAVITY_Z] <= settings.limp_fall_tilt_z)
        if count_nonzero(upright & self._armed) == len(upright):
            self._toppling_ticks[:] = 0
            return ~upright
        self._upright_ticks = (self._upright_ticks + 1) * upright
        self._armed &= eligible
        self._armed |= self._upright_ticks >= max(1, count_ticks(settings.limp_fall_arm_ms / 1000))
        toppling = self._armed & ~upright
        if count_nonzero(toppling):
            lookahead_s = settings.limp_fall_lookahead_ms / 1000
            toppling &= is_toppling(imu, settings.limp_fall_tilt_z, lookahead_s, settings.limp_fall_predict_z)
        self._toppling_ticks = (self._toppling_ticks + 1) * toppling
        fired: Array = self._toppling_ticks >= max(1, count_ticks(settings.limp_fall_debounce_ms / 1000))
        self._still_ticks[fired] = 0
        return fired

    def detect_landing(self, imu: Array, fresh: Array) -> Array:
        """The robots that have been still for `limp_fall_still_ms` since limp-fall fired."""
        self._still_ticks = (self._still_ticks + 1) * (fresh & _is_still(imu, self.config))
        return self._still_ticks >= self.config.ticks(self.config.safety.limp_fall_still_ms / 1000)


class StandUpWatchdog:
    """Times each attempt to stand up. After `limp_fall_standup_retries` retries it parks the robot."""

    def __init__(self, config: RobotdConfig, num_envs: int) -> None:
        self.config = config
        self.active = np.zeros(num_envs, bool)
        self.parked = np.zeros(num_envs, bool)
        self._elapsed_s = np.zeros(num_envs)
        self._retry_count = np.zeros(num_envs, int)
        self._upright_ticks = np.zeros(num_envs, int)
        self._parked_upright_ticks = np.zeros(num_envs, int)

    def start(self, env_mask: Array) -> None:
        """Start timing, where it has not started and the watchdog is enabled."""
        settings = self.config.safety
        if settings.limp_fall and settings.limp_fall_standup_retries:
            starting = env_mask & ~self.active
            self.active |= starting
            self._elapsed_s[starting] = self._retry_count[starting] = self._upright_ticks[starting] = 0

    def park(self, env_mask: Array) -> None:
        self.active &= ~env_mask
        self.parked |= env_mask
        self._parked_upright_ticks[env_mask] = 0

    def update(self, imu: Array, fresh: Array, attempting: Array, elapsed_s: float, on_skates: bool) -> Array:
        """Count a tick. Returns the robots whose attempt timed out. Time runs only while `attempting`."""
        settings = self.config.safety
        upright_s, timeout_s = settings.limp_fall_arm_ms / 1000, settings.limp_fall_standup_ms / 1000
        if on_skates:
            timeout_s += max(0.0, ROLLER_UPRIGHT_S - upright_s)
            upright_s = ROLLER_UPRIGHT_S
        upright = attempting & fresh & (imu[:, GRAVITY_Z] <= settings.limp_fall_tilt_z)
        self._upright_ticks = (self._upright_ticks + 1) * upright
        self._elapsed_s = (self._elapsed_s + elapsed_s) * attempting
        self.active &= ~(attempting & (self._upright_ticks >= self.config.ticks(upright_s)))
        timed_out: Array = self.active & attempting & (self._elapsed_s >= timeout_s - TIME_TOLERANCE_S)
        self.park(timed_out & (self._retry_count >= settings.limp_fall_standup_retries))
        self._retry_count += timed_out
        return timed_out

    def release_parked(self, imu: Array, fresh: Array, holding: Array) -> None:
        """Release the `holding` robots that have been upright and still for `limp_fall_standup_resume_ms`."""
        settings = self.config.safety
        upright = fresh & (imu[:, GRAVITY_Z] <= settings.limp_fall_tilt_z) & _is_still(imu, self.config)
        self._parked_upright_ticks = (self._parked_upright_ticks + 1) * (holding & upright)
        resume_ticks = self.config.ticks(settings.limp_fall_standup_resume_ms / 1000)
        self.parked &= ~(holding & (self._parked_upright_ticks >= resume_ticks))
