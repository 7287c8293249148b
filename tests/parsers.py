"""Putting a documented command through the parser of the program that it names, with nothing started."""

import argparse
import contextlib
import functools
import importlib
import io
import os
import re
import runpy
import subprocess
import sys
import tomllib
from pathlib import PurePosixPath
from unittest import mock

from pages import ROOT, flags

from waddler.cli import COMMANDS

LAUNCHERS = {"srun", "sbatch", "salloc", "sudo", "nice", "time", "env", "exec", "nohup", "do"}
UNCHECKED = {
    *("source", "cd", "export", "set", "echo", "cat", "cp", "mkdir", "ls", "head", "git", "ssh", "scp"),
    *("for", "done", "wait", "module"),
    *("apt", "apt-get", "scontrol", "squeue", "scancel", "nvidia-smi", "jupyter", "pytest", "actionlint"),
}
"""Other people's programs, whose arguments are not looked at. Any name beyond these is an error."""


def waddler_arguments(words):
    """What follows `waddler`, if the command is Waddler itself."""
    program = PurePosixPath(words[0]).name
    if program == "waddler":
        return words[1:]
    return words[3:] if program.startswith("python") and words[1:3] == ["-m", "waddler"] else None


def command_module(name):
    assert name in COMMANDS, f"waddler has no command {name}"
    return importlib.import_module(f"waddler.cli.{name}")


@contextlib.contextmanager
def help_is_no_error():
    try:
        yield
    except SystemExit as ending:
        assert not ending.code, "the parser refused it"


def parse(words):
    program, rest = PurePosixPath(words[0]).name, words[1:]
    if (arguments := waddler_arguments(words)) is not None:
        if arguments not in ([], ["--help"], ["--version"]):
            module = command_module(arguments[0])
            with help_is_no_error():
                getattr(module, "parse", module.main)(arguments[1:])
    elif program in LAUNCHERS:
        _launched(rest)
    elif words[0].startswith(".ci/"):
        assert (ROOT / words[0]).is_file(), f"there is no {words[0]}"
    elif program not in UNCHECKED:
        parser = _PARSERS.get(re.sub(r"[\d.]+$", "", program))
        assert parser, f"{program} is no program that {__file__} knows"
        with help_is_no_error():
            parser(rest)


def _launched(words):
    for index, word in enumerate(words):
        inner = word.removeprefix("--wrap=").split() + words[index + 1 :]
        if PurePosixPath(inner[0]).name in {"waddler", *_PARSERS}:
            return parse(inner)
    assert "waddler" not in " ".join(words[1:]), "the launched command was not found"


def _python(words):
    if words[0] != "-m":
        _script(words)
    elif words[1] != "venv":
        parse([{"torch.distributed.run": "torchrun"}.get(words[1], words[1]), *words[2:]])


def _script(words):
    """One of the repository's, stopped as soon as it has parsed its arguments."""
    path, parse_args = ROOT / words[0], argparse.ArgumentParser.parse_args
    if "parse_args(" not in path.read_text(encoding="utf-8"):
        assert not flags(" ".join(words)), f"{words[0]} takes no flags"
        return

    def parse_and_stop(parser, *_):
        parser.allow_abbrev = False
        parse_args(parser, words[1:])
        raise SystemExit(0)

    with (
        mock.patch.object(argparse.ArgumentParser, "parse_args", parse_and_stop),
        mock.patch.object(sys, "path", [str(path.parent), *sys.path]),
    ):
        runpy.run_path(str(path), run_name="__main__")


def _torchrun(words):
    from torch.distributed.run import get_args_parser

    args = get_args_parser().parse_args(words)
    python = [] if args.no_python else ["python", "-m"] if args.module else ["python"]
    parse([*python, args.training_script, *args.training_script_args])


def _tensorboard(words):
    from tensorboard.plugins.core.core_plugin import CorePluginLoader

    parser = argparse.ArgumentParser()
    CorePluginLoader().define_flags(parser)
    parser.parse_args(words)


def _succeeds(*command):
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def _pip(words):
    _succeeds(sys.executable, "-m", "pip", *words, "--help")
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    for extras in re.findall(r"(?:\.|waddler)\[(.*?)\]", " ".join(words)):
        assert set(extras.split(",")) <= set(project["optional-dependencies"]), f"no extra in {extras}"
    for file in re.findall(r"(?:^| )-[rc] (\S+)", " ".join(words)):
        assert (ROOT / file).is_file(), f"there is no {file}"


_PARSERS = {
    "python": _python,
    "torchrun": _torchrun,
    "tensorboard": _tensorboard,
    "pip": _pip,
    "make": lambda words: _succeeds("make", "--dry-run", *words),
}


@functools.cache
def known_flags(*command):
    """Those in the command's help, and the sections of the dotted ones."""
    with contextlib.redirect_stdout(io.StringIO()) as text, mock.patch.dict(os.environ, COLUMNS="400"):
        if command == ("waddler", "train"):  # each task has its own flags
            for task in ("velstand", "kick_left", "rollers"):
                parse([*command, task, "--help-all"])
        parse([*command, "--help"])
    parts = [flag.split(".") for flag in flags(text.getvalue())]
    return {".".join(flag[:end]) for flag in parts for end in range(1, len(flag) + 1)}
