"""`waddler train`: one run or several seeds, and a summary of the results."""

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from rich.console import Console
from rich.table import Table

from waddler.board.settings import CONTROL_HZ
from waddler.cli import tables
from waddler.cli.progress import Display
from waddler.cli.train_options import Options, parse
from waddler.configs import Config
from waddler.errors import UsageError, escape_control_characters
from waddler.files import check_unused

if TYPE_CHECKING:
    from waddler.train import Result

END_REASONS = {
    "spec": "The spec held",
    "minutes": "The time ran out",
    "steps": "The steps ran out",
    "interrupt": "Interrupted",
}


def main(argv: Sequence[str]) -> int:
    config, options = parse(argv)
    if "TORCHELASTIC_RUN_ID" in os.environ:  # a restart under torchrun reuses its run directory
        if options.seeds:
            raise UsageError("--seeds does not work under torchrun. Launch each --seed by itself.")
    elif options.out is not None and options.resume is None:
        check_unused(options.out)

    from waddler.rl.launch import init_distributed
    from waddler.train.run_directory import iterate_default_directories

    console = tables.console()
    console.quiet = not init_distributed().is_main_process
    if not options.seeds:
        _run_training(console, config, options)
        return 0
    parent = options.out or next(
        path for path in iterate_default_directories(config.task) if not path.exists()
    )
    results = {}
    for seed in options.seeds:
        result = _run_training(
            console, replace(config, seed=seed), replace(options, out=parent / f"seed-{seed}")
        )
        results[f"Seed {seed}"] = result
        if result.ended_by == "interrupt":
            break
    console.print(
        "", tables.build_terminal_spec_table({name: r.evaluation for name, r in results.items()}), sep="\n"
    )
    console.print("", _build_runs_table(results), sep="\n")
    return 0


def _run_training(console: Console, config: Config, options: Options) -> "Result":
    from waddler.train import resume, train

    with Display(console) as display:
        result = (
            resume(options.resume, config, display) if options.resume else train(config, options.out, display)
        )
    if not options.seeds:
        console.print("", tables.build_terminal_spec_table({"Best policy": result.evaluation}), "", sep="\n")
    diverged = f" {result.diverged} simulations diverged and were left out." if result.diverged else ""
    console.print(
        f"{END_REASONS[result.ended_by]} after {result.seconds:.0f} s and {result.steps:,} steps.{diverged}"
    )
    summary = [f"{result.policy} {result.evaluation.verdict}."]
    summary += [] if options.seeds else [f"  {row.describe()}" for row in result.evaluation.missed]
    for line in summary:
        console.print(escape_control_characters(line, keep_newlines=False), soft_wrap=True, markup=False)
    if config.control_hz != CONTROL_HZ:
        console.print(
            f"It is for {config.control_hz} Hz, so `check` and `flash` refuse it for a {CONTROL_HZ} Hz board."
        )
    return result


def _build_runs_table(results: dict[str, "Result"]) -> Table:
    table = Table("Run", "Meets the spec", "Steps", "Seconds", box=None, pad_edge=False)
    for name, result in results.items():
        table.add_row(
            name, "yes" if result.meets_spec else "no", f"{result.steps:,}", f"{result.seconds:.0f}"
        )
    return table
