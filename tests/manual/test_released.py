"""Programs that follow the released manual keep working, apart from the renamed config keys."""

import re
import shlex
from pathlib import Path

import matplotlib
import pytest
from pages import SHELLS, blocks, commands
from parsers import parse

from waddler.errors import UsageError

_TEXT = Path(__file__).with_name("released.md").read_text(encoding="utf-8")
SECTIONS = {section.split("\n")[0]: blocks(section) for section in _TEXT.split("\n## ")[1:]}
RENAMED_FLAGS = {"--ppo.epochs": "--ppo.num-epochs"}


def list_sections(*languages):
    return [name for name, found in SECTIONS.items() if any(language in languages for language, _ in found)]


@pytest.mark.parametrize("page", list_sections("python", "toml"))
def test_the_code_blocks_run(page, reader):
    for language, body in SECTIONS[page]:
        if language in ("python", "toml"):
            getattr(reader, language)(body)


@pytest.mark.parametrize("page", list_sections(*SHELLS))
def test_the_commands_parse_or_name_the_new_flag(page, reader):
    Path("mine.toml").write_text("seed = 3\n")
    for language, body in SECTIONS[page]:
        for words in commands(language, body) if language in SHELLS else ():
            if {"--resume", "--config"} & set(words):
                reader.create_missing_files(words)
            if renamed := RENAMED_FLAGS.keys() & set(words):
                with pytest.raises(UsageError, match=re.escape(RENAMED_FLAGS[renamed.pop()])):
                    parse(words)
            elif re.search("waddler |benchmarks/", shlex.join(words)):
                parse(words)


@pytest.mark.parametrize("notebook", list_sections("cell"))
def test_the_notebook_cells_run(notebook, reader, monkeypatch):
    monkeypatch.setenv("WADDLER_QUICK", "1")
    matplotlib.use("agg")
    for _, cell in SECTIONS[notebook]:
        if header := re.match(r"%%writefile (\S+)\n", cell):
            Path(header[1]).write_text(cell[header.end() :], encoding="utf-8")
        else:
            exec(cell, reader.names)
    assert reader.names["plt"].get_fignums()
    reader.names["plt"].close("all")
