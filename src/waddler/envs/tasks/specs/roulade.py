"""The spec of the forward roll."""

import math
from functools import partial

import numpy as np

from waddler.configs import NOMINAL
from waddler.envs import metrics
from waddler.envs.tasks.specs.common import (
    REQUEST_TIME_S,
    is_standing,
    make_impact_metrics,
    make_success_metric,
    sample_skill_trials,
)
from waddler.envs.trial import Measure, Recording, Spec, Trial, during

ROULADE_DURATION_S = 1.0
HAND_BACK_TIME_S = REQUEST_TIME_S + ROULADE_DURATION_S
END_TIME_S = HAND_BACK_TIME_S + 2.5
_GROUPS = ("roulade",)
_TRIAL = Trial(
    "roulade",
    NOMINAL,
    END_TIME_S,
    slot="roulade",
    gait="velstand",
    requests=((REQUEST_TIME_S, "roulade"),),
    falls_past=None,
)


def has_rolled(r: Recording) -> np.ndarray:
    """A full turn in pitch within the window, over the head and never on a side, and no fall after it."""
    window = during(REQUEST_TIME_S, HAND_BACK_TIME_S)
    w, x, y, z = np.moveaxis(r.qpos[window][..., 3:7], -1, 0)
    pitch = np.unwrap(np.arctan2(2 * (w * y - x * z), 1 - 2 * (x * x + y * y)))
    is_straight = np.abs(2 * (w * x + y * z)).max(1) < 0.5
    is_over_head = ((r.head_force[window] > 0) & (np.abs(pitch - math.pi) < math.pi / 2)).any(1)
    is_complete = np.abs(pitch[:, -1] - math.tau) < math.pi / 4
    stays_up = r.upright[during(HAND_BACK_TIME_S, END_TIME_S)].min(1) > 0.5
    return is_straight & is_over_head & is_complete & stays_up & is_standing(r, END_TIME_S - 1, END_TIME_S)


def _compute_standing_rate(r: Recording) -> float:
    return float(is_standing(r, END_TIME_S - 0.2, END_TIME_S).mean())


ROULADE_SPEC = Spec(
    partial(sample_skill_trials, _TRIAL),
    (
        Measure(
            "stays_up",
            "Fraction standing afterward",
            "safe",
            _GROUPS,
            _compute_standing_rate,
            at_least=0.8,
            skips_fallen=False,
        ),
        *metrics.make_servo_load_metrics(_GROUPS),
        make_success_metric(
            "success", "Fraction that roll over the head and land upright", _GROUPS, has_rolled, 0.8
        ),
        *make_impact_metrics(_GROUPS),
    ),
)
