"""The arithmetic of one control tick, batched over environments, in numpy or torch.

Every class takes `like`, an array with one row per environment, and keeps its state with that array's
namespace, dtype and device. State changes in place, and boolean masks select environments.
"""

import math
from typing import ClassVar

from waddler.board.arrays import Array, constant, library, put, zero_non_finite, zeros
from waddler.board.joints import HEAD
from waddler.board.layout import LEGACY_LAYOUT, MOUTH_COMMAND, PolicyLayout
from waddler.board.observation import LOOK, TWIST
from waddler.board.settings import TickSettings

LEVEL_IMU = (0.0, 0.0, 0.0, 0.0, 0.0, -1.0)
BATTERY_ALPHA = 0.1
MIN_ADAPTED_VOLTS, MAX_ADAPTED_VOLTS = 6.0, 9.5


class ImuMedian:
    """The median of the last three samples of gyro and gravity, per component and not renormalized."""

    state_keys: ClassVar[tuple[str, ...]] = ("previous", "oldest")

    def __init__(self, like: Array) -> None:
        self._level = constant(LEVEL_IMU, like)
        self.previous = zeros(like, 6) + self._level
        self.oldest = zeros(like, 6) + self._level

    def __call__(self, sample: Array) -> Array:
        xp = library(sample)
        low, high = xp.minimum(self.previous, self.oldest), xp.maximum(self.previous, self.oldest)
        self.oldest[...] = self.previous
        self.previous[...] = sample
        return xp.clip(sample, low, high)

    def reset(self, env_mask: Array) -> None:
        put(self.previous, env_mask, self._level)
        put(self.oldest, env_mask, self._level)

    def bypass(self, env_mask: Array) -> None:
        """Pass the next sample through unchanged in the masked environments."""
        put(self.previous, env_mask, math.inf)
        put(self.oldest, env_mask, -math.inf)


class Battery:
    """The moving average of the supply voltage, and the action factor that follows from it."""

    state_keys: ClassVar[tuple[str, ...]] = ("volts", "factor")

    def __init__(self, settings: TickSettings, like: Array) -> None:
        self.settings = settings
        self.volts = zeros(like)
        """0 until the first sample."""
        self.factor = zeros(like) + 1

    def sample(self, volts: Array) -> None:
        """Add a reading. The board takes one per second."""
        xp = library(volts)
        self.volts[...] = xp.where(self.volts > 0, self.volts + BATTERY_ALPHA * (volts - self.volts), volts)
        if self.settings.voltage_adapt:
            adapted_volts = xp.clip(self.volts, MIN_ADAPTED_VOLTS, MAX_ADAPTED_VOLTS)
            self.factor[...] = self.settings.nominal_voltage / adapted_volts


class Tick:
    """Builds observations from commands and sensors, and servo targets from actions.

    Commands, joint arrays and actions have the widths of `layout`. In `MOUTH_LAYOUT` the policy drives the
    mouth; its command is not smoothed and its target is not filtered.
    """

    state_keys: ClassVar[tuple[str, ...]] = (
        "battery",
        "command",
        "last_action",
        "filtered",
        "filter_initialized",
    )
    """The attributes that a resumed run restores. Their names are stored in checkpoints."""
    renamed_state_keys: ClassVar[dict[str, str]] = {"filter_initialized": "remembers"}

    def __init__(self, settings: TickSettings, like: Array, layout: PolicyLayout = LEGACY_LAYOUT) -> None:
        self.settings = settings
        self.battery = Battery(settings, like)
        self.command = zeros(like, layout.num_commands)
        self.last_action = zeros(like, layout.num_actions)
        self.filtered = zeros(like, layout.num_actions)
        """The previous targets, before the clamp."""
        self.filter_initialized = zeros(like, 1)
        """0 while the filter has no previous target, as after a reset; then 1."""
        self._home = constant(layout.home, like)
        self._smoothing = constant([settings.cmd_alpha] * layout.num_commands, like)
        self._smoothing[LOOK] = settings.head_alpha
        self._lag = constant([1 - settings.legs_lowpass] * layout.num_actions, like)
        self._lag[HEAD] = 1 - settings.head_lowpass
        if layout.mouth_index is not None:
            self._smoothing[MOUTH_COMMAND] = 1.0
            self._lag[layout.mouth_index] = 0.0

    def smooth(
        self, requested: Array, max_twist_step: Array | None = None, head_alpha: Array | None = None
    ) -> None:
        """Move the command toward `requested`, skipping values that are not finite.

        `max_twist_step` [3] limits the twist's change. `head_alpha` [N] replaces the setting.
        """
        error = requested - self.command
        step = self._smoothing * error
        if head_alpha is not None:
            step[:, LOOK] = head_alpha[:, None] * error[:, LOOK]
        step = zero_non_finite(step)
        if max_twist_step is not None:
            step[:, TWIST] = library(step).clip(step[:, TWIST], -max_twist_step, max_twist_step)
        self.command += step

    def observe(self, imu: Array, positions: Array, velocities: Array, command: Array | None = None) -> Array:
        """The observation. `imu` is gyro, then gravity. `command` replaces the smoothed command."""
        command = self.command if command is None else command
        blocks = [imu, positions - self._home, velocities, self.last_action, command]
        return library(imu).concatenate(blocks, axis=-1)

    def act(self, action: Array, scale: Array | None = None) -> Array:
        """Servo targets in rad. `scale` [N] replaces the gait's action scale."""
        factor = self.battery.factor * (self.settings.action_scale if scale is None else scale)
        target = self._home + factor[:, None] * action
        self.filtered[...] = target + self._lag * self.filter_initialized * (self.filtered - target)
        self.last_action[...] = action
        self.filter_initialized[...] = 1
        return clamp_targets(self.filtered)

    def bypass_filters(self, env_mask: Array) -> None:
        """Make the next target HOME plus the action in the masked environments, as with `UNFILTERED`."""
        put(self.filter_initialized, env_mask, 0.0)
        put(self.battery.factor, env_mask, 1 / self.settings.action_scale)

    def reset(self, env_mask: Array) -> None:
        """Clear the last action and the filter's state. The smoothed command is kept."""
        put(self.last_action, env_mask, 0.0)
        put(self.filter_initialized, env_mask, 0.0)


def clamp_targets(targets: Array) -> Array:
    """The only limit that the board applies to a target."""
    return targets.clip(-math.pi, math.pi)
