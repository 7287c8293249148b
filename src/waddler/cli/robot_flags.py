"""The flags that choose the simulated robot: `--robot-profile`, `--model` and one per `RobotConfig` field."""

import argparse
from dataclasses import fields, replace
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin, get_type_hints

from waddler.board.reading import parse_toml, read_document
from waddler.configs import Config, RobotConfig
from waddler.configs.document import merge_document
from waddler.errors import UsageError


def add_robot_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group(
        "simulated robot",
        "By default, a Waddler file runs on the robot that it was trained for. The --robot.* flags are the "
        "keys of a config's [robot] table.",
    )
    group.add_argument("--robot-profile", type=Path, metavar="F.toml", help="your robot, as a [robot] table")
    types = get_type_hints(RobotConfig, include_extras=True)
    for name in (field.name for field in fields(RobotConfig)):
        flag = name.replace("_", "-")
        options: dict[str, Any] = {"dest": f"robot.{name}", "default": argparse.SUPPRESS}
        kind = get_args(types[name])[0] if get_origin(types[name]) is Annotated else types[name]
        if name == "model":
            help_text = "another MJCF scene, with joints matched by name"
            group.add_argument("--model", "--robot.model", metavar="F.xml", help=help_text, **options)
        elif kind is bool:
            group.add_argument(f"--robot.{flag}", action="store_true", **options)
            group.add_argument(f"--robot.no-{flag}", action="store_false", **options)
        elif get_origin(kind) is Literal:
            group.add_argument(f"--robot.{flag}", choices=get_args(kind), **options)
        elif get_origin(kind) is tuple:
            item_type = get_args(kind)[0]
            metavar = "TEXT" if item_type is str else "X"
            group.add_argument(f"--robot.{flag}", nargs="+", type=item_type, metavar=metavar, **options)
        else:
            group.add_argument(
                f"--robot.{flag}", type=kind, metavar="TEXT" if kind is str else "X", **options
            )


def read_robot_profile(path: Path) -> RobotConfig:
    """The `[robot]` table of a TOML file. A relative `model` path is relative to that file."""
    table = read_document(path, "a robot profile", 1, parse_toml).get("robot")
    if not isinstance(table, dict):
        raise UsageError(f"{path} has no [robot] table. Put the robot's keys under a line [robot].")
    try:
        robot = _validate_fields(table)
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from None
    return replace(robot, model=str(path.absolute().parent / robot.model)) if robot.model else robot


def read_robot_flags(args: argparse.Namespace) -> RobotConfig | dict[str, Any]:
    """The `robot` argument of `Deployment.resolve`: with a profile the whole robot, else the given fields."""
    given = {
        key.removeprefix("robot."): value for key, value in vars(args).items() if key.startswith("robot.")
    }
    validated = _validate_fields(given)
    overrides = {name: getattr(validated, name) for name in given}
    return replace(read_robot_profile(args.robot_profile), **overrides) if args.robot_profile else overrides


def apply_robot_flags(args: argparse.Namespace, base: RobotConfig) -> RobotConfig:
    """The profile, or else `base`, with the `--robot.*` flags applied."""
    robot = read_robot_flags(args)
    return robot if isinstance(robot, RobotConfig) else replace(base, **robot)


def _validate_fields(values: dict[str, Any]) -> RobotConfig:
    return merge_document(Config(), {"robot": values}).robot
