"""The status window: which file drives each robot, its verdict, and the commanded and achieved twist."""

from collections.abc import Iterator, Sequence

import numpy as np
from mujoco.studio.dear_imgui import dear_imgui as imgui
from mujoco.studio.implot import implot

from waddler.board.settings import TICK
from waddler.robot.viewer.controls import Axis, SliderGroup
from waddler.robot.viewer.playground import Playground
from waddler.robot.viewer.scene import ROBOT_COLORS
from waddler.robot.viewer.simulated_robot import HISTORY_SECONDS, SimulatedRobot, Status
from waddler.robot.viewer.widgets import ALERT_COLOR, draw_text

PLOT_STRIDE = 5
"""Ticks between plotted points."""
PLOT_HEIGHT = 70
COMMAND_COLOR = (0.25, 0.56, 0.32, 1.0)
"""ImPlot's third line color. Its bindings cannot set a line's color."""

Color = Sequence[float]


def draw_status(playground: Playground, twist: SliderGroup, run_states: dict[str, str]) -> None:
    """`run_states` says, by policy name, whether a followed run is still training."""
    for robot, color in zip(playground.robots, ROBOT_COLORS, strict=False):
        for text, text_color in describe_robot(robot, color, run_states):
            draw_text(text, text_color)
    histories = [list(robot.history)[::-PLOT_STRIDE] for robot in playground.robots]
    for index, axis in enumerate(twist.axes):
        if twist.enabled[index]:
            _draw_plot(axis, index, histories)


def describe_robot(
    robot: SimulatedRobot, color: Color, run_states: dict[str, str]
) -> Iterator[tuple[str, Color | None]]:
    """Yield each paragraph about `robot` with its color. Alerts come first, to need no scrolling."""
    primary = robot.policy_set.primary
    active = robot.active_policy
    yield f"{primary.slot}: {primary.name}", color
    if primary.verdict.safe is False:
        yield primary.verdict.text, ALERT_COLOR
    for policy in robot.policy_set.policies.values():
        if policy is not primary and policy.verdict.safe is False:
            yield f"{policy.name} is {policy.verdict.text}", ALERT_COLOR
    if robot.status.fallen:
        yield "It is down. R restarts it.", ALERT_COLOR
    for message in filter(None, (robot.policy_set.error_message, robot.inference_error)):
        yield message, ALERT_COLOR
    details = primary.training if primary.verdict.safe is False else primary.summary
    if details := ", ".join(filter(None, (run_states.get(primary.name), details))):
        yield details, None
    if active is None:
        driver = f"no policy ({robot.status.mode})"
    elif active is primary:
        driver = "this policy"
    else:
        driver = f"{active.name} in the {active.slot} slot" + (
            f" ({active.summary})" if active.summary else ""
        )
    yield f"Driving: {driver}. Falls: {robot.fall_count}.", None


def _draw_plot(axis: Axis, index: int, histories: Sequence[Sequence[Status]]) -> None:
    """Each history starts with the latest status."""
    series = [("commanded", COMMAND_COLOR, [float(status.commanded[index]) for status in histories[0]])]
    for number, (history, color) in enumerate(zip(histories, ROBOT_COLORS, strict=False)):
        series.append(("" if number else "achieved", color, [float(s.achieved[index]) for s in history]))
    imgui.SeparatorText(f"{axis.label}, {axis.unit or 'and speed in m/s'}")
    for number, (label, color, values) in enumerate(series):
        if number:
            imgui.SameLine()
        draw_text(f"{label} {round(values[0], 2) + 0.0:+.2f}", color)
    flags = implot.Flags.CanvasOnly.value | implot.Flags.NoInputs.value | implot.Flags.NoFrame.value
    if implot.BeginPlot(axis.label, imgui.Vec2(-1, PLOT_HEIGHT), flags):
        implot.SetupAxes("", "", implot.AxisFlags.NoDecorations, implot.AxisFlags.NoTickLabels)
        implot.SetupAxesLimits(-HISTORY_SECONDS, 0, -1.2 * axis.limit, 1.2 * axis.limit)
        achieved = [values for *_, values in series[1:]]
        padding: list[list[float]] = [[]] * (len(ROBOT_COLORS) - len(achieved))
        for number, values in enumerate([*achieved, *padding, series[0][2]]):
            times = (-TICK * PLOT_STRIDE * np.arange(len(values))).tolist()
            implot.PlotLine(f"line {number}", times, values)
        implot.EndPlot()
