from dataclasses import replace

import mujoco
import numpy as np
import pytest
import torch
from outside import shared
from sim.fixtures import (
    PRODUCTION,
    PROTOTYPE,
    compute_forward,
    get_home_targets,
    make_simulation,
    run_sine_targets,
    select_all,
)

from waddler.board.joints import HOME, JOINT_NAMES
from waddler.configs import NOMINAL, VARIED, RobotConfig
from waddler.errors import UsageError
from waddler.sim.contact import ContactReader
from waddler.sim.model import load_model
from waddler.sim.scene import get_model_path

BOTH_GENERATIONS = pytest.mark.parametrize("robot", [PRODUCTION, PROTOTYPE], ids=lambda r: r.generation)
PRODUCTION_XML = get_model_path(PRODUCTION).read_text()
RANDOM_POSE = np.add(HOME, np.random.default_rng(0).uniform(-0.3, 0.3, 14))


@pytest.mark.parametrize(
    ("robot", "mass", "height", "center_of_mass", "mouth_tip"),
    [
        (PRODUCTION, 0.820658, 0.11720, (0.00138, -0.00027, 0.13719), (0.06979, -0.0001, 0.22181)),
        (PROTOTYPE, 0.737243, 0.11716, (0.00056, -0.00001, 0.13891), (0.06874, 0.0, 0.22167)),
    ],
    ids=["production", "prototype"],
)
def test_mass_and_dimensions_are_the_official_ones(robot, mass, height, center_of_mass, mouth_tip):
    model = load_model(robot)
    data = compute_forward(model)
    assert model.mj.body_mass.sum() == pytest.approx(mass, abs=1e-6)
    assert data.qpos[2] == pytest.approx(height, abs=1e-5)
    assert data.subtree_com[model.trunk] == pytest.approx(center_of_mass, abs=1e-5)
    assert data.site("mouth_tip").xpos == pytest.approx(mouth_tip, abs=1e-5)


@BOTH_GENERATIONS
def test_stock_mujoco_loads_the_file_with_the_joints_in_the_boards_order(robot):
    mj = mujoco.MjModel.from_xml_path(str(get_model_path(robot)))
    assert tuple(mj.joint(index).name for index in range(1, mj.njnt)) == JOINT_NAMES


def test_the_mouth_costs_nothing_unless_it_is_requested():
    production, prototype, with_mouth = (
        model.mj
        for model in (load_model(PRODUCTION), load_model(PROTOTYPE), load_model(PRODUCTION, mouth=True))
    )
    assert (production.nv, production.nbody, production.ngeom) == (
        prototype.nv,
        prototype.nbody,
        prototype.ngeom,
    )
    assert (with_mouth.nv, with_mouth.nbody) == (production.nv + 1, production.nbody + 1)


@BOTH_GENERATIONS
@pytest.mark.parametrize(("height", "length", "width"), [(0.0002, 0.040, 0.029), (0.002, 0.048, 0.036)])
def test_the_sole_is_rounded_like_the_real_one(robot, height, length, width):
    model = load_model(robot)
    data, mj = compute_forward(model), model.mj
    geom = mj.geom("left_sole").id
    mesh = mj.geom_dataid[geom]
    vertices = mj.mesh_vert[mj.mesh_vertadr[mesh] :][: mj.mesh_vertnum[mesh]]
    world = vertices @ data.geom_xmat[geom].reshape(3, 3).T + data.geom_xpos[geom]
    heights = np.unique(world[:, 2].round(5))
    extents = np.array([np.ptp(world[world[:, 2] < level + 1e-5, :2], axis=0) for level in heights])
    assert [np.interp(height, heights, axis) for axis in extents.T] == pytest.approx(
        [length, width], abs=0.002
    )


@BOTH_GENERATIONS
def test_feet_and_shins_collide_with_those_of_the_other_leg(robot):
    model = load_model(robot)
    data, mj = compute_forward(model), model.mj
    assert (data.contact.geom1 == mj.geom("floor").id).all()
    data.qpos[2] += 0.2
    pairs = set()
    for pose in np.random.default_rng(0).uniform(*mj.jnt_range[1:].T, (3000, 14)):
        data.qpos[7:] = pose
        mujoco.mj_fwdPosition(mj, data)
        pairs |= {
            frozenset(mj.body(body).name for body in mj.geom_bodyid[pair]) for pair in data.contact.geom
        }
    assert {"ankle_left", "ankle_right"} in pairs
    assert {"ankle_left", "leg_2"} in pairs or {"leg", "ankle_right"} in pairs


@BOTH_GENERATIONS
def test_only_the_whole_body_model_can_lie_down(robot):
    assert not load_model(robot).can_lie_down
    assert load_model(robot, whole_body=True).can_lie_down


@pytest.mark.parametrize(
    ("robot", "scene", "options"),
    [
        (PROTOTYPE, "standin_walk.xml", {}),
        (PROTOTYPE, "standin_rollers.xml", {"skates": True}),
        (PRODUCTION, "production/scene_walk.xml", {"mouth": True}),
        (PRODUCTION, "production/scene_rollers.xml", {"mouth": True, "skates": True}),
    ],
)
def test_the_dynamics_match_an_independent_model_in_any_pose(robot, scene, options):
    def compute_dynamics(model):
        data = compute_forward(model, RANDOM_POSE)
        data.qvel[model.mj.jnt_dofadr[model.actuated_joints]] = 1.0
        data.qpos[2] = 1.0
        mujoco.mj_forward(model.mj, data)
        limits = model.mj.jnt_range[model.actuated_joints]
        return model.home[2], limits, data.xipos, np.abs(data.M), data.qfrc_bias

    actual = compute_dynamics(load_model(robot, **options))
    expected = compute_dynamics(load_model(RobotConfig(model=str(shared(f"robot/{scene}"))), **options))
    # The official right skate has its two wheels 0.2 mm out of line.
    position_tolerance = 1e-4 if scene == "production/scene_rollers.xml" else 1e-5
    tolerances = (1e-4, 1e-5, position_tolerance, 2e-6, 1e-5)
    for values, reference, tolerance in zip(actual, expected, tolerances, strict=True):
        assert values == pytest.approx(reference, abs=tolerance)


def test_the_mouth_tip_is_found_in_a_scene_with_other_body_frames():
    states = []
    for robot in (PRODUCTION, RobotConfig(model=str(shared("robot/production/scene_groundcontact.xml")))):
        simulation = make_simulation(robot=robot, whole_body=True)
        qpos = simulation.home_qpos.clone()
        qpos[:, simulation.joint_qpos_columns] = torch.tensor(RANDOM_POSE)
        simulation.reset_envs(select_all(simulation), qpos)
        state = ContactReader(simulation).read_state()
        states.append([float(state.mouth_height), float(state.mouth_down)])
    assert states[1] == pytest.approx(states[0], abs=1e-4)


def write_scene_with_mouth(path):
    jaw = PRODUCTION_XML.index(">", PRODUCTION_XML.index('<body name="jaw"')) + 1
    joint = '<joint name="mouth" axis="0 1 0" range="-0.0872665 0.523599"/>'
    path.write_text(PRODUCTION_XML[:jaw] + joint + PRODUCTION_XML[jaw:])
    return RobotConfig(generation="prototype", model=str(path))


def test_the_mouth_of_a_scene_is_held_closed(tmp_path):
    simulation = make_simulation(robot=write_scene_with_mouth(tmp_path / "scene.xml"))
    for _ in range(25):
        simulation.step(get_home_targets(simulation))
    angle = simulation.physics.qpos[0, simulation.model.mj.joint("mouth").qposadr[0]]
    assert float(angle) == pytest.approx(np.radians(-5), abs=0.015)


def test_a_scene_with_a_mouth_gets_the_production_masses_whatever_the_generation(tmp_path):
    simulation = make_simulation(VARIED, 64, write_scene_with_mouth(tmp_path / "scene.xml"))
    assert simulation.physics.batch.expand("body_mass").sum(1).max() < 0.8601


@pytest.mark.parametrize("name", ["room.xml", "room.XML", "room.mjcf"])
def test_a_robot_attached_under_a_prefix_moves_like_the_plain_one(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "assets").mkdir()
    plain = write_scene_with_mouth(tmp_path / "assets" / "robot.xml")
    (tmp_path / name).write_text(
        '<mujoco><asset><model name="robot" file="assets/robot.xml"/></asset><worldbody>'
        '<geom type="plane" size="0 0 1" contype="9" conaffinity="9"/>'
        '<attach model="robot" body="trunk_base" prefix="a/"/></worldbody></mujoco>'
    )
    ranges = replace(NOMINAL, backlash=(1.0, 1.0))
    attached = make_simulation(ranges, robot=RobotConfig(model=str(tmp_path / name)))
    assert run_sine_targets(attached) == pytest.approx(
        run_sine_targets(make_simulation(ranges, robot=plain)), abs=1e-3
    )
    assert not (tmp_path / "MUJOCO_LOG.TXT").exists()


def test_the_official_scene_loads_under_a_prefix():
    model = load_model(RobotConfig(model=str(shared("cases/prefixed_scene.xml"))), whole_body=True)
    assert model.mj.body_subtreemass[model.trunk] == pytest.approx(0.820658) and model.can_lie_down


def test_a_robot_without_a_mouth_joint_cannot_simulate_one():
    with pytest.raises(UsageError, match="the prototype robot has no mouth joint"):
        load_model(PROTOTYPE, mouth=True)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "is not a file"),
        ("<mujoco><oops", "cannot load"),
        ("<mujoco/>", "no joint named left_hip_yaw"),
        (PRODUCTION_XML.replace('"right_knee"', '"knee"'), "no joint named right_knee$"),
        (PRODUCTION_XML.replace('contype="9" conaffinity="9"', 'contype="0" conaffinity="0"'), "no floor"),
    ],
    ids=["missing", "malformed", "another robot", "one joint missing", "no floor"],
)
def test_a_model_that_is_not_a_microduck_on_a_floor_is_refused(tmp_path, content, message):
    path = tmp_path / "robot.xml"
    if content:
        path.write_text(content)
    with pytest.raises(UsageError, match=message):
        load_model(RobotConfig(model=str(path)))
