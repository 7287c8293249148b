"""Offscreen rendering of the robot."""

import functools
import importlib
import os
import subprocess
import sys
from typing import Any

import mujoco
import numpy as np

from waddler.configs import RobotConfig
from waddler.errors import WaddlerError
from waddler.sim.ground import RENDER_BLOCK_WIDTH, TILE_HALF_HEIGHT, Terrain, compute_render_blocks
from waddler.sim.model import load_model
from waddler.sim.model_indices import BASE_QUAT

_PROBE = "import mujoco; mujoco.Renderer(mujoco.MjModel.from_xml_string('<mujoco/>'), 8, 8).close()"


def _list_gl_backends() -> tuple[str, ...]:
    """The values of MUJOCO_GL to try, in order of preference."""
    if requested := os.environ.get("MUJOCO_GL"):
        return (requested,)
    if sys.platform != "linux":
        return ("glfw",)
    return ("glfw", "egl", "osmesa") if os.environ.get("DISPLAY") else ("egl", "osmesa")


@functools.cache
def _find_context_type(backends: tuple[str, ...]) -> Any:
    """Probes in subprocesses: a process can load only one back end, and a missing one can abort it."""
    for backend in backends:
        environment = os.environ | {"MUJOCO_GL": backend}
        probe = subprocess.run([sys.executable, "-P", "-c", _PROBE], env=environment, capture_output=True)
        if probe.returncode == 0:
            has_module = backend in ("glfw", "egl", "osmesa")
            return (importlib.import_module(f"mujoco.{backend}") if has_module else mujoco).GLContext
    raise WaddlerError(
        f"cannot draw with {' or '.join(backends)}. "
        "It needs OpenGL: on Debian or Ubuntu, `apt install libosmesa6`."
    )


class Figure:
    """The built-in model, posed for display. The simulated scene may lack visual geoms, a light or a sky."""

    def __init__(self, ball: bool = False, skates: bool = False) -> None:
        self.model = load_model(RobotConfig(), visuals=True, ball=ball, skates=skates)
        self.mj = self.model.mj
        self.data = mujoco.MjData(self.mj)
        self._pose_columns = [*range(BASE_QUAT.stop), *self.mj.jnt_qposadr[self.model.servos]]

    def set_pose(self, pose: np.ndarray, ball_position: np.ndarray | None = None) -> None:
        """`pose` is a row of `Simulation.get_pose`. A figure without a ball ignores `ball_position`."""
        self.data.qpos[self._pose_columns] = pose
        if self.model.has_ball and ball_position is not None:
            self.data.qpos[self.model.ball_position_columns] = ball_position


class Camera:
    """Tracks the trunk. `lag` is the fraction of its offset that remains after a frame, to steady a video."""

    def __init__(
        self, width: int = 320, height: int = 240, *, figure: Figure | None = None, lag: float = 0.0
    ) -> None:
        self._gl = _find_context_type(_list_gl_backends())(width, height)
        self._gl.make_current()
        self._figure = figure or Figure()
        self._viewport = mujoco.MjrRect(0, 0, width, height)
        self._lag = lag
        mj = self._figure.mj
        mj.vis.quality.offsamples = 2
        self._context = mujoco.MjrContext(mj, mujoco.mjtFontScale.mjFONTSCALE_100)
        mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, self._context)
        self._scene = mujoco.MjvScene(mj, 1000)
        self._view = mujoco.MjvCamera()
        self._view.distance, self._view.azimuth, self._view.elevation = 0.52, 135, -12
        self._look_at: np.ndarray | None = None

    def render(
        self, pose: np.ndarray, ball_position: np.ndarray | None = None, terrain: Terrain | None = None
    ) -> np.ndarray:
        """A (height, width, 3) image for the arguments of `Figure.set_pose`, on the floor or on `terrain`."""
        self._figure.set_pose(pose, ball_position)
        ground_height, positions, quats = (
            compute_render_blocks(terrain, pose[:2]) if terrain else (0.0, np.zeros((0, 3)), ())
        )
        mj, data = self._figure.mj, self._figure.data
        mj.geom("floor").rgba[3] = not terrain
        target = np.array([*pose[:2], ground_height + 0.13], float)
        self._look_at = target if self._look_at is None else target + self._lag * (self._look_at - target)
        self._view.lookat[:] = self._look_at
        mujoco.mj_forward(mj, data)
        categories = mujoco.mjtCatBit.mjCAT_ALL
        mujoco.mjv_updateScene(mj, data, mujoco.MjvOption(), None, self._view, categories, self._scene)
        for position, quat in zip(positions, quats, strict=True):
            self._add_block(position, quat)
        pixels = np.empty((self._viewport.height, self._viewport.width, 3), np.uint8)
        self._gl.make_current()
        mujoco.mjr_render(self._viewport, self._scene, self._context)
        mujoco.mjr_readPixels(pixels, None, self._viewport, self._context)
        return pixels[::-1].copy()

    def _add_block(self, position: np.ndarray, quat: np.ndarray) -> None:
        rotation = np.empty(9)
        mujoco.mju_quat2Mat(rotation, quat)
        size = np.array([RENDER_BLOCK_WIDTH / 2, RENDER_BLOCK_WIDTH / 2, TILE_HALF_HEIGHT])
        checker = np.floor(position[:2] / RENDER_BLOCK_WIDTH + 0.26).sum() % 2
        shade = 0.04 * checker + 0.1 * np.sin(80 * position[2])
        color = np.array([0.42 + shade, 0.55 + shade, 0.62 + shade, 1], np.float32)
        geom = self._scene.geoms[self._scene.ngeom]
        mujoco.mjv_initGeom(geom, mujoco.mjtGeom.mjGEOM_BOX, size, position, rotation, color)
        self._scene.ngeom += 1

    def close(self) -> None:
        self._gl.make_current()
        self._context.free()
        self._gl.free()
