"""The board's policy bank: one network per slot, and the rules for resetting recurrent state."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from numpy import count_nonzero

from waddler.board.arrays import Array
from waddler.board.intents import ALL, EnvSelection
from waddler.board.joints import JOINTS
from waddler.board.robotd import RobotdConfig
from waddler.board.signals import NO_SLOT, Request
from waddler.deploy_check.contract import Model
from waddler.deploy_check.network import expand_observations, load
from waddler.errors import UsageError, make_unknown_name_error


class PolicyBank:
    """Loads a file of either layout for each slot in `policies`. One bad file fails them all."""

    def __init__(
        self, policies: Mapping[str, str | Path | Model], config: RobotdConfig | None = None, robots: int = 1
    ) -> None:
        self.config = config or RobotdConfig()
        self.num_envs = robots
        self.slots = self.config.slots
        for slot in policies:
            if slot not in self.slots:
                raise make_unknown_name_error("slot", slot, self.slots)
        if "walk" not in policies:
            raise UsageError("the walk slot cannot be empty: give a policy for it")
        self.networks = {slot: load(policy, robots) for slot, policy in policies.items()}
        self.error = ""
        """The board's message for the latest failed inference."""
        self.active = np.full(robots, NO_SLOT)
        """The slot index of each robot's last inference, if that succeeded."""
        # An empty slot resolves to walk. NO_SLOT is -1, and so selects the last entry.
        resolved = [index if slot in policies else 0 for index, slot in enumerate(self.slots)]
        self._resolved_slots = np.array([*resolved, NO_SLOT])

    def run(self, request: Request) -> tuple[Array, Array]:
        """Actions [N, 14] and which robots failed [N]: the arguments of `Controller.act`.

        A network that owns the mouth also writes to `request.mouth_actions`.
        """
        if count_nonzero(request.reset):
            self.reset(request.reset)
        slots = self._resolved_slots[request.slots]
        if slots[0] != NO_SLOT and not count_nonzero(slots != slots[0]):
            return self._run_slot(slots[0], request, None)
        actions, failed = np.zeros((self.num_envs, JOINTS), np.float32), np.zeros(self.num_envs, bool)
        for slot_index in set(slots.tolist()) - {NO_SLOT}:
            slot_actions, slot_failed = self._run_slot(slot_index, request, slots == slot_index)
            actions += slot_actions
            failed |= slot_failed
        return actions, failed

    def reset(self, env_mask: EnvSelection = ALL) -> None:
        self.active[env_mask] = NO_SLOT
        for network in self.networks.values():
            network.reset(env_mask)

    def carry_over(self, old: "PolicyBank") -> None:
        """Copy each robot's state from the bank that this one replaces, if its file's bytes are the same."""
        for slot in self.networks.keys() & old.networks.keys():
            new_network, old_network = self.networks[slot], old.networks[slot]
            if new_network.model.sha256 == old_network.model.sha256:
                env_mask = old.active == old.slots.index(slot)
                self.active[env_mask] = self.slots.index(slot)
                for state, previous in zip(new_network.state, old_network.state, strict=True):
                    state[:, env_mask] = previous[:, env_mask]

    def _run_slot(self, slot_index: int, request: Request, env_mask: Array | None) -> tuple[Array, Array]:
        network = self.networks[self.slots[slot_index]]
        layout, selection = network.model.layout, ALL if env_mask is None else env_mask
        switched = self.active != slot_index
        if count_nonzero(switched):
            switched &= True if env_mask is None else env_mask
            network.reset(switched)
            self.active[switched] = slot_index
        observations = expand_observations(request.observations, layout, request.mouth_observations)
        actions, failed = network.run(observations, env_mask)
        if count_nonzero(failed):
            self.active[failed], self.error = NO_SLOT, network.error
        if layout.mouth_index is None:
            return actions, failed
        if network.model.owns_mouth and request.mouth_actions is not None:
            request.mouth_actions[selection] = actions[selection, layout.mouth_index]
        return actions[:, layout.joint_indices], failed
