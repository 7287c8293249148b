"""Time series of one trial: the evidence behind a missed row."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple
from xml.etree.ElementTree import Element

import numpy as np

from waddler.board.joints import HEAD, HEAD_JOINTS, HOME, JOINT_NAMES
from waddler.board.observation import LOOK
from waddler.board.settings import TICK
from waddler.envs.trial import Recording
from waddler.evaluate.page.charts import TWIST_AXES
from waddler.evaluate.page.markup import Chart, compute_span, make_element
from waddler.evaluate.verdict import Row

SMOOTHING_TICKS = 25
"""The window of the achieved twist's moving average, which removes the rocking of a stride."""
MAX_POINTS = 250


class Signal(NamedTuple):
    title: str
    unit: str
    min_span: float
    values: np.ndarray
    secondary: np.ndarray | None = None
    """Drawn fainter."""
    reference: np.ndarray | None = None
    """A command or a limit, drawn dashed."""


def draw_trial(recording: Recording, rows: Sequence[Row], color: str) -> Iterator[Element]:
    """Yield a figure for each signal of the single trial in `recording`, which is the worst of `rows`."""
    trial = recording.trials[0]
    tick_count = int(recording.live[0].sum())
    ticks = np.unique(np.linspace(0, tick_count - 1, min(tick_count, MAX_POINTS)).round().astype(int))
    for signal in _list_signals(recording, rows):
        lines = {"commanded": signal.reference, f"secondary.{color}": signal.secondary, color: signal.values}
        points = {classes: values[ticks] for classes, values in lines.items() if values is not None}
        span = compute_span(*points.values(), min_width=signal.min_span)
        chart = Chart(signal.title, (0.0, trial.seconds), span, 270, 90)
        chart.add_x_axis("time (s)")
        chart.add_y_axis(signal.unit)
        for classes, values in points.items():
            chart.add_line(classes, ticks * TICK, values)
        if trial.push:
            chart.add_line("event", trial.push[0], span, "push")
        for time, name in trial.requests:
            chart.add_line("event", time, span, name)
        if recording.fell[0]:
            chart.add_line("alert", tick_count * TICK, span, f"fell at {tick_count * TICK:.1f} s")
        yield make_element("figure", make_element("figcaption", signal.title), chart.svg)


def _list_signals(recording: Recording, rows: Sequence[Row]) -> Iterator[Signal]:
    """The joints that `rows` name come first."""
    torques = recording.torques[0]
    for name in dict.fromkeys(row.worst_trial.joint for row in rows if row.worst_trial):
        if name is None:
            continue
        joint = JOINT_NAMES.index(name)
        command = recording.stick[0, :, LOOK.start + joint - HEAD.start] if name in HEAD_JOINTS else None
        yield Signal(f"{name}: torque", "N·m", 0.3, torques[:, joint])
        angles = recording.joint_angles[0, :, joint] - HOME[joint]
        yield Signal(f"{name}: angle from HOME", "rad", 0.3, angles, reference=command)

    limits = [row.at_most for row in rows if row.name.endswith("rms_torque") and row.at_most]
    limit = np.full(len(torques), limits[0]) if limits else None
    yield Signal(
        "Torque, RMS over the joints", "N·m", 0.3, np.sqrt(np.square(torques).mean(1)), reference=limit
    )
    yield Signal("Tilt", "degrees", 15.0, np.degrees(np.arccos(recording.upright[0].clip(-1, 1))))
    yield Signal("Trunk height", "m", 0.14, recording.height[0])
    left, right = 1000 * recording.foot_clearances[0].T
    yield Signal("Foot lift: left, and right fainter", "mm", 15.0, left, right)
    for axis, (name, unit) in enumerate(TWIST_AXES):
        achieved = _compute_moving_average(recording.twist[0, :, axis])
        yield Signal(f"{name} velocity", unit, 0.2, achieved, reference=recording.stick[0, :, axis])
    if recording.trials[0].ball:
        yield Signal("Ball speed", "m/s", 1.0, np.linalg.norm(recording.ball[0, :, 3:], axis=1))
    if recording.head_force[0].any() or recording.body_force[0].any():
        title = "Floor force: on the head, and on the body fainter"
        yield Signal(title, "N", 10.0, recording.head_force[0], recording.body_force[0])
    if recording.trials[0].slot == "ground_pick" and not recording.trials[0].skates:
        yield Signal("Mouth height", "m", 0.1, recording.mouth_height[0])


def _compute_moving_average(values: np.ndarray) -> np.ndarray:
    """Causal, so that no value after a fall leaks into those before it."""
    return np.convolve(values, np.full(SMOOTHING_TICKS, 1 / SMOOTHING_TICKS))[: len(values)]
