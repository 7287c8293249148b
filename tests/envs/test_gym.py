import warnings

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from gymnasium.vector import AutoresetMode

from waddler.deploy_check import load
from waddler.envs.tasks import TASKS, get_gymnasium_id
from waddler.envs.tasks.walk import Walk
from waddler.errors import UsageError
from waddler.policies import find_policy

WALK, ONE_THREAD = "waddler/Walk-v0", {"threads": 1}


@pytest.mark.parametrize("task", list(TASKS))
def test_every_task_passes_gymnasiums_checker_without_a_warning(task):
    with warnings.catch_warnings(action="error", category=UserWarning):
        check_env(gymnasium.make(get_gymnasium_id(task)).unwrapped)


def test_a_frame_shows_the_robot_as_it_is_now():
    with gymnasium.make(WALK, render_mode="rgb_array") as env:
        env.reset(seed=0)
        standing, again = env.render(), env.render()
        for _ in range(15):
            env.step(np.ones(14))
        assert (standing.shape, standing.dtype) == ((240, 320, 3), np.uint8)
        assert (again != standing).mean() < 0.001 < 0.05 < (env.render() != standing).mean()


def test_a_seed_fixes_everything_that_follows_and_the_shipped_walk_runs_on_the_observations():
    without_pushes = ONE_THREAD | {"walk": {"push": 0.0}}
    envs, policy = gymnasium.make_vec(WALK, 4, config=without_pushes), load(find_policy("walk"), 4)

    def run_episode(seed):
        observations, reward_history = envs.reset(seed=seed)[0], []
        for _ in range(80):
            observations, rewards, terminated, _, _ = envs.step(policy.run(observations)[0])
            assert observations in envs.observation_space
            assert not terminated.any()
            reward_history.append(rewards)
        return np.array(reward_history)

    first, other, again = run_episode(1), run_episode(2), run_episode(1)
    assert (first == again).all()
    assert (first != other).any()


def test_a_fall_terminates_a_timeout_truncates_and_the_next_step_resets(monkeypatch):
    monkeypatch.setattr(Walk, "episode_ticks", 25)
    envs = gymnasium.make_vec(WALK, 2, config=ONE_THREAD | {"walk": {"push": 0}})
    assert envs.metadata["autoreset_mode"] == AutoresetMode.NEXT_STEP
    envs.reset(seed=0)
    actions = np.zeros((2, 14))
    actions[0, [4, 13]] = 1.5, -1.5
    observations, rewards, terminated, truncated, _ = zip(
        *(envs.step(actions) for _ in range(26)), strict=True
    )
    fall = np.argmax(terminated, 0)[0]
    assert (observations[fall][0, 5] > -0.95, observations[fall + 1][0, 5] < -0.98) == (True, True)
    assert (rewards[fall + 1][0], terminated[fall + 1][0], observations[fall + 1][0, 34:48].any()) == (
        0,
        False,
        False,
    )
    assert np.argwhere(truncated).tolist() == [[24, 1]]
    assert (rewards[24][1] > 0, rewards[25][1], np.array(terminated)[:, 1].any()) == (True, 0, False)


@pytest.mark.parametrize("action", [np.zeros(13), np.full(14, np.nan)])
def test_a_bad_action_is_refused(action):
    env = gymnasium.make(WALK)
    env.reset()
    with pytest.raises(UsageError, match="14 finite actions"):
        env.unwrapped.step(action)


def test_stable_baselines3_trains_on_it_unchanged():
    from stable_baselines3 import PPO

    model = PPO("MlpPolicy", WALK, n_steps=128, n_epochs=1, seed=0)
    before = model.policy.action_net.weight.clone()
    model.learn(128)
    assert not model.policy.action_net.weight.equal(before)
    assert model.ep_info_buffer[0]["l"] > 1
