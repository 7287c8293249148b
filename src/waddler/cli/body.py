"""Serve a simulated robot: over RemoteIo, behind robotd's JSON-RPC, or as servos on a pseudo-terminal."""

import contextlib
import time
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path

from waddler.board.modes import switch_mode
from waddler.board.robotd import MODES, RobotdConfig, read_robotd_config
from waddler.cli.parser import Parser, add_slots_flag, parse_slots
from waddler.cli.robot_flags import add_robot_flags, apply_robot_flags
from waddler.configs import RobotConfig
from waddler.robot.connect import require_simulation
from waddler.robot.daemon import Daemon
from waddler.robot.emulation.body_server import DEFAULT_PORT, LOOPBACK, serve_body
from waddler.robot.emulation.servo_bus import ServoEmulator
from waddler.robot.rpc import serve_robotd
from waddler.robot.sets import bank_for
from waddler.robot.settings import find_pickup_model
from waddler.robot.signals import capture_stop_signals


def parse(argv: Sequence[str]) -> Namespace:
    parser = Parser("body", __doc__)
    add = parser.add_argument
    add_protocol = parser.add_mutually_exclusive_group().add_argument
    add_protocol(
        "--port", type=int, default=DEFAULT_PORT, metavar="P", help="for RemoteIo (7801; 0 picks one)"
    )
    add_protocol("--robotd", type=Path, metavar="SOCKET", help="act as robotd, running the shipped policies")
    add_protocol("--bus", action="store_true", help="act as the servo bus, on a pseudo-terminal")
    add("--host", default=LOOPBACK, help="RemoteIo's address. Anyone who can reach it can move the robot")
    add("--lockstep", action="store_true", help="simulate one tick per write, not in real time")
    add("--robotd-config", metavar="F", help="with --robotd: a robotd.toml in place of the defaults")
    add("--mode", choices=MODES, help="roller puts the robot on skates (default: the config's, or walk)")
    add("--set", type=Path, metavar="DIR", help="with --robotd: a published set in place of the shipped one")
    add("--pickup-model", type=Path, metavar="F", help="with --robotd: robotd's pick-up classifier")
    add("--support-homing", action="store_true", help="with --robotd: hold the robot upright during homing")
    add_slots_flag(parser, "with --robotd")
    add_robot_flags(parser)
    args = parser.parse_args(argv)
    if not args.robotd and any(
        (args.slots, args.set, args.robotd_config, args.pickup_model, args.support_homing)
    ):
        parser.error("--with, --set, --robotd-config, --pickup-model and --support-homing need --robotd")
    if (args.robotd and args.lockstep) or ((args.robotd or args.bus) and args.host != LOOPBACK):
        parser.error("--host is only for RemoteIo, and --lockstep only for RemoteIo or --bus")
    return args


def main(argv: Sequence[str]) -> int:
    args = parse(argv)
    config = read_robotd_config(args.robotd_config) if args.robotd_config else RobotdConfig()
    config = switch_mode(config, args.mode or config.policy.mode)
    bank = args.robotd and bank_for(config, parse_slots(args.slots), args.set)
    robot_config = apply_robot_flags(args, RobotConfig())

    with require_simulation("a simulated robot"):
        from waddler.robot.duck import SimDuck

    body = SimDuck(robot_config, powered=bool(bank), skates=config.policy.on_skates)
    with capture_stop_signals() as signals, contextlib.ExitStack() as stack:
        if bank:
            daemon = Daemon(
                bank, body, driving=True, pickup_model=args.pickup_model or find_pickup_model(config)
            )
            if args.support_homing:
                daemon.listeners.append(body.spot)
            stack.enter_context(daemon.running())
            target = f"robotd:{stack.enter_context(serve_robotd(daemon, args.robotd)).address}"
        else:
            if not args.lockstep:
                stack.enter_context(body.free_running())
            if args.bus:
                target = f"bus:{stack.enter_context(ServoEmulator(body)).device}"
            else:
                server = stack.enter_context(serve_body(body, args.port, args.host))
                target = "body:{}:{}".format(*server.address)
        print(f"A simulated robot is running, until Ctrl-C. Reach it with --to {target}", flush=True)
        while not signals:
            time.sleep(0.1)
    return 0
