"""Say whether the board will load an ONNX file, run it in real time, and get valid actions from it."""

import json
import textwrap
from argparse import Namespace
from collections.abc import Iterator, Sequence

from waddler.board.robotd import read_robotd_config
from waddler.cli.parser import Parser
from waddler.deploy_check.rehearsal import DEFAULT_STEPS, Trace, read_trace
from waddler.deploy_check.verdict import DEFAULT_SECONDS, CheckReport, check
from waddler.errors import escape_control_characters


def parse(argv: Sequence[str]) -> Namespace:
    parser = Parser("check", __doc__)
    add = parser.add_argument
    add("policy", metavar="POLICY", help="an ONNX file, a run directory or the name of a shipped policy")
    add("--json", action="store_true", help="print one JSON object")
    add("--seconds", type=float, default=DEFAULT_SECONDS, metavar="S", help="of real-time loop (default 2)")
    add("--robotd-config", metavar="F", help="a robotd.toml to use in place of the board's defaults")
    add("--write-trace", metavar="F", help="save the loop's observations as a rehearsal trace")
    replay = parser.add_mutually_exclusive_group().add_argument
    replay("--trace", metavar="F", help="replay a rehearsal trace; --json then holds every action")
    replay(
        "--rehearse", action="store_true", help=f"replay the board's default {DEFAULT_STEPS} steps at rest"
    )
    return parser.parse_args(argv)


def main(argv: Sequence[str]) -> int:
    args = parse(argv)
    config = None if args.robotd_config is None else read_robotd_config(args.robotd_config)
    trace: Trace | None = [None] * DEFAULT_STEPS if args.rehearse else None
    if args.trace is not None:
        trace = read_trace(args.trace)
    report = check(args.policy, args.seconds, config, replay=trace, record=args.write_trace)
    if args.json:
        print(json.dumps(report.as_json()))
    else:
        print(escape_control_characters("\n".join(_format_report(report))))
    return 0 if report.ok else 1


def _format_report(report: CheckReport) -> Iterator[str]:
    yield f"policy     {report.policy}"
    library = report.robotd_runtime
    robotd = f"; robotd's {library['library']} is {library['version']}" if library else ""
    yield f"runtime    ONNX Runtime {report.runtime}{robotd}"
    if model := report.model:
        yield (
            f"model      {model['kind']}, {model['obs_len']} -> {model['action_len']}, "
            f"{model['bytes']:,} bytes, IR {model['ir_version']}, "
            f"opset {model['opsets'].get('ai.onnx')}, SHA-256 {model['sha256'][:12]}"
        )
    if report.inference_cpu_ms is not None:
        yield f"cost       {report.inference_cpu_ms:.3f} ms of CPU per inference"
    if loop := report.loop:
        yield f"loop       {loop.ticks} ticks at {loop.achieved_hz:.1f} Hz, {loop.missed} missed"
        yield f"inference  {_format_latency(loop.inference_ms)}"
        yield f"tick       {_format_latency(loop.tick_ms)}"
    if replay := report.rehearsal:
        late = f"{replay['over_20_ms']} over 20 ms"
        yield f"rehearsal  {replay['steps']} steps, {late}; {_format_latency(replay['latency_ms'])}"
    for finding in report.findings:
        messages = [finding.board_message, finding.message]
        first, *rest = filter(
            None, [*(messages if finding.source == "board" else messages[::-1]), finding.cause]
        )
        yield f"\n{finding.level.upper()} [{finding.source}] {first}"
        yield textwrap.indent("\n".join(rest), "  ")
    if report.ok:
        yield "\nPASSED: the board would load and run it. `waddler eval` tests its behavior."
    elif report.board_loads:
        yield "\nFAILED: it passes the board's load checks, but do not flash it."
    else:
        yield "\nFAILED: the board would refuse it."


def _format_latency(milliseconds: dict[str, float] | None) -> str:
    return (
        "  ".join(f"{name} {value:.3f}" for name, value in milliseconds.items()) + " ms"
        if milliseconds
        else "-"
    )
