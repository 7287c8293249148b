"""The spec of a user's task, from one success criterion."""

from collections.abc import Callable
from typing import Any

import numpy as np

from waddler.configs import NOMINAL, VARIED
from waddler.envs import metrics
from waddler.envs.trial import Measure, Recording, Spec, Trial

TRIALS_PER_REPEAT = 20


def success_spec(succeeded: Callable[[Recording], np.ndarray], share: float = 0.9, **trial: Any) -> Spec:
    """One `Trial`, given by its fields, on the nominal robot and on randomized ones.

    `succeeded` returns one boolean per trial, of which the fraction `share` must be true. No robot may fall
    or exceed the servo load limits. Unless `trial` names a slot, the policy runs in its manifest's slot,
    requested at time 0, and gets the commands that the board sends there.
    """
    nominal_trial = Trial("attempt", NOMINAL, **trial)
    randomized_trial = Trial("attempt", VARIED, **trial)
    groups = ("attempt",)

    def compute_success_rate(recording: Recording) -> float:
        return float((np.asarray(succeeded(recording), bool) & ~recording.fell).mean())

    return Spec(
        lambda rng, repeats: [nominal_trial, *[randomized_trial] * (TRIALS_PER_REPEAT * repeats)],
        (
            metrics.make_fall_count_metric("falls", "Falls", "safe", groups),
            *metrics.make_servo_load_metrics(groups),
            Measure(
                "success",
                "Fraction that succeed",
                "good",
                groups,
                compute_success_rate,
                at_least=share,
                skips_fallen=False,
            ),
        ),
    )
