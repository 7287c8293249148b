"""Check a policy, copy it to the robot, load it and watch it stand. On failure the old one is restored."""

import json
import sys
from argparse import Namespace
from collections.abc import Iterator, Sequence

from waddler.board.robotd import read_robotd_config
from waddler.cli.parser import Parser
from waddler.cli.robot_flags import add_robot_flags, read_robot_flags
from waddler.errors import UsageError, WaddlerError, escape_control_characters
from waddler.policies import find_policy
from waddler.robot.connect import connect_robotd
from waddler.robot.flash import Flasher
from waddler.robot.flashing.planner import Plan
from waddler.robot.flashing.preconditions import LoadMethod
from waddler.robot.links.json_lines import sanitize_text
from waddler.robot.target import parse_target

_MOTION_NOTICES = {
    LoadMethod.IDLE: "No policy is balancing the robot, so it is loaded as it is.",
    LoadMethod.IN_PLACE: "The robot keeps its posture during this load.",
    LoadMethod.SEATED: "The robot WILL MOVE: it sits for the load, then stands up. Keep clear.",
    LoadMethod.SUPPORTED: (
        "The robot WILL MOVE, and cannot sit. Hold it upright: nothing balances it while robotd ramps it to "
        "HOME for 2 s."
    ),
}


def parse(argv: Sequence[str]) -> Namespace:
    parser = Parser("flash", __doc__)
    add = parser.add_argument
    add("policy", nargs="?", metavar="POLICY", help="an ONNX file, a run directory or a shipped policy")
    add("--to", required=True, metavar="TARGET", help="ssh:USER@HOST[:SOCKET] or robotd:SOCKET")
    add("--undo", action="store_true", help="restore the policy from before the last flash")
    add("--yes", action="store_true", help="do not ask for confirmation")
    add("--dry-run", action="store_true", help="check and show the plan, but change nothing")
    destination = parser.add_mutually_exclusive_group()
    destination.add_argument(
        "--slot", metavar="S", help="the slot to fill (default: by the manifest, else walk)"
    )
    destination.add_argument("--skill", metavar="NAME", help="add it as a skill")
    add("--hold", type=float, metavar="S", help="the skill's duration in seconds (default: the manifest's)")
    add("--task", metavar="T", help="the task whose trials to run (default: by the slot and the manifest)")
    add("--no-trials", action="store_true", help="skip the trials, for an install without the simulator")
    add(
        "--skates-only",
        action="store_true",
        help="confirm that the robot stays in roller mode until --undo; a skating policy needs this",
    )
    add("--folder", metavar="DIR", help="the directory on the robot (default: /var/lib/robot/waddler)")
    add("--robotd-config", metavar="F", help="a robotd.toml for the trials, in place of the robot's own")
    add("--json", action="store_true", help="print one JSON object")
    add_robot_flags(parser)
    args = parser.parse_args(argv)
    has_destination = any(value is not None for value in (args.slot, args.skill, args.hold, args.task))
    if args.undo == (args.policy is not None) or (args.undo and has_destination):
        parser.error("give either a POLICY, or --undo alone")
    if args.task and args.no_trials:
        parser.error("--task selects the trials, which --no-trials skips")
    args.to = parse_target(args.to)
    return args


def main(argv: Sequence[str]) -> int:
    args = parse(argv)
    file = args.policy and find_policy(args.policy)
    config = read_robotd_config(args.robotd_config) if args.robotd_config else None
    robot_config = read_robot_flags(args)
    if not (args.yes or args.dry_run or sys.stdin.isatty()):
        raise UsageError(
            "loading moves the robot, and there is no terminal to ask on. Add --yes or --dry-run."
        )

    with connect_robotd(args.to) as connection:
        flasher = Flasher(connection, args.folder, _print_step)
        if args.undo:
            plan = flasher.plan_undo()
        else:
            plan = flasher.plan(
                file,
                slot=args.slot,
                skill=args.skill,
                hold=args.hold,
                task=args.task,
                trials=not args.no_trials,
                config=config,
                robot_config=robot_config,
                skates_only=args.skates_only,
            )
        text = escape_control_characters("\n".join(_format_plan(plan)))
        print(text, file=sys.stderr if args.json else sys.stdout, flush=True)
        changed = not (args.dry_run or plan.changes_nothing)
        if changed and not args.yes:
            print("Go ahead? [y/N] ", end="", file=sys.stderr, flush=True)
            if sys.stdin.readline().strip().lower() not in ("y", "yes"):
                raise WaddlerError("canceled; nothing was changed.")
        reason = "this was a dry run" if args.dry_run else "the robot already has it"
        result = flasher.apply(plan) if changed else f"nothing was changed, as {reason}"
    if args.json:
        print(json.dumps({"ok": True, "changed": changed, "result": result} | plan.as_json()))
    else:
        print(f"Done: {sanitize_text(result)}.")
    return 0


def _print_step(step: str) -> None:
    print(f"{sanitize_text(step)} ...", file=sys.stderr)


def _format_plan(plan: Plan) -> Iterator[str]:
    if plan.candidate:
        yield f"copy    {plan.candidate.file}"
    yield f"{'slot' if plan.new.skill is None else 'skill':7} {sanitize_text(plan.new.name)}"
    yield f"now     {sanitize_text(plan.running_path or 'empty')}"
    default = "the robot's default"
    yield f"after   {sanitize_text(plan.new.path or default)}"
    if plan.candidate:
        yield from (f"        {line}" for line in plan.candidate.gate.comparison_lines)
    yield from (f"note    {note}" for note in plan.notes)
    yield from (f"LOST    {loss}" for loss in plan.losses)
    if not plan.changes_nothing:
        yield _MOTION_NOTICES[plan.method]
