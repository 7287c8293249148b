"""Servo targets while no policy drives: a held pose, the homing ramp, limp-fall and the power-off ramp."""

import numpy as np

from waddler.board.arrays import Array
from waddler.board.joints import HEAD, HOME
from waddler.board.robotd import RobotdConfig

READY, LIMP_FALL, LIMP_POSE, HOMING, REST, UNPOWERED, SHUT_DOWN = range(7)
"""Stages. A policy may drive only in READY. Torque is on before UNPOWERED."""
STAGE_LABELS = np.array(["held", "limp_fall", "limp_pose", "homing", "rest", "held", "held"], object)
HOMING_S = 2.0
REST_RAMP_S, REST_HOLD_S = 1.0, 1.0
TIME_TOLERANCE_S = 1e-9

# A pose here is the 14 joints and then the mouth, in rad.
HOME_POSE = np.array([*HOME, 0.0])
SEAT_POSE = np.array([0, 0, -0.4079, 1.35, 0, *HOME_POSE[HEAD], 0, 0, 0.4079, -1.35, 0, 0])
REST_POSE = np.array(
    [
        *(0.3129, 0.405, -0.2338, 1.5493, 0.5522),
        *(0.9572, 1.4787, -0.0129, -0.0522),
        *(0.0353, -0.566, 0.2853, -1.4696, -0.4096),
        -0.0121,
    ]
)


class PowerStateMachine:
    """Each robot's stage, the time spent in it, and the pose that it holds or ramps to."""

    def __init__(self, config: RobotdConfig, num_envs: int, stage: int) -> None:
        self.stage = np.full(num_envs, stage)
        self.elapsed_s = np.zeros(num_envs)
        self.hold = np.tile(HOME_POSE, (num_envs, 1))
        """The pose that is written when nothing else applies."""
        self._ramp_start = self.hold.copy()
        self._ramp_end = self.hold.copy()
        self.configure(config)

    def configure(self, config: RobotdConfig) -> None:
        safety = config.safety
        self.gains = np.full(len(STAGE_LABELS), config.tick.gain)
        self.gains[[LIMP_FALL, LIMP_POSE]] = safety.gain_limp, safety.limp_fall_pose_gain
        self._ramp_s = np.full(len(STAGE_LABELS), np.inf)
        self._ramp_s[LIMP_POSE] = max(safety.limp_fall_pose_ms / 1000, TIME_TOLERANCE_S)
        self._ramp_s[[HOMING, REST]] = HOMING_S, REST_RAMP_S
        self._duration_s = self._ramp_s.copy()
        self._duration_s[LIMP_FALL] = safety.limp_fall_max_ms / 1000
        self._duration_s[REST] += REST_HOLD_S

    @property
    def torque(self) -> Array:
        return self.stage < UNPOWERED

    @property
    def in_limp_fall(self) -> Array:
        return (self.stage == LIMP_FALL) | (self.stage == LIMP_POSE)

    def has_timed_out(self, stage: int) -> Array:
        """The robots that have been in `stage` for its whole duration."""
        return (self.stage == stage) & (self.elapsed_s >= self._duration_s[stage] - TIME_TOLERANCE_S)

    def enter(self, stage: int, env_mask: Array) -> None:
        self.stage[env_mask], self.elapsed_s[env_mask] = stage, 0.0

    def hold_pose(self, env_mask: Array, poses: Array) -> Array:
        """Hold `poses` [N, 15] where they are finite. Returns where that was done."""
        env_mask = env_mask & np.isfinite(poses).all(axis=1)
        self.hold[env_mask] = poses[env_mask]
        return env_mask

    def start_ramp(self, stage: int, env_mask: Array, start: Array, end: Array = HOME_POSE) -> None:
        """Enter `stage`, which interpolates linearly from `start` [N, 15] to the pose `end`."""
        self.enter(stage, env_mask)
        self._ramp_start[env_mask], self._ramp_end[env_mask] = start[env_mask], end

    def finish_ramp(self, stage: int) -> Array:
        """Return the robots whose ramp in `stage` has ended to READY. Returns their mask."""
        finished = self.has_timed_out(stage)
        self.hold[finished] = self._ramp_end[finished]
        self.enter(READY, finished)
        return finished

    def compute_targets(self, measured: Array) -> Array:
        ramp_s = self._ramp_s[self.stage]
        fraction = np.minimum(self.elapsed_s / ramp_s, 1.0)[:, None]
        ramp = self._ramp_start + fraction * (self._ramp_end - self._ramp_start)
        targets = np.where(np.isfinite(ramp_s)[:, None], ramp, self.hold)
        return np.where((self.stage == LIMP_FALL)[:, None], measured, targets)
