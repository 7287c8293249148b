"""The mouth's side of the tick: what a 65-input network observes of it, and who sets its target."""

import numpy as np

from waddler.board.arrays import Array
from waddler.board.wire import MOUTH_CLOSED


class MouthChannel:
    """The mouth is never filtered, and its last action is kept while a 61-input network drives."""

    def __init__(self, num_envs: int) -> None:
        self.command = np.full(num_envs, MOUTH_CLOSED)
        """The client's target as of the previous tick."""
        self.last_action = np.zeros(num_envs)
        self.actions = np.full(num_envs, np.nan)
        """This tick's `Request.mouth_actions`."""

    def observe(self, position: Array, velocity: Array) -> Array:
        """Start a tick. Returns `Request.mouth_observations`."""
        self.actions = self.last_action * np.nan
        return np.array((position, velocity, self.last_action, self.command), np.float32).T

    def act(self, client_target: Array, scales: Array, succeeded: Array) -> Array:
        """Targets in rad. Where the network does not own the mouth, it gets the client's target, and the
        last action is the one that would have produced the observed command."""
        owned = np.isfinite(self.actions)
        equivalent_actions = self.command / np.where(scales > 1e-6, scales, np.inf)
        np.copyto(self.last_action, np.where(owned, self.actions, equivalent_actions), where=succeeded)
        self.command = client_target.copy()
        return np.where(owned, scales * self.actions, client_target)
