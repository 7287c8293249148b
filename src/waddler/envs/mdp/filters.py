"""Low-pass filters of velocities, which several reward terms read."""

import torch
from torch import Tensor

from waddler.board.arrays import put
from waddler.sim.state import Motion


class TrackingErrorFilter:
    """The error of the twist through three cascaded first-order filters."""

    state_keys = ("fast", "stride", "slow")

    def __init__(self, num_envs: int) -> None:
        self.fast = torch.zeros(num_envs, 3)
        """Over about 0.1 s."""
        self.stride = torch.zeros(num_envs, 3)
        """Over about a stride, which removes its sway."""
        self.slow = torch.zeros(num_envs, 3)
        """Over about 0.5 s, with large errors clipped."""
        self._clip = torch.tensor([0.1, 0.1, 0.5])

    def update(self, error: Tensor) -> None:
        self.fast.lerp_(error, 0.18)
        self.stride.lerp_(self.fast, 0.18)
        self.slow.lerp_(self.stride.clamp(-self._clip, self._clip), 0.06)

    def reset(self, env_mask: Tensor) -> None:
        for error in (self.fast, self.stride, self.slow):
            put(error, env_mask, 0.0)


class VelocityFilter:
    """The forward speed of the center of mass and the yaw rate, over about 0.1 s."""

    state_keys = ("speed", "yaw_rate", "speed_change")

    def __init__(self, num_envs: int) -> None:
        self.speed = torch.zeros(num_envs)
        self.yaw_rate = torch.zeros(num_envs)
        self.speed_change = torch.zeros(num_envs)
        """On the last tick, m/s."""

    def update(self, state: Motion, episode_length: Tensor) -> None:
        self.speed_change[:] = 0.2 * (state.com_velocity[:, 0] - self.speed) * (episode_length > 0)
        self.speed += self.speed_change
        self.yaw_rate += 0.2 * (state.twist[:, 2] - self.yaw_rate)

    def reset(self, env_mask: Tensor, speed: Tensor) -> None:
        put(self.speed, env_mask, speed)
        put(self.yaw_rate, env_mask, 0.0)
