"""A sampler of all 13 commands: the twist, the head and the body pose."""

from collections.abc import Callable

import torch
from torch import Tensor

from waddler.board.arrays import put
from waddler.board.observation import BODY, COMMANDS, LOOK, TWIST
from waddler.board.tick import Tick
from waddler.configs import WalkConfig
from waddler.configs.command_limiter import CommandLimiter
from waddler.envs.mdp.curricula import LinearSchedule
from waddler.sim.simulation import Simulation

FULL_SCALE_TWISTS = (
    *[(1, 0, 0)] * 2,
    *[(0.72, 0, 0)] * 3,  # the gamepad's 0.4 m/s
    *[(-1, 0, 0)] * 2,
    *((0, 1, 0), (0, -1, 0), (0, 0, 1), (0, 0, -1)),
)
"""As fractions of the limits: common from a gamepad, and rare under uniform sampling."""
UNSMOOTHED_PROBABILITY = 0.25
"""That a new command skips the board's smoothing, as it does in upstream's simulators."""

# Schedules over the task's progress.
WIDENING = LinearSchedule((1, 0), (4, 1))
HEAD_RANGE_SCALE = LinearSchedule((1, 0.3), (5, 1))


class FullCommandSampler:
    """Values are sampled as fractions of their limits, and may exceed them, as a client's may."""

    state_keys = ("raw_command",)

    def __init__(
        self,
        config: WalkConfig,
        simulation: Simulation,
        tick: Tick,
        limiter: CommandLimiter,
        low_disturbance: Tensor,
        get_progress: Callable[[], float],
    ) -> None:
        """Where `low_disturbance` is 1, commands last longer, and more of them move the head or the body."""
        self._config = config
        self._uniform = simulation.uniform
        self._tick = tick
        self._limiter = limiter
        self._low_disturbance = low_disturbance
        self._get_progress = get_progress
        self._full_scale_twists = 1.05 * torch.tensor(FULL_SCALE_TWISTS)
        self.raw_command = torch.zeros(simulation.num_envs, COMMANDS)
        """Before the board's smoothing and the graph's limits."""

    def resample(self, dt: float, level: float) -> Tensor:
        """Returns which commands changed in the last `dt` seconds, at a curriculum `level` from 0 to 1."""
        config = self._config
        progress = self._get_progress()
        resample_draw, stand_draw, pose_draw, reverse_draw = self._uniform(4).T
        is_standing = stand_draw < config.standing_probability * (0.3 + 0.7 * level)
        is_posing = is_standing & (pose_draw < 0.15 + 0.25 * self._low_disturbance)

        parts = (
            self._sample_twist(level, progress),
            self._sample_head(progress),
            self._sample_body(progress),
        )
        sampled = torch.cat(parts, 1)
        put(sampled, reverse_draw < config.reversal_probability * level, self._sample_reversal(progress))
        sampled[:, TWIST] *= ~is_standing[:, None]
        sampled[:, BODY] *= is_posing[:, None]
        sampled *= torch.where(sampled > 0, self._limiter.high, -self._limiter.low)

        is_first_command = (self.raw_command == 0).all(1)
        rate_factor = (1 + is_first_command * (9 - 8 * level)) * (1 - 0.4 * level * self._low_disturbance)
        resampled = resample_draw < rate_factor * dt / config.command_interval
        put(self.raw_command, resampled, sampled)
        self._apply_unsmoothed_changes(resampled)
        return resampled

    def _sample_twist(self, level: float, progress: float) -> Tensor:
        full_scale_draw, axis_draw = self._uniform(2).T
        twist = self._sample_sparse(TWIST, 0.55)
        magnitude = twist.norm(dim=1, keepdim=True)
        twist *= magnitude.clamp(min=0.07) / (magnitude + 1e-6)  # zero, or outside the dead zone
        full_scale_twists = self._full_scale_twists[(axis_draw * len(FULL_SCALE_TWISTS)).long()]
        put(twist, full_scale_draw < 0.25 * level, full_scale_twists)
        return twist * (0.6 + 0.4 * WIDENING(progress))

    def _sample_head(self, progress: float) -> Tensor:
        is_looking = self._uniform() < 0.3 + 0.2 * self._low_disturbance
        return 1.3 * HEAD_RANGE_SCALE(progress) * self._sample_sparse(LOOK, 0.65) * is_looking[:, None]

    def _sample_body(self, progress: float) -> Tensor:
        return 1.2 * WIDENING(progress) * self._sample_sparse(BODY, 0.6)

    def _sample_sparse(self, columns: slice, nonzero_probability: float) -> Tensor:
        width = columns.stop - columns.start
        return (2 * self._uniform(width) - 1) * (self._uniform(width) < nonzero_probability)

    def _sample_reversal(self, progress: float) -> Tensor:
        """The forward axis, and often the other axes and the head, beyond their opposite limits."""
        reversal = -1.5 * (self.raw_command + 1e-3 * (self._uniform(COMMANDS) - 0.5)).sign()
        is_backward = reversal[:, 0] < 0
        reversal[:, 0] *= 0.47 + 0.2 * (is_backward + self._uniform() * WIDENING(progress))
        reversal[:, 1 : LOOK.stop] *= self._uniform(1) < 0.6
        reversal[:, LOOK] *= (self._uniform(1) < 0.5) * HEAD_RANGE_SCALE(progress)
        return reversal

    def _apply_unsmoothed_changes(self, resampled: Tensor) -> None:
        """The board zeroes the twist at once when a body pose begins, and the pose when it ends."""
        command = self._tick.command[:, :COMMANDS]
        put(command, resampled & (self._uniform() < UNSMOOTHED_PROBABILITY), self.raw_command)
        is_posing = self.raw_command[:, BODY].any(1)
        put(command[:, TWIST], is_posing, 0.0)
        put(command[:, BODY], ~is_posing, 0.0)
