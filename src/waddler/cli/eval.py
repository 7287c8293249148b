"""Evaluate policies in simulation, as the board would run them. Exits 0 if all of them meet the spec."""

import json
import sys
import textwrap
from argparse import Namespace
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

from waddler.board.robotd import RobotdConfig, read_robotd_config
from waddler.cli import tables
from waddler.cli.parser import Parser, add_slots_flag, parse_slots
from waddler.cli.robot_flags import add_robot_flags, read_robot_flags
from waddler.deploy_check import Model, load
from waddler.errors import UsageError, WaddlerError, escape_control_characters
from waddler.files import check_output
from waddler.policies import find_policy

if TYPE_CHECKING:
    from waddler.evaluate import Deployment, Report


def parse(argv: Sequence[str]) -> Namespace:
    parser = Parser("eval", __doc__)
    add = parser.add_argument
    add("policies", nargs="+", metavar="POLICY", help="an ONNX file, a run directory or a shipped policy")
    add("--slot", metavar="S", help="the slot or skill to run it as (default: the task's, or its manifest's)")
    add("--task", metavar="T", help="a task's name or .py file (default: the policy's own, or the slot's)")
    add_slots_flag(parser, "in the trials")
    add("--robotd-config", metavar="F", help="a robotd.toml to use in place of the board's defaults")
    add("--pickup-model", type=Path, metavar="F.onnx", help="the daemon's pick-up classifier, to run with it")
    add("--json", action="store_true", help="print one JSON object")
    add("--report", type=Path, metavar="F.html", help="also write one self-contained page, with charts")
    add("--video", type=Path, metavar="F.mp4", help="also render the first policy, as MP4 or GIF")
    add("--seed", type=int, default=0, metavar="N", help="seeds the commands, robots and pushes")
    add("--threads", type=int, default=0, metavar="N", help="for the physics (default: every core)")
    add("--quick", action="store_true", help="only the spec: no margins, diagnosis or unfiltered errors")
    add("--thorough", action="store_true", help="evaluate a gait against the extended spec")
    add(
        "--write-corrected",
        type=Path,
        metavar="F.onnx",
        help="write the file with the diagnosed error undone",
    )
    add("--log", type=Path, metavar="F", help="no trials: replay a `drive --record` session and compare")
    add_robot_flags(parser)
    args = parser.parse_args(argv)
    if args.log and (len(args.policies) > 1 or args.video or args.report):
        parser.error("--log takes the one policy that the robot ran, and no --video or --report")
    if args.write_corrected and (len(args.policies) > 1 or args.quick or args.log):
        parser.error("--write-corrected takes one policy, and no --quick or --log")
    for flag in ("seed", "threads"):
        if getattr(args, flag) < 0:
            raise UsageError(f"--{flag} is {getattr(args, flag)}, expected 0 or more")
    return args


def main(argv: Sequence[str]) -> int:
    args = parse(argv)
    if args.report:
        check_output("--report", args.report, (".html", ".htm"))
    if args.write_corrected:
        check_output("--write-corrected", args.write_corrected, (".onnx",))
    board = None if args.robotd_config is None else read_robotd_config(args.robotd_config)
    models = {name: load(find_policy(name)).model for name in args.policies}
    deployments = _resolve_deployments(args, models, board)
    first = deployments[args.policies[0]]
    if args.log:
        from waddler.cli.replay import print_replay

        return print_replay(first.model.path, args.log, first.bench.robot, board, args.json)

    from waddler.evaluate import build_report, write_page
    from waddler.evaluate.video import check_video_path, write_deployment_video

    if args.video:
        check_video_path(args.video)
    reports = {
        name: build_report(deployment, seed=args.seed, quick=args.quick, thorough=args.thorough)
        for name, deployment in deployments.items()
    }
    stream = sys.stderr if args.json else sys.stdout
    corrected = (
        _evaluate_corrected(args, first, reports[args.policies[0]], stream) if args.write_corrected else None
    )
    shown_reports = reports | ({str(args.write_corrected): corrected} if corrected else {})
    if not args.json:
        _print_reports(shown_reports, suggest_correction=not args.write_corrected)
    writers = {
        args.report: lambda: write_page(args.report, shown_reports),
        args.video: lambda: write_deployment_video(first, args.video),
    }
    errors = "\n".join(_write_outputs(writers, stream))
    ok = not errors and all(report.evaluation.meets_spec for report in reports.values())
    if args.json:
        safe = all(report.evaluation.safe for report in reports.values())
        policies = [{"policy": str(models[name].path), **r.as_json()} for name, r in reports.items()]
        if corrected:
            policies[0]["corrected"] = {"policy": str(args.write_corrected), **corrected.as_json()}
        print(
            json.dumps({"ok": ok, "safe": safe, "policies": policies} | ({"error": errors} if errors else {}))
        )
    return 0 if ok else 1


def _resolve_deployments(
    args: Namespace, models: Mapping[str, Model], board: RobotdConfig | None
) -> dict[str, "Deployment"]:
    """Policies for the same slot and mode as the first one get its task, so that their rows compare."""
    from waddler.envs import load_task
    from waddler.evaluate import Deployment

    resolve = partial(
        Deployment.resolve,
        slot=args.slot,
        task=args.task and load_task(args.task),  # A task file is run only if the user names it.
        robot=read_robot_flags(args),
        board=board,
        neighbors={slot: find_policy(policy) for slot, policy in parse_slots(args.slots).items()},
        pickup_model=args.pickup_model,
        threads=args.threads,
    )
    deployments = {name: resolve(model) for name, model in models.items()}
    first = next(iter(deployments.values()))
    for name, other in deployments.items():
        if (other.slot, other.bench.board.policy.mode) == (first.slot, first.bench.board.policy.mode):
            deployments[name] = replace(other, task=first.task)
    return deployments


def _evaluate_corrected(
    args: Namespace, deployment: "Deployment", report: "Report", stream: TextIO
) -> "Report | None":
    """Write the file that the diagnosis corrects, and evaluate it in the same deployment."""
    from waddler.evaluate import build_report
    from waddler.evaluate.diagnosis import write_corrected_policy

    if report.diagnosis is None or report.diagnosis.remapping is None:
        print(f"{args.write_corrected} was not written: no correctable error was diagnosed.", file=stream)
        return None
    write_corrected_policy(deployment.model, report.diagnosis, args.write_corrected)
    print(f"Wrote {args.write_corrected}.", file=stream)
    corrected = deployment.replace_policy(args.write_corrected, board=None)
    return build_report(corrected, seed=args.seed, quick=True, thorough=args.thorough)


def _write_outputs(writers: Mapping[Path | None, Callable[[], None]], stream: TextIO) -> Iterator[str]:
    """Yield the error of each file that cannot be written. The other file and the results are kept."""
    for path in filter(None, writers):
        try:
            writers[path]()
        except WaddlerError as error:
            print(f"waddler: {error}", file=sys.stderr)
            yield str(error)
        else:
            print(f"Wrote {path}.", file=stream)


def _print_reports(reports: Mapping[str, "Report"], suggest_correction: bool) -> None:
    console = tables.console()
    evaluations = {name: report.evaluation for name, report in reports.items()}
    if any(evaluation.tracking for evaluation in evaluations.values()):
        console.print(tables.build_tracking_table(evaluations), "", sep="\n")
    console.print(tables.build_terminal_spec_table(evaluations), "", sep="\n")
    if margins := {name: report.margins for name, report in reports.items() if report.margins}:
        console.print(tables.build_margin_table(margins), "", sep="\n")
    for name, report in reports.items():
        details = textwrap.indent("\n".join(_list_details(report, suggest_correction)), "  ")
        text = f"{name} {report.evaluation.verdict}.\n{details}"
        console.print(escape_control_characters(text, keep_newlines=True), soft_wrap=True)


def _list_details(report: "Report", suggest_correction: bool) -> Iterator[str]:
    evaluation = report.evaluation
    yield f"Evaluated as {evaluation.slot} on {evaluation.robot}."
    yield from (f"Note: {note}." for note in evaluation.notes)
    for row in evaluation.missed:
        yield f"{'Caution' if row.verdict == 'caution' else 'Missed'}: {row.describe()}."
    if report.margins == ():
        yield "It has no margins: it falls on the nominal robot."
    if report.diagnosis:
        yield report.diagnosis.summary
        if suggest_correction and report.diagnosis.remapping is not None:
            yield "To write the corrected file and run the trials on it, add --write-corrected F.onnx."
    elif report.margins is not None and not evaluation.safe:
        yield "The cause is unknown: none of the known convention errors explains it."
