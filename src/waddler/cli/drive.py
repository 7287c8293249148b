"""Drive a robot from the keyboard, a gamepad or flags."""

import contextlib
import json
import shutil
import sys
import time
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path

from waddler.board.modes import get_simulation_config
from waddler.board.reading import get_nested
from waddler.board.robotd import read_robotd_config
from waddler.cli.parser import Parser, add_slots_flag, parse_slots
from waddler.cli.robot_flags import add_robot_flags, read_robot_flags
from waddler.deploy_check import Model, PolicyBank, validate
from waddler.errors import UsageError, escape_control_characters
from waddler.policies import find_policy
from waddler.robot import gate
from waddler.robot.client import Refused
from waddler.robot.connect import Connection, connect_robotd, require_simulation, run_local_loop
from waddler.robot.drive import Drive, DriveResult
from waddler.robot.health import MAX_TEMP_C
from waddler.robot.links.json_lines import Json, sanitize_text
from waddler.robot.links.ssh import Shell
from waddler.robot.session import SessionWriter
from waddler.robot.sets import bank_for
from waddler.robot.settings import CONFIG_FILES, RobotSettings, find_pickup_model, read_settings
from waddler.robot.state import State, get_number
from waddler.robot.stick import ROLLER_FULL_SCALE, CommandSource, Gamepad, Keyboard, Steady
from waddler.robot.target import TARGET_FORMS, parse_target


def parse(argv: Sequence[str]) -> Namespace:
    parser = Parser("drive", __doc__)
    add = parser.add_argument
    add(
        "policy", nargs="?", metavar="POLICY", help="the gait (default: the robot's own, or the shipped walk)"
    )
    add("--to", required=True, metavar="TARGET", help=TARGET_FORMS)
    source = parser.add_mutually_exclusive_group()
    source.add_argument(
        "--twist", type=float, nargs=3, metavar=("VX", "VY", "VYAW"), help="m/s, m/s and rad/s"
    )
    source.add_argument("--gamepad", action="store_true", help="steer with a gamepad on this computer")
    add("--seconds", type=float, metavar="S", help="the duration of --twist")
    add("--record", type=Path, metavar="F", help="save the session for `waddler eval --log`")
    add("--max-temp", type=float, default=MAX_TEMP_C, metavar="C", help="stop at this servo temperature (65)")
    add("--robotd-config", metavar="F", help="a robotd.toml to use in place of the robot's own")
    add(
        "--no-trials",
        action="store_true",
        help="with bus: or body:, only check the files before running them",
    )
    add_slots_flag(parser, "without robotd")
    add("--json", action="store_true", help="print one JSON object")
    add_robot_flags(parser)
    args = parser.parse_args(argv)
    if (args.twist is None) != (args.seconds is None):
        parser.error("--twist and --seconds go together")
    if not 0 < args.max_temp <= 70:
        parser.error("--max-temp must be above 0 and at most 70, where the servos shut down")
    args.to = parse_target(args.to)
    args.slots = parse_slots(args.slots)
    if args.slots and args.to.has_robotd:
        raise UsageError("robotd runs its own files, so --with does not apply. Use `waddler flash`.")
    return args


def main(argv: Sequence[str]) -> int:
    args = parse(argv)
    model = None if args.policy is None else validate(find_policy(args.policy))
    if args.robotd_config:
        read_robotd_config(args.robotd_config)  # Reports an unreadable file, which `read_settings` skips.
    if args.to.has_robotd and read_robot_flags(args):
        raise UsageError("nothing is simulated with robotd, so --robot-profile and --robot.* do not apply.")

    with contextlib.ExitStack() as stack:
        source: CommandSource
        if args.twist:
            source = Steady(args.twist, args.seconds)
        else:
            source = Gamepad() if args.gamepad else stack.enter_context(Keyboard(0).capture_terminal())
        recorder = args.record and stack.enter_context(contextlib.closing(SessionWriter(args.record)))
        connection = stack.enter_context(
            connect_robotd(args.to) if args.to.has_robotd else _prepare_local_loop(args, model)
        )
        status_line = _StatusLine()

        def on_state(state: State, health: Json) -> None:
            status_line.show(state, health)
            if recorder:
                recorder.add(state, health)

        unattended = not args.to.has_robotd
        drive = Drive(connection.robot, source, unattended, args.max_temp, on_state, status_line.warn)
        if model or recorder:
            path, sha256 = _identify_loaded_gait(connection)
            if model and sha256 is None:
                drive.warn(
                    f"cannot tell whether the robot runs {model.path}: its gait, {path}, cannot be read"
                )
            elif model and sha256 != model.sha256:
                drive.warn(f"the robot runs {path}, not {model.path}. `waddler flash` loads it")
            if recorder:
                recorder.begin(sha256, _read_settings(args, connection.shell, drive.mode).config)
        if isinstance(source, Keyboard | Gamepad):
            if drive.mode == "roller":
                source.full_scale = ROLLER_FULL_SCALE
            keys = "  ".join(f"{key}: {sanitize_text(name)}" for key, name in enumerate(drive.skills[:9], 1))
            print(f"{source.HELP}\n{keys}".strip(), file=sys.stderr)
        result = drive.run()
    status_line.clear()
    _print_result(result, args.json)
    return 128 + result.signal if result.signal else int(result.fault_kind is not None)


def _read_settings(args: Namespace, shell: Shell, mode: str | None = None) -> RobotSettings:
    if args.robotd_config:
        return read_settings(Shell(), [args.robotd_config], mode)
    return read_settings(shell, () if args.to.kind in ("sim", "body") else CONFIG_FILES, mode)


def _prepare_local_loop(
    args: Namespace, model: Model | None
) -> contextlib.AbstractContextManager[Connection]:
    """Except on `sim`, each file that the user chose must pass the same gate as in `flash`."""
    settings = _read_settings(args, Shell())
    simulated = args.to.kind == "sim"
    config = (
        get_simulation_config(model.path)
        if model and simulated and not args.robotd_config
        else settings.config
    )
    chosen = ({"walk": args.policy} if args.policy else {}) | args.slots
    bank = bank_for(config, {"walk": "rollers" if config.policy.on_skates else "walk"} | chosen)
    pickup_model = find_pickup_model(config)
    robot_config = None
    if simulated:
        with require_simulation("--to sim"):
            from waddler.robot.duck import resolve_simulated_robot

        gait = bank.networks["walk"].model.path
        robot_config, description = resolve_simulated_robot(gait, read_robot_flags(args))
        _print_note(f"simulating {description}")
    else:
        for slot in chosen:
            _run_gate(args, bank, slot, pickup_model)
    return run_local_loop(args.to, bank, settings, robot_config, pickup_model)


def _run_gate(args: Namespace, bank: PolicyBank, slot: str, pickup_model: Path | None) -> None:
    files = {name: network.model.path for name, network in bank.networks.items()}
    result = gate.run_gate(
        files.pop(slot),
        slot=slot,
        board=bank.config,
        installed=files,
        robot=read_robot_flags(args),
        pickup_model=pickup_model,
        trials=not args.no_trials,
        safety_only=True,
        log=lambda step: print(f"{sanitize_text(step)} ...", file=sys.stderr),
    )
    for note in (*result.notes, *result.cautions, result.verdict):
        _print_note(note)


def _print_note(note: str) -> None:
    print(f"note: {escape_control_characters(note)}", file=sys.stderr)


def _identify_loaded_gait(connection: Connection) -> tuple[str, str | None]:
    """The path in the robot's walk slot, and that file's SHA-256 if it can be read."""
    try:
        path = connection.robot.get_slots().get("walk", {}).get("path")
    except Refused:  # Before API 18.
        path = None
    if not isinstance(path, str):
        return "an unknown file", None
    return sanitize_text(path), connection.shell.compute_sha256(path)


def _print_result(result: DriveResult, as_json: bool) -> None:
    if as_json:
        print(json.dumps(result.as_json()))
    if result.fault:
        print(f"waddler: {result.fault}. The robot is {result.ending}.", file=sys.stderr)
    elif not as_json:
        covered = "" if result.distance is None else f" and covered {result.distance:.2f} m"
        print(f"Drove for {result.seconds:.1f} s{covered}. The robot is {result.ending}.")


class _StatusLine:
    """Redrawn five times a second on a terminal. Otherwise one line is printed each second."""

    def __init__(self) -> None:
        self._is_terminal = sys.stderr.isatty()
        self._next_update_time = 0.0

    def show(self, state: State, health: Json) -> None:
        if time.monotonic() < self._next_update_time:
            return
        self._next_update_time = time.monotonic() + (0.2 if self._is_terminal else 1.0)
        volts = get_number(health, "battery.volts")
        temperature = get_number(health, "motors.max_c")
        hottest = sanitize_text(get_nested(health, "motors.hottest"))
        text = "{:8} {:+.2f} {:+.2f} m/s {:+.2f} rad/s".format(state.label, *state.applied)
        text += f" | {volts:.1f} V {get_number(health, 'battery.percent') or 0:.0f}%" if volts else " | ? V"
        text += f" | {temperature:.0f} °C {hottest}" if temperature else " | ? °C"
        self.clear()
        width = max(20, shutil.get_terminal_size().columns - 1)
        print(text[:width], end="" if self._is_terminal else "\n", file=sys.stderr, flush=True)

    def warn(self, message: str) -> None:
        self.clear()
        print(f"warning: {escape_control_characters(message)}.", file=sys.stderr)

    def clear(self) -> None:
        if self._is_terminal:
            print("\r\x1b[K", end="", file=sys.stderr)
