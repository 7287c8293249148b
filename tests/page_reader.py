"""Runs the commands and code blocks of a manual page in a scratch directory."""

import ast
import contextlib
import json
import re
import shlex
import shutil
import tomllib
from pathlib import Path

from pages import ROOT, SHELLS, blocks, commands
from parsers import command_module, help_is_no_error, parse, waddler_arguments
from robot_fixtures import AcceleratedClock, simulated_robotd

import waddler.train
from waddler.board.manifest import read_manifest
from waddler.board.robotd import parse_robotd_layers
from waddler.cli import COMMANDS
from waddler.configs import Config, RobotConfig
from waddler.configs.document import from_toml
from waddler.policies import MANIFEST_FILE, find_policy
from waddler.sim.scene import get_model_path

PARSE_ONLY = re.compile(
    r"\b(ssh|bus|body):|robotd:(?!/tmp/)|(^|[ =\"'])/(?!tmp/\S*\.sock)\w"
    r"|--(upload|gamepad|public|host|port|log|trace)\b|\bupload\(|\.\./|~/|public=|cuda|\bgpu\b"
)
"""What needs a robot, a network, a GPU or a file of the reader's, and so is only parsed."""
REHEARSAL_SOCKET = re.compile(r"/tmp/\S*\.sock")
BOARD_SECTIONS = {"control", "policy", "safety", "bus"}


class Reader:
    """Types a page's commands. Files that the page takes for granted appear as they are named."""

    def __init__(self, stack):
        self.stack, self.names, self.robotd = stack, {}, None
        self.ran, self.parsed = [], []
        shutil.copytree(ROOT / "examples", "examples")

    def follow(self, text):
        found = blocks(text)
        for body in (body for language, body in found if language == "toml"):
            self.toml(body)
        for language, body in found:
            if language == "python":
                self.python(body)
            for words in commands(language, body) if language in SHELLS else ():
                with annotate_errors(shlex.join(words)):
                    self.shell(words)

    def toml(self, body):
        document = tomllib.loads(body)
        if BOARD_SECTIONS & set(document):
            assert not parse_robotd_layers([document]).unknown_keys
        else:
            from_toml(body)
        if name := re.match(r"# (\w+\.toml)", body):
            Path(name[1]).write_text(body, encoding="utf-8")

    def python(self, body):
        if PARSE_ONLY.search(body):
            imports = [node for node in ast.parse(body).body if isinstance(node, ast.Import | ast.ImportFrom)]
            body = "\n".join(map(ast.unparse, imports))
        exec(REHEARSAL_SOCKET.sub(self.own_robotd, body), self.names)

    def shell(self, words):
        line, arguments = shlex.join(words), waddler_arguments(words)
        if "--out" in words:  # two examples may use one name
            shutil.rmtree(scratch_path(words[words.index("--out") + 1]), ignore_errors=True)
        self.create_missing_files(words)
        parse(words)
        if not arguments or arguments[0] not in COMMANDS or PARSE_ONLY.search(shlex.join(arguments)):
            self.parsed.append(line)
            return
        name, *rest = arguments
        at = (lambda _: "body.sock") if name == "body" else self.own_robotd
        with help_is_no_error():
            status = command_module(name).main(
                [REHEARSAL_SOCKET.sub(at, w) for w in add_unattended_flags(name, rest)]
            )
            assert status == 0
        self.ran.append(line)

    def create_missing_files(self, words):
        for before, word in zip(["", *words], words, strict=False):
            path = scratch_path(word.split("=")[-1].removesuffix(":latest"))
            if before in ("--out", "--bundle") or path.exists() or "waddler" not in " ".join(words):
                continue
            if path.parts[0] == "runs" and len(path.parts) > 1:
                make_run(Path(*path.parts[:2]))
            elif path.suffix == ".onnx":
                shutil.copy(find_policy("walk"), path)
            elif path.suffix == ".xml":
                shutil.copy(get_model_path(RobotConfig()), path)
            elif path.suffix == ".toml" and len(path.parts) == 1:
                path.write_text("# the defaults\n")

    def own_robotd(self, _):
        """A socket in a page is never opened: this one, served by the test, takes its place."""
        self.robotd = self.robotd or self.stack.enter_context(simulated_robotd(clock=AcceleratedClock(2)))
        return self.robotd.socket


def make_run(run_directory):
    """The shipped walk after one more update, named after its directory."""
    waddler.train.train(Config(init_from="walk"), run_directory)
    manifest = read_manifest(run_directory / MANIFEST_FILE)
    manifest.path.write_text(json.dumps(manifest.fields | {"name": run_directory.name}))


def scratch_path(word):
    """A word as a path, which is never outside the scratch directory."""
    path = Path(word)
    return path if path.parts and not path.anchor and ".." not in path.parts else Path("unused")


def add_unattended_flags(command, words):
    """With the flags that stand in for a person who answers, steers and presses Ctrl-C."""
    added = {
        "check": "--seconds 0",
        "play": "--seconds 0.02 --no-browser",
        "drive": "--seconds 0.1" if "--twist" in words else "--twist 0.1 0 0 --seconds 0.1",
        "flash": "--yes",
        "body": "" if {"--robotd", "--bus"} & set(words) else "--port 0",
    }
    return [*words, *added.get(command, "").split()]


@contextlib.contextmanager
def annotate_errors(line):
    try:
        yield
    except Exception as error:
        error.add_note(f"in the manual's command: {line}")
        raise
