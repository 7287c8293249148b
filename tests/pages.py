"""Finding the commands and the code in the manual's pages."""

import itertools
import re
import shlex
import textwrap
from pathlib import Path

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
SHELLS = ("sh", "bash", "shell", "console")
_FENCE = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)
_EXPANSION = re.compile(r"\$\((?:[^()]|\([^()]*\))*\)|\$\{[^}]*\}|\$\w+")


def blocks(text):
    """The language and the content of each fenced block."""
    return [(language, textwrap.dedent(body)) for language, body in _FENCE.findall(text)]


def spans(text):
    """The code within sentences and tables."""
    return re.findall(r"`([^`]+)`", _FENCE.sub("", text))


def commands(language, body):
    """The words of each command. Whatever the shell would expand reads 1, and redirections are dropped."""
    for line in body.replace("\\\n", " ").splitlines():
        if language == "console" and not line.startswith("$ "):
            continue
        lexer = shlex.shlex(_EXPANSION.sub("1", line.removeprefix("$ ")), posix=True, punctuation_chars=True)
        lexer.whitespace_split = True
        for separator, words in itertools.groupby(lexer, lambda word: word in ("&", "&&", "|", "||", ";")):
            words = itertools.takewhile(lambda word: word[:1] not in ("<", ">"), words)
            if not separator and (command := list(itertools.dropwhile(re.compile(r"\w+=").match, words))):
                yield command


def flags(text):
    return set(re.findall(r"(?<![\w-])--[a-z](?:[\w.-]*\w)?", text))
