"""The spec of the walk on rough ground."""

from dataclasses import replace

import numpy as np

from waddler.board.settings import CONTROL_HZ
from waddler.configs import NOMINAL
from waddler.envs import metrics
from waddler.envs.metrics import BEGIN
from waddler.envs.tasks.specs.common import make_success_metric, replicate_trial
from waddler.envs.tasks.specs.walk import TRACK, WALK_ROWS, WALK_SPEC
from waddler.envs.trial import Measure, Recording, Spec, Trial
from waddler.sim.ground import Terrain

SPEED = 0.2
WALK_DURATION_S = 10.0
# The dimensions of the official recipe's rough ground, m.
TREAD = 0.15
RISE = 0.015
CELL = 0.45
BUMPS = 0.01
GRADES = (0.03, 0.1)
GROUNDS = {
    "upstairs": "up steps",
    "downstairs": "down steps",
    "grid": "over a grid",
    "slope": "up and down slopes",
}


def sample_terrain(kind: str, level: float, rng: np.random.Generator) -> Terrain:
    """`level` runs from 0 to 1 over the official range. The robot starts on level ground."""
    if kind == "grid":
        return Terrain(
            CELL, bumps=BUMPS * level, x=rng.integers(50) + 0.5, y=rng.integers(50) + rng.uniform(0.2, 0.8)
        )
    if kind == "slope":
        grade = rng.choice((-1, 1)) * np.interp(level, (0, 1), GRADES)
        return Terrain(CELL, float(CELL * grade), 5, 1, 1, x=rng.uniform(0.6, 0.8))
    return Terrain(TREAD, RISE * level * (1 if kind == "upstairs" else -1), 20, 1, x=rng.uniform(0.5, 1.5))


def _sample_trials(rng: np.random.Generator, repeats: int) -> list[Trial]:
    trials = []
    for kind in GROUNDS:
        walks = replicate_trial(Trial(kind, NOMINAL, BEGIN + WALK_DURATION_S, ((BEGIN, (SPEED,)),)), repeats)
        levels = np.linspace(1, 0, len(walks), endpoint=False).tolist()
        trials += [
            replace(t, terrain=sample_terrain(kind, level, rng))
            for t, level in zip(walks, levels, strict=True)
        ]
    return trials + [
        trial for trial in WALK_SPEC.trials(rng, repeats) if trial.group not in ("push", "start")
    ]


def has_crossed(r: Recording) -> np.ndarray:
    """Only the distance straight ahead counts, so walking along a step does not pass."""
    return r.qpos[:, round((BEGIN + WALK_DURATION_S) * CONTROL_HZ) - 1, 0] >= 0.7 * SPEED * WALK_DURATION_S


ROUGH_SPEC = Spec(
    _sample_trials,
    (
        WALK_ROWS["falls"],
        WALK_ROWS["idle_steps"],
        *metrics.make_servo_load_metrics((*GROUNDS, *WALK_ROWS["stall"].groups)),
        *(
            make_success_metric(
                kind,
                f"Fraction that get {label}",
                (kind,),
                has_crossed,
                0.9,
                margin=0.5 if kind == "upstairs" else 0.4,
            )
            for kind, label in GROUNDS.items()
        ),
        WALK_ROWS["gamepad_falls"],
        WALK_ROWS["thrashing"],
        Measure(
            "flat_speed",
            "Speed error on level ground, mean (m/s)",
            "report",
            TRACK,
            metrics.compute_mean_speed_error,
        ),
        Measure(
            "flat_turn",
            "Turn error on level ground, mean (rad/s)",
            "report",
            TRACK,
            metrics.compute_mean_turn_error,
        ),
    ),
)
