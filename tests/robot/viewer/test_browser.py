"""The page in headless Chromium, with WebGL in software."""

import contextlib
import io
import json
import queue
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import planted
import pytest
from browser import launch_chromium
from mujoco.studio.dear_imgui import dear_imgui as imgui
from PIL import Image
from robot_fixtures import wait_until

from waddler.board.joints import HEAD, HOME
from waddler.robot.viewer import Playground, play

TIMEOUT_S = 180


@contextlib.contextmanager
def serve(playground, **options):
    addresses, stop = queue.Queue(), threading.Event()
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(play, playground, on_ready=addresses.put, stopped=stop.is_set, **options)
        try:
            wait_until(lambda: future.done() or not addresses.empty(), TIMEOUT_S)
            yield addresses.get_nowait()
        finally:
            stop.set()
            future.result()


@pytest.fixture
def open_page():
    with launch_chromium() as browser:
        yield lambda width, height: browser.new_page(
            viewport={"width": width, "height": height}, device_scale_factor=0.3
        )


class WidgetLog:
    """What was last drawn. The page is one canvas, so it has no elements to query."""

    def __init__(self, monkeypatch):
        self.centers = {}
        self.slider_formats = {}
        self.text = ""
        self._paragraphs = []
        for name in ("Button", "SliderFloat", "TextUnformatted", "Begin"):
            monkeypatch.setattr(imgui, name, self._wrap(name, getattr(imgui, name)))

    def _wrap(self, name, draw):
        def draw_and_log(label, *arguments):
            result = draw(label, *arguments)
            if name == "TextUnformatted":
                self._paragraphs.append(" ".join(label.split()))
            elif name == "Begin" and label == "Controls":
                self.text, self._paragraphs = "\n".join(self._paragraphs), []
            elif name == "SliderFloat":
                self.slider_formats[label.split()[0]] = arguments[-1]
            elif name == "Button":
                low, high = imgui.GetItemRectMin(), imgui.GetItemRectMax()
                self.centers[label.split(" (")[0]] = (low.x + high.x) / 2, (low.y + high.y) / 2
            return result

        return draw_and_log


@pytest.fixture
def widgets(monkeypatch):
    return WidgetLog(monkeypatch)


def find_orange_pixels(page):
    """The beak and the feet, as a mask of the middle 200 px of the page."""
    width, height = page.viewport_size.values()
    clip = {"x": width / 2 - 100, "y": 0, "width": 200, "height": height - 45}
    image = Image.open(io.BytesIO(page.screenshot(clip=clip, timeout=TIMEOUT_S * 1000)))
    red, green, blue = np.moveaxis(np.asarray(image.convert("RGB"), float), 2, 0)
    return (red > 1.4 * green) & (green > 1.5 * blue) & (red > 100)


def shows_robot(page):
    return find_orange_pixels(page).sum() > 20


def click(page, x, y):
    page.mouse.move(x, y)
    page.mouse.click(x, y, delay=100)


def test_a_player_steers_kicks_and_pushes_and_a_second_tab_sees_the_robot(open_page, widgets, monkeypatch):
    playground, requests, statuses = Playground("walk"), [], []
    tick = playground.tick
    monkeypatch.setattr(playground, "tick", lambda: statuses.append(status := tick()) or status)
    page = open_page(820, 560)
    page.on("request", lambda request: requests.append(request.url))

    def wait_for_status(predicate):
        wait_until(lambda: any(map(predicate, statuses[:])), TIMEOUT_S)
        statuses.clear()

    with serve(playground) as address:
        page.goto(address)
        wait_until(lambda: "Left" in widgets.centers and shows_robot(page), TIMEOUT_S)
        assert "walk: walk" in widgets.text and "ignore the body pose" in widgets.text

        click(page, *widgets.centers["kick_left"])
        wait_for_status(lambda status: status.mode == "kick_left" and status.ball[0] > 0.05)

        x, y = widgets.centers["Left"]
        click(page, x + 150, y - 26)  # The far end of the strength slider, on the line above.
        click(page, x, y)
        wait_until(lambda: "It is down" in widgets.text, TIMEOUT_S)
        page.keyboard.press("r", delay=100)
        wait_until(lambda: "It is down" not in widgets.text and playground.status.upright, TIMEOUT_S)

        page.keyboard.down("w")
        page.keyboard.down("j")
        wait_for_status(lambda status: status.achieved[0] > 0.15 and (status.pose[7:] - HOME)[HEAD][2] > 0.4)
        page.keyboard.up("j")
        wait_for_status(lambda status: np.linalg.norm(status.pose[:2]) > 1.0)

        page.evaluate("() => { window.requestAnimationFrame = () => 0 }")  # Software rendering is slow.
        spectator = open_page(400, 560)
        spectator.goto(address)
        wait_until(lambda: shows_robot(spectator), TIMEOUT_S)
        spectator.close()

        assert playground.status.commanded[0] > 0.2
        page.close()
        statuses.clear()
        wait_for_status(lambda status: abs(status.commanded[0]) < 0.01)
    assert requests and all(url.startswith((address, "blob:", "data:")) for url in requests)


def test_a_narrow_page_compares_two_files_on_skates_and_shows_their_state(
    open_page, widgets, tmp_path, monkeypatch
):
    monkeypatch.setattr("waddler.robot.viewer.server.SafetyMonitor.poll", lambda self: None)
    faulty = planted.affine(tmp_path / "policy.onnx", gait="rollers")
    content = faulty.read_bytes()
    (tmp_path / "manifest.json").write_text(json.dumps({"eval": {"safe": False}}))
    playground = Playground("rollers", {"walk": faulty, "ground_pick": "spin"}, compare="rollers")
    page = open_page(600, 500)
    with serve(playground, get_run_states=lambda: {str(faulty): "still training"}) as address:
        page.goto(address)
        wait_until(lambda: "still training" in widgets.text and shows_robot(page), TIMEOUT_S)
        first, second = widgets.text.split("walk: rollers")
        assert "NOT SAFE" in first and "meets its spec" not in first and "pending" in second
        assert "spin" in widgets.centers and "ground_pick" not in widgets.centers
        assert widgets.slider_formats["Left"] == "no effect" != widgets.slider_formats["Turn"]

        page.keyboard.down("w")
        page.keyboard.down("q")
        wait_until(lambda: all(robot.status.commanded[0] > 0.3 for robot in playground.robots), TIMEOUT_S)
        assert playground.status.commanded[1] == 0

        faulty.write_bytes(b"not a model")
        wait_until(lambda: "Kept the last policy" in widgets.text, TIMEOUT_S)
        faulty.write_bytes(content)
        wait_until(lambda: "Kept the last policy" not in widgets.text, TIMEOUT_S)
