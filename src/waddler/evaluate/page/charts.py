"""The overview charts. Each function draws every policy to the same scale.

A `TracesByColor` maps each policy's CSS color class to its traces.
"""

from collections.abc import Mapping, Sequence
from xml.etree.ElementTree import Element

import numpy as np

from waddler.board.joints import JOINT_NAMES
from waddler.board.settings import CONTROL_HZ, TICK
from waddler.envs.metrics import SETTLED
from waddler.evaluate.page.markup import Chart, compute_span
from waddler.evaluate.traces import Example, Traces

TracesByColor = Mapping[str, Traces]

TWIST_AXES = (("Forward", "m/s"), ("Sideways", "m/s"), ("Turn", "rad/s"))
FOOTFALL_WINDOW_S = (SETTLED, SETTLED + 3.0)
"""The part of a tracking trial whose foot contacts are shown."""
CHART_WIDTH = 440
LABEL_MARGIN = 140
"""The left margin of a chart whose rows have names."""
LINE_STRIDE = 4
"""Ticks between the points of a line."""


def draw_tracking(policies: TracesByColor, axis: int) -> Element:
    """All policies in one chart. Perfect tracking lies on the diagonal."""
    name, unit = TWIST_AXES[axis]
    twists = [twist[:, axis] for traces in policies.values() for twist in (traces.commanded, traces.achieved)]
    span = compute_span(*twists, min_width=0.1)
    chart = Chart(f"{name}: commanded against achieved", span, span, 260, 260)
    chart.add_x_axis(f"commanded ({unit})")
    chart.add_y_axis(f"achieved ({unit})")
    chart.add_line("commanded", span, span)
    for nominal, opacity, radius in ((False, "faint", 2.4), (True, "solid", 3.2)):
        for color, traces in policies.items():
            mask = traces.nominal == nominal
            for command, achieved in zip(traces.commanded[mask], traces.achieved[mask, axis], strict=True):
                if np.isnan(achieved):
                    chart.add_cross(color, command[axis], 0.0, f"{_format_twist(command)}: fell")
                else:
                    tooltip = f"{_format_twist(command)}: {achieved:.3f} {unit}"
                    chart.add_dot(f"{opacity}.{color}", command[axis], achieved, radius, tooltip)
    return chart.svg


def draw_paths(policies: TracesByColor, group_styles: Mapping[str, str]) -> list[Element]:
    """`group_styles` gives the CSS classes that tell the examples of one policy apart, by trial group."""
    examples = [example for traces in policies.values() for example in traces.examples]
    points = np.vstack([path for e in examples for path in (_get_path(e), _integrate_commanded_path(e))])
    low = points.min(0)
    high = points.max(0)
    # Both axes have the same scale, and the chart is no taller than it is wide.
    width = max(0.3, *(1.1 * (high - low)))
    height = max(1.1 * (high - low)[1], width / 2)
    center_x, center_y = (low + high) / 2
    x_span = center_x - width / 2, center_x + width / 2
    y_span = center_y - height / 2, center_y + height / 2
    charts = []
    for color, traces in policies.items():
        chart = Chart("Paths from above", x_span, y_span, CHART_WIDTH, round(CHART_WIDTH * height / width))
        chart.add_x_axis("forward (m)")
        chart.add_y_axis("left (m)")
        for example in traces.examples:
            chart.add_line("commanded", *_subsample(_integrate_commanded_path(example)).T)
        for example in traces.examples:
            path = _subsample(_get_path(example))
            classes = _get_line_classes(color, example, group_styles)
            label = _get_label(example)
            chart.add_line(classes, path[:, 0], path[:, 1], label)
            if example.fell:
                chart.add_cross("alert", path[-1, 0], path[-1, 1], f"{label}: fell")
            else:
                chart.add_dot(f"solid.{classes}", path[-1, 0], path[-1, 1], tooltip=label)
        charts.append(chart.svg)
    return charts


def draw_footfalls(policies: TracesByColor) -> list[Element]:
    charts = []
    for color, traces in policies.items():
        examples = [e for e in traces.examples if np.count_nonzero(e.twist or ()) <= 1] or traces.examples
        start, end = (
            FOOTFALL_WINDOW_S if len(traces.commanded) else (0.0, max(e.duration_s for e in examples))
        )
        chart = _make_row_chart("Footfalls", (start, end), [_get_label(e)[:24] for e in examples], 30)
        chart.add_x_axis("time (s)")
        for row, example in enumerate(examples):
            contacts = example.foot_contacts[round(start * CONTROL_HZ) : round(end * CONTROL_HZ)]
            for foot, opacity in enumerate(("solid", "faint")):
                top = -row - 0.16 - 0.36 * foot
                edges = np.flatnonzero(np.diff(contacts[:, foot], prepend=False, append=False))
                for touchdown, liftoff in (start + TICK * edges).reshape(-1, 2):
                    chart.add_box(f"{opacity}.{color}", (touchdown, liftoff), (top - 0.32, top))
            if example.fell and (fall_time := len(example.foot_contacts) * TICK) < end:
                text = f"fell at {fall_time:.1f} s"
                chart.add_cross("alert", max(start, fall_time), -row - 0.5, text)
                if fall_time <= start + 0.7 * (end - start):
                    chart.add_text("start", max(start, fall_time), -row - 0.5, text, dx=9)
        charts.append(chart.svg)
    return charts


def draw_heights(policies: TracesByColor, group_styles: Mapping[str, str]) -> list[Element]:
    """The trunk's height in each example, for tasks that have no twist to track."""
    examples = [example for traces in policies.values() for example in traces.examples]
    x_span = (0.0, max(example.duration_s for example in examples))
    y_span = compute_span(*(example.position[:, 2] for example in examples), min_width=0.14)
    charts = []
    for color, traces in policies.items():
        chart = Chart("Trunk height", x_span, y_span, CHART_WIDTH, 200)
        chart.add_x_axis("time (s)")
        chart.add_y_axis("trunk height (m)")
        for example in traces.examples:
            heights = _subsample(example.position[:, 2])
            times = _subsample(np.arange(len(example.position)) * TICK)
            chart.add_line(_get_line_classes(color, example, group_styles), times, heights, example.group)
            if example.fell and len(heights):
                chart.add_cross("alert", times[-1], heights[-1], f"{example.group}: fell")
        charts.append(chart.svg)
    return charts


def draw_torques(policies: TracesByColor) -> list[Element]:
    span = compute_span(*(traces.peak_torques for traces in policies.values()), min_width=0.3)
    charts = []
    for color, traces in policies.items():
        chart = _make_row_chart("Torques", span, JOINT_NAMES, 17)
        chart.add_x_axis("torque (N·m)")
        for row, (rms, peak) in enumerate(zip(traces.rms_torques, traces.peak_torques, strict=True)):
            tooltip = f"{JOINT_NAMES[row]}: {rms:.3f} N·m RMS, {peak:.3f} N·m peak"
            for opacity, value in (("faint", peak), ("solid", rms)):
                chart.add_box(f"{opacity}.{color}", (0.0, value), (-row - 0.85, -row - 0.15), tooltip)
        charts.append(chart.svg)
    return charts


def _make_row_chart(title: str, x_span: tuple[float, float], labels: Sequence[str], row_height: int) -> Chart:
    """Row `i` spans y from `-i - 1` to `-i`. The chart is as wide overall as the others."""
    width = CHART_WIDTH + 52 - LABEL_MARGIN
    chart = Chart(title, x_span, (-len(labels), 0), width, row_height * len(labels), LABEL_MARGIN)
    for row, label in enumerate(labels):
        chart.add_text("end", x_span[0], -row - 0.5, label, dx=-8)
    return chart


def _get_line_classes(color: str, example: Example, group_styles: Mapping[str, str]) -> str:
    return f"{color}.{group_styles[example.group]}" if example.twist is None else color


def _subsample(line: np.ndarray) -> np.ndarray:
    return np.concatenate([line[:-1:LINE_STRIDE], line[-1:]])


def _get_path(example: Example) -> np.ndarray:
    """Starts at the origin, as every trial does, so it is not empty after a fall on the first tick."""
    return np.vstack([np.zeros(2), example.position[:, :2]])


def _integrate_commanded_path(example: Example) -> np.ndarray:
    if example.twist is None:  # Other tasks put flags and phases in the twist inputs.
        return np.zeros((1, 2))
    vx, vy, yaw_rate = example.commanded_twist.T
    positions = np.cumsum((vx + 1j * vy) * np.exp(1j * np.cumsum(yaw_rate) * TICK)) * TICK
    return np.column_stack([positions.real, positions.imag])


def _get_label(example: Example) -> str:
    return example.group if example.twist is None else _format_twist(example.twist)


def _format_twist(twist: Sequence[float]) -> str:
    axes = zip(TWIST_AXES, twist, strict=True)
    return ", ".join(f"{name.lower()} {value:.3g} {unit}" for (name, unit), value in axes if value) or "still"
