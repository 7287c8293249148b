"""The directory that a run writes, which one trainer at a time may lock."""

import hashlib
import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path

from filelock import FileLock, Timeout

from waddler.configs import Config
from waddler.configs.document import to_toml
from waddler.envs.tasks import find_task
from waddler.errors import UsageError
from waddler.files import (
    LAUNCH_FILE,
    LOCK_FILE,
    check_unused,
    make_directory,
    remove_partial_files,
    write_atomically,
)
from waddler.networks.checkpoint import Checkpoint, checkpoint_path, load_checkpoint
from waddler.policies import CONFIG_FILE, POLICY_FILE

LOCK_TIMEOUT_S = 0.5
"""Long enough to outlast `is_run_active` in another process."""


class RunLockedError(UsageError):
    """Another trainer holds the lock of a run directory."""


def iterate_default_directories(task: str) -> Iterator[Path]:
    name = f"{task}-{datetime.now():%Y%m%d-%H%M%S}"
    return (Path("runs", name + (f"-{n}" if n > 1 else "")) for n in itertools.count(1))


def create_run_directory(out: Path | None, config: Config, launch_id: str = "") -> Path:
    """Create the directory and save `config` in it. Of two trainers racing for one, only one gets it."""
    if out is not None:
        check_unused(out)
    for directory in [out] if out is not None else iterate_default_directories(config.task):
        make_directory(directory / LOCK_FILE.parent)
        try:
            with lock_run_directory(directory):
                if (directory / CONFIG_FILE).exists():
                    continue
                write_atomically(directory / LAUNCH_FILE, launch_id.encode())
                save_config(directory, config)
                return directory
        except RunLockedError:
            continue
    raise UsageError(f"another run has just taken {out}. Choose another --out.")


def was_created_by_launch(directory: Path, launch_id: str) -> bool:
    """Whether this torchrun command created the run, and so has restarted its workers."""
    has_files = (directory / CONFIG_FILE).is_file() and (directory / LAUNCH_FILE).is_file()
    return has_files and (directory / LAUNCH_FILE).read_bytes() == launch_id.encode()


def save_config(directory: Path, config: Config) -> None:
    write_atomically(directory / CONFIG_FILE, to_toml(config).encode())


def hash_task_file_copy(directory: Path, config: Config) -> str:
    """The SHA-256 of the run's copy of a user's task file. Empty if there is none."""
    source = find_task(config.task).source
    if not source or not (directory / source.name).is_file():
        return ""
    return hashlib.sha256((directory / source.name).read_bytes()).hexdigest()


def save_task_file_copy(directory: Path, config: Config) -> None:
    """Copy a user's task file as a record. A different earlier copy is kept as `NAME.py.HASH`."""
    if source := find_task(config.task).source:
        content = source.read_bytes()
        old_hash = hash_task_file_copy(directory, config)
        if old_hash != hashlib.sha256(content).hexdigest():
            write_atomically(directory / source.name, content, directory / f"{source.name}.{old_hash[:8]}")


@contextmanager
def lock_run_directory(directory: Path) -> Iterator[None]:
    """The operating system releases the lock when the process ends, even if it is killed."""
    lock = FileLock(directory / LOCK_FILE, timeout=LOCK_TIMEOUT_S)
    try:
        lock.acquire()
    except Timeout:
        raise RunLockedError(
            f"another trainer is using {directory}. Stop it, or wait for it to end."
        ) from None
    except OSError as error:
        raise UsageError(f"cannot write in {directory}: {error.strerror}. Use another directory.") from error
    try:
        remove_partial_files(directory)
        remove_partial_files(directory / LOCK_FILE.parent)
        yield
    finally:
        lock.release()


def is_run_active(directory: Path) -> bool:
    """Whether a trainer holds the lock of `directory`."""
    if not (directory / LOCK_FILE).is_file():
        return False
    try:
        with FileLock(directory / LOCK_FILE, timeout=0):
            return False
    except OSError as error:
        return isinstance(error, Timeout)


def save_latest_checkpoint(directory: Path, checkpoint: Checkpoint) -> None:
    checkpoint.save(checkpoint_path(directory, "latest"), backup=checkpoint_path(directory, "previous"))


def load_newest_checkpoint(directory: Path) -> tuple[Checkpoint | None, str]:
    """The checkpoint to resume from, or None if the run never saved one; and a note unless it is `latest`."""
    latest, previous = (checkpoint_path(directory, name) for name in ("latest", "previous"))
    if not any(latest.parent.glob("*.pt")):
        if (directory / POLICY_FILE).exists():
            raise UsageError(
                f"{directory} has a trained policy but no checkpoint, so a resume would replace that policy "
                f"by an untrained one. To train on from it, use --init-from {directory} with a new --out."
            )
        return None, f"{directory} has no checkpoint yet, so the run starts from its beginning."
    try:
        return load_checkpoint(latest), ""
    except UsageError as error:
        try:
            return load_checkpoint(previous), f"{latest} cannot be read, so the run resumes from {previous}."
        except UsageError:
            raise UsageError(
                f"{error} To train on from the best policy, use --init-from {directory}"
            ) from None
