import os
import re
import subprocess
import sys

import planted
import pytest

from waddler.cli import COMMANDS

WITHOUT_POSIX = """
import os, signal, socket, sys
sys.modules.update(dict.fromkeys(["termios", "tty", "pty"]))
for name in "SIGHUP SIGTSTP SIGQUIT AF_UNIX fork sched_getaffinity".split():
    for module in (signal, socket, os):
        vars(module).pop(name, None)
from waddler.cli import main
for command in sys.argv[1:]:
    print("status", main(command.split()))
"""


def run_piped(*arguments, cwd=None, **environment):
    """Both outputs, from a terminal's environment but into a pipe."""
    inherited = {
        k: v for k, v in os.environ.items() if k not in ("FORCE_COLOR", "NO_COLOR", "TTY_COMPATIBLE")
    }
    result = subprocess.run(
        [sys.executable, *arguments],
        cwd=cwd,
        env=inherited | {"TERM": "xterm-256color", **environment},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    )
    output = result.stdout.decode(errors="replace").replace("\r\n", "\n")
    assert result.returncode == 0, output
    assert not re.search(r"[\x00-\x08\x0b-\x1f\x7f]", output)
    return output


def test_the_help_lists_every_command_and_imports_no_library():
    script = "import sys; old = {*sys.modules}; from waddler.cli import main; main(['--help'])"
    script += "; print(*{*sys.modules} - old)"
    *lines, modules = run_piped("-c", script).splitlines()
    assert [line.split()[0] for line in lines[2:]] == list(COMMANDS)
    assert {name.split(".")[0] for name in modules.split()} - sys.stdlib_module_names == {"waddler"}


@pytest.mark.parametrize("command", ["train", "export", "check", "eval", "play"])
def test_a_commands_help_is_plain_in_a_pipe(command):
    assert f"waddler {command}" in run_piped("-m", "waddler", command, "--help")


def test_the_main_path_needs_no_terminal_no_posix_and_no_unicode(tmp_path):
    planted.negated(tmp_path / "faller.onnx", first=0)
    commands = (
        "train --out rün --steps 1 --threads 1",
        "check rün --seconds 0",
        "eval faller.onnx --quick --threads 1 --report rün.html",
        "play rün --seconds 0.1",
    )
    output = run_piped("-c", WITHOUT_POSIX, *commands, cwd=tmp_path, PYTHONIOENCODING="ascii")
    assert re.findall(r"^status (\d+)$", output, re.MULTILINE) == ["0", "0", "1", "0"], output
    assert "does not meet the walk spec" in (tmp_path / "rün.html").read_text(encoding="utf-8")


def test_without_posix_the_robots_commands_name_the_remedy():
    output = run_piped("-c", WITHOUT_POSIX, "drive --to sim", "flash", "body", "publish missing.onnx")
    assert output.count("On Windows, run it under WSL") == 3
    assert "missing.onnx does not exist" in output
