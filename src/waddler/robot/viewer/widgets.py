"""Dear ImGui helpers: window placement, word wrapping and the keyboard."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from mujoco.studio.dear_imgui import dear_imgui as imgui

PANEL_WIDTH = 290
MARGIN = 8
STATUS_BAR_HEIGHT = 45
"""Studio draws its own bar along the bottom of the page."""
ALERT_COLOR = (0.8, 0.2, 0.15, 1.0)
ELLIPSIS = "..."


class Rectangle(NamedTuple):
    x: float
    y: float
    width: float
    height: float


def compute_layout(width: float, height: float, robot_count: int) -> tuple[Rectangle, Rectangle]:
    """Return the largest extents of the control and status windows that leave the robots visible.

    The camera's vertical field of view is fixed, so the robots' size on screen is proportional to `height`.
    """
    scene_width = (0.35 if robot_count == 1 else 0.65) * height
    if width >= 2 * (PANEL_WIDTH + MARGIN) + scene_width:
        panel_height = height - STATUS_BAR_HEIGHT - MARGIN
        return (
            Rectangle(MARGIN, MARGIN, PANEL_WIDTH, panel_height),
            Rectangle(width - PANEL_WIDTH - MARGIN, MARGIN, PANEL_WIDTH, panel_height),
        )
    controls_top = 0.69 * height
    return (
        Rectangle(0, controls_top, width, height - STATUS_BAR_HEIGHT - controls_top),
        Rectangle(0, 0, width, 0.28 * height),
    )


@contextlib.contextmanager
def open_window(title: str, bounds: Rectangle) -> Iterator[None]:
    """A fixed window that is as tall as its content, and scrolls beyond `bounds`."""
    flags = imgui.WindowFlags
    imgui.SetNextWindowPos(imgui.Vec2(bounds.x, bounds.y))
    imgui.SetNextWindowSizeConstraints(
        imgui.Vec2(bounds.width, 0), imgui.Vec2(bounds.width, max(40, bounds.height))
    )
    options = (
        flags.AlwaysAutoResize,
        flags.NoTitleBar,
        flags.NoMove,
        flags.NoNav,
        flags.NoDocking,
        flags.NoSavedSettings,
    )
    imgui.Begin(title, None, sum(flag.value for flag in options))
    try:
        yield
    finally:
        imgui.End()


@contextlib.contextmanager
def disable_if(condition: bool) -> Iterator[None]:
    imgui.BeginDisabled(condition)
    try:
        yield
    finally:
        imgui.EndDisabled()


def wrap_text(text: str, width: float, measure: Callable[[str], float]) -> list[str]:
    """Break `text` at spaces only. A word wider than `width`, such as a path, loses its beginning."""
    lines: list[str] = []
    for word in text.split():
        if lines and measure(f"{lines[-1]} {word}") <= width:
            lines[-1] += f" {word}"
            continue
        if measure(word) > width:
            endings = (ELLIPSIS + word[start:] for start in range(1, len(word)))
            word = next((ending for ending in endings if measure(ending) <= width), ELLIPSIS)
        lines.append(word)
    return lines


def draw_text(text: str, color: Sequence[float] | None = None) -> None:
    """Draw `text` verbatim, wrapped to the window."""
    if color:
        imgui.PushStyleColor(imgui.Col.Text, imgui.Vec4(*color))
    imgui.TextUnformatted("\n".join(wrap_text(text, imgui.GetContentRegionAvail().x, _measure_text)))
    if color:
        imgui.PopStyleColor()


def draw_buttons(labels: Sequence[str]) -> int | None:
    """Draw buttons in as many rows as they need, and return the index of the one that was clicked."""
    clicked_index = None
    row_width = imgui.GetContentRegionAvail().x
    used_width = 0.0
    for index, label in enumerate(labels):
        label = label.replace("##", "# #")  # ImGui hides whatever follows "##".
        button_width = _measure_text(label) + 3 * MARGIN
        if index and used_width + button_width <= row_width:
            imgui.SameLine()
        else:
            used_width = 0.0
        used_width += button_width
        if imgui.Button(label):
            clicked_index = index
    return clicked_index


def is_key_down(key: str) -> bool:
    """False while Ctrl or Cmd is held, since those combinations are the browser's."""
    io = imgui.GetIO()
    return bool(imgui.IsKeyDown(getattr(imgui.Key, key)) and not (io.KeyCtrl or io.KeySuper))


def was_key_pressed(key: str) -> bool:
    """False while a number is being typed into a slider."""
    return bool(imgui.IsKeyPressed(getattr(imgui.Key, key), False) and not imgui.IsAnyItemActive())


def _measure_text(text: str) -> float:
    return float(imgui.CalcTextSize(text).x)
