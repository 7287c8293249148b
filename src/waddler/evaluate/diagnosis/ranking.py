"""Narrows some 1,700 hypotheses, and their combinations, to the few that are worth closed-loop trials."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from waddler.evaluate.diagnosis.conventions import (
    JOINT_SCOPES,
    ConventionError,
    JointScope,
    list_convention_errors,
    make_joint_order_error,
)
from waddler.evaluate.diagnosis.jacobian import JacobianEstimator, infer_joint_order
from waddler.evaluate.wiring import IoRemapping

MIN_EVIDENCE = -0.12
"""Below this, the Jacobian speaks against a hypothesis."""
SHORTLIST_WIDTH = 0.7
"""How far a shortlisted hypothesis may trail the best one's evidence."""
SHORTLIST_LENGTH = 5
MAX_COMBINED_ERRORS = 3
MIN_COMBINATION_GAIN = 0.15
"""The evidence that a further error must add."""
INFERRED_ORDER_PENALTY = 0.3


class Hypothesis(NamedTuple):
    error: ConventionError
    evidence: float
    """The plausibility score with `error` corrected, minus the unmodified policy's and `error.penalty`."""


def shortlist_hypotheses(estimator: JacobianEstimator) -> list[Hypothesis]:
    """Return the best single errors, then the best combinations that a greedy search finds."""
    baseline = float(estimator.score([IoRemapping()])[0])

    def rank(errors: Sequence[ConventionError]) -> list[Hypothesis]:
        scores = estimator.score([error.remapping for error in errors])
        hypotheses = (
            Hypothesis(error, float(score) - baseline - error.penalty)
            for error, score in zip(errors, np.nan_to_num(scores, nan=-np.inf), strict=True)
        )
        ranked = sorted(hypotheses, key=lambda hypothesis: -hypothesis.evidence)[:SHORTLIST_LENGTH]
        threshold = max(MIN_EVIDENCE, ranked[0].evidence - SHORTLIST_WIDTH)
        return [hypothesis for hypothesis in ranked if hypothesis.evidence >= threshold]

    known_errors = list_convention_errors()
    singles = rank([*known_errors, *_infer_joint_orders(estimator, IoRemapping(), JOINT_SCOPES)])
    if not singles or singles[0].evidence < MIN_COMBINATION_GAIN:
        return singles

    best = singles[0]
    families = {best.error.name}
    combinations: list[Hypothesis] = []
    for _ in range(MAX_COMBINED_ERRORS - 1):
        additions = [*known_errors, *_infer_joint_orders(estimator, best.error.remapping, ("all",))]
        # Other errors are defined on the board's layout, so a reordering of terms goes next to the policy.
        extended = {
            error.combine(best.error)
            if error.name == "observation_order"
            else best.error.combine(error): error.name
            for error in additions
            if error.name not in families
        }
        ranked = [each for each in rank([*extended]) if each.evidence > best.evidence + MIN_COMBINATION_GAIN]
        if not ranked:
            break
        combinations = ranked
        best = ranked[0]
        families.add(extended[best.error])
    return singles + combinations


def _infer_joint_orders(
    estimator: JacobianEstimator, remapping: IoRemapping, scopes: Sequence[JointScope]
) -> list[ConventionError]:
    """Return the best joint order in each scope, on top of `remapping`, unless it is enumerated already."""
    jacobian = estimator.linearize([remapping])[0][0]
    known_messages = {error.message for error in list_convention_errors()}
    errors = []
    for scope in scopes:
        order = infer_joint_order(jacobian, scope)
        error = make_joint_order_error(scope, order, INFERRED_ORDER_PENALTY)
        if (order != np.sort(order)).any() and error.message not in known_messages:
            errors.append(error)
    return errors
