"""Robustness margins: how far one parameter can move from the nominal robot before a gait fails."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from waddler.configs import NOMINAL, DomainRandomizationConfig
from waddler.deploy_check import Model
from waddler.envs import metrics
from waddler.envs.trial import Recording, Trial, during
from waddler.evaluate.runner import Bench, run_trials
from waddler.sim.actuator import MIN_VOLTAGE

PROBE_TWISTS = ((0.35, 0.0, 0.0), (-0.25, 0.0, 0.0), (0.0, 0.15, -0.5), (0.15, 0.0, 0.8))
COMMAND_TIME_S = 1.0
STOP_TIME_S = 3.8
PROBE_DURATION_S = 4.5
PROBE_WINDOW = during(1.8, STOP_TIME_S)
TWIST_SCALE = np.array([0.4, 0.4, 2.0])
"""Each axis is divided by this, so that errors of speed and of turn rate can be added."""
MIN_NOMINAL_SCORE = 0.3
"""Below this tracking score on the nominal robot, only falls count as failures."""


def make_probe_trials(group: str, robot: DomainRandomizationConfig) -> list[Trial]:
    return [
        Trial(group, robot, PROBE_DURATION_S, ((COMMAND_TIME_S, twist), (STOP_TIME_S, ())))
        for twist in PROBE_TWISTS
    ]


def compute_tracking_score(recording: Recording) -> float:
    """1 minus the mean relative twist error. A trial that falls, or errs by its whole command, scores 0."""
    commanded = metrics.get_commanded_twist(recording, PROBE_WINDOW) / TWIST_SCALE
    achieved = metrics.compute_mean_twist(recording, PROBE_WINDOW) / TWIST_SCALE
    errors = np.linalg.norm(achieved - commanded, axis=1) / np.linalg.norm(commanded, axis=1)
    return float(np.where(recording.fell, 0.0, np.maximum(1 - errors, 0.0)).mean())


@dataclass(frozen=True)
class ParameterSweep:
    name: str
    label: str
    field: str
    """The range of `DomainRandomizationConfig` that is set to each level."""
    levels: tuple[float, ...]
    """In the label's unit, mildest first."""
    factors: tuple[float, ...] = (1.0,)
    """From the label's unit to the field's. Each level is run with each factor."""

    def make_trials(self, level: float) -> list[Trial]:
        changes: list[dict] = [{self.field: (level * factor,) * 2} for factor in self.factors]
        robots = [replace(NOMINAL, **change) for change in changes]
        return [trial for robot in robots for trial in make_probe_trials(self.get_group(level), robot)]

    def get_group(self, level: float) -> str:
        return f"{self.name} {level}"


PARAMETER_SWEEPS = (
    ParameterSweep("delay", "Target delay (ms)", "delay", (30, 40, 50, 60, 80, 100, 140), (0.001,)),
    ParameterSweep("voltage", "Battery (V)", "battery_voltage", (7.0, 6.5, MIN_VOLTAGE)),
    ParameterSweep("floor_friction", "Floor friction", "floor_friction", (0.7, 0.5, 0.3, 0.2, 0.1, 0.05)),
    ParameterSweep("gear_friction", "Gear friction (times)", "joint_friction", (1.5, 2, 3, 4, 6, 10)),
    ParameterSweep("mass", "Trunk mass (times)", "trunk_mass", (1.25, 1.5, 2, 3, 4, 6)),
    ParameterSweep("imu_tilt", "IMU pitch, either way (°)", "imu_pitch", (3, 6, 9, 12, 16, 24), (1.0, -1.0)),
    ParameterSweep("backlash", "Backlash to each side (°)", "backlash", (1, 2, 3, 5, 8)),
)


@dataclass(frozen=True)
class Margin:
    name: str
    label: str
    holds: float | None
    """The last level before the first failure. None if the mildest one fails."""
    fails: float | None
    """The first level that fails. None if none does."""
    how: Literal["falls", "strays"] | None
    """A robot fell, or the tracking score was under half of the nominal robot's."""

    def as_json(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "label": self.label,
            "holds": self.holds,
            "fails": self.fails,
            "how": self.how,
        }


def make_margin_trials() -> list[Trial]:
    swept = [
        trial for sweep in PARAMETER_SWEEPS for level in sweep.levels for trial in sweep.make_trials(level)
    ]
    return make_probe_trials("nominal", NOMINAL) + swept


def measure_margins(policy: str | Path | Model, bench: Bench | None = None) -> tuple[Margin, ...]:
    """One margin per swept parameter, or none for a gait that falls on the nominal robot."""
    return compute_margins(run_trials(policy, make_margin_trials(), bench or Bench(), seed=0))


def compute_margins(recording: Recording) -> tuple[Margin, ...]:
    nominal = recording.select_groups("nominal")
    if nominal.fell.any():
        return ()
    nominal_score = compute_tracking_score(nominal)
    min_score = nominal_score / 2 if nominal_score >= MIN_NOMINAL_SCORE else 0.0
    return tuple(_find_margin(recording, sweep, min_score) for sweep in PARAMETER_SWEEPS)


def _find_margin(recording: Recording, sweep: ParameterSweep, min_score: float) -> Margin:
    last_passed = None
    for level in sweep.levels:
        trials = recording.select_groups(sweep.get_group(level))
        if trials.fell.any() or compute_tracking_score(trials) < min_score:
            return Margin(
                sweep.name, sweep.label, last_passed, level, "falls" if trials.fell.any() else "strays"
            )
        last_passed = level
    return Margin(sweep.name, sweep.label, last_passed, None, None)
