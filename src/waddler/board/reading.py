"""Bounded readers and parsers for the files that users supply."""

import json
import re
import stat
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from waddler.errors import UsageError

MIB = 2**20
MAX_TOML_CHARACTERS = MIB
MAX_TOML_DEPTH = 12
"""The limit on the parts of a dotted key, and on the nesting of arrays and inline tables."""

# Strings and comments are matched whole, so that the punctuation inside them is skipped. Closing quotes
# are optional and quantifiers possessive, so that matching takes linear time on any input.
_TOML_TOKEN = re.compile(
    r'"""(?:\\.|[^"\\]|"(?!""))*+"{0,5}'
    r"|'''(?:[^']|'(?!''))*+'{0,5}"
    r'|"(?:\\.|[^"\\\n])*+"?'
    r"|'[^'\n]*+'?"
    r"|#[^\n]*+"
    r"|(?P<punctuation>[][{}.,=\n])",
    re.DOTALL,
)


def parse_toml(text: str) -> dict[str, Any]:
    """Parse untrusted TOML, or raise `ValueError`.

    `tomllib` needs memory quadratic in the parts of a key, and recurses on nested values, so both are
    bounded first.
    """
    if len(text) > MAX_TOML_CHARACTERS:
        raise ValueError(f"it has {len(text)} characters, and the limit is {MAX_TOML_CHARACTERS}")
    depth = dot_count = 0
    for token in _TOML_TOKEN.finditer(text):
        if punctuation := token["punctuation"]:
            dot_count = dot_count + 1 if punctuation == "." else 0
            depth += (punctuation in "[{") - (punctuation in "]}")
            if dot_count >= MAX_TOML_DEPTH or depth > MAX_TOML_DEPTH:
                line_number = text.count("\n", 0, token.start()) + 1
                raise ValueError(
                    f"a key or value on line {line_number} is nested more than {MAX_TOML_DEPTH} levels deep"
                )
    return tomllib.loads(text)


def parse_json(text: str | bytes) -> Any:
    """Parse untrusted JSON, or raise `ValueError`."""
    try:
        return json.loads(text)
    except RecursionError:
        raise ValueError("its values are nested too deeply") from None


def read_bytes(path: Path, description: str, limit_mib: int) -> bytes:
    """The content of a regular file. A file larger than `limit_mib` is refused without being read."""
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            kind = "a directory" if stat.S_ISDIR(status.st_mode) else "a device or a pipe"
            raise UsageError(f"{path} is {kind}, not {description}. Give the path of the file itself.")
        if status.st_size > limit_mib * MIB:
            raise UsageError(
                f"{path} is too large: {status.st_size / MIB:.1f} MiB, and the limit for {description} is "
                f"{limit_mib} MiB. Check that it is the right file."
            )
        return path.read_bytes()
    except OSError as error:
        raise UsageError(f"reading {path}: {error.strerror}. Check the path and its permissions.") from error


def read_document(
    path: Path, description: str, limit_mib: int, parse: Callable[[str], Any] = parse_json
) -> Any:
    """Read a UTF-8 text file and parse it with `parse`. Raises `UsageError`."""
    content = read_bytes(path, description, limit_mib)
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise UsageError(f"{path} is not UTF-8 text, as {description} must be. Save it as UTF-8.") from error
    try:
        return parse(text)
    except (ValueError, RecursionError) as error:
        if not text.strip():
            raise UsageError(f"{path} is empty, and so not {description}. Copy or save it again.") from error
        excerpt = _quote_error_location(text, str(error))
        raise UsageError(
            f"{path} does not parse as {description}: {error}{excerpt}. Correct it there."
        ) from error


def _quote_error_location(text: str, error_message: str) -> str:
    """The text around the line and column that `error_message` names, with invisible characters escaped."""
    lines, location = text.split("\n"), re.search(r"line (\d+),? column (\d+)", error_message)
    if not location or int(location[1]) > len(lines):
        return ""
    line, column = lines[int(location[1]) - 1], int(location[2])
    return f", in {line[max(0, column - 30) : column + 30].rstrip()!r}"


def is_number(value: Any) -> bool:
    """Whether a parsed value is a number in the range of float32. Booleans are not numbers."""
    return type(value) in (int, float) and abs(value) < 3.4e38


def is_twist(value: Any) -> bool:
    """Whether a parsed value is a list of three numbers."""
    return isinstance(value, list | tuple) and len(value) == 3 and all(map(is_number, value))


def get_nested(document: Any, dotted_key: str) -> Any:
    """The value at a key such as `robot.model` in nested dictionaries, or None if it is absent."""
    for key in dotted_key.split("."):
        document = document.get(key) if isinstance(document, dict) else None
    return document
