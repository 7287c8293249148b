"""The latest commands from each robot's clients. The last writer wins."""

import numpy as np

from waddler.board.arrays import Array
from waddler.board.observation import BODY, COMMANDS, LOOK, TWIST
from waddler.board.wire import MOUTH_CLOSED, mouth_angle

EnvSelection = np.ndarray | slice
"""A boolean mask over the robots, or `ALL`."""
ALL = slice(None)
BODY_POSE = slice(BODY.start + 2, BODY.start + 5)
"""Height, roll and pitch: the part of the body command that a client can set."""


class Intents:
    """Each method takes one value for all the selected robots, or one row for each of them."""

    def __init__(self, num_envs: int) -> None:
        self.requested_command = np.zeros((num_envs, COMMANDS))
        self.twist_age = np.full(num_envs, np.inf)
        """Seconds since the first tick that saw the twist; -inf until that tick."""
        self.head_alpha = np.full(num_envs, np.nan)
        """The smoothing factor that came with the head command; NaN for the configured one."""
        self.pose_active = np.zeros(num_envs, bool)
        self.mouth_target = np.full(num_envs, MOUTH_CLOSED)

    def move(self, twist: Array, env_mask: EnvSelection = ALL) -> None:
        """vx, vy in m/s and yaw rate in rad/s. The deadman zeroes it unless it is sent again."""
        self.requested_command[env_mask, TWIST] = twist
        self.twist_age[env_mask] = -np.inf

    def stop(self, env_mask: EnvSelection = ALL) -> None:
        """Zero the twist and nothing else."""
        self.move(0.0, env_mask)

    def head(self, angles: Array, env_mask: EnvSelection = ALL, alpha: float | None = None) -> None:
        """The four head joints, in rad from HOME. Never expires. `alpha` replaces `head_alpha`."""
        self.requested_command[env_mask, LOOK] = angles
        is_valid = alpha is not None and np.isfinite(alpha)
        self.head_alpha[env_mask] = np.clip(alpha or 0.0, 0.0, 1.0) if is_valid else np.nan

    def pose(self, pose: Array, active: Array | bool = True, env_mask: EnvSelection = ALL) -> None:
        """Body height in m, roll and pitch in rad. While active, the policy sees no twist. Never expires."""
        self.requested_command[env_mask, BODY_POSE] = pose
        self.pose_active[env_mask] = active

    def mouth(self, opening: Array | float, env_mask: EnvSelection = ALL) -> None:
        """0 is closed and 1 is fully open."""
        self.mouth_target[env_mask] = mouth_angle(opening)
