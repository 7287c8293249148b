"""Evaluations as terminal tables."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from waddler.errors import escape_control_characters

if TYPE_CHECKING:
    from waddler.evaluate import Evaluation, Margin, Row


def console() -> Console:
    """A console that never reads text as markup, and does not truncate lines in a pipe."""
    return Console(markup=False, highlight=False, emoji=False, width=None if Console().is_terminal else 120)


def build_terminal_spec_table(evaluations: Mapping[str, "Evaluation"]) -> Table:
    """One column per policy. A cell is empty where a policy's spec has no such row."""
    from waddler.evaluate.summary import build_spec_table

    table = Table("Metric", "Limit", *_make_columns(evaluations), box=None, pad_edge=False)
    section = None
    for row in build_spec_table(evaluations):
        if row.section != section:
            section = row.section
            table.add_row(Text(section, "bold"))
        table.add_row(f"  {row.label}", row.limit, *map(_format_result, row.cells))
    return table


def build_tracking_table(evaluations: Mapping[str, "Evaluation"]) -> Table:
    """One column per policy that has tracking trials, and one row per command that any of them got."""
    columns = {
        name: {tuple(entry.commanded): _format_twist(entry.achieved) for entry in evaluation.tracking}
        for name, evaluation in evaluations.items()
        if evaluation.tracking
    }
    table = Table("Commanded vx, vy, turn", *_make_columns(columns), box=None, pad_edge=False)
    for command in dict.fromkeys(command for column in columns.values() for command in column):
        table.add_row(_format_twist(command), *(column.get(command, "") for column in columns.values()))
    return table


def build_margin_table(margins: Mapping[str, Sequence["Margin"]]) -> Table:
    """One column per policy. Each must have margins."""
    table = Table("Margin, on the nominal robot", *_make_columns(margins), box=None, pad_edge=False)
    for entries in zip(*margins.values(), strict=True):
        table.add_row(f"  {entries[0].label}", *map(_format_margin, entries))
    return table


def _format_result(row: "Row | None") -> Text:
    if row is None or row.passed:
        return Text(row.shown if row else "")
    return (
        Text(f"{row.shown} CAUTION", "yellow")
        if row.verdict == "caution"
        else Text(f"{row.shown} MISSED", "red")
    )


def _format_margin(margin: "Margin") -> str:
    holds = "" if margin.holds is None else f"holds at {margin.holds:g}, "
    return holds + ("the hardest tried" if margin.fails is None else f"{margin.how} at {margin.fails:g}")


def _format_twist(twist: Sequence[float] | None) -> str:
    return "fell" if twist is None else "  ".join(f"{round(value, 2) + 0.0:+.2f}" for value in twist)


def _make_columns(names: Iterable[str]) -> list[Column]:
    return [Column(Text(escape_control_characters(name)), overflow="fold") for name in names]
