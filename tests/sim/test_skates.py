from dataclasses import replace

import mujoco
import pytest
import torch
from sim.fixtures import PRODUCTION, PROTOTYPE, get_home_targets, make_simulation, select_all

from waddler.configs import NOMINAL, RobotConfig
from waddler.errors import UsageError
from waddler.sim.model import load_model
from waddler.sim.scene import get_model_path
from waddler.sim.skates import add_skates


@pytest.mark.parametrize("faceted", [False, True])
@pytest.mark.parametrize(("robot", "mass"), [(PRODUCTION, 0.83876), (PROTOTYPE, 0.73683)])
def test_mass_and_height_are_the_official_ones(robot, mass, faceted):
    model = load_model(replace(robot, faceted_wheels=faceted), skates=True)
    assert ((model.mj.geom_type[model.sole_geoms[0]] == mujoco.mjtGeom.mjGEOM_MESH) == faceted).all()
    assert model.mj.body_subtreemass[model.trunk] == pytest.approx(mass, abs=1e-5)
    assert model.home[2] == pytest.approx(0.1408, abs=2e-4)
    assert len(model.wheel_dofs) == 4 and not model.can_lie_down


def test_a_scene_with_the_wrong_feet_is_refused(tmp_path):
    with pytest.raises(UsageError, match="has no skates, so it does not suit"):
        load_model(RobotConfig(model=str(get_model_path(PRODUCTION))), skates=True)
    spec = mujoco.MjSpec.from_file(str(get_model_path(PROTOTYPE)))
    add_skates(spec, "prototype", faceted=False)
    (tmp_path / "skates.xml").write_text(spec.to_xml())
    with pytest.raises(UsageError, match="has skates, so it does not suit"):
        load_model(RobotConfig(model=str(tmp_path / "skates.xml")))


@pytest.mark.parametrize("friction", [0.0, 0.0015])
def test_a_rolling_robot_decelerates_by_its_bearing_friction(friction):
    simulation = make_simulation(replace(NOMINAL, bearing_friction=(friction, friction)), skates=True)
    simulation.gain[:] = 800
    simulation.set_rolling_velocity(select_all(simulation), torch.tensor([0.4]))
    for _ in range(50):
        simulation.step(get_home_targets(simulation))
    deceleration = 4 * friction / 0.015 / (0.839 + 4 * 1e-4 / 0.015**2)
    model = simulation.model
    velocity = (simulation.physics.qvel[0, model.wheel_dofs].numpy() / model.wheel_rates).mean()
    assert velocity == pytest.approx(0.4 - deceleration, abs=0.03)
