"""The spec of sitting down and standing up."""

from functools import partial

import numpy as np

from waddler.board.robotd import SIT_TOGGLE
from waddler.board.settings import CONTROL_HZ
from waddler.configs import NOMINAL
from waddler.envs.metrics import UP
from waddler.envs.tasks.specs.common import (
    REQUEST_TIME_S,
    is_standing,
    make_skill_metrics,
    sample_skill_trials,
)
from waddler.envs.trial import Recording, Spec, Trial, during

RISE_TIME_S = REQUEST_TIME_S + 2.5
END_TIME_S = REQUEST_TIME_S + 5.0
_TRIAL = Trial(
    "sitstand",
    NOMINAL,
    END_TIME_S,
    slot="sitstand",
    requests=((REQUEST_TIME_S, SIT_TOGGLE), (RISE_TIME_S, SIT_TOGGLE)),
)


def has_sat_and_risen(r: Recording) -> np.ndarray:
    is_seated = ((r.height < 0.075) & (r.upright > UP))[during(REQUEST_TIME_S + 2, RISE_TIME_S)].all(1)
    descent_speed = -np.diff(r.height[during(REQUEST_TIME_S, RISE_TIME_S)]).min(1) * CONTROL_HZ
    return is_seated & (descent_speed <= 0.25) & is_standing(r, RISE_TIME_S + 1, END_TIME_S)


SITSTAND_SPEC = Spec(
    partial(sample_skill_trials, _TRIAL),
    make_skill_metrics(
        "sitstand", "Fraction that sit gently in 2 s and rise in 1 s", has_sat_and_risen, 0.95
    ),
)
