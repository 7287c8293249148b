"""Drive a simulated robot in the browser, behind the board's controller. A run is followed as it trains."""

import contextlib
import difflib
import math
import sys
import time
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from waddler.board.robotd import MODES, read_robotd_config
from waddler.cli.parser import Parser, add_slots_flag, parse_slots
from waddler.cli.robot_flags import add_robot_flags, read_robot_flags
from waddler.errors import escape_control_characters
from waddler.policies import CONFIG_FILE, POLICY_FILE, find_policy, shipped

if TYPE_CHECKING:
    from waddler.robot.viewer import Playground
    from waddler.robot.viewer.policy_set import LoadedPolicy

RUN_START_TIMEOUT_S = 20.0
"""How long a trainer that was started at the same time may take to create its run directory."""
POLL_INTERVAL_S = 0.2


def parse(argv: Sequence[str]) -> Namespace:
    parser = Parser("play", __doc__)
    add = parser.add_argument
    add("policy", nargs="?", metavar="POLICY", help="a file, a run directory or a shipped policy")
    add("--compare", metavar="POLICY", help="a second robot with this policy, under the same commands")
    add_slots_flag(parser, "beside the shipped set")
    add("--mode", choices=MODES, help="roller puts the robot on skates (default: from the manifest)")
    add("--robotd-config", metavar="F", help="a robotd.toml to use in place of the board's defaults")
    add("--port", type=int, default=0, metavar="P", help="default: the first free one from 8080")
    add("--public", action="store_true", help="listen on every interface, with no password; for containers")
    add("--no-browser", action="store_true", help="only print the address")
    add("--seconds", type=float, default=math.inf, metavar="S", help="end after this long (default: Ctrl-C)")
    add_robot_flags(parser)
    args = parser.parse_args(argv)
    if not 0 <= args.port <= 65535:
        parser.error(f"--port is {args.port}, expected 0 to 65535")
    if not args.seconds > 0:
        parser.error(f"--seconds is {args.seconds:g}, expected more than 0")
    return args


def main(argv: Sequence[str]) -> int:
    args = parse(argv)
    config = read_robotd_config(args.robotd_config) if args.robotd_config else None
    robot = read_robot_flags(args)
    others = parse_slots(args.slots)
    for name in filter(None, (args.policy, args.compare)):
        _wait_for_first_policy(name, args.seconds)
        find_policy(name)  # Fails before the slow imports.

    from waddler.robot.connect import require_simulation

    with require_simulation("play"):
        from waddler.robot.viewer import Playground, play

    playground = Playground(args.policy, others, config, robot, mode=args.mode, compare=args.compare)

    def on_ready(address: str) -> None:
        _print(f"The duck is at {address} until Ctrl-C.")
        if args.public:
            _print("Anyone who can reach this port can steer it and see file names.")
        policy_set = playground.robots[0].policy_set
        _print(f"Simulating {policy_set.deployment.robot_description}.")
        if args.policy and policy_set.primary.slot in others:
            _print(f"{args.policy} is not loaded: --with replaces it in the {policy_set.primary.slot} slot.")
        for policy in _list_policies(playground):
            if policy.verdict.safe is False:
                _print_verdict(policy)

    known_hashes = {policy.model.sha256 for policy in _list_policies(playground)}

    def on_change() -> None:
        policies = _list_policies(playground)
        for policy in policies:
            if policy.model.sha256 not in known_hashes:
                _print(f"New policy in {policy.name}: {policy.summary}.")
        known_hashes.clear()
        known_hashes.update(policy.model.sha256 for policy in policies)

    with contextlib.suppress(KeyboardInterrupt):
        play(
            playground,
            args.port,
            public=args.public,
            open_browser=sys.stdout.isatty() and not args.no_browser,
            seconds=args.seconds,
            on_ready=on_ready,
            on_change=on_change,
            on_verdict=_print_verdict,
            get_run_states=lambda: get_run_states(playground),
        )
    return 0


def get_run_states(playground: "Playground") -> dict[str, str]:
    """Return, for each loaded policy that is in a run directory, whether that run is training."""
    from waddler.train.run_directory import is_run_active

    return {
        policy.name: "still training" if is_run_active(policy.model.path.parent) else "not training"
        for policy in _list_policies(playground)
        if (policy.model.path.parent / "checkpoints").is_dir()
    }


def _list_policies(playground: "Playground") -> list["LoadedPolicy"]:
    return [policy for robot in playground.robots for policy in robot.policy_set.policies.values()]


def _print(message: str) -> None:
    print(escape_control_characters(message), flush=True)


def _print_verdict(policy: "LoadedPolicy") -> None:
    _print(f"{policy.name}: {policy.verdict.text}.")


def _wait_for_first_policy(name: str, timeout_s: float) -> None:
    """Wait briefly for a run directory to appear, then for the policy that its first evaluation writes."""
    run_directory = Path(name)
    start = time.monotonic()

    def is_run() -> bool:
        return (run_directory / CONFIG_FILE).is_file()

    def is_waiting(limit_s: float) -> bool:
        return time.monotonic() - start < limit_s and not (run_directory / POLICY_FILE).exists()

    if _could_become_run(name) and not is_run():
        limit_s = min(timeout_s, RUN_START_TIMEOUT_S)
        _print(f"Waiting up to {limit_s:g} s for a run to start in {name}. Ctrl-C cancels.")
        while is_waiting(limit_s) and not is_run():
            time.sleep(POLL_INTERVAL_S)
    if is_run() and is_waiting(timeout_s):
        _print(f"Waiting for the run to write {run_directory / POLICY_FILE}. Ctrl-C cancels.")
        while is_waiting(timeout_s) and is_run():
            time.sleep(POLL_INTERVAL_S)


def _could_become_run(name: str) -> bool:
    """False for a file, a directory with other content, and a shipped policy's name, even mistyped."""
    path = Path(name)
    if path.exists():
        return path.is_dir() and all(child.name == "checkpoints" for child in path.iterdir())
    return path.suffix.lower() != ".onnx" and not difflib.get_close_matches(name, shipped(), cutoff=0.75)
