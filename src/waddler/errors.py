"""Errors that a user can cause. The command line prints them as one message, with no traceback."""

import difflib
import re
from collections.abc import Iterable

# C0 and C1 controls other than tab, line separators, bidirectional overrides, and the surrogates that
# stand for the bytes of a path that is not UTF-8.
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def escape_control_characters(text: object, keep_newlines: bool = True) -> str:
    """`text` with each character that a terminal would interpret replaced by its Python escape sequence."""

    def escape(match: re.Match[str]) -> str:
        return "\n" if keep_newlines and match[0] == "\n" else match[0].encode("unicode_escape").decode()

    return _CONTROL_CHARACTERS.sub(escape, str(text))


class WaddlerError(Exception):
    """The policy, the run or the robot failed. The message is safe to print to a terminal."""

    exit_status = 1

    def __str__(self) -> str:
        return escape_control_characters(super().__str__())


class UsageError(WaddlerError):
    """Wrong usage or unreadable input."""

    exit_status = 2


def make_unknown_name_error(kind: str, name: str, choices: Iterable[str]) -> UsageError:
    """The error for a `name` that is not among `choices`. It lists them and suggests the closest."""
    valid_names = list(choices)
    matches = difflib.get_close_matches(name, valid_names, n=1)
    suggestion = f" Did you mean {matches[0]!r}?" if matches else ""
    return UsageError(f"unknown {kind} {name!r}.{suggestion} Choose from: {', '.join(valid_names)}")
