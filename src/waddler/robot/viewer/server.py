"""Serves a playground to the browser in real time, through MuJoCo Studio's web viewer."""

import contextlib
import io
import itertools
import logging
import math
import threading
import time
from collections.abc import Callable

import mujoco
from mujoco.studio import launch_web, messages, plugin, ux, viewer_protocol
from mujoco.studio.dear_imgui import dear_imgui as imgui

from waddler.board.settings import CONTROL_HZ, TICK
from waddler.errors import UsageError
from waddler.robot.viewer.controls import Controls
from waddler.robot.viewer.playground import Playground
from waddler.robot.viewer.policy_set import LoadedPolicy
from waddler.robot.viewer.safety_monitor import SafetyMonitor
from waddler.robot.viewer.scene import Scene
from waddler.robot.viewer.status_window import draw_status
from waddler.robot.viewer.widgets import compute_layout, open_window

MAX_LAG_TICKS = 5
"""Beyond this lag the simulation slows down, so the controller never sees a late tick."""
MIN_SLEEP_S = 0.003
"""Even when it lags, the loop leaves Studio's threads this long with the GIL and the playground's lock."""


class ViewerPlugin(plugin.ViewerPlugin):
    """Builds the windows on Studio's thread. The browser draws them."""

    def __init__(self, playground: Playground) -> None:
        super().__init__()
        self._playground = playground
        self._controls = Controls(playground)
        self.ready = threading.Event()
        self.run_states: dict[str, str] = {}

    @messages.handler(priority=messages.Priority.LOWEST)
    def on_model(self, _: messages.PostModelEvent) -> None:
        mujoco.mjv_defaultFreeCamera(self.viewer.model, self.viewer.camera)
        self.viewer.camera_index = ux.TUMBLE_CAMERA_IDX
        self.ready.set()

    @messages.handler
    def on_gui(self, _: messages.BuildGuiEvent) -> None:
        """Runs only while a page has control, so the deadman stops a robot whose page has closed."""
        page = imgui.GetIO().DisplaySize
        controls_bounds, status_bounds = compute_layout(page.x, page.y, len(self._playground.robots))
        with self._playground.lock:
            with open_window("Controls", controls_bounds):
                self._controls.draw()
            with open_window("Status", status_bounds):
                draw_status(self._playground, self._controls.twist, self.run_states)
            self._controls.send_commands()


def play(
    playground: Playground,
    port: int = 0,
    *,
    public: bool = False,
    open_browser: bool = False,
    seconds: float = math.inf,
    on_ready: Callable[[str], object] = print,
    on_change: Callable[[], object] = lambda: None,
    on_verdict: Callable[[LoadedPolicy], object] = lambda policy: None,
    get_run_states: Callable[[], dict[str, str]] = dict,
    stopped: Callable[[], bool] = lambda: False,
) -> None:
    """Run until `seconds` of simulated time have passed, or `stopped`. Port 0 is the first free from 8080.

    `on_ready` gets the page's address, `on_change` is called after a policy file is reloaded, and
    `on_verdict` when a file's safety trials end. `get_run_states` gives a status text by policy name.
    """
    scene = Scene(
        playground.robots[0].policy_set.deployment.bench.robot, len(playground.robots), playground.skates
    )
    viewer_plugin = ViewerPlugin(playground)
    config = viewer_protocol.ViewerConfig(
        title="Waddler", gfx="web", http_port=port, private=not public, open_browser=open_browser
    )
    monitor = SafetyMonitor([robot.policy_set for robot in playground.robots])
    with contextlib.ExitStack() as stack:
        stack.callback(monitor.close)
        _suppress_connection_log()
        with contextlib.redirect_stdout(io.StringIO()):  # Studio's banner has control codes, even in a pipe.
            handle = stack.enter_context(launch_web.launch(config, plugins=[viewer_plugin]))
            scene.update([robot.status for robot in playground.robots])
            handle.sync(scene.model, scene.data)
            try:
                while not viewer_plugin.ready.wait(TICK) and handle.is_running():
                    pass
            except RuntimeError as error:
                raise UsageError(f"cannot serve the page: {error}") from error
        on_ready(f"http://localhost:{viewer_plugin.viewer.port}/")

        deadline = time.monotonic()
        for tick in itertools.count():
            if tick * TICK >= seconds or stopped() or not handle.is_running():
                return
            if tick % CONTROL_HZ == 0:
                if playground.follow():
                    on_change()
                if policy := monitor.poll():
                    on_verdict(policy)
                viewer_plugin.run_states = get_run_states()
            playground.tick()
            scene.update([robot.status for robot in playground.robots])
            scene.data.time = tick * TICK
            handle.sync(scene.model, scene.data)
            deadline = max(deadline + TICK, time.monotonic() - MAX_LAG_TICKS * TICK)
            time.sleep(max(MIN_SLEEP_S, deadline - time.monotonic()))


def _suppress_connection_log() -> None:
    """Studio's server logs every connection, at a level that it sets on import."""
    from mujoco.studio.web import web_server

    web_server.logger.setLevel(logging.WARNING)
