"""Writing files without losing data."""

import os
from pathlib import Path

from waddler.errors import UsageError, WaddlerError

PARTIAL_FILE_PATTERN = ".*.partial"
LOCK_FILE = Path("checkpoints", ".lock")
LAUNCH_FILE = Path("checkpoints", ".launch")
"""Both are relative to a run directory, and are created before its `config.toml`."""


def write_atomically(path: Path, content: bytes, backup: Path | None = None) -> None:
    """A crash leaves the old file or the new one, never a mixture. The old file is moved to `backup`."""
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        if backup and path.exists():
            path.replace(backup)
        partial.replace(path)
    except OSError as error:
        raise WaddlerError(
            f"cannot write {path}: {error.strerror}. Check that its directory exists, is writable and has "
            "free space."
        ) from error
    finally:
        if partial.exists():
            partial.unlink()


def check_output(flag: str, path: Path, suffixes: tuple[str, ...]) -> None:
    """Reject an output path before the work that would produce the file."""
    if path.suffix.lower() not in suffixes or not path.parent.is_dir() or path.is_dir():
        raise UsageError(
            f"{flag} is {path}, expected a file in an existing directory, ending in {' or '.join(suffixes)}"
        )
    if not os.access(path.parent, os.W_OK):
        raise UsageError(f"{flag} is {path}, in a directory that is not writable. Choose another.")


def remove_partial_files(directory: Path) -> None:
    """Remove the temporary files of `write_atomically` calls that were killed."""
    for partial in directory.glob(PARTIAL_FILE_PATTERN):
        partial.unlink(missing_ok=True)


def make_directory(directory: Path) -> None:
    try:
        directory.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(
            f"cannot create the directory {directory}: {error.strerror}. Choose another."
        ) from error


def check_unused(directory: Path) -> None:
    """Reject a path that holds anything except the remains of a run killed before it saved its config."""
    if directory.exists() and (not directory.is_dir() or any(map(_is_data, directory.rglob("*")))):
        raise UsageError(f"{directory} already exists, and a run never overwrites one. Choose another --out.")


def _is_data(path: Path) -> bool:
    temporary_patterns = (PARTIAL_FILE_PATTERN, str(LOCK_FILE), str(LAUNCH_FILE))
    return path.is_symlink() or not (path.is_dir() or any(map(path.match, temporary_patterns)))
