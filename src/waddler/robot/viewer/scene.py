"""The MuJoCo model that the browser draws. It is only posed, never stepped.

The robots stay at the origin and the floor scrolls beneath them. A spectator's camera cannot track a body,
so it would otherwise lose them after a few steps.
"""

import itertools
from collections.abc import Sequence
from dataclasses import replace

import mujoco
import numpy as np

from waddler.board.joints import JOINT_NAMES
from waddler.configs import RobotConfig
from waddler.robot.viewer.simulated_robot import Status
from waddler.sim.model import BALL_RADIUS
from waddler.sim.scene import get_model_path
from waddler.sim.skates import add_skates

ROBOT_COLORS = ((0.12, 0.44, 0.77, 1.0), (0.8, 0.42, 0.15, 1.0))
"""In a comparison, the color of each robot's shell and text. They match ImPlot's first two line colors."""
BALL_COLOR = (0.9, 0.2, 0.2, 1.0)
LIGHT_GAIN = 2.0
"""The model is lit for the classic renderer, and Studio's renderer draws it darker."""
FLOOR_PERIOD = 1.0
"""A multiple of the floor texture's period, in m."""
CAMERA_ELEVATION = -15.0
CAMERA_TARGET = (0.0, 0.0, 0.12)
START_SEPARATION = np.array([0.0, 0.26])
"""From the first robot to the second, in m."""
MIN_LATERAL_SEPARATION = 0.13
MAX_SEPARATION = 0.6
"""Beyond these limits, two robots would overlap or leave the view, so they are drawn side by side again."""


class Scene:
    def __init__(self, robot: RobotConfig, robot_count: int, skates: bool) -> None:
        """The built-in model of `robot.generation` is drawn, since another scene may have no visual geoms."""
        robot = replace(robot, model="")
        spec = mujoco.MjSpec.from_file(str(get_model_path(robot)))
        spec.delete(spec.worldbody.first_body())
        floor = spec.geom("floor")
        spec.worldbody.add_body(name="floor", mocap=True).add_geom(
            type=floor.type, size=(20, 20, 0.1), material=floor.material, contype=0, conaffinity=0
        )
        spec.delete(floor)
        for index in range(robot_count):
            _attach_robot(spec, robot, f"{index}/", skates, ROBOT_COLORS[index] if robot_count > 1 else None)
        self.model = spec.compile()
        self.model.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_CONSTRAINT
        self.model.light_diffuse[:] *= LIGHT_GAIN
        # A spectator's camera starts from these.
        self.model.stat.center[:] = CAMERA_TARGET
        self.model.stat.extent = 0.5 if robot_count == 1 else 0.7
        self.model.vis.global_.azimuth = 135 if robot_count == 1 else 170  # Neither robot hides the other.
        self.model.vis.global_.elevation = CAMERA_ELEVATION
        self.data = mujoco.MjData(self.model)
        self._qpos_indices = [self._find_qpos_indices(f"{index}/") for index in range(robot_count)]
        self._offsets = np.outer(np.arange(robot_count), START_SEPARATION)

    def update(self, statuses: Sequence[Status]) -> None:
        """Pose each robot and its ball, relative to the midpoint of the robots."""
        positions = np.array([status.pose[:2] for status in statuses], float)
        if len(statuses) == 2:
            separation = positions[1] + self._offsets[1] - positions[0]
            if separation[1] < MIN_LATERAL_SEPARATION or np.linalg.norm(separation) > MAX_SEPARATION:
                self._offsets[1] = positions[0] + START_SEPARATION - positions[1]
        center = (positions + self._offsets).mean(0)
        self.data.mocap_pos[self.model.body("floor").mocapid[0], :2] = -center % FLOOR_PERIOD
        for index, status in enumerate(statuses):
            shift = np.append(self._offsets[index] - center, 0.0)
            self.data.qpos[self._qpos_indices[index]] = (*status.pose[:3] + shift, *status.pose[3:])
            if status.ball is not None:
                self.data.mocap_pos[self.model.body(f"{index}/ball").mocapid[0]] = status.ball + shift

    def _find_qpos_indices(self, prefix: str) -> list[int]:
        """The indices in `qpos` of a `Status.pose`."""
        joints = [self.model.joint(prefix + name) for name in JOINT_NAMES]
        root = self.model.body(self.model.body(joints[0].bodyid[0]).rootid[0])
        start = self.model.jnt_qposadr[root.jntadr[0]]
        return list(itertools.chain(range(start, start + 7), (joint.qposadr[0] for joint in joints)))


def _attach_robot(
    spec: mujoco.MjSpec, config: RobotConfig, prefix: str, skates: bool, color: Sequence[float] | None
) -> None:
    robot = mujoco.MjSpec.from_file(str(get_model_path(config)))
    if skates:
        add_skates(robot, config.generation, False)
    if color:
        robot.material("shell").rgba = color
    spec.worldbody.add_frame().attach_body(robot.worldbody.first_body(), prefix)
    if not skates:
        ball = spec.worldbody.add_body(name=f"{prefix}ball", mocap=True)
        ball.add_geom(type=mujoco.mjtGeom.mjGEOM_SPHERE, size=(BALL_RADIUS, 0, 0), rgba=color or BALL_COLOR)
