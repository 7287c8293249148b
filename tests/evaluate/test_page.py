import json
import re
import shutil
from dataclasses import replace
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pytest
from browser import launch_chromium
from recordings import recording

from waddler.configs import NOMINAL
from waddler.envs import metrics
from waddler.envs.tasks import TASKS
from waddler.envs.tasks.specs.walk import LYING, WALK_SPEC
from waddler.envs.trial import Measure, Spec, Trial
from waddler.evaluate import Bench, Evaluation, Margin, Report, Row, examine, write_page
from waddler.evaluate.margins import PARAMETER_SWEEPS
from waddler.evaluate.traces import extract_traces
from waddler.evaluate.verdict import find_worst_trial, score
from waddler.policies import find_policy


class Page(HTMLParser):
    def __init__(self, directory, results):
        super().__init__()
        self.path = directory / "report.html"
        write_page(self.path, results)
        self.source = self.path.read_text(encoding="utf-8")
        self.tags = []
        self.texts = []
        self.feed(self.source)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.texts.append(data)

    def find_charts(self, title):
        return [
            *map(ElementTree.fromstring, re.findall(f'<svg[^>]*aria-label="{title}.*?</svg>', self.source))
        ]


def record_walk():
    return recording(WALK_SPEC.trials(np.random.default_rng(0), 1))


def record_kick():
    return recording([Trial("kick_left", NOMINAL, 2.0), Trial("from_a_walk", NOMINAL, 2.0)])


def build_evaluation(trials, measures=WALK_SPEC.measures):
    rows, worst_recordings = [], {}
    for metric, row in zip(measures, score(trials, measures), strict=True):
        if not row.passed:
            worst_trial, worst_recordings[row.name] = find_worst_trial(trials, metric)
            row = replace(row, worst_trial=worst_trial)
        rows.append(row)
    traces = extract_traces(trials)
    return Evaluation(
        "walk", len(trials.trials), tuple(rows), (), traces=traces, worst_recordings=worst_recordings
    )


def fit_axis(chart, axis):
    """Return the function from pixels to data coordinates, fitted to the chart's own tick labels."""
    anchor, offset = ("middle", 0) if axis == "x" else ("end", 4)
    ticks = [t for t in chart.iter("text") if t.get("class") == anchor and re.fullmatch(r"[-\d.]+", t.text)]
    line = np.polyfit([float(t.get(axis)) - offset for t in ticks], [float(t.text) for t in ticks], 1)
    return lambda pixels: np.polyval(line, float(pixels))


def read_line(chart, classes):
    """Return the data coordinates of the points of a polyline."""
    to_x, to_y = fit_axis(chart, "x"), fit_axis(chart, "y")
    line = next(line for line in chart.iter("polyline") if line.get("class") == classes)
    return np.array(
        [(to_x(x), to_y(y)) for x, y in (point.split(",") for point in line.get("points").split())]
    )


def test_the_verdicts_come_first_and_the_page_needs_nothing_else(tmp_path):
    slow = record_walk()
    slow.twist[..., 0] *= 0.5
    page = Page(tmp_path, {"good": build_evaluation(record_walk()), "slow": build_evaluation(slow)})
    order = [
        "good",
        "It is safe and meets the walk spec",
        "slow",
        "It is safe, but does not meet the walk spec",
    ]
    order += [
        "Missed rows",
        "Commanded against achieved",
        "Paths from above",
        "Footfalls",
        "Torques",
        "The spec",
    ]
    indices = [page.texts.index(text) for text in order]
    assert indices == sorted(indices) and "Margins" not in page.texts
    links = [
        value for _, attributes in page.tags for key, value in attributes.items() if key in ("href", "src")
    ]
    anchors = {f"#{attributes['id']}" for _, attributes in page.tags if "id" in attributes}
    assert len(links) > 1 and all(link.startswith("data:") or link in anchors for link in links)
    assert not re.search(r"<script|url\(|@import", page.source)


def test_the_charts_show_what_was_recorded(tmp_path):
    trials = record_walk()
    trials.twist[..., 0] *= 0.5
    trials.torques[:, 200, 3] = -0.55
    trials.qpos[..., :2] = np.cumsum(trials.twist[..., :2], axis=1) / 50
    page = Page(tmp_path, {"slow": build_evaluation(trials)})

    (forward,) = page.find_charts("Forward: commanded")
    to_x, to_y = fit_axis(forward, "x"), fit_axis(forward, "y")
    dots = np.array([(to_x(dot.get("cx")), to_y(dot.get("cy"))) for dot in forward.iter("circle")])
    assert dots[:, 0].max() == pytest.approx(0.4, abs=0.002)
    assert dots[:, 1] == pytest.approx(dots[:, 0] / 2, abs=0.002)

    (paths,) = page.find_charts("Paths")
    to_x = fit_axis(paths, "x")
    commanded = [line for line in paths.iter("polyline") if line.get("class") == "commanded"]
    ends = [line.get("points").split()[-1].split(",")[0] for line in commanded]
    assert max(map(to_x, ends)) == pytest.approx(0.4 * 7, abs=0.01)
    assert max(to_x(dot.get("cx")) for dot in paths.iter("circle")) == pytest.approx(0.2 * 7, abs=0.01)

    (footfalls,) = page.find_charts("Footfalls")
    to_x = fit_axis(footfalls, "x")
    stances = [to_x(bar.get("width")) - to_x(0) for bar in footfalls.iter("rect")]
    assert np.median(stances) == pytest.approx(13 / 50, abs=0.005)

    (torques,) = page.find_charts("Torques")
    to_x = fit_axis(torques, "x")
    peaks = [to_x(bar.get("width")) - to_x(0) for bar in torques.iter("rect") if "faint" in bar.get("class")]
    assert peaks == pytest.approx([0.1] * 3 + [0.55] + [0.1] * 10, abs=0.002)


def test_the_trial_behind_a_missed_torque_row_is_drawn_although_it_is_no_tracking_trial(tmp_path):
    trials = record_walk()
    index = next(index for index, trial in enumerate(trials.trials) if trial.group == "gamepad")
    trials.torques[index, 100:, 7] = 1.4
    page = Page(
        tmp_path, {"hot": build_evaluation(trials, metrics.make_servo_load_metrics(("track", "gamepad")))}
    )
    assert any(text.startswith("gamepad trial 0") and "head_yaw" in text for text in page.texts)

    times, torques = read_line(page.find_charts("head_yaw: torque")[0], "c0").T
    assert torques[times < 1.9] == pytest.approx(0.1, abs=0.01)
    assert torques[times > 2.1] == pytest.approx(1.4, abs=0.01)
    (rms,) = page.find_charts("Torque, RMS")
    assert read_line(rms, "commanded")[:, 1] == pytest.approx(metrics.MAX_RMS_TORQUE, abs=0.005)
    assert any(text.startswith("head_yaw: ") and text.endswith("1.400 N·m peak") for text in page.texts)


def test_every_missed_row_is_listed_with_the_verdict(tmp_path):
    rows = tuple(Row(f"row{index}", f"Row {index}", "good", 2.0, 1.0, None) for index in range(12))
    card = Page(tmp_path, {"bad": Evaluation("walk", 1, rows, ())}).source.partition("</article>")[0]
    assert re.findall(r"<li>([^:]*):", card) == [row.label for row in rows]


def test_robots_that_fall_at_once_leave_a_page_with_only_finite_numbers(tmp_path):
    trials = record_walk()
    trials.fell[:] = True
    trials.live[:] = False
    trials.torques[:] = trials.twist[:] = np.nan
    page = Page(tmp_path, {"bad": Report(build_evaluation(trials), margins=())})
    assert any(text.endswith("does not meet the walk spec") for text in page.texts)
    assert "falls on the nominal robot" in page.texts and "fell at 0.0 s" in page.texts
    assert not re.search(r"\b(nan|inf)\b", page.source)


def test_margins_mark_the_levels_that_pass_and_the_first_that_fails(tmp_path):
    margins = tuple(Margin(s.name, s.label, s.levels[0], s.levels[1], "strays") for s in PARAMETER_SWEEPS)
    evaluation = build_evaluation(record_walk())
    page = Page(tmp_path, {"full": Report(evaluation, margins), "quick": evaluation})
    levels = re.findall(r'class="level ?(\w*)">([^<]*)', page.source)
    assert levels[:3] == [("pass", "30"), ("fail", "40 strays"), ("", "50")]
    assert "not measured" in page.texts


def test_policies_with_different_rows_and_traces_share_one_page(tmp_path):
    sit = Evaluation("sit", 1, (Row("seat", "Seat height", "safe", 0.2, 0.1, None),), ())
    results = {
        "walk": build_evaluation(record_walk()),
        "kick": build_evaluation(record_kick(), ()),
        "sit": sit,
    }
    page = Page(tmp_path, results)
    assert '<td>Seat height</td><td>≤ 0.1</td><td></td><td></td><td class="fail">✗ 0.2</td>' in page.source
    assert page.texts.count("Safe") == 1 and "It is NOT SAFE, and does not meet the sit spec" in page.texts
    chart_counts = [len(page.find_charts(title)) for title in ("Forward: ", "Trunk height", "Torques")]
    assert chart_counts == [1, 1, 2]


def test_in_a_browser_each_policy_has_its_own_color_and_long_paths_fit_a_phone(tmp_path):
    metric = Measure(
        "height", "Lowest trunk height (m)", "good", ("kick_left",), lambda r: 0.12, at_least=0.2
    )
    evaluation = build_evaluation(record_kick(), [metric])
    names = [f"/home/someone/{'experiments_' * 8}/seed_{index}/policy.onnx" for index in range(8)]
    with launch_chromium() as browser:
        tab = browser.new_page(viewport={"width": 360, "height": 700})
        tab.goto(Page(tmp_path, dict.fromkeys(names, evaluation)).path.as_uri())
        key_colors = tab.eval_on_selector_all(
            ".card .key", "keys => keys.map(key => getComputedStyle(key, '::before').backgroundColor)"
        )
        line_colors = tab.eval_on_selector_all(
            "svg[aria-label^=Paths]",
            "charts => charts.map(chart => [...chart.querySelectorAll('polyline:has(title)')]"
            ".map(line => getComputedStyle(line).stroke))",
        )
        assert len(set(key_colors)) == 8 and line_colors == [[color] * 2 for color in key_colors]

        tab.goto(Page(tmp_path, dict.fromkeys(names[:2], evaluation)).path.as_uri())
        assert tab.evaluate("document.documentElement.scrollWidth") == 360
        assert tab.locator("table").bounding_box()["width"] <= 360
        assert tab.locator("thead .key").all_inner_texts() == ["…seed_0", "…seed_1"]


def test_a_custom_task_gets_a_page_and_user_text_stays_text(tmp_path, monkeypatch):
    text = '</title></style><img src=x> & "quoted"'
    trials = [Trial(text, NOMINAL, 0.6, push=(0.1, 2.0, 0.0)), Trial("track", NOMINAL, 0.4, lying=LYING[0])]
    spec = Spec(
        lambda rng, repeats: trials, (metrics.make_fall_count_metric("falls", "Falls", "safe", (text,)),)
    )
    monkeypatch.setitem(TASKS, "push", TASKS["walk"]._replace(spec=spec))
    monkeypatch.setattr("waddler.envs.tasks.specs.safety.TRIALS_PER_REPEAT", 3)
    shutil.copy(find_policy("walk"), tmp_path)
    (tmp_path / "manifest.json").write_text(json.dumps({"description": text}))
    page = Page(tmp_path, {f"{text}\udcff": examine(tmp_path, "push", Bench(threads=1), quick=True)})
    assert {f"{text}?", text, f"Its manifest says: {text}", "Trunk height", "Falls"} <= {*page.texts}
    assert "img" not in dict(page.tags) and "Commanded against achieved" not in page.texts
