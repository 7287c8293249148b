"""A shell on the robot: local, or through the system's ssh, which also forwards robotd's socket.

The scripts need only `sh` and coreutils, since the robot's image has no Python.
"""

import contextlib
import os
import shlex
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from waddler.errors import UsageError, WaddlerError
from waddler.robot.links.json_lines import sanitize_text

SSH_VARIABLE = "WADDLER_SSH"
"""The environment variable that holds a replacement for the `ssh` command, with any options."""
_SSH_OPTIONS = ("ConnectTimeout=10", "ServerAliveInterval=2", "ServerAliveCountMax=3")
# Ctrl-C reaches the whole process group, and the connection is needed afterwards to stop the robot.
_IGNORE_SIGNALS = ("sh", "-c", 'trap "" INT TERM HUP TSTP; exec "$@"', "sh")
_SHA256_COMMAND = "{ if command -v sha256sum >/dev/null; then sha256sum; else shasum -a 256; fi; }"
_SSH_ACCESS_HELP = (
    "A shipping robot refuses ssh over wifi until you press its RESET pinhole (bottom left of the face) for "
    "5 s, which opens it for 30 minutes. Its account is `microduck`."
)


class Shell:
    """Runs fixed scripts. Text from a user or a robot is passed as an argument, and is never evaluated."""

    def __init__(self, ssh_command: Sequence[str] = (), host: str = "") -> None:
        self.host = host
        """USER@HOST, or empty for this machine."""
        self._ssh_command = ssh_command

    def run(self, script: str, *arguments: str, stdin: bytes = b"") -> bytes:
        command = ["sh", "-ec", script, "waddler", *arguments]
        try:
            command = [*self._ssh_command, shlex.join(command)] if self._ssh_command else command
            result = subprocess.run(command, input=stdin, capture_output=True, timeout=120)
        except (subprocess.TimeoutExpired, ValueError) as error:
            raise WaddlerError("a command on the robot did not finish. Check the connection.") from error
        if result.returncode:
            cause = _get_last_line(result.stderr) or f"exit status {result.returncode}"
            raise WaddlerError(f"on the robot: {cause}")
        return result.stdout

    def read_file(self, path: str, max_bytes: int = 2**20) -> bytes | None:
        """The first `max_bytes` of a regular file, or None if it is absent or unreadable."""
        script = 'if [ -f "$1" ] && [ -r "$1" ]; then printf y; head -c "$2" < "$1"; fi'
        output = self.run(script, path, str(max_bytes))
        return output[1:] if output else None

    def compute_sha256(self, path: str) -> str | None:
        script = f'if [ -f "$1" ] && [ -r "$1" ]; then {_SHA256_COMMAND} < "$1"; fi'
        return self.run(script, path)[:64].decode(errors="replace") or None

    def write_file(self, path: str, content: bytes, sha256: str) -> None:
        """Atomic: the file appears only once it is complete and its hash equals `sha256`."""
        script = f"""
            umask 022; mkdir -p "${{1%/*}}"; partial=$1.$$.partial; trap 'rm -f "$partial"' EXIT
            cat > "$partial"
            sum=$({_SHA256_COMMAND} < "$partial" | cut -c1-64)
            [ "$sum" = "$2" ] || {{ echo "the copy is corrupted" >&2; exit 1; }}
            sync "$partial"; mv -f "$partial" "$1"; sync "${{1%/*}}"
        """
        self.run(script, path, sha256, stdin=content)


@contextlib.contextmanager
def open_tunnel(host: str, remote_socket: str) -> Iterator[tuple[Path, Shell]]:
    """A private local socket forwarded to `remote_socket`, and a shell on `host`, over one login."""
    ssh = shlex.split(os.environ.get(SSH_VARIABLE, "")) or ["ssh"]
    with tempfile.TemporaryDirectory(prefix="waddler-") as directory, tempfile.TemporaryFile() as stderr:
        local_socket = Path(directory, "robotd")
        common = [*ssh, "-T", "-S", f"{directory}/control", *(f"-o{option}" for option in _SSH_OPTIONS)]
        master_options = ["-oControlMaster=yes", "-oControlPersist=no", "-oExitOnForwardFailure=yes"]
        forward = ["-L", f"{local_socket}:{remote_socket}"]
        # The session ends with its standard input, so even a killed Waddler leaves no tunnel behind.
        remote_command = "echo waddler-ready; cat >/dev/null"
        command = [*_IGNORE_SIGNALS, *common, *master_options, *forward, "--", host, remote_command]
        with subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=stderr
        ) as master:
            try:
                if b"waddler-ready\n" not in (master.stdout or ()):
                    if master.wait() == 127:
                        raise UsageError(f"{ssh[0]} is not installed. Install OpenSSH's client.")
                    stderr.seek(0)
                    raise WaddlerError(
                        f"ssh to {host} failed: {_get_last_line(stderr.read())}. "
                        f"Check that `ssh {host}` works. {_SSH_ACCESS_HELP}"
                    )
                yield (
                    local_socket,
                    Shell([*common, "-oControlMaster=no", "-oBatchMode=yes", "--", host], host),
                )
            finally:
                master.kill()


def _get_last_line(output: bytes) -> str:
    return sanitize_text((output.decode(errors="replace").strip().splitlines() or [""])[-1]).rstrip(".")
