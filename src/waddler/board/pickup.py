"""The pick-up pause: a classifier scores the last second of sensors and targets, and pauses the policy."""

from collections.abc import Callable

import numpy as np
from numpy import count_nonzero

from waddler.board.arrays import Array
from waddler.board.joints import HOME, JOINTS
from waddler.board.power import HOME_POSE
from waddler.board.robotd import RobotdConfig

WINDOW_TICKS, NUM_FEATURES = 50, 63
"""A row is the IMU; joint positions from HOME, velocities, previous targets from HOME and currents; and
whether the previous tick was paused. Currents are zero here: the stock classifier does not read them."""
PAUSE_TICKS, RESUME_TICKS = 5, 4
MIN_PAUSE_S = PAUSE_RAMP_S = 0.3
_LEG_OFFSETS = np.array([0.0, -0.1, 0.038, -0.145, 0.044])
PAUSE_POSE = np.add(HOME, [*_LEG_OFFSETS, -0.096, 0.008, 0.0, 0.0, *-_LEG_OFFSETS])
"""The 14 targets of a paused robot on feet. On skates it holds HOME."""

PickupClassifier = Callable[[Array], Array]
"""Maps float32 windows [M, WINDOW_TICKS, NUM_FEATURES] to [M] probabilities of being held; NaN on failure."""


class PickupMonitor:
    """Each robot's feature window and pause latch. With no classifier, only `Sensors.picked_up` pauses."""

    def __init__(self, config: RobotdConfig, num_envs: int, classifier: PickupClassifier | None) -> None:
        self.config = config
        self._classifier = classifier if config.pickup.enabled and config.pickup.model else None
        self.paused = np.zeros(num_envs, bool)
        self.probability = np.full(num_envs, np.nan)
        """The latest score, or NaN until the window is full."""
        self._paused_ticks = np.zeros(num_envs, int)
        self._debounce_ticks = np.zeros(num_envs, int)
        self._ramp_start = np.tile(HOME_POSE, (num_envs, 1))
        self._window = np.zeros((num_envs, WINDOW_TICKS if self._classifier else 0, NUM_FEATURES), np.float32)
        """A ring buffer, indexed by `_row_count` modulo its length."""
        self._row_count = np.zeros(num_envs, int)

    @property
    def has_classifier(self) -> bool:
        return self._classifier is not None

    def update(
        self,
        monitored: Array,
        fresh: Array,
        picked_up: Array | bool,
        imu: Array,
        positions: Array,
        velocities: Array,
        previous_targets: Array,
    ) -> None:
        """Count a tick. Robots that are not `monitored` resume, and their window is cleared."""
        sampled, was_paused = monitored & fresh, self.paused
        self._paused_ticks += sampled & was_paused
        paused = was_paused & ~sampled
        if self._classifier and (self.config.pickup.roller or not self.config.policy.on_skates):
            joint_blocks = positions - HOME, velocities, previous_targets[:, :JOINTS] - HOME
            features = np.hstack([imu, *joint_blocks, np.zeros_like(velocities), was_paused[:, None]])
            scored = self._score(self._classifier, sampled, features)
            monitored = monitored & ~(scored & ~np.isfinite(self.probability))
            paused |= np.where(scored, was_paused ^ self._debounce(scored), False)
        self.paused = monitored & (paused | (sampled & picked_up))
        changed = self.paused != was_paused
        self._ramp_start[changed] = previous_targets[changed]
        self._paused_ticks[changed] = self._debounce_ticks[changed | ~monitored] = 0
        self._row_count[~monitored], self.probability[~monitored] = 0, np.nan

    def compute_targets(self) -> Array:
        """[N, 15] the ramp from the last targets to the pause pose. The mouth stays where it was."""
        pose = HOME if self.config.policy.on_skates else PAUSE_POSE
        fraction = np.minimum(self._paused_ticks / (self.config.hz * PAUSE_RAMP_S), 1.0)[:, None]
        targets = self._ramp_start.copy()
        targets[:, :JOINTS] += fraction * (pose - targets[:, :JOINTS])
        return targets

    def _score(self, classifier: PickupClassifier, sampled: Array, features: Array) -> Array:
        """Append `features` for the `sampled` robots, and score those whose window is full."""
        self._window[sampled, self._row_count[sampled] % WINDOW_TICKS] = features[sampled]
        self._row_count += sampled
        scored: Array = sampled & (self._row_count >= WINDOW_TICKS)
        if count_nonzero(scored):
            indices = np.flatnonzero(scored)[:, None]
            oldest_first = (self._row_count[indices] + np.arange(WINDOW_TICKS)) % WINDOW_TICKS
            self.probability[scored] = classifier(self._window[indices, oldest_first])
        return scored

    def _debounce(self, scored: Array) -> Array:
        """The robots whose score has been past its threshold for long enough to toggle the latch."""
        settings = self.config.pickup
        may_resume = self._paused_ticks >= self.config.ticks(MIN_PAUSE_S)
        past_threshold = np.where(
            self.paused,
            may_resume & (self.probability < settings.resume_threshold),
            self.probability > settings.pause_threshold,
        )
        self._debounce_ticks[scored] = ((self._debounce_ticks + 1) * past_threshold)[scored]
        return self._debounce_ticks >= np.where(self.paused, RESUME_TICKS, PAUSE_TICKS)
