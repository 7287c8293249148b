import mujoco
import numpy as np
import pytest
import torch
from sim.fixtures import PRODUCTION

from waddler.configs import NOMINAL
from waddler.envs.trial import Trial, during
from waddler.evaluate import Bench, run_trials
from waddler.sim.ground import Ground, Terrain, get_terrain_column
from waddler.sim.model import load_model

STAIRS = Terrain(0.15, 0.01, climb=2, pause=1, x=1.5)
SLOPE = Terrain(0.5, -0.1, climb=3, pause=2, smooth=1, x=1.5)
GRID = Terrain(0.45, bumps=0.01)


def make_ground(terrain):
    ground = Ground(1)
    ground.lay(torch.ones(1, dtype=torch.bool), torch.tensor([terrain]))
    return ground


def compute_heights(terrain, xs, y=0.0):
    positions = torch.tensor([[(x, y) for x in xs]], dtype=torch.float32)
    return make_ground(terrain).compute_surface(positions)[0][0].numpy()


def test_heights_match_hand_computed_values():
    expected_steps = [0, 0.01, 0.02, 0.02, 0.01, 0, 0]
    assert compute_heights(STAIRS, 0.15 * np.arange(7)) == pytest.approx(expected_steps, abs=1e-6)
    assert compute_heights(SLOPE, (0.2, 0.75, 1.75, 2.5)) == pytest.approx([0, -0.1, -0.3, -0.3], abs=1e-5)
    grid = compute_heights(GRID, 0.45 * np.arange(60))
    assert 0.018 < np.ptp(grid) <= 0.02 and np.abs(np.diff(grid)).mean() > 0.004


def test_a_terrain_column_is_a_writable_view():
    terrains = torch.tensor([STAIRS])
    get_terrain_column(terrains, "climb").mul_(3)
    assert Terrain(*terrains[0].tolist()) == pytest.approx(STAIRS._replace(climb=6))


@pytest.mark.parametrize("terrain", [STAIRS, SLOPE, GRID], ids=["stairs", "slope", "grid"])
def test_stock_mujoco_finds_the_tiles_at_the_terrains_height_around_the_feet(terrain):
    mj = load_model(PRODUCTION, terrain=True).mj
    data, rng = mujoco.MjData(mj), np.random.default_rng(0)
    data.qpos[2] = 9
    heights = []
    for feet in rng.uniform(-2, 2, (40, 2)):
        positions, quats = make_ground(terrain).compute_tile_poses(torch.tensor(feet[None]).float())
        data.mocap_pos, data.mocap_quat = positions[0], quats[0]
        mujoco.mj_forward(mj, data)
        x, y = feet + rng.uniform(-0.07, 0.07, 2)
        heights.append(1 - mujoco.mj_ray(mj, data, [x, y, 1], [0, 0, -1], None, 1, -1, None))
        assert heights[-1] == pytest.approx(compute_heights(terrain, [x], y)[0], abs=2e-5)
    assert np.ptp(heights) > 0.015


def test_level_tiles_behave_like_the_floor_and_high_steps_stop_the_walk():
    terrains = (None, Terrain(), Terrain(0.15, 0.03, 20, x=1.5), Terrain(0.15, -0.005, 20, x=1.5))
    trials = [Trial("walk", NOMINAL, 5.0, ((0.5, (0.2,)),), terrain=terrain) for terrain in terrains]
    recording = run_trials("walk", trials, Bench(), 0)
    on_floor, on_tiles, upstairs, downstairs = (recording.qpos[:, :, 0] * recording.live).max(1)
    assert on_tiles == pytest.approx(on_floor, rel=0.05) and upstairs < 0.2 < 0.7 < downstairs
    heights_above_ground = recording.height[during(4, 5)].mean(1)
    assert recording.qpos[3, -1, 2] < heights_above_ground[0] - 0.02
    assert heights_above_ground[3] == pytest.approx(heights_above_ground[0], abs=0.008)
