"""Decides which hypothesis, if any, explains a failing gait: the Jacobian proposes and trials confirm."""

from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

import numpy as np

from waddler.board.robotd import format_toml_lines
from waddler.board.settings import UNFILTERED, TickSettings
from waddler.deploy_check import Model
from waddler.evaluate.diagnosis.jacobian import TYPICAL_GAINS, JacobianEstimator, compute_gains
from waddler.evaluate.diagnosis.ranking import Hypothesis, shortlist_hypotheses
from waddler.evaluate.diagnosis.trials import GaitScore, score_remappings
from waddler.evaluate.runner import Bench, disable_action_filter, load_policy_model
from waddler.evaluate.wiring import IoRemapping

STRONG_EVIDENCE = 0.6
"""With this much evidence from the Jacobian, a remedy needs only to keep the gait up and improve it."""
MIN_BALANCE = 0.7
"""No remedy counts unless this fraction of its trials ends without a fall."""
MIN_BALANCE_GAIN = 0.4
MIN_TRACKING = 0.1
"""Below this, a gait is considered not to walk."""
MIN_TRACKING_GAIN = 0.2
GOOD_TRACKING = 0.65
MIN_SETTINGS_GAIN = 0.15
TRIAL_WEIGHT = 2.0
"""The weight of `GaitScore.total` against `Hypothesis.evidence`, when several remedies are confirmed."""
MIN_NORMALIZED_GAIN_RATIO = 4.0
"""A normalizer makes the gain from joint positions at least this many times that from joint velocities."""


@dataclass(frozen=True)
class Diagnosis:
    name: str
    message: str
    cure: str
    before: float
    """The tracking score of the unmodified gait, from 0 to 1."""
    after: float | None
    """The tracking score with the remedy. None for a suspicion that no trial can confirm."""
    balance_before: float | None = None
    """The fraction of trials without a fall."""
    balance_after: float | None = None
    remapping: IoRemapping | None = field(default=None, compare=False, repr=False)
    """What `write_corrected_policy` adds to the graph. None if no fixed remapping corrects the error."""

    @property
    def summary(self) -> str:
        lines = [f"Diagnosis: {self.message}."]
        if self.after is not None:
            lines.append(
                f"With that corrected, it stays up in {self.balance_after:.0%} of the trials (was "
                f"{self.balance_before:.0%}) and tracks at {self.after:.0%} (was {self.before:.0%})."
            )
        return "\n".join([*lines, self.cure])

    def as_json(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "message": self.message,
            "cure": self.cure,
            "before": self.before,
            "after": self.after,
            "balance_before": self.balance_before,
            "balance_after": self.balance_after,
            "correctable": self.remapping is not None,
        }


def diagnose(policy: str | Path | Model, bench: Bench | None = None) -> Diagnosis | None:
    """Return the error that makes a gait fail. None if the gait works, or if the cause is unknown."""
    model = load_policy_model(policy)
    bench = bench or Bench()
    estimator = JacobianEstimator(model)
    hypotheses = shortlist_hypotheses(estimator)
    before, *scores = score_remappings(
        model, [IoRemapping(), *(h.error.remapping for h in hypotheses)], bench
    )
    confirmed = [pair for pair in zip(hypotheses, scores, strict=True) if _is_confirmed(*pair, before)]

    if found := _diagnose_settings(model, bench, before):
        return found
    # The unfiltered tick is itself a change of action scale, so it competes with that family too.
    has_other_cause = any(
        h.evidence >= STRONG_EVIDENCE and h.error.name != "action_scale" for h, _ in confirmed
    )
    if before.total < 2 - MIN_SETTINGS_GAIN and not has_other_cause:
        best_total = max((score.total for _, score in confirmed), default=0.0)
        if found := _diagnose_unfiltered(model, bench, before, best_total):
            return found
    if confirmed:
        (error, _), after = max(confirmed, key=lambda pair: pair[0].evidence + TRIAL_WEIGHT * pair[1].total)
        return _build_diagnosis(error.name, error.message, error.remedy, before, after, error.remapping)
    return _diagnose_normalizer(estimator, before) if _is_failing(before) else None


def _is_failing(score: GaitScore) -> bool:
    """Poor tracking alone is no failure: gaits that work on the robot reach half the commanded speed."""
    return score.balance < MIN_BALANCE or score.tracking < MIN_TRACKING


def _is_revived(before: GaitScore, after: GaitScore) -> bool:
    """Whether a gait that fell, or did not walk, now stays up and walks."""
    if not _is_failing(before) or _is_failing(after):
        return False
    return (
        after.balance >= before.balance + MIN_BALANCE_GAIN
        or after.tracking >= before.tracking + MIN_TRACKING_GAIN
    )


def _needs_settings(before: GaitScore, after: GaitScore) -> bool:
    """Other board settings must revive the gait or make it good. A sluggish gait that speeds up is not."""
    is_good = after.balance >= before.balance and after.tracking >= GOOD_TRACKING
    return _is_revived(before, after) or (is_good and after.total >= before.total + MIN_SETTINGS_GAIN)


def _is_confirmed(hypothesis: Hypothesis, after: GaitScore, before: GaitScore) -> bool:
    if hypothesis.evidence >= STRONG_EVIDENCE:
        return after.balance >= MIN_BALANCE and after.total > before.total
    return _is_revived(before, after)


def _diagnose_settings(model: Model, bench: Bench, before: GaitScore) -> Diagnosis | None:
    defaults = TickSettings()
    changed = {
        setting.name: getattr(defaults, setting.name)
        for setting in fields(defaults)
        if getattr(defaults, setting.name) != getattr(bench.board.tick, setting.name)
    }
    if not changed:
        return None
    (after,) = score_remappings(
        model, [IoRemapping()], replace(bench, board=replace(bench.board, tick=defaults))
    )
    if not _needs_settings(before, after):
        return None
    message = "it needs the board's default settings, which this robotd.toml changes"
    remedy = f"Set these in robotd.toml.\n{format_toml_lines(changed)}"
    return _build_diagnosis("settings", message, remedy, before, after)


def _diagnose_unfiltered(
    model: Model, bench: Bench, before: GaitScore, best_total: float
) -> Diagnosis | None:
    """`best_total` is the best `GaitScore.total` of a remapping, which this remedy must roughly match."""
    unfiltered = disable_action_filter(bench)
    if unfiltered == bench:
        return None
    (after,) = score_remappings(model, [IoRemapping()], unfiltered)
    if not _needs_settings(before, after) or after.total < best_total - 0.05:
        return None
    message = "it was trained for action scale 1 without the board's filter"
    remedy = (
        f"Set these in robotd.toml. The filter keys affect every network.\n{format_toml_lines(UNFILTERED)}"
    )
    return _build_diagnosis("unfiltered", message, remedy, before, after)


def _diagnose_normalizer(estimator: JacobianEstimator, before: GaitScore) -> Diagnosis | None:
    """A missing normalizer multiplies each gain by its input's standard deviation.

    That shrinks the gains from tilt and joint positions several times over, but not those from joint
    velocities. A wrong scale on one term, or on the actions, does only a part of this.
    """
    gains = {
        name: float(gain[0]) for name, gain in compute_gains(estimator.linearize([IoRemapping()])[0]).items()
    }
    relative = {name: gain / TYPICAL_GAINS[name][1] for name, gain in gains.items()}
    ratio = gains["positions"] / gains["velocities"]
    has_low_gains = all(0.01 < relative[name] < 0.4 for name in ("tilt", "positions"))
    if not (has_low_gains and ratio < MIN_NORMALIZED_GAIN_RATIO and np.isfinite(ratio)):
        return None
    message = (
        f"its observation normalizer is probably missing: its gain from joint positions is {ratio:.1f} times "
        f"that from joint velocities, where a normalized network has {MIN_NORMALIZED_GAIN_RATIO:g} or more"
    )
    remedy = "The board gives raw values. If training normalized them, export the normalizer in the graph."
    return Diagnosis("normaliser", message, remedy, before.tracking, None, before.balance)


def _build_diagnosis(
    name: str,
    message: str,
    remedy: str,
    before: GaitScore,
    after: GaitScore,
    remapping: IoRemapping | None = None,
) -> Diagnosis:
    return Diagnosis(
        name, message, remedy, before.tracking, after.tracking, before.balance, after.balance, remapping
    )
