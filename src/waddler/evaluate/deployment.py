"""A deployment: one file, on one robot, in one slot, under the board's settings, beside other policies."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from waddler.board.manifest import Manifest
from waddler.board.modes import switch_mode
from waddler.board.robotd import BUILT_IN_SKILLS, MODES, NETWORKS, SIT_TOGGLE, RobotdConfig, Skill, make_skill
from waddler.board.settings import CONTROL_HZ
from waddler.configs import Config
from waddler.deploy_check import Model
from waddler.deploy_check.metadata_checks import get_declared_control_hz
from waddler.envs.tasks import TASKS, find_task
from waddler.envs.tasks.specs.safety import (
    DEFAULT_GAITS,
    build_safety_spec,
    find_skill,
    list_skill_requests,
    starts_seated,
)
from waddler.envs.tasks.specs.walk_extended import (
    build_gait_specs,
    describe_custom_gait,
)
from waddler.envs.trial import Measure, Spec, Trial
from waddler.errors import UsageError, make_unknown_name_error
from waddler.evaluate import resolution
from waddler.evaluate.resolution import RobotChoice
from waddler.evaluate.runner import UNSPECIFIED_ROBOT, Bench, load_policy_model
from waddler.evaluate.scoring import REPEATS, SpecResult, get_tracking, run_safety_spec, run_spec
from waddler.evaluate.staging import needs_fallback_model
from waddler.evaluate.summary import sort_rows
from waddler.evaluate.verdict import Evaluation, Row

MAX_SKILL_PHASE_S = 20.0
"""A skill's duration and its unwind are each simulated for at most this long."""


@dataclass(frozen=True)
class Deployment:
    """What a verdict is about. Build one with `resolve` or `from_config`."""

    model: Model
    slot: str
    """A network's slot, or the name of a skill in `bench.board.skills`."""
    bench: Bench
    task: str
    """The task whose spec is run after the slot's safety trials. Empty for none."""
    manifest: Manifest
    config: Config | None
    """The training config of a Waddler file."""
    robot_description: str
    notes: tuple[str, ...] = ()

    @classmethod
    def resolve(
        cls,
        policy: str | Path | Model,
        *,
        slot: str | None = None,
        skill: Skill | None = None,
        task: str | None = None,
        robot: RobotChoice = None,
        board: RobotdConfig | None = None,
        mode: str | None = None,
        neighbors: Mapping[str, str | Path] | None = None,
        pickup_model: Path | None = None,
        threads: int = 0,
    ) -> "Deployment":
        """Fill in from the file whatever is not given.

        The destination is `skill` or `slot`, else that of `task`, else that of the file's manifest. The
        mode is `mode`, else roller if `board` or the manifest says so. `task` must be registered.
        """
        model = load_policy_model(policy)
        config = resolution.read_training_config(model)
        manifest = resolution.read_file_manifest(model, config)
        trained_task = config.task if config else manifest.get("training.task_id")
        trained_task = trained_task if isinstance(trained_task, str) else None
        declared = manifest
        if task and find_task(task) and task != trained_task:
            task_manifest = resolution.get_task_manifest(task)
            if not manifest.fields or _get_kind(task_manifest) != _get_kind(manifest):
                declared = task_manifest
        slot, board = _resolve_destination(declared, slot, skill, board or RobotdConfig(), mode)
        robot, robot_description = resolution.resolve_robot(model, config, robot)
        others = {name: path for name, path in (neighbors or {}).items() if name != slot}
        selected_task = resolution.select_task(task or trained_task, slot, board.policy.mode)
        notes = []
        if task and selected_task != task:
            notes.append(
                f"the {task} trials cannot run as {slot} in {board.policy.mode} mode, and were left out"
            )
        elif config and not task and config.task not in TASKS:
            notes.append(
                f"it was trained for {config.task!r}; add --task FILE.py to run that task's trials too"
            )
        bench = Bench(robot, board, threads, others, pickup_model)
        return cls(model, slot, bench, selected_task, manifest, config, robot_description, tuple(notes))

    @classmethod
    def from_config(cls, model: Model, config: Config) -> "Deployment":
        """The deployment that a training run is for."""
        manifest = resolution.convert_to_manifest(config)
        board = replace(switch_mode(RobotdConfig(), config.manifest.mode), tick=config.board)
        slot, board = _resolve_destination(manifest, None, None, board, None)
        description = "the robot that it was trained for" + resolution.describe_changes(config.robot)
        return cls(
            model,
            slot,
            Bench(config.robot, board, config.threads),
            config.task,
            manifest,
            config,
            description,
        )

    @classmethod
    def from_bench(cls, policy: str | Path | Model, task: str | None, bench: Bench | None) -> "Deployment":
        bench = bench or Bench()
        return cls.resolve(
            policy,
            task=task,
            robot=None if bench.robot is UNSPECIFIED_ROBOT else bench.robot,
            board=bench.board,
            neighbors=bench.others,
            pickup_model=bench.pickup_model,
            threads=bench.threads,
        )

    def replace_policy(self, policy: str | Path, board: RobotdConfig | None) -> "Deployment":
        """The same deployment of the file that is installed now, with the skill settings of its `board`."""
        bench = self.bench
        if board and self.slot in board.slots:
            bench = replace(bench, board=replace(bench.board, skills=board.skills))
        model = load_policy_model(policy)
        return replace(self, model=model, bench=bench, manifest=Manifest(model.path, {}), config=None)

    @property
    def is_gait(self) -> bool:
        """Its task's spec includes the walk's tracking trials."""
        return bool(self.task) and find_task(self.task).is_gait

    def evaluate(self, *, seed: int = 0, repeats: int = REPEATS, thorough: bool | None = None) -> Evaluation:
        """Run the slot's safety trials and the task's spec. `thorough=None` follows the training config."""
        if thorough is None:
            thorough = (
                self.is_gait
                and self.config is not None
                and find_task(self.task).task_class.uses_extended_spec(self.config)
            )
        specs = self._build_task_specs(thorough)
        safety = run_safety_spec(
            self.model, self._build_safety_spec(), self._get_safety_bench(), seed, repeats
        )
        rng = np.random.default_rng([seed, 1])
        results = [run_spec(self.model, spec, self.bench, rng, seed, repeats) for spec in specs]
        traces = (results[0] if results else safety).traces
        return Evaluation(
            task=self.task,
            trials=sum(len(result.trials) for result in (safety, *results)),
            rows=sort_rows(
                [*(row for result in (safety, *results) for row in result.rows), *self.list_manifest_rows()]
            ),
            tracking=get_tracking(traces),
            notes=(*self.notes, *self._list_notes([safety, *results])),
            sha256=self.model.sha256,
            traces=traces,
            slot=self.slot,
            robot=self.robot_description,
            worst_recordings={
                k: v for result in (safety, *results) for k, v in result.worst_recordings.items()
            },
        )

    def sample_trials(self, seed: int = 0, repeats: int = 1) -> list[Trial]:
        """The task's trials as they run in this slot, or the safety trials if there is no task."""
        spec = (*self._build_task_specs(thorough=False), self._build_safety_spec())[0]
        return spec.trials(np.random.default_rng([seed, 1]), repeats)

    def _get_safety_bench(self) -> Bench:
        return replace(self.bench, board=limit_skill_durations(self.bench.board))

    def _build_safety_spec(self) -> Spec:
        return build_safety_spec(
            self.slot, self._get_safety_bench().board, self.bench.pickup_model is not None
        )

    def _build_task_specs(self, thorough: bool) -> list[Spec]:
        if thorough and not self.is_gait:
            raise UsageError(
                f"only a gait has an extended spec, and this runs as {self.task or self.slot}. "
                "Leave out --thorough."
            )
        if not self.task:
            return []
        spec = find_task(self.task).spec
        specs = build_gait_specs(spec, self.config, thorough) if self.is_gait else (spec,)
        safety_names = {metric.name for metric in self._build_safety_spec().measures}
        return [
            Spec(
                partial(self._sample_task_trials, spec),
                tuple(self._adapt_metric(metric, safety_names) for metric in spec.measures),
                spec.unfiltered,
            )
            for spec in specs
        ]

    def _adapt_metric(self, metric: Measure, safety_names: set[str]) -> Measure:
        """A built-in task's safety limits are cautions, so that Safe is the same test for anyone's file."""
        if metric.verdict == "safe" and not find_task(self.task).source:
            metric = replace(metric, verdict="caution")
        return replace(metric, name=f"task_{metric.name}") if metric.name in safety_names else metric

    def _sample_task_trials(self, spec: Spec, rng: np.random.Generator, repeats: int) -> list[Trial]:
        return [self._move_to_slot(trial) for trial in spec.trials(rng, repeats)]

    def _move_to_slot(self, trial: Trial) -> Trial:
        """`trial`, with the policy in this slot and commanded as the board commands that slot."""
        if self.slot in (trial.slot, "walk"):
            return trial
        if trial.slot != "walk" or trial.requests or self.slot == "stand":
            requests = tuple(
                (time, self.slot if name == trial.slot else name) for time, name in trial.requests
            )
            return replace(trial, slot=self.slot, requests=requests)
        # The trial names no slot. The request is at time 0, so the times in the task's metrics still hold.
        requests = list_skill_requests(self.slot, self.bench.board, 0.0)
        if self.slot == "sitstand":
            requests = _convert_posture_flags(trial) or ((0.0, SIT_TOGGLE),)
        return replace(
            trial,
            slot=self.slot,
            gait=DEFAULT_GAITS[self.bench.board.policy.mode],
            script=(),
            whole_body=trial.whole_body or any(name == SIT_TOGGLE for _, name in requests),
            requests=requests,
            period=trial.period or self._get_declared_period(),
        )

    def _get_declared_period(self) -> float | None:
        period = self.manifest.get("command.period_s")
        return (
            period if self.slot == "ground_pick" and isinstance(period, int | float) and period > 0 else None
        )

    def list_manifest_rows(self) -> Iterator[Row]:
        """Safe rows that a manifest can add. It cannot remove any."""
        if self.slot == "walk" and self.manifest.get("kind") in ("episodic", "scripted"):
            yield Row("is_gait", "The manifest describes a gait, not a skill", "safe", 0.0, None, 1.0)
        if self.manifest.get("eval.safe") is False:
            # The same trials on a robot that the user has chosen in its place supersede the recorded result.
            on_other_robot = self.config is not None and self.config.robot != self.bench.robot
            is_superseded = on_other_robot and self.manifest.get("eval.task") == self.task
            label = "The evaluation recorded in the manifest was safe"
            yield Row("recorded_safe", label, "caution" if is_superseded else "safe", 0.0, None, 1.0)

    def _list_notes(self, results: list[SpecResult]) -> Iterator[str]:
        board = self.bench.board
        if self.is_gait:
            yield from describe_custom_gait(self.config)
        if board.unknown_keys:
            yield f"robotd.toml has unknown keys, which are ignored: {', '.join(board.unknown_keys)}"
        if (hz := get_declared_control_hz(self.model.metadata)) not in (None, CONTROL_HZ):
            yield f"the trials ran at the file's {hz} Hz, not at the board's {CONTROL_HZ} Hz"
        if not board.policy.enabled:
            yield "robotd.toml has policy.enabled = false; the trials ran as if it were true"
        if self._get_declared_period() not in (None, board.policy.ground_pick_period):
            yield (
                f"its period is {self._get_declared_period():g} s, but the board runs ground_pick with "
                f"{board.policy.ground_pick_period:g} s, as the safety trials did; "
                "set policy.ground_pick_period"
            )
        if self.slot not in NETWORKS and find_skill(board, self.slot) != find_skill(
            limit_skill_durations(board), self.slot
        ):
            yield f"the safety trials limit its duration and its unwind to {MAX_SKILL_PHASE_S:g} s each"
        whole_body = [t for result in results for t in result.trials if t.lying or t.whole_body]
        if whole_body and needs_fallback_model(self.bench.robot, whole_body[0]):
            name = Path(self.bench.robot.model).name
            yield f"{name} cannot lie down, so trials that need more than feet ran on Waddler's model"


def limit_skill_durations(board: RobotdConfig) -> RobotdConfig:
    skills = tuple(
        replace(s, duration=min(s.duration, MAX_SKILL_PHASE_S), unwind_s=min(s.unwind_s, MAX_SKILL_PHASE_S))
        for s in board.skills
    )
    return replace(board, skills=skills)


def _get_kind(manifest: Manifest) -> tuple[str, str]:
    return resolution.get_slot_kind(manifest.get_slot()), manifest.get("mode") or "walk"


def _convert_posture_flags(trial: Trial) -> tuple[tuple[float, str], ...]:
    """A `sit_toggle` request wherever the first value of the script's command changes between 0 and 1."""
    requests: list[tuple[float, str]] = []
    for time, command in trial.script:
        if bool(command and command[0]) != bool(len(requests) % 2):
            requests.append((time, SIT_TOGGLE))
    return tuple(requests)


def _resolve_destination(
    manifest: Manifest, slot: str | None, skill: Skill | None, board: RobotdConfig, mode: str | None
) -> tuple[str, RobotdConfig]:
    """The slot, and `board` in the trials' mode with the skill that the slot needs."""
    if mode is None:
        mode = manifest.get("mode") if manifest.get("mode") in MODES and not board.policy.on_skates else None
    if skill:
        slot = skill.name
    elif slot is None and (slot := manifest.get_slot()) is None:
        slot = re.sub(r"[^A-Za-z0-9_]+", "-", str(manifest.get("name") or "")).strip("-")[:40] or "skill"
        skill = make_skill(manifest, slot)
    elif slot not in board.slots:
        skill = next((each for each in BUILT_IN_SKILLS if each.name == slot), None)
        if skill is None and (manifest.get_slot() or not manifest.get("duration_s")):
            raise make_unknown_name_error("slot", slot, board.slots)
        skill = skill or make_skill(manifest, slot)
    if skill:
        board = board.with_skill(skill)
    # The board refuses to sit on skates, so these only ever run on feet.
    needs_feet = slot == "sitstand" or starts_seated(board, slot)
    return slot, switch_mode(board, "walk" if needs_feet else mode or board.policy.mode)


def evaluate(
    policy: str | Path | Model,
    task: str | None = None,
    bench: Bench | None = None,
    *,
    seed: int = 0,
    repeats: int = REPEATS,
    thorough: bool = False,
) -> Evaluation:
    """Evaluate a file, a run directory or a shipped policy in the slot of `task`, by default its own."""
    return Deployment.from_bench(policy, task, bench).evaluate(seed=seed, repeats=repeats, thorough=thorough)
