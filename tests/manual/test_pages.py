"""Every command and Python block in README.md and docs/ is parsed, and run if it can be run here.

A page is followed from top to bottom in a scratch directory, on the budget in tests/small_budget.py.
"""

import re
import shlex
from pathlib import Path

import pytest
from pages import PAGES, ROOT, SHELLS, blocks, flags, spans
from parsers import command_module, known_flags, parse

from waddler.cli import COMMANDS


def find_unknown_flags(text):
    """In sentences commands are partial, so only their flags are checked: a lone one against all commands."""
    in_blocks = flags("\n".join(body for language, body in blocks(text) if language in SHELLS))
    scripts = " ".join(path.read_text(encoding="utf-8") for path in ROOT.glob("benchmarks/*.py"))
    anywhere = in_blocks.union(flags(scripts), *(known_flags("waddler", name) for name in COMMANDS))
    unknown = set()
    for span in spans(text):
        if match := re.match(r"(waddler|python) ([a-z]+\b(?!/)|\S+\.py)", span):
            unknown |= flags(span) and flags(span) - known_flags(*match.groups())
            assert match[1] == "python" or command_module(match[2])
        elif span.startswith("--"):
            unknown |= flags(span) - anywhere and flags(span) - anywhere - known_flags("torchrun")
        elif span.startswith("pip install"):
            parse(shlex.split(span))
    return unknown


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_pages_commands_work(page, reader):
    text = page.read_text(encoding="utf-8")
    assert not find_unknown_flags(text)
    reader.follow(text)
    shell_text = "\n".join(body for language, body in blocks(text) if language in SHELLS)
    assert len(reader.ran + reader.parsed) >= len(re.findall(r"^(waddler|torchrun) ", shell_text, re.M))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_pages_links_lead_to_files(page):
    links = re.findall(r"\]\((?!\w+:)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_what_is_local_is_run_and_the_rest_only_parsed(reader):
    local = ["waddler export runs/any --out made.onnx"]
    remote = [
        "waddler flash made.onnx --to ssh:USER@HOST",
        "waddler drive --to robotd:/run/robotd.sock",
        "waddler publish walk --repo USER/microduck-NAME --upload",
        "srun -N 2 torchrun --nnodes 1 --rdzv-endpoint 1:29500 -m waddler train --seed 1",
    ]
    script = "\n".join(local + remote).replace("1:", "$(hostname):").replace(" -m", " \\\n  -m")
    reader.follow(f"```sh\n{script}  # a remark\n```")
    assert (reader.ran, reader.parsed) == (local, remote)
    assert Path("made.onnx").is_file() and not Path("bundle").exists()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("waddler train --ppo.epoch 3", "unknown flag"),
        ("waddler train wakl", "unknown task"),
        ("waddler evaluate walk", "no command"),
        ("wadler eval walk", "no program"),
        ("waddler eval wakl", "does not exist"),
        ("waddler flash walk --to ssh:USER@HOST --dryrun", "unrecognized"),
        ("waddler drive --to ssh:USER@HOST --twist 0.1 0 0", "go together"),
        ("torchrun --nproc-per-nodes 2 -m waddler train", "refused"),
        ("X=1 srun torchrun --nnodes $N --no-python waddler train --minuts 5", "unknown flag"),
        ("python benchmarks/check.py --second 3", "refused"),
        ("pip install '.[gamepads]'", "no extra"),
    ],
)
def test_an_error_in_a_block_is_caught(reader, line, message):
    with pytest.raises(Exception, match=message):
        reader.follow(f"```sh\n{line}\n```")


def test_an_error_in_a_sentence_is_caught():
    text = "`waddler eval POLICY --yes --quick`, `--robot.modle`, `--fine-tune.*`, `--network.no-symmetric`"
    assert find_unknown_flags(text) == {"--yes", "--robot.modle"}
