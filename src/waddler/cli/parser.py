"""Argument parsing shared by the subcommands."""

import argparse
import difflib
from collections.abc import Sequence
from typing import NoReturn

from waddler.errors import UsageError


class Parser(argparse.ArgumentParser):
    """Raises `UsageError`, so that a bad flag is reported like any other bad input, `--json` included."""

    def __init__(self, command: str, description: str | None, add_help: bool = True) -> None:
        super().__init__(
            prog=f"waddler {command}", description=description, allow_abbrev=False, add_help=add_help
        )

    def error(self, message: str) -> NoReturn:
        if message.startswith("unrecognized arguments: "):
            flags = [flag for action in self._actions for flag in action.option_strings]
            mistyped = message.split()[2].partition("=")[0]
            message += "".join(
                f". Did you mean {flag}?" for flag in difflib.get_close_matches(mistyped, flags, n=1)
            )
        raise UsageError(f"{message}\n{self.format_usage().strip()}")


def add_slots_flag(parser: Parser, when: str) -> None:
    text = f"{when}: fill another slot, such as sitstand=sit.onnx"
    parser.add_argument("--with", dest="slots", action="append", default=[], metavar="SLOT=POLICY", help=text)


def parse_slots(pairs: Sequence[str]) -> dict[str, str]:
    if invalid_pairs := [pair for pair in pairs if not all(pair.partition("="))]:
        raise UsageError(f"--with is {invalid_pairs[0]!r}, expected SLOT=POLICY")
    return dict(pair.split("=", 1) for pair in pairs)
