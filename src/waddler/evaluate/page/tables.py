"""The report's tables, with a column for each policy."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from xml.etree.ElementTree import Element

from waddler.evaluate.margins import PARAMETER_SWEEPS, Margin
from waddler.evaluate.page.markup import make_element
from waddler.evaluate.report import Report
from waddler.evaluate.summary import build_spec_table
from waddler.evaluate.verdict import Evaluation, Row


def format_limit(limit: str) -> str:
    return limit.replace("<=", "≤").replace(">=", "≥")


def render_spec_table(headings: Sequence[Element], evaluations: Mapping[str, Evaluation]) -> Element:
    def render_cell(row: Row | None) -> Element:
        if row is None:
            return make_element("td")
        return make_element("td", row.shown) if row.passed else make_element("td.fail", f"✗ {row.shown}")

    rows = []
    for section, lines in groupby(build_spec_table(evaluations), lambda line: line.section):
        rows.append(make_element("tr", make_element("th", section, colspan=2 + len(headings))))
        for line in lines:
            cells = [make_element("td", line.label), make_element("td", format_limit(line.limit))]
            rows.append(make_element("tr", *cells, *map(render_cell, line.cells)))
    return _render_table("spec", ["Metric", "Limit", *headings], rows)


def render_margin_table(headings: Sequence[Element], reports: Sequence[Report]) -> Element:
    def render_cell(report: Report, index: int) -> Element:
        if report.margins is None:
            return make_element("td.note", "not measured")
        if not report.margins:
            return make_element("td.note", "falls on the nominal robot")
        return make_element("td", *_render_levels(report.margins[index], PARAMETER_SWEEPS[index].levels))

    rows = (
        make_element("tr", make_element("td", sweep.label), *(render_cell(r, index) for r in reports))
        for index, sweep in enumerate(PARAMETER_SWEEPS)
    )
    return _render_table("margins", ["Change", *headings], rows)


def _render_levels(margin: Margin, levels: Sequence[float]) -> Iterator[Element]:
    failing_index = len(levels) if margin.fails is None else levels.index(margin.fails)
    for index, level in enumerate(levels):
        if index == failing_index:
            yield make_element("span.level.fail", f"{level:g} {margin.how}")
        else:
            yield make_element("span.level.pass" if index < failing_index else "span.level", f"{level:g}")


def _render_table(css_class: str, headings: Iterable[Element | str], rows: Iterable[Element]) -> Element:
    head = make_element("thead", make_element("tr", *(make_element("th", heading) for heading in headings)))
    return make_element("div.scroll", make_element(f"table.{css_class}", head, make_element("tbody", *rows)))
