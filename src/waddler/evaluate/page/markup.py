"""HTML and SVG as element trees. Text is only ever inserted as text, so the serializer escapes all of it."""

import math
from xml.etree.ElementTree import Element

import numpy as np
from numpy.typing import ArrayLike

Span = tuple[float, float]


def make_element(selector: str, /, *children: Element | str, **attributes: object) -> Element:
    """`make_element("p.note", "text")` is a paragraph of class `note`. In attributes, `_` becomes `-`."""
    name, *classes = selector.split(".")
    element = Element(name, {"class": " ".join(classes)} if classes else {})
    for key, value in attributes.items():
        element.set(key.replace("_", "-"), f"{value:.1f}" if isinstance(value, float) else str(value))
    for child in children:
        if isinstance(child, Element):
            element.append(child)
        elif len(element):
            element[-1].tail = (element[-1].tail or "") + child
        else:
            element.text = (element.text or "") + child
    return element


def compute_span(*values: ArrayLike, min_width: float, padding: float = 0.06) -> Span:
    """Return an axis range that includes zero and every finite value."""
    flat = np.concatenate([[0.0], *(np.ravel(value) for value in values)])
    finite = flat[np.isfinite(flat)]
    low = float(finite.min())
    high = max(float(finite.max()), low + min_width)
    margin = padding * (high - low)
    return low - margin if low < 0 else low, high + margin


def compute_ticks(span: Span, max_count: int) -> list[float]:
    """Return the multiples of 1, 2 or 5 times a power of ten that lie in `span`."""
    min_step = (span[1] - span[0]) / max_count
    power = 10.0 ** math.floor(math.log10(min_step))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= min_step)
    return [step * n for n in range(math.ceil(span[0] / step - 1e-9), math.floor(span[1] / step + 1e-9) + 1)]


class Chart:
    """An SVG plot in data coordinates. `classes` is always a mark's CSS classes, joined by dots."""

    TOP_MARGIN = 8
    RIGHT_MARGIN = 12
    BOTTOM_MARGIN = 38

    def __init__(self, title: str, x: Span, y: Span, width: int, height: int, left_margin: int = 52) -> None:
        """`width` and `height` are those of the plot area, in pixels."""
        self.x = x
        self.y = y
        self.width = width
        self.height = height
        self.left_margin = left_margin
        view_box = (
            f"0 0 {left_margin + width + self.RIGHT_MARGIN} {self.TOP_MARGIN + height + self.BOTTOM_MARGIN}"
        )
        self.svg = make_element("svg", viewBox=view_box, role="img", aria_label=title)

    def add_x_axis(self, label: str) -> None:
        for tick in compute_ticks(self.x, max(2, self.width // 45)):
            self.add_line("grid", tick, self.y)
            self.add_text("middle", tick, self.y[0], f"{tick:g}", dy=15)
        self.add_text("middle", sum(self.x) / 2, self.y[0], label, dy=32)

    def add_y_axis(self, label: str) -> None:
        for tick in compute_ticks(self.y, max(4, self.height // 32)):
            self.add_line("grid", self.x, tick)
            self.add_text("end", self.x[0], tick, f"{tick:g}", dx=-6)
        transform = f"translate(11 {self.TOP_MARGIN + self.height / 2}) rotate(-90)"
        self.svg.append(make_element("text.middle", label, transform=transform))

    def add_line(self, classes: str, x: ArrayLike, y: ArrayLike, tooltip: str = "") -> None:
        """Points that are not finite are skipped."""
        points = (f"{px:.1f},{py:.1f}" for px, py in self._to_pixels(x, y) if math.isfinite(px + py))
        self._add_mark(make_element(f"polyline.{classes}", points=" ".join(points)), tooltip)

    def add_dot(self, classes: str, x: float, y: float, radius: float = 3.0, tooltip: str = "") -> None:
        ((px, py),) = self._to_pixels(x, y)
        self._add_mark(make_element(f"circle.{classes}", cx=px, cy=py, r=radius), tooltip)

    def add_cross(self, classes: str, x: float, y: float, tooltip: str = "") -> None:
        ((px, py),) = self._to_pixels(x, y)
        path = f"M{px - 4:.1f} {py - 4:.1f}l8 8m0-8l-8 8"
        self._add_mark(make_element(f"path.cross.{classes}", d=path), tooltip)

    def add_box(self, classes: str, x: Span, y: Span, tooltip: str = "") -> None:
        (left, bottom), (right, top) = self._to_pixels(x, y)
        box = make_element(f"rect.{classes}", x=left, y=top, width=right - left, height=bottom - top)
        self._add_mark(box, tooltip)

    def add_text(self, classes: str, x: float, y: float, text: str, dx: int = 0, dy: int = 4) -> None:
        ((px, py),) = self._to_pixels(x, y)
        self.svg.append(make_element(f"text.{classes}", text, x=px + dx, y=py + dy))

    def _to_pixels(self, x: ArrayLike, y: ArrayLike) -> list[list[float]]:
        px = self.left_margin + (np.asarray(x, float) - self.x[0]) / (self.x[1] - self.x[0]) * self.width
        py = self.TOP_MARGIN + (self.y[1] - np.asarray(y, float)) / (self.y[1] - self.y[0]) * self.height
        points: list[list[float]] = np.column_stack(np.broadcast_arrays(px, py)).tolist()
        return points

    def _add_mark(self, mark: Element, tooltip: str) -> None:
        if tooltip:
            mark.append(make_element("title", tooltip))
        self.svg.append(mark)
