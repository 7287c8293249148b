"""The specs of the two kicks."""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from waddler.configs import NOMINAL
from waddler.envs.tasks.specs.common import (
    REQUEST_TIME_S,
    is_standing,
    make_skill_metrics,
    sample_skill_trials,
)
from waddler.envs.trial import Recording, Spec, Trial, during

KICK_DURATION_S = 0.5
BALL_OFFSET = (0.09, 0.042)
"""The ball's position ahead of the trunk and toward the kicking foot, m."""
BALL_OFFSET_NOISE = 0.015
END_TIME_S = REQUEST_TIME_S + 2.5


def has_kicked(r: Recording) -> np.ndarray:
    """Judged at the tick of the skill's window at which the ball is fastest."""
    window = during(REQUEST_TIME_S, REQUEST_TIME_S + KICK_DURATION_S)
    world_velocity = r.ball[window][..., 3] + 1j * r.ball[window][..., 4]
    velocity = world_velocity * np.exp(-1j * r.heading[window][:, :1])
    fastest = np.take_along_axis(velocity, np.abs(velocity).argmax(1)[:, None], 1)[:, 0]
    is_straight = np.abs(np.angle(fastest)) <= math.radians(20)
    return (np.abs(fastest) >= 0.8) & is_straight & is_standing(r, END_TIME_S - 1, END_TIME_S)


def _sample_trials(slot: str, side: int, rng: np.random.Generator, repeats: int) -> list[Trial]:
    template = Trial(slot, NOMINAL, END_TIME_S, slot=slot, requests=((REQUEST_TIME_S, slot),))
    trials = sample_skill_trials(template, rng, repeats)
    noise = rng.uniform(-BALL_OFFSET_NOISE, BALL_OFFSET_NOISE, (len(trials), 2))
    positions = np.multiply(BALL_OFFSET, (1, side)) + noise
    return [replace(trial, ball=(x, y)) for trial, (x, y) in zip(trials, positions.tolist(), strict=True)]


def _build_spec(slot: str, side: int) -> Spec:
    label = "Fraction that kick at 0.8 m/s within 20° and stay up"
    return Spec(partial(_sample_trials, slot, side), make_skill_metrics(slot, label, has_kicked, 0.9))


KICK_LEFT_SPEC = _build_spec("kick_left", 1)
KICK_RIGHT_SPEC = _build_spec("kick_right", -1)
