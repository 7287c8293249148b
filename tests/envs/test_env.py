import math
from dataclasses import replace

import pytest
import torch

from waddler.board.layout import MOUTH_LAYOUT
from waddler.board.wire import MOUTH, MOUTH_CLOSED, MOUTH_OPEN
from waddler.configs import NOMINAL, Config
from waddler.configs.document import merge_document
from waddler.envs import config_for
from waddler.envs.env import RESET_INTERVAL_TICKS, RobotEnv
from waddler.envs.queued import CYCLE, GraphSafeEnv
from waddler.envs.task import PAST_EVERY_CURRICULUM
from waddler.envs.tasks import TASKS
from waddler.envs.tasks.walk import Walk
from waddler.errors import WaddlerError
from waddler.sim.device import CPU

BUILT_IN_TASKS = [name for name, entry in TASKS.items() if not entry.source]


def create_env(task="walk", num_envs=2, **changes):
    return RobotEnv(merge_document(config_for(task), {"threads": 1, **changes}), num_envs)


def create_undisturbed_env():
    """Two nominal robots at zero command, with no pushes."""
    env = RobotEnv(Config(threads=1, randomization=NOMINAL, decimation=4, coarse_steps=0), 2)
    env.task.steer = lambda: torch.zeros(2, 13)
    env.reset(torch.ones(2, dtype=torch.bool))
    return env


@pytest.mark.parametrize("velocity", [math.nan, math.inf, 1e12])
def test_a_diverged_simulation_is_counted_reset_and_marked_invalid(velocity, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # MuJoCo logs its warnings to a file
    env = create_env(num_envs=3, decimation=4, coarse_steps=0)
    env.step(torch.zeros(3, 14))
    env.plant.physics.qvel[1, 8] = velocity
    result = env.step(torch.zeros(3, 14))
    assert (env.diverged, result.valid.tolist(), float(result.reward[1])) == (1, [True, False, True], 0)
    for _ in range(3):
        assert all(x.isfinite().all() for x in (result.reward, env.observation, env.privileged))
        result = env.step(torch.zeros(3, 14))
    assert (env.diverged, result.valid.all()) == (1, True)


def test_a_simulation_that_diverges_in_a_cycle_is_counted_once_and_marked_invalid(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    env = GraphSafeEnv(Config(threads=1), 4, CPU)
    env.task.age.zero_()
    env.plant.physics.qvel[1, 8] = 1e12
    for expected in (False, True):
        with env.cycle():
            results = [env.step(torch.zeros(4, 14)) for _ in range(CYCLE)]
        assert all(result.valid.tolist() == [True, expected, True, True] for result in results)
        assert env.diverged == 1 and env.privileged.isfinite().all()


def test_a_nan_in_the_rewards_of_a_cycle_names_its_term(monkeypatch):
    score, env = Walk.score, GraphSafeEnv(Config(threads=1), 4, CPU)

    def score_with_nan(task, *args):
        terms, terminated = score(task, *args)
        terms["feet_slip"][3] = math.nan if task.ticks == 2 else 0.0
        return terms, terminated

    monkeypatch.setattr(Walk, "score", score_with_nan)
    with pytest.raises(WaddlerError, match="term 'feet_slip' is not finite"), env.cycle():
        for _ in range(CYCLE):
            env.step(torch.zeros(4, 14))


def test_a_terminated_episode_shows_its_last_state_until_it_is_reset():
    env, action = create_undisturbed_env(), torch.zeros(2, 14)
    action[0, [4, 13]] = torch.tensor([1.5, -1.5])
    result = next(x for x in (env.step(action) for _ in range(60)) if x.terminated.any())
    assert (result.terminated.tolist(), result.valid.tolist()) == ([True, False], [True, True])
    assert env.privileged[0, 5] > -0.9
    for _ in range(RESET_INTERVAL_TICKS):
        assert env.step(action).valid.tolist() == [False, True]
        if env.privileged[0, 5] == -1:
            break
    assert env.observation[0, :48] == pytest.approx([0] * 5 + [-1] + [0] * 42, abs=1e-6)


def test_a_timeout_truncates_and_reset_skips_the_idle_step(monkeypatch):
    env = create_undisturbed_env()
    monkeypatch.setattr(Walk, "episode_ticks", 3)
    results = [env.step(torch.zeros(2, 14)) for _ in range(3)]
    assert [bool(result.truncated.all()) for result in results] == [False, False, True]
    assert not any(result.terminated.any() for result in results)
    env.reset(torch.tensor([True, False]))
    assert env.step(torch.zeros(2, 14)).valid.tolist() == [True, False]


def test_pushes_follow_the_curriculum_and_stay_within_their_limit():
    env = create_env(num_envs=200, walk={"push_interval": 0.1})

    def measure_largest_push(steps):
        env.task.steps = steps
        env.plant.physics.qvel.zero_()
        env.task.steer()
        return float(env.plant.base_lin_vel.norm(dim=1).max())

    assert measure_largest_push(0) == 0
    assert 0.9 * env.config.walk.push < measure_largest_push(10**8) <= env.config.walk.push + 1e-6


def test_a_push_is_marked_as_a_disturbance_and_the_critic_sees_it_on_that_tick():
    walk = replace(Config().walk, push_interval=0.2, low_disturbance_fraction=0, command_interval=1000)
    env = RobotEnv(Config(threads=1, randomization=NOMINAL, walk=walk), 100)
    env.task.steps = 10**8 - 100
    env.step(torch.zeros(100, 14))
    vertical_velocity_column = env.estimated_columns[0]
    pushed = env.privileged[:, vertical_velocity_column - 2 : vertical_velocity_column].norm(dim=1) > 0.03
    assert 20 < pushed.sum() < 80
    assert torch.equal(env.task.surprised, pushed)
    env.step(torch.zeros(100, 14))
    assert not env.task.surprised.any()


def test_the_official_curricula_follow_iterations_of_24_ticks():
    env = create_env(num_envs=400, walk={"recipe": "official"})
    env.task.steps = 2000 * 24 * env.num_envs
    command = env.task.steer()
    assert float((command[:, :3] == 0).all(1).float().mean()) == pytest.approx(0.25 * 0.85, abs=0.05)
    assert command[:, 3:7].abs().amax(0) == pytest.approx([1.1, 1.1, 1.4, 0.31], rel=0.03)
    assert env.task.get_randomization().center_of_mass == 0.015


def test_the_terrain_curriculum_promotes_those_that_cross_and_starts_them_on_the_ground():
    env = create_env("walk_rough", 16)
    curriculum, ground = env.task.terrain_curriculum, env.plant.ground
    env.task.steps = PAST_EVERY_CURRICULUM
    roughness = []
    for _ in range(6):
        curriculum.commanded_distance[:] = 1.0
        curriculum.covered_distance[:] = torch.tensor([0.9, 0.5]).repeat(8)
        env.reset(torch.ones(16, dtype=torch.bool))
        roughness.append(torch.tensor([(abs(x.rise) + x.bumps) / x.cell for x in ground.get_terrains()]))
        assert (
            ground.compute_surface(env.plant.state_reader.read_sole_positions().float())[0].abs().max() < 1e-3
        )
    assert curriculum.level.tolist() == pytest.approx([1.2, 0.0] * 8)
    assert not torch.stack(roughness)[:, 1::2].any()
    assert roughness[-1].mean() > 2 * roughness[0].mean() > 0


@pytest.mark.parametrize("task", BUILT_IN_TASKS)
def test_every_task_trains_with_the_boards_gain(task):
    env = create_env(task, 8, board={"gain": 100})
    assert 100 in env.plant.gain and set(env.plant.gain.flatten().tolist()) <= {80, 100}


@pytest.mark.parametrize("task", ["walk", "sitstand", "roller_crouch"])
def test_with_the_mouth_a_task_has_65_observations_and_its_tenth_action_moves_the_mouth(task):
    env = create_env(task, 8, network={"drives_mouth": True})
    position_column, _, action_column, command_column = MOUTH_LAYOUT.mouth_columns
    action, commands = torch.zeros(8, 15), []
    action[:4, MOUTH] = 0.45
    env.reset(torch.ones(8, dtype=torch.bool))
    for _ in range(12):
        result = env.step(action)
        commands.append(env.observation[:, command_column])
    valid = result.valid
    assert env.observation.shape == (8, 65) and valid[:4].any() and valid[4:].any()
    angles = env.observation[:, position_column]
    assert angles[:4][valid[:4]].min() > 0.25 and angles[4:][valid[4:]].abs().max() < 0.07
    assert env.observation[valid, action_column].equal(action[valid, MOUTH])
    assert env.get_scripted_action().shape == (8, 15)
    assert len(env.privileged_mirror[0]) == env.privileged.shape[1]
    assert (
        torch.stack(commands).min() == pytest.approx(MOUTH_CLOSED)
        and torch.stack(commands).max() <= MOUTH_OPEN
    )


def test_the_mouth_command_covers_its_range_unless_the_task_gives_it():
    env = create_env(
        num_envs=64, network={"drives_mouth": True}, control_hz=10, decimation=10, coarse_steps=0
    )
    for _ in range(10):
        env.step(torch.zeros(64, 15))
    assert env.task.mouth_command.max() > 0.5 * MOUTH_OPEN
    env.task.steer = lambda: torch.full((64, 14), 0.25)
    env.step(torch.zeros(64, 15))
    assert env.observation[:, -1] == pytest.approx([0.25] * 64)
