"""The page from top to bottom: verdicts, the trials behind missed rows, overview charts and the spec."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePath
from xml.etree.ElementTree import Element, tostring

import numpy as np

from waddler import __version__
from waddler.envs.trial import Recording
from waddler.evaluate.page import charts, tables
from waddler.evaluate.page.markup import make_element
from waddler.evaluate.page.style import DASH_COUNT, PALETTE, build_style_sheet
from waddler.evaluate.page.trial_charts import draw_trial
from waddler.evaluate.report import Report
from waddler.evaluate.traces import Traces, compute_joint_torques
from waddler.evaluate.verdict import Evaluation, Row
from waddler.files import write_atomically

MAX_LABEL_LENGTH = 32


@dataclass(frozen=True)
class _Policy:
    name: str
    label: str
    """A short form of `name`, for legends and column headings."""
    color: str
    """Its CSS class."""
    report: Report

    @property
    def evaluation(self) -> Evaluation:
        return self.report.evaluation

    def render_key(self) -> Element:
        return make_element(f"span.key.{self.color}", self.label, title=self.name)


def write_page(path: str | Path, results: Mapping[str, Report | Evaluation]) -> None:
    """Write the result of `examine` or `evaluate` for each named policy. No trial is run."""
    labels = _shorten_names(list(results))
    policies = [
        _Policy(name, labels[index], f"c{index}", result if isinstance(result, Report) else Report(result))
        for index, (name, result) in enumerate(results.items())
    ]
    head = make_element(
        "head",
        make_element("meta", charset="utf-8"),
        make_element("meta", name="viewport", content="width=device-width, initial-scale=1"),
        make_element("title", f"{', '.join(results)}: Waddler report"),
        make_element("link", rel="icon", href="data:,"),
        make_element("style", build_style_sheet(len(policies))),
    )
    page = make_element("html", head, make_element("body", *_render_body(policies)), lang="en")
    text = f"<!doctype html>\n{tostring(page, 'unicode', method='html')}\n"
    write_atomically(Path(path), text.encode(errors="replace"))  # A file's name need not be valid Unicode.


def _shorten_names(names: Sequence[str]) -> list[str]:
    """Shorten long paths to their last part, or number them if that leaves two alike."""

    def shorten(name: str) -> str:
        if len(name) <= MAX_LABEL_LENGTH:
            return name
        path = PurePath(name)
        tail = path.parent.name if path.name == "policy.onnx" else path.name
        return "…" + tail[-MAX_LABEL_LENGTH:]

    labels = [shorten(name) for name in names]
    if len(set(labels)) < len(labels):
        return [f"{number}: {label}" for number, label in enumerate(labels, 1)]
    return labels


def _render_body(policies: Sequence[_Policy]) -> Iterator[Element]:
    yield make_element("h1", "Waddler report, from trials in simulation")
    yield make_element("div.cards", *map(_render_card, policies))
    if trials := [trial for policy in policies for trial in _render_worst_trials(policy)]:
        note = (
            "The worst trial of each missed row. A dashed line is the command or the limit. "
            "A gray vertical line is a push or a request, and a red one a fall."
        )
        yield _render_section("Missed rows", note, *trials)
    yield make_element("div.single" if len(policies) == 1 else "div", *_render_overview(policies))
    keys = [policy.render_key() for policy in policies]
    table = tables.render_spec_table(keys, {policy.name: policy.evaluation for policy in policies})
    yield _render_section("The spec", "A cross marks a missed row.", table)
    footer = f"Written by Waddler {__version__}. Nothing on this page was measured on a real robot."
    yield make_element("footer", footer)


def _render_card(policy: _Policy) -> Element:
    evaluation = policy.evaluation
    level = "pass" if evaluation.meets_spec else "warn" if evaluation.safe else "fail"
    sentence = evaluation.verdict.partition(" (missed:")[0]  # The list below names the rows.
    card = make_element(
        "article.card",
        make_element("h3", make_element(f"span.key.{policy.color}", policy.name)),
        make_element(f"p.verdict.{level}", f"It {sentence}"),
    )
    if policy.report.diagnosis:
        card.append(make_element("pre", policy.report.diagnosis.summary))
    items = []
    for row in evaluation.missed:
        label: Element | str = row.label
        if row.name in evaluation.worst_recordings:
            label = make_element("a", row.label, href=f"#{_get_anchor(policy, row)}")
        items.append(make_element("li", *_describe_row(row, label)))
    if items:
        card.append(make_element("ul", *items))
    notes = [f"Note: {note}." for note in evaluation.notes]
    if policy.report.description:
        notes.append(f"Its manifest says: {policy.report.description}")
    deployment = f" as {evaluation.slot}, on {evaluation.robot}" if evaluation.slot else ""
    digest = f". SHA-256 {evaluation.sha256[:12]}" if evaluation.sha256 else ""
    notes.append(f"{evaluation.trials} trials{deployment}{digest}")
    card.extend([make_element("p.note", note) for note in notes])
    return card


def _describe_row(row: Row, label: Element | str) -> list[Element | str]:
    parts = [label, ": ", make_element("b", row.shown), f", limit\u00a0{_format_limit(row)}"]
    if row.verdict != "good":
        parts.insert(0, make_element("b.fail", "Unsafe. ") if row.verdict == "safe" else "Caution. ")
    return parts


def _format_limit(row: Row) -> str:
    return tables.format_limit(row.limit).replace(" ", "\u00a0")


def _get_anchor(policy: _Policy, row: Row) -> str:
    return f"{policy.color}-row{policy.evaluation.rows.index(row)}"


def _render_worst_trials(policy: _Policy) -> Iterator[Element]:
    """One block for each distinct trial. Those of unsafe rows, or else the first, start expanded."""
    recordings = policy.evaluation.worst_recordings
    rows_by_trial: dict[tuple[int, str], list[Row]] = {}
    for row in policy.evaluation.missed:
        if row.name in recordings:
            recording = recordings[row.name]
            rows_by_trial.setdefault((id(recording.trials[0]), recording.robots[0]), []).append(row)
    for index, rows in enumerate(rows_by_trial.values()):
        lines = [
            make_element("p", *_describe_row(row, row.label), id=_get_anchor(policy, row)) for row in rows
        ]
        descriptions = [make_element("p.note", text) for text in {str(row.worst_trial): 0 for row in rows}]
        figures = make_element("div.signals", *draw_trial(recordings[rows[0].name], rows, policy.color))
        details = make_element("details", make_element("summary", "Time series of this trial"), figures)
        if index == 0 or rows[0].verdict == "safe":
            details.set("open", "")
        yield make_element("div.trial", policy.render_key(), *lines, *descriptions, details)


def _include_worst_trials(traces: Traces, recordings: Iterable[Recording]) -> Traces:
    """The torque chart must cover the safety trials that a missed row points to."""
    for recording in recordings:
        rms_torques, peak_torques = compute_joint_torques(recording)
        traces = replace(
            traces,
            rms_torques=np.maximum(traces.rms_torques, rms_torques),
            peak_torques=np.maximum(traces.peak_torques, peak_torques),
        )
    return traces


def _render_overview(policies: Sequence[_Policy]) -> Iterator[Element]:
    keys = {policy.color: policy.render_key() for policy in policies}
    traces = {
        policy.color: _include_worst_trials(
            policy.evaluation.traces, policy.evaluation.worst_recordings.values()
        )
        for policy in policies
        if policy.evaluation.traces
    }
    gaits = {color: each for color, each in traces.items() if len(each.commanded)}
    skills = {color: each for color, each in traces.items() if color not in gaits}
    is_comparison = len(policies) > 1

    def render_figures(colors: Iterable[str], figures: Iterable[Element]) -> Element:
        row = make_element("div.figures")
        for color, figure in zip(colors, figures, strict=True):
            caption = [make_element("figcaption", keys[color])] if is_comparison else []
            row.append(make_element("figure", *caption, figure))
        return row

    # In a comparison, color identifies the policy, so the trial groups differ by their dashes.
    groups = dict.fromkeys(example.group for each in skills.values() for example in each.examples)
    group_styles = {
        group: f"d{index % DASH_COUNT}" + ("" if is_comparison else f".g{index % len(PALETTE)}")
        for index, group in enumerate(groups)
    }
    if gaits:
        figures = (
            make_element("figure", make_element("figcaption", name), charts.draw_tracking(gaits, axis))
            for axis, (name, _) in enumerate(charts.TWIST_AXES)
        )
        yield _render_section(
            "Commanded against achieved",
            "A dot for each trial: solid on the nominal robot, faint on randomized ones. A cross is a fall.",
            make_element("p", *(keys[color] for color in gaits if is_comparison)),
            make_element("div.figures", *figures),
        )
    if skills:
        legend = make_element("p", *(_render_line_key(*item) for item in group_styles.items()))
        heights = render_figures(skills, charts.draw_heights(skills, group_styles))
        yield _render_section("Trunk height", "One trial of each group.", legend, heights)
    if traces:
        examples = "One trial of each group." if skills else "On the nominal robot."
        commanded = " A dashed gray line is the commanded path." if gaits else ""
        paths = render_figures(traces, charts.draw_paths(traces, group_styles))
        yield _render_section("Paths from above", f"{examples}{commanded} A cross is a fall.", paths)
        note = f"{examples} A bar is a foot on the floor: the left one solid, the right one faint."
        yield _render_section("Footfalls", note, render_figures(traces, charts.draw_footfalls(traces)))
    if any(policy.report.margins is not None for policy in policies):
        yield _render_section(
            "Margins",
            "The nominal robot with one parameter changed. Green passes. At red a robot falls or strays.",
            tables.render_margin_table(list(keys.values()), [policy.report for policy in policies]),
        )
    if traces:
        note = (
            "For each joint, the worst of the task's trials and of the missed rows': RMS solid, peak faint."
        )
        yield _render_section("Torques", note, render_figures(traces, charts.draw_torques(traces)))


def _render_line_key(group: str, classes: str) -> Element:
    line = make_element(f"polyline.{classes}", points="0,5 36,5")
    return make_element("span.line-key", make_element("svg", line, viewBox="0 0 36 10"), group)


def _render_section(title: str, note: str, *content: Element) -> Element:
    heading = make_element("h2", title, id=title.split()[-1].lower())
    return make_element("section", heading, make_element("p.note", note), *content)
