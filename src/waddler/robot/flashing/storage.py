"""The directory on the robot that holds flashed policies.

On the shipping image `/` and the home directory are read-only, and most of `/var/lib` is in RAM. Only
`/var/lib/robot`, a partition that root owns, survives reboots and OS updates.
"""

import os
import posixpath
import re
import shlex
from typing import NamedTuple

from waddler.errors import UsageError, WaddlerError
from waddler.robot.links.ssh import Shell

DATA_DIRECTORY = "/var/lib/robot"
MOUNT_TABLE = "/proc/mounts"
_VOLATILE_FILESYSTEMS = ("tmpfs", "ramfs", "devtmpfs")
_ENVIRONMENT_SCRIPT = r"""
    printf '%s\0' "$HOME" "$PWD" "${XDG_DATA_HOME:-$HOME/.local/share}" "$(id -un 2>/dev/null || id -u)"
"""
_ANCESTOR_SCRIPT = r"""
    path=$1
    while [ ! -e "$path" ]; do path=${path%/*}; path=${path:-/}; done
    [ "$path" = "$1" ] && printf y || printf n
    [ -d "$path" ] && printf y || printf n
    [ -w "$path" ] && printf y || printf n
    cd -P "$path" 2>/dev/null && printf %s "$PWD" || printf %s "$path"
"""


class _Mount(NamedTuple):
    path: str
    filesystem: str
    options: tuple[str, ...]


class _PathStatus(NamedTuple):
    """All fields but `exists` describe the nearest ancestor that exists."""

    exists: bool
    is_directory: bool
    permitted: bool
    ancestor: str
    mount: _Mount


class PolicyStorage:
    """Chooses the directory without writing anything. `requested` is the user's choice, if any."""

    def __init__(self, shell: Shell, requested: str | None = None) -> None:
        self._shell = shell
        self._mounts = _parse_mounts(shell.read_file(MOUNT_TABLE) or b"")
        environment = os.fsdecode(shell.run(_ENVIRONMENT_SCRIPT)).split("\0")
        home, working_directory, data_home, self._user = environment[:4]

        def make_absolute(path: str) -> str:
            return posixpath.normpath(posixpath.join(working_directory, path))

        if requested:
            directory = make_absolute(_expand_home(requested, home))
            # Earlier versions did not expand `~`, and created a directory of that name.
            fallbacks = [make_absolute(requested)]
        else:
            home_directory = make_absolute(f"{data_home}/waddler/policies")
            directory = self._choose_default(home_directory)
            fallbacks = [home_directory]
        self.directory = directory
        self.history_directories = list(dict.fromkeys([directory, *fallbacks]))
        """`directory`, then any in which an earlier version kept its history."""

    def check_usable(self, allow_volatile: bool = False) -> None:
        """Raises unless `directory` can be written, and survives a reboot."""
        status = self._inspect_path(self.directory)
        remedy = f"Give a --folder under {DATA_DIRECTORY}."
        if not status.is_directory:
            raise WaddlerError(f"{status.ancestor} on the robot is not a directory. Give another --folder.")
        if "ro" in status.mount.options:
            raise WaddlerError(f"{self.directory} is on a read-only file system on the robot. {remedy}")
        if self._is_volatile(status.mount) and not allow_volatile:
            raise WaddlerError(
                f"{self.directory} is in RAM on the robot, so a reboot would delete the policy and its undo "
                f"history. {remedy}"
            )
        if not status.permitted:
            command = shlex.join(["sudo", "install", "-d", "-o", self._user, self.directory])
            if self._shell.host:
                command = shlex.join(["ssh", "-t", self._shell.host, command])
            raise WaddlerError(
                f"{self._user} cannot write to {self.directory} on the robot. Nothing was changed. "
                f"Run this once, then flash again:\n  {command}"
            )

    def _choose_default(self, home_directory: str) -> str:
        """The data partition if there is one, since an OS update replaces everything else."""
        data_directory = f"{DATA_DIRECTORY}/waddler"
        data = self._inspect_path(DATA_DIRECTORY)
        if not data.exists:
            return home_directory
        home = self._inspect_path(home_directory)
        home_is_durable = home.mount == data.mount and home.permitted
        if home_is_durable and not self._inspect_path(data_directory).exists:
            return home_directory
        return data_directory

    def _inspect_path(self, path: str) -> _PathStatus:
        output = os.fsdecode(self._shell.run(_ANCESTOR_SCRIPT, path))
        exists, is_directory, permitted = (flag == "y" for flag in output[:3])
        return _PathStatus(exists, is_directory, permitted, output[3:], self._find_mount(output[3:]))

    def _find_mount(self, path: str) -> _Mount:
        """Of several mounts at one path, the last hides the others."""
        matches = [mount for mount in self._mounts if f"{path}/".startswith(f"{mount.path.rstrip('/')}/")]
        return max(reversed(matches), key=lambda mount: len(mount.path), default=_Mount("/", "unknown", ()))

    def _is_volatile(self, mount: _Mount) -> bool:
        """An overlay is as volatile as its upper directory."""
        for option in mount.options:
            if mount.filesystem == "overlay" and option.startswith("upperdir="):
                mount = self._find_mount(option.removeprefix("upperdir="))
                break
        return mount.filesystem in _VOLATILE_FILESYSTEMS


def _expand_home(path: str, home: str) -> str:
    first, separator, rest = path.partition("/")
    if first == "~":
        return home + separator + rest
    if first.startswith("~"):
        raise UsageError(
            f"--folder is {path!r}, but only `~/` is expanded. Give an absolute path on the robot."
        )
    return path


def _parse_mounts(table: bytes) -> list[_Mount]:
    mounts = []
    for line in os.fsdecode(table).splitlines():
        if len(fields := line.split(" ")) >= 4:
            path = re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), fields[1])
            mounts.append(_Mount(path, fields[2], tuple(fields[3].split(","))))
    return mounts
