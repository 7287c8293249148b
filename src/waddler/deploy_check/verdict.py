"""The whole check of one file: the board's own tests, Waddler's, and the real-time loop."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from waddler.board.manifest import find_manifest, find_unverified_manifest
from waddler.board.modes import switch_mode
from waddler.board.robotd import RobotdConfig
from waddler.board.settings import CONTROL_HZ, MODES
from waddler.deploy_check import metadata_checks, rehearsal, runtime
from waddler.deploy_check.bank import PolicyBank
from waddler.deploy_check.behavior import check_behavior, measure_inference_cost
from waddler.deploy_check.contract import Model, PolicyRefused, validate
from waddler.deploy_check.findings import Finding
from waddler.deploy_check.link import BenchLink
from waddler.deploy_check.loop import MIN_RATE_FRACTION, Frame, Loop, LoopReport
from waddler.deploy_check.manifest_checks import check_manifest
from waddler.deploy_check.network import InferenceFailed, load
from waddler.deploy_check.timing import REAL_CLOCK, Clock
from waddler.errors import UsageError
from waddler.policies import find_policy

DEFAULT_SECONDS, MAX_SECONDS, MAX_RECORDED_STEPS = 2.0, 86_400.0, 30_000
FAIL_FRACTION, WARN_FRACTION = 0.5, 0.1
"""Fractions of a tick. The bus needs the other half, and the board is slower than a laptop."""


@dataclass
class CheckReport:
    """Parts that did not run are None."""

    policy: str
    runtime: str
    robotd_runtime: dict[str, str] | None
    board_loads: bool = False
    """Whether the board's own checks and warm-up pass, under the local runtime."""
    findings: list[Finding] = field(default_factory=list)
    model: dict[str, Any] | None = None
    inference_cpu_ms: float | None = None
    loop: LoopReport | None = None
    rehearsal: dict[str, Any] | None = None

    @property
    def ok(self) -> bool:
        return all(finding.level != "fail" for finding in self.findings)

    def as_json(self) -> dict[str, Any]:
        return {
            "ok": self.ok,
            "policy": self.policy,
            "runtime": self.runtime,
            "robotd_runtime": self.robotd_runtime,
            "board_loads": self.board_loads,
            "findings": [finding.as_json() for finding in self.findings],
            "model": self.model,
            "inference_cpu_ms": self.inference_cpu_ms,
            "loop": self.loop and self.loop.as_json(),
            "rehearsal": self.rehearsal,
        }


def check(
    policy: str | Path,
    seconds: float = DEFAULT_SECONDS,
    config: RobotdConfig | None = None,
    *,
    replay: rehearsal.Trace | None = None,
    record: str | Path | None = None,
    clock: Clock = REAL_CLOCK,
) -> CheckReport:
    """Check a file, a run directory or a shipped policy, then run `seconds` of real-time loop if it passes.

    `replay` is a trace to rehearse, and `record` a file for the loop's own. A bad policy gives a report
    that is not `ok`; input that cannot be read raises `UsageError`.
    """
    path = find_policy(policy)
    manifest = find_unverified_manifest(path)
    trusted_manifest = None if manifest is None or manifest.list_type_errors() else find_manifest(path)
    if config is None:
        mode = trusted_manifest and trusted_manifest.get("mode")
        config = switch_mode(RobotdConfig(), mode if mode in MODES else "walk")
    if not 0 <= seconds <= MAX_SECONDS:
        raise UsageError(f"--seconds is {seconds:g}, expected 0 to {MAX_SECONDS:g}")
    if record is not None:
        _validate_trace_path(Path(record), config.ticks(seconds), config.hz)
    report = CheckReport(str(path), runtime.import_onnxruntime().__version__, runtime.probe_library())
    findings = report.findings
    findings += _check_config(config)
    try:
        model = validate(path)
        report.model = _summarize_model(model)
        network = load(model)
    except PolicyRefused as error:
        findings.append(Finding("load", error.plain, error.cause, "fail", "board", error.board))
        return report
    report.board_loads = True

    is_gait = trusted_manifest is None or trusted_manifest.get("kind") not in ("episodic", "scripted")
    in_walk_slot = trusted_manifest is None or trusted_manifest.get_slot() == "walk"
    findings += metadata_checks.check_format(model)
    if manifest:
        findings += check_manifest(manifest, model, config)
    findings += metadata_checks.check_joints(model.metadata, model.layout)
    findings += metadata_checks.check_observation_terms(model.metadata)
    findings += metadata_checks.check_settings(model.metadata, config, in_walk_slot)

    cost = measure_inference_cost(network)
    report.inference_cpu_ms = round(1000 * cost, 4)
    findings += check_cost(cost, config.hz)
    if cost * config.hz <= FAIL_FRACTION:  # Otherwise these runs would take minutes, to no purpose.
        findings += check_behavior(network, is_gait)
    if replay is not None:
        try:
            report.rehearsal = rehearsal.rehearse(model, replay, clock)
        except InferenceFailed as error:
            cause = "The network overflows or goes non-finite on one of the trace's observations."
            findings.append(Finding("rehearsal", "the rehearsal fails", cause, "fail", "board", str(error)))
    if seconds > 0 and (report.ok or record is not None):
        report.loop = _run_loop(model, config, seconds, is_gait, record, clock)
        findings += _check_loop(report.loop)
    return report


def check_cost(cost: float, hz: int) -> Iterator[Finding]:
    """The verdict on `cost`, the CPU seconds of one inference."""
    message = f"one inference takes {1000 * cost:.3g} ms of CPU here, of a tick's {1000 / hz:.3g} ms"
    if cost * hz > FAIL_FRACTION:
        yield Finding("too_slow", message, "The bus needs the other half of the tick. Use a smaller network.")
    elif cost * hz > WARN_FRACTION and not runtime.is_on_board():
        yield Finding("too_slow", message, "The board is slower than most computers. Run this there.", "warn")


def _validate_trace_path(path: Path, ticks: int, hz: int) -> None:
    if not 0 < ticks <= MAX_RECORDED_STEPS:
        raise UsageError(f"--write-trace needs --seconds above 0 and at most {MAX_RECORDED_STEPS / hz:g}")
    if path.is_dir() or not path.parent.is_dir() or path.suffix == ".onnx":
        raise UsageError(f"cannot write a trace to {path}. Name a .json file in a directory that exists.")


def _summarize_model(model: Model) -> dict[str, Any]:
    return {
        "kind": "lstm" if model.state_shape else "feed-forward",
        "model_api": model.model_api,
        "layout": model.layout.name,
        "obs_len": model.layout.num_observations,
        "action_len": model.layout.num_actions,
        "mouth": "policy" if model.owns_mouth else "robot",
        "state_shape": model.state_shape,
        "bytes": model.size,
        "sha256": model.sha256,
        "ir_version": model.header.ir_version,
        "opsets": model.header.opsets,
    }


def _check_config(config: RobotdConfig) -> Iterator[Finding]:
    if config.unknown_keys:
        message = f"robotd.toml has unknown keys, which are ignored: {', '.join(config.unknown_keys)}"
        yield Finding(
            "config", message, "They are misspelled, or belong to another runtime.", "warn", "board"
        )
    if not config.policy.enabled:
        message = "robotd.toml has policy.enabled = false, so the board would run no policy"
        yield Finding("config", message, "Set it to true. This check ran as if it were.", "warn")
    if config.hz != CONTROL_HZ:
        message = f"robotd.toml has control.hz = {config.hz}, and policies are trained at {CONTROL_HZ}"
        yield Finding("config", message, "Remove the key, unless this one was trained for it.", "warn")


def _run_loop(
    model: Model, config: RobotdConfig, seconds: float, is_gait: bool, record: str | Path | None, clock: Clock
) -> LoopReport:
    config = replace(config, policy=replace(config.policy, enabled=True))
    loop = Loop(PolicyBank({"walk": model}, config), BenchLink(), clock, driving=True)
    recorder = rehearsal.Recorder(model.layout)

    def on_tick(frame: Frame) -> None:
        loop.controller.intents.move((0.1 * is_gait, 0.0, 0.0))
        if record is not None:
            recorder(frame)

    report = loop.run(seconds, on_tick)
    if record is not None:
        rehearsal.write_trace(record, recorder.trace)
    return report


def _check_loop(loop: LoopReport) -> Iterator[Finding]:
    if loop.inference_errors:
        message = f"{loop.inference_errors} of the loop's {loop.ticks} inferences failed"
        cause = "The network overflows as its own actions or state feed back."
        yield Finding("loop", message, cause, board_message=loop.last_error)
    if loop.achieved_hz < MIN_RATE_FRACTION * loop.target_hz:
        message = (
            f"the loop reached {loop.achieved_hz:.1f} of {loop.target_hz} Hz, "
            "which the board reports as unhealthy"
        )
        cause = (
            "The verdict rests on the policy's CPU time, since a busy machine misses ticks with any policy."
        )
        yield Finding("loop", message, cause, "warn")
