"""The `waddler` command. Each subcommand is a module with `main(argv) -> int`, imported only when used.

Those with options also have `parse(argv)`, which validates the arguments and runs nothing.
"""

import importlib
import io
import json
import os
import signal
import sys
from collections.abc import Sequence

from waddler import __version__
from waddler.errors import UsageError, WaddlerError, make_unknown_name_error

COMMANDS = {
    "train": "train a policy until it meets its spec",
    "export": "write a run's checkpoint as one ONNX file",
    "check": "say whether the board will load an ONNX file and run it in real time",
    "eval": "run a policy through its task's trials in simulation",
    "play": "drive a simulated robot in the browser, or watch a run improve",
    "drive": "drive a robot from the keyboard, a gamepad or flags",
    "flash": "check a policy, copy it to the robot and load it",
    "body": "serve a simulated robot, over RemoteIo or as robotd",
    "publish": "make a Hub bundle, and upload it if asked",
    "tasks": "list the tasks and the shipped policies",
}
POSIX_ONLY = ("drive", "flash", "body")
"""They need Unix sockets, signals and terminals."""
INTERRUPTED = 130


def main(argv: Sequence[str] | None = None) -> int:
    """Exit status: 0 passed, 1 the policy or robot failed, 2 wrong usage or unreadable input."""
    name, *rest = (sys.argv[1:] if argv is None else argv) or ["--help"]
    if name in ("-h", "--help"):
        print("usage: waddler COMMAND [--help] ...\n")
        print("\n".join(f"  {command:8} {summary}" for command, summary in COMMANDS.items()))
        return 0
    if name == "--version":
        print(f"waddler {__version__}")
        return 0
    if isinstance(sys.stdout, io.TextIOWrapper):  # A pipe's encoding may not cover units or file names.
        sys.stdout.reconfigure(errors="replace")
    try:
        if name not in COMMANDS:
            raise make_unknown_name_error("command", name, COMMANDS)
        if name in POSIX_ONLY and not hasattr(signal, "SIGHUP"):
            raise UsageError(f"{name} needs Linux or macOS. On Windows, run it under WSL.")
        status: int = importlib.import_module(f"waddler.cli.{name}").main(rest)
    except WaddlerError as error:
        return _report_error(error, "--json" in rest)
    except BrokenPipeError:  # as in `waddler ... | head`; the last flush must not fail too
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except OSError as error:  # A path that is too long, a full disk, a missing permission.
        if error.filename is None:
            raise
        message = (
            f"{error.filename}: {error.strerror}. Check the path, its permissions and the free disk space."
        )
        return _report_error(UsageError(message), "--json" in rest)
    except KeyboardInterrupt:
        print("waddler: interrupted", file=sys.stderr)
        return INTERRUPTED
    return status


def _report_error(error: WaddlerError, as_json: bool) -> int:
    if as_json:
        print(json.dumps({"ok": False, "error": str(error)}))
    print(f"waddler: {error}", file=sys.stderr)
    return error.exit_status
