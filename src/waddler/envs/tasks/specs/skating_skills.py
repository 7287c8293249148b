"""The specs of the two skills that run in the `ground_pick` slot on skates: `spin` and `roller_crouch`."""

import math
from dataclasses import replace

import numpy as np

from waddler.board.settings import PICK_END_PHASE
from waddler.configs import NOMINAL
from waddler.envs import metrics
from waddler.envs.tasks.specs.common import (
    is_standing,
    make_impact_metrics,
    make_skill_metrics,
    make_success_metric,
    make_upright_metric,
)
from waddler.envs.tasks.specs.skating import replicate_on_skates
from waddler.envs.trial import Recording, Spec, Trial, during

REQUEST_TIME_S = 1.5
SPIN_PERIOD_S = 4.0
CROUCH_PERIODS_S = {"brisk": 3.0, "slow": 5.0}
"""By trial group: the period of a board with no installed set, and that of the official set."""


def _make_trial(group: str, seconds: float, period: float) -> Trial:
    requests = ((REQUEST_TIME_S, "ground_pick"),)
    return Trial(group, NOMINAL, seconds, slot="ground_pick", requests=requests, period=period)


def has_spun(r: Recording) -> np.ndarray:
    end_time = REQUEST_TIME_S + SPIN_PERIOD_S
    heading = np.unwrap(r.heading[during(REQUEST_TIME_S, end_time)])
    position = r.qpos[during(REQUEST_TIME_S, end_time)][..., :2]
    drift = np.linalg.norm(position - position[:, :1], axis=2).max(1)
    is_full_turn = np.abs(heading[:, -1] - heading[:, 0] - math.tau) <= math.radians(45)
    return (
        is_full_turn
        & (drift < 0.2)
        & is_standing(r, REQUEST_TIME_S + PICK_END_PHASE * SPIN_PERIOD_S, end_time)
    )


SPIN_SPEC = Spec(
    lambda rng, repeats: replicate_on_skates(
        _make_trial("spin", REQUEST_TIME_S + SPIN_PERIOD_S, SPIN_PERIOD_S), repeats
    ),
    make_skill_metrics("spin", "Fraction that turn 360° ± 45° within 0.2 m, and stand", has_spun, 0.8),
)


def _sample_crouch_trials(rng: np.random.Generator, repeats: int) -> list[Trial]:
    return [
        replace(trial, whole_body=True, rolling=(REQUEST_TIME_S, rng.uniform(0.2, 0.5)))
        for group, period in CROUCH_PERIODS_S.items()
        for trial in replicate_on_skates(
            _make_trial(group, REQUEST_TIME_S + PICK_END_PHASE * period + 1.5, period), repeats
        )
    ]


def has_crouched(r: Recording) -> np.ndarray:
    hand_back_time = REQUEST_TIME_S + PICK_END_PHASE * r.trials[0].period
    initial_height = r.height[during(REQUEST_TIME_S - 0.3, REQUEST_TIME_S)].mean(1)
    has_lowered = initial_height - r.height[during(REQUEST_TIME_S, hand_back_time)].min(1) >= 0.03
    has_risen = r.height[during(hand_back_time, hand_back_time + 0.1)].min(1) > initial_height - 0.01
    return has_lowered & has_risen & is_standing(r, hand_back_time, hand_back_time + 1.5)


_CROUCH_GROUPS = tuple(CROUCH_PERIODS_S)
ROLLER_CROUCH_SPEC = Spec(
    _sample_crouch_trials,
    (
        make_upright_metric(_CROUCH_GROUPS, 0.8),
        *metrics.make_servo_load_metrics(_CROUCH_GROUPS),
        *(
            make_success_metric(
                group,
                f"Fraction that sink 30 mm and rise, in a period of {period:g} s",
                (group,),
                has_crouched,
                0.8,
            )
            for group, period in CROUCH_PERIODS_S.items()
        ),
        *make_impact_metrics(_CROUCH_GROUPS),
    ),
)
