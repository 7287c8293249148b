"""The model builder: an MJCF scene with Waddler's solver settings and sensors, and without actuators."""

import math

import mujoco
import numpy as np

from waddler.board.joints import JOINT_NAMES
from waddler.board.settings import CONTROL_HZ, TickSettings
from waddler.board.wire import WIRE_NAMES, mouth_angle
from waddler.configs import RobotConfig
from waddler.errors import UsageError
from waddler.sim.actuator import DUTY_PER_RAD, FRICTION_SOLIMP, FRICTION_SOLREF, PLASTIC
from waddler.sim.ground import QUADRANTS, TILE_HALF_HEIGHT, TILE_HALF_WIDTH
from waddler.sim.model_indices import (
    ANKLES,
    BALL_JOINT,
    MOUTH_JOINT,
    SENSOR_PREFIX,
    TREAD_PREFIX,
    RobotModel,
    index_model,
)
from waddler.sim.scene import get_model_path, open_scene
from waddler.sim.skates import add_skates
from waddler.sim.timestep_correction import REFERENCE_DECIMATION

BALL_RADIUS = 0.035
_BODY_CONTACT_BITS = 4 | 8
"""The contact bits of the built-in models that only tasks with `whole_body` need."""


def load_model(
    robot: RobotConfig,
    decimation: int = REFERENCE_DECIMATION,
    *,
    hz: int = CONTROL_HZ,
    backlash: bool = False,
    whole_body: bool = False,
    visuals: bool = False,
    body_sensors: bool = False,
    ball: bool = False,
    skates: bool = False,
    terrain: bool = False,
    mouth: bool = False,
) -> RobotModel:
    """Build the model of `robot`, for `decimation` physics steps per tick at `hz`.

    `whole_body` lets every part of a built-in model collide with the floor, and measures those forces.
    `visuals` keeps the geoms that only matter for rendering. `body_sensors` adds the angular momentum and
    the self-contact count. `terrain` replaces the floor with the tiles of a `Ground`. `mouth` makes the mouth
    a 15th servo; otherwise it stays closed.
    """
    path, built_in = get_model_path(robot), not robot.model
    with open_scene(path) as (spec, prefix):
        if skates and built_in:
            add_skates(spec, robot.generation, robot.faceted_wheels)
        if any(spec.joint(prefix + ankle).parent.bodies for ankle in ANKLES) != skates:
            found, required = ("no skates", "with") if skates else ("skates", "without")
            raise UsageError(
                f"{path} has {found}, so it does not suit this task or mode. Give a model {required} them."
            )
        _remove_unused_elements(spec, built_in and not whole_body, visuals)
        _configure_solver(spec, 1 / hz / decimation)
        if mouth:
            _add_mouth_joint(spec, prefix, robot)
        elif mouth_joint := spec.joint(prefix + MOUTH_JOINT):
            _hold_mouth_closed(mouth_joint)
        for name in WIRE_NAMES if mouth else JOINT_NAMES:
            _configure_servo_joint(spec.joint(prefix + name), backlash)
        _add_sensors(spec, prefix, whole_body, body_sensors)
        if ball:
            _add_ball(spec)
        if terrain:
            _replace_floor_with_tiles(spec)
        mj = spec.compile()
        return index_model(mj, hz=hz, prefix=prefix, built_in=built_in, mouth=mouth, terrain=terrain)


def _remove_unused_elements(spec: mujoco.MjSpec, drop_body_contacts: bool, visuals: bool) -> None:
    """Servo torques are applied directly, and geoms without mass or contacts only cost time."""
    for element in (*spec.keys, *spec.sensors, *spec.actuators):
        spec.delete(element)
    paired = {name for pair in spec.pairs for name in (pair.geomname1, pair.geomname2)}
    for geom in list(spec.geoms):
        if drop_body_contacts:
            geom.contype &= ~_BODY_CONTACT_BITS
            geom.conaffinity &= ~_BODY_CONTACT_BITS
        massless = geom.parent.explicitinertial
        if massless and not (visuals or geom.contype or geom.conaffinity or geom.name in paired):
            spec.delete(geom)


def _configure_solver(spec: mujoco.MjSpec, timestep: float) -> None:
    option = spec.option
    option.timestep = timestep
    option.integrator = mujoco.mjtIntegrator.mjINT_IMPLICITFAST
    option.iterations = 10
    option.ls_iterations = 20
    option.disableflags |= mujoco.mjtDisableBit.mjDSBL_ISLAND
    # Soles are resized per environment, which would leave the mid-phase with stale bounding boxes.
    option.disableflags |= mujoco.mjtDisableBit.mjDSBL_MIDPHASE
    for mesh in spec.meshes:  # including the tread sizes that no geom uses yet
        mesh.needhull |= mesh.name.startswith(TREAD_PREFIX)


def _convert_angle(joint: mujoco.MjsJoint, radians: float) -> float:
    """An angle in the unit of the file that defines `joint`."""
    return math.degrees(radians) if joint.compiler.degree else radians


def _add_mouth_joint(spec: mujoco.MjSpec, prefix: str, robot: RobotConfig) -> None:
    if spec.joint(prefix + MOUTH_JOINT):
        return
    if robot.model or robot.generation != "production":
        raise UsageError(
            f"{robot.model or 'the prototype robot'} has no mouth joint, which this task needs. "
            "Use --robot.generation production, or a scene with a joint named mouth."
        )
    spec.body("jaw").add_joint(name=MOUTH_JOINT, axis=(0, 1, 0), range=mouth_angle(np.array([0.0, 1.0])))


def _hold_mouth_closed(joint: mujoco.MjsJoint) -> None:
    """A spring and a damper equal to a servo's, at the stock gain and the nominal voltage."""
    torque_per_volt = PLASTIC.kt / PLASTIC.resistance
    joint.stiffness[0] = DUTY_PER_RAD * TickSettings.gain * TickSettings.nominal_voltage * torque_per_volt
    joint.damping[0] = PLASTIC.viscous + PLASTIC.kt * torque_per_volt
    joint.springref = _convert_angle(joint, float(mouth_angle(0.0)))
    joint.armature = PLASTIC.armature


def _configure_servo_joint(joint: mujoco.MjsJoint, backlash: bool) -> None:
    joint.armature = PLASTIC.armature
    joint.frictionloss = PLASTIC.base
    joint.solref_friction = FRICTION_SOLREF
    joint.solimp_friction = FRICTION_SOLIMP
    if backlash:
        limit = _convert_angle(joint, math.radians(1))
        joint.parent.add_joint(
            name=f"{joint.name}_backlash",
            type=mujoco.mjtJoint.mjJNT_HINGE,
            pos=joint.pos,
            axis=joint.axis,
            range=(-limit, limit),
            limited=mujoco.mjtLimited.mjLIMITED_TRUE,
            damping=0.01,
            armature=0.001,
            frictionloss=0.0,
            solref_limit=(0.01, 1),
            solimp_limit=(0.95, 0.999, 0.0001, 0.5, 2),
        )


def _add_sensors(spec: mujoco.MjSpec, prefix: str, whole_body: bool, body_sensors: bool) -> None:
    trunk = spec.joints[0].parent.name
    bodies = {
        "left_foot_force": spec.joint(prefix + ANKLES[0]).parent.name,
        "right_foot_force": spec.joint(prefix + ANKLES[1]).parent.name,
    }
    if whole_body:
        bodies |= {"head_force": spec.joint(prefix + "head_roll").parent.name, "total_force": trunk}
    subtree = mujoco.mjtObj.mjOBJ_XBODY
    for name, body in bodies.items():
        spec.add_sensor(
            name=SENSOR_PREFIX + name,
            type=mujoco.mjtSensor.mjSENS_CONTACT,
            objtype=subtree,
            objname=body,
            reftype=mujoco.mjtObj.mjOBJ_BODY,
            refname="world",
            intprm=(1 << mujoco.mjtConDataField.mjCONDATA_FORCE.value, 3, 1),  # one slot, the net force
        )
    if body_sensors:
        spec.add_sensor(
            name=SENSOR_PREFIX + "angular_momentum",
            type=mujoco.mjtSensor.mjSENS_SUBTREEANGMOM,
            objtype=mujoco.mjtObj.mjOBJ_BODY,
            objname=trunk,
        )
        spec.add_sensor(
            name=SENSOR_PREFIX + "self_contact_count",
            type=mujoco.mjtSensor.mjSENS_CONTACT,
            objtype=subtree,
            objname=trunk,
            reftype=subtree,
            refname=trunk,
            intprm=(1, 0, 1),
        )


def _replace_floor_with_tiles(spec: mujoco.MjSpec) -> None:
    for floor in [geom for geom in spec.worldbody.geoms if geom.type == mujoco.mjtGeom.mjGEOM_PLANE][:1]:
        contact_settings = {
            name: getattr(floor, name) for name in ("contype", "conaffinity", "friction", "solref", "solimp")
        }
        size = (TILE_HALF_WIDTH, TILE_HALF_WIDTH, TILE_HALF_HEIGHT)
        for _ in QUADRANTS:
            tile = spec.worldbody.add_body(mocap=True, pos=(0, 0, -TILE_HALF_HEIGHT))
            tile.add_geom(type=mujoco.mjtGeom.mjGEOM_BOX, size=size, **contact_settings)
        spec.delete(floor)
    for sensor in spec.sensors:  # each tile is a body of its own, so contacts with any body now count
        if sensor.refname == "world":
            sensor.reftype, sensor.refname = mujoco.mjtObj.mjOBJ_UNKNOWN, ""


def _add_ball(spec: mujoco.MjSpec) -> None:
    """A hollow ball of 15 g, 2 m behind the robot."""
    ball = spec.worldbody.add_body(
        pos=(-2, 0, BALL_RADIUS), mass=0.015, inertia=[1.225e-5] * 3, ipos=(0, 0, 0), explicitinertial=True
    )
    ball.add_freejoint(name=BALL_JOINT)
    ball.add_geom(
        type=mujoco.mjtGeom.mjGEOM_SPHERE,
        size=(BALL_RADIUS, 0, 0),
        rgba=(0.9, 0.2, 0.2, 1),
        contype=15,
        conaffinity=15,
        friction=(0.5, 0.005, 0.0001),
    )
