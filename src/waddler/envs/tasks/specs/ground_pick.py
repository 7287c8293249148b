"""The spec of the ground pick."""

import math
from functools import partial

import numpy as np

from waddler.board.settings import PICK_END_PHASE
from waddler.configs import NOMINAL
from waddler.envs.tasks.specs.common import (
    REQUEST_TIME_S,
    is_standing,
    make_skill_metrics,
    sample_skill_trials,
)
from waddler.envs.trial import Recording, Spec, Trial, during

PICK_PERIOD_S = 4.0
HAND_BACK_TIME_S = REQUEST_TIME_S + PICK_END_PHASE * PICK_PERIOD_S
END_TIME_S = HAND_BACK_TIME_S + 1.5
_TRIAL = Trial(
    "ground_pick",
    NOMINAL,
    END_TIME_S,
    slot="ground_pick",
    requests=((REQUEST_TIME_S, "ground_pick"),),
    falls_past=75.0,
)


def has_picked(r: Recording) -> np.ndarray:
    is_at_floor = (r.mouth_height <= 0.02) & (r.mouth_down > math.cos(math.radians(30)))
    has_reached = is_at_floor[during(REQUEST_TIME_S, HAND_BACK_TIME_S)].any(1)
    return has_reached & (r.head_force.max(1) <= 5) & is_standing(r, HAND_BACK_TIME_S, END_TIME_S)


GROUND_PICK_SPEC = Spec(
    partial(sample_skill_trials, _TRIAL),
    make_skill_metrics(
        "ground_pick", "Fraction that reach the floor softly and stand again", has_picked, 0.95
    ),
)
