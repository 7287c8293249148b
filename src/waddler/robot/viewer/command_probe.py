"""Finds the command inputs that the loaded policies ignore, so that their controls can be disabled."""

import numpy as np

from waddler.board.intents import BODY_POSE
from waddler.board.observation import COMMAND, COMMANDS, GRAVITY, LAST_ACTION, LOOK, OBSERVATIONS, TWIST
from waddler.deploy_check import Model, PolicyBank, load

PROBE_COMMAND = np.array([0.3, 0.2, 0.6, 0.3, 0.3, 0.3, 0.25, 0.02, 0.02, -0.02, 0.2, 0.2, 0.2])
"""A clearly nonzero value for each command input."""
PROBE_STEPS = 20
"""A policy may ramp its command, so one step can show no response."""
MIN_RESPONSE = 0.01
"""The smallest change of an action, in rad, that counts as an effect."""


def find_effective_commands(bank: PolicyBank) -> np.ndarray:
    """Return a mask of the command inputs that change the actions of a network that receives them."""
    effective = _probe_commands(bank.networks["walk"].model)
    if bank.config.policy.on_skates:
        effective[TWIST.start + 1] = False  # Wheels cannot roll sideways.
    elif "stand" in bank.networks:
        standing = _probe_commands(bank.networks["stand"].model)
        effective[LOOK] |= standing[LOOK]
        effective[BODY_POSE] = standing[BODY_POSE]  # A body pose selects the stand network.
    return effective


def _probe_commands(model: Model) -> np.ndarray:
    """Both at rest and with a forward command, since a skating policy may turn only under throttle."""
    forward = PROBE_COMMAND * np.eye(COMMANDS)[TWIST.start]
    return _probe_around(model, np.zeros(COMMANDS)) | _probe_around(model, forward)


def _probe_around(model: Model, baseline: np.ndarray) -> np.ndarray:
    """Row 0 gets `baseline`, and each other row changes one input. The last action is fed back."""
    commands = baseline + np.vstack([np.zeros(COMMANDS), np.diag(PROBE_COMMAND), -np.diag(PROBE_COMMAND)])
    observations = np.zeros((len(commands), OBSERVATIONS))
    observations[:, GRAVITY.stop - 1] = -1.0
    observations[:, COMMAND] = commands
    network = load(model, len(commands))
    response = np.zeros(len(commands) - 1)
    for _ in range(PROBE_STEPS):
        actions, _ = network.run(observations)
        observations[:, LAST_ACTION] = actions
        response = np.maximum(response, np.abs(actions[1:] - actions[0]).max(1))
    return response.reshape(2, COMMANDS).max(0) >= MIN_RESPONSE
