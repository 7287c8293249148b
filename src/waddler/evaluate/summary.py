"""The spec table of one or more evaluations, for the terminal, the report and the model card."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from waddler.evaluate.verdict import SECTIONS, Evaluation, Row


@dataclass(frozen=True)
class SpecTableRow:
    section: str
    label: str
    limit: str
    cells: tuple[Row | None, ...]
    """One for each policy. None where its evaluation has no such row."""


def sort_rows(rows: Iterable[Row]) -> tuple[Row, ...]:
    """By category, keeping the order within each."""
    return tuple(sorted(rows, key=lambda row: list(SECTIONS).index(row.verdict)))


def build_spec_table(evaluations: Mapping[str, Evaluation]) -> list[SpecTableRow]:
    """The union of the evaluations' rows. A metric with two different limits takes two table rows."""

    def get_key(row: Row) -> tuple[str, ...]:
        return row.verdict, row.name, row.label, row.limit

    columns = [{get_key(row): row for row in evaluation.rows} for evaluation in evaluations.values()]
    union = {key: row for column in columns for key, row in column.items()}
    return [
        SpecTableRow(row.section, row.label, row.limit, tuple(column.get(get_key(row)) for column in columns))
        for row in sort_rows(union.values())
    ]
