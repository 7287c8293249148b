"""The one gate that `flash`, `drive` and `publish` pass a file through. Only its trials need torch."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from waddler.board.manifest import find_manifest
from waddler.board.robotd import RobotdConfig, Skill
from waddler.configs import RobotConfig
from waddler.deploy_check import check, validate
from waddler.deploy_check.verdict import CheckReport
from waddler.errors import UsageError, WaddlerError

if TYPE_CHECKING:
    from waddler.evaluate import Deployment, Evaluation
    from waddler.evaluate.comparison import ComparisonRow

CHECK_DURATION_S = 1.0
NO_TRIALS = "NO TRIALS were run, so nothing shows that it is safe"


@dataclass(frozen=True)
class GateResult:
    """The result for a file that passed."""

    verdict: str
    notes: list[str] = field(default_factory=list)
    cautions: list[str] = field(default_factory=list)
    losses: list[str] = field(default_factory=list)
    """What the replaced policy can do and the candidate cannot."""
    comparison: "Sequence[ComparisonRow]" = ()
    evaluation: "Evaluation | None" = None
    deployment: "Deployment | None" = None

    @property
    def comparison_lines(self) -> list[str]:
        """The candidate beside the policy that it replaces, as a text table."""
        if not self.comparison:
            return []
        width = max(len(row.label) for row in self.comparison)
        return [f"{'':{width}}  {'Current':>9}  {'Candidate':>9}"] + [
            f"{row.label:{width}}  {_format_value(row.current):>9}  {_format_value(row.candidate):>9}"
            + ("  LOST" if row.is_loss else "")
            for row in self.comparison
        ]

    def as_json(self) -> dict[str, Any]:
        return {
            "verdict": self.verdict,
            "notes": self.notes,
            "cautions": self.cautions,
            "losses": self.losses,
            "comparison": [row.as_json() for row in self.comparison],
            "evaluation": self.evaluation and self.evaluation.as_json(),
        }


def check_policy(file: Path, board: RobotdConfig | None) -> CheckReport:
    """Run `waddler check`. Raises `WaddlerError` if the file fails it."""
    report = check(file, CHECK_DURATION_S, board)
    if not report.ok or report.model is None:
        failures = "\n".join(f"  {f.message}. {f.cause}" for f in report.findings if f.level == "fail")
        raise WaddlerError(f"{file} fails `waddler check`:\n{failures}")
    return report


def run_gate(
    file: Path,
    *,
    slot: str | None = None,
    skill: Skill | None = None,
    board: RobotdConfig | None = None,
    installed: Mapping[str, Path] | None = None,
    robot: RobotConfig | Mapping[str, Any] | None = None,
    pickup_model: Path | None = None,
    task: str | None = None,
    trials: bool = True,
    safety_only: bool = False,
    check_report: CheckReport | None = None,
    log: Callable[[str], None] = lambda message: None,
) -> GateResult:
    """Raise `WaddlerError` unless `file` passes `check` and is safe at its destination.

    The destination is `skill` or `slot`, else the manifest's. `board` is the robot's config, whose mode the
    trials then use. `installed` maps each slot or skill on the robot to a local copy of its file, the
    replaced one included. `task` is a name or a `.py` file. `safety_only` skips the task's spec and the
    comparison. `check_report` is the result of an earlier `check_policy`.
    """
    check_report = check_report or check_policy(file, board)
    notes = [f"check: {finding.message}" for finding in check_report.findings]
    if not trials:
        _refuse_by_manifest(file, slot)
        return GateResult(NO_TRIALS, notes)
    try:
        from waddler.envs.tasks import load_task
        from waddler.evaluate import Deployment
        from waddler.evaluate.comparison import compare_deployments
    except ModuleNotFoundError as error:
        raise UsageError(
            f"running the trials needs {error.name}, which is not installed. Use a full install of Waddler, "
            "or run `waddler eval` elsewhere and add --no-trials."
        ) from error

    neighbors, load_notes = _load_installed(installed or {})
    deployment = Deployment.resolve(
        file,
        slot=slot,
        skill=skill,
        task=load_task(task) if task else None,
        robot=robot,
        board=board,
        mode=board.policy.mode if board else None,
        neighbors=neighbors,
        pickup_model=pickup_model,
    )
    if board and board.pickup.enabled and board.pickup.model and pickup_model is None:
        load_notes.append(
            "the robot's pick-up classifier is not available, so the trials ran without its pauses"
        )
    if safety_only and not task:
        deployment = replace(deployment, task="")
    log(f"running the trials as {deployment.slot}")
    evaluation = deployment.evaluate(thorough=False)
    _refuse_unsafe(file, evaluation)
    comparison: list[ComparisonRow] = []
    if neighbors and not safety_only:
        log("comparing it with the policies on the robot")
        current = (
            deployment.replace_policy(neighbors[deployment.slot], board)
            if deployment.slot in neighbors
            else None
        )
        comparison = compare_deployments(deployment, evaluation, current)
    cautions = [row.describe() for row in evaluation.cautions]
    cautions += [f"{row.label}: {_format_value(row.candidate)}" for row in comparison if row.is_caution]
    return GateResult(
        verdict=f"it {evaluation.verdict}",
        notes=[
            *notes,
            *load_notes,
            f"evaluated as {evaluation.slot} on {evaluation.robot}",
            *evaluation.notes,
        ],
        cautions=cautions,
        losses=_describe_losses(comparison),
        comparison=comparison,
        evaluation=evaluation,
        deployment=deployment,
    )


def _load_installed(installed: Mapping[str, Path]) -> tuple[dict[str, Path], list[str]]:
    """The installed files that load, and a note on each other one. A broken file must be replaceable."""
    loadable = {}
    notes = []
    for slot, path in installed.items():
        try:
            validate(path)
            loadable[slot] = path
        except WaddlerError:
            notes.append(f"the robot's {slot} policy cannot be loaded here, so the trials ran without it")
    return loadable, notes


def _refuse_by_manifest(file: Path, slot: str | None) -> None:
    """The Safe rows that need no trials."""
    manifest = find_manifest(file)
    if manifest and slot == "walk" and manifest.get("kind") in ("episodic", "scripted"):
        raise WaddlerError(f"{file} is a skill, according to {manifest.path}, and is not safe as the gait.")
    if manifest and manifest.get("eval.safe") is False:
        raise WaddlerError(
            f"{file} is NOT SAFE according to the evaluation in {manifest.path}. "
            "Train it further; `waddler eval` shows what fails."
        )


def _refuse_unsafe(file: Path, evaluation: "Evaluation") -> None:
    if not evaluation.safe:
        rows = "\n".join(f"  {row.describe()}" for row in evaluation.missed if row.verdict == "safe")
        raise WaddlerError(
            f"{file} is not safe as {evaluation.slot}, on {evaluation.robot}:\n{rows}\n"
            f"See `waddler eval --slot {evaluation.slot}`."
        )


def _describe_losses(comparison: "Sequence[ComparisonRow]") -> list[str]:
    """One line for each lost capability, with the rows that show it."""
    details: dict[str, list[str]] = {}
    for row in comparison:
        if row.is_loss:
            change = f"{row.label}: from {_format_value(row.current)} to {_format_value(row.candidate)}"
            details.setdefault(row.name, []).append(change)
    return [f"{name}. {'; '.join(changes)}" for name, changes in details.items()]


def _format_value(value: float | None) -> str:
    return "-" if value is None else f"{value:.2f}"
