"""Short closed-loop trials that confirm or reject a hypothesis, by balance and by tracking."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from waddler.board.observation import TWIST
from waddler.configs import NOMINAL, VARIED
from waddler.deploy_check import Model
from waddler.envs.trial import Recording, Trial, during
from waddler.evaluate.runner import Bench, run_trials
from waddler.evaluate.wiring import IoRemapping

COMMAND_TIME_S = 0.5
MEASUREMENT_START_S = 1.3
DURATION_S = 3.2
TWISTS = ((0.4, 0.0, 0.0), (-0.3, 0.0, 0.0), (0.3, 0.0, 1.0), (0.1, 0.2, -1.0))
"""Large commands, since many gaits ignore small ones."""
PUSHES = ((1.0, 0.2, 0.0), (1.0, 0.0, -0.2))
"""Time in s, then the forward and lateral velocity in m/s that is added to a standing robot."""
TWIST_SCALE = np.array([0.4, 0.4, 2.0])
"""Divides each axis, so that linear and angular errors can be added."""
SLOW_ROBOT = replace(VARIED, battery_voltage=(VARIED.battery_voltage[1],) * 2, delay=(VARIED.delay[1],) * 2)
"""A full battery and the longest delay: the board's scale is smallest, and its filter's lag matters most."""


@dataclass(frozen=True)
class GaitScore:
    balance: float
    """The fraction of trials without a fall."""
    tracking: float
    """1 minus the relative twist error, at least 0, averaged over the walking trials. A fall scores 0."""

    @property
    def total(self) -> float:
        return self.balance + self.tracking


def score_remappings(model: Model, remappings: Sequence[IoRemapping], bench: Bench) -> list[GaitScore]:
    """Run the trials for every remapping of `model` in one batch."""
    by_group = {str(index): remapping for index, remapping in enumerate(remappings)}
    trials = [trial for group in by_group for trial in _build_trials(group)]
    recording = run_trials(model, trials, bench, 0, by_group)
    groups = np.array([trial.group for trial in recording.trials])
    return [_score_recording(recording.where(groups == group)) for group in by_group]


def _build_trials(group: str) -> list[Trial]:
    walks = [
        Trial(group, robot, DURATION_S, script=((COMMAND_TIME_S, twist),))
        for robot in (NOMINAL, SLOW_ROBOT)
        for twist in TWISTS
    ]
    return walks + [Trial(group, NOMINAL, DURATION_S, push=push) for push in PUSHES]


def _score_recording(recording: Recording) -> GaitScore:
    walks = recording.where(np.array([bool(trial.script) for trial in recording.trials]))
    window = during(MEASUREMENT_START_S, DURATION_S)
    commanded = walks.stick[window][..., TWIST].mean(1) / TWIST_SCALE
    achieved = walks.twist[window].mean(1) / TWIST_SCALE
    errors = np.linalg.norm(achieved - commanded, axis=1) / np.linalg.norm(commanded, axis=1)
    tracking = np.where(walks.fell, 0.0, np.maximum(1 - errors, 0.0))
    return GaitScore(balance=float(1 - recording.fell.mean()), tracking=float(tracking.mean()))
