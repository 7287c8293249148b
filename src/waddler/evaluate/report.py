"""Everything that `waddler eval` reports about one policy."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from waddler.deploy_check import Model
from waddler.evaluate.deployment import Deployment
from waddler.evaluate.diagnosis import Diagnosis, diagnose
from waddler.evaluate.margins import Margin, measure_margins
from waddler.evaluate.runner import Bench
from waddler.evaluate.unfiltered import unfiltered_errors
from waddler.evaluate.verdict import Evaluation

MAX_DESCRIPTION_LENGTH = 500


@dataclass(frozen=True)
class Report:
    evaluation: Evaluation
    margins: tuple[Margin, ...] | None = None
    """None if they were not measured, and empty if the policy falls on the nominal robot."""
    diagnosis: Diagnosis | None = None
    description: str = ""
    """From the policy's manifest."""

    def as_json(self) -> dict[str, Any]:
        return self.evaluation.as_json() | {
            "margins": None if self.margins is None else [margin.as_json() for margin in self.margins],
            "diagnosis": self.diagnosis and self.diagnosis.as_json(),
        }


def build_report(
    deployment: Deployment, *, seed: int = 0, quick: bool = False, thorough: bool = False
) -> Report:
    """The evaluation; then, for a gait and unless `quick`, the unfiltered errors, margins and diagnosis."""
    evaluation = deployment.evaluate(seed=seed, thorough=thorough)
    description = str(deployment.manifest.get("description") or "")[:MAX_DESCRIPTION_LENGTH]
    if quick or not deployment.is_gait:
        return Report(evaluation, description=description)
    model = deployment.model
    bench = deployment.bench
    return Report(
        replace(evaluation, rows=evaluation.rows + unfiltered_errors(model, bench, seed=seed)),
        measure_margins(model, bench),
        None if evaluation.meets_spec else diagnose(model, bench),
        description,
    )


def examine(
    policy: str | Path | Model,
    task: str | None = None,
    bench: Bench | None = None,
    *,
    seed: int = 0,
    quick: bool = False,
    thorough: bool = False,
) -> Report:
    """`build_report` for a policy in the slot of `task`, by default its own."""
    return build_report(Deployment.from_bench(policy, task, bench), seed=seed, quick=quick, thorough=thorough)
