import math
from dataclasses import replace

import mujoco
import numpy as np
import pytest
import torch
from recordings import at, recording

from waddler.board.controller import Controller
from waddler.board.joints import HOME, MIRROR_ORDER, MIRROR_SIGNS
from waddler.board.observation import COMMAND, TWIST
from waddler.board.signals import Sensors
from waddler.board.tick import LEVEL_IMU
from waddler.configs import NOMINAL
from waddler.envs import config_for
from waddler.envs.env import RobotEnv
from waddler.envs.tasks import TASKS
from waddler.envs.tasks.kick import KickLeft, KickRight
from waddler.envs.tasks.specs.common import REQUEST_TIME_S
from waddler.evaluate.verdict import score

SKILLS = ("standup", "sitstand", "ground_pick", "kick_left", "kick_right")


def create_env(task, num_envs=8, **changes):
    return RobotEnv(replace(config_for(task), threads=1, coarse_steps=0, **changes), num_envs)


def make_successful_recording(task):
    """A recording that meets the task's spec."""
    recorded = recording(TASKS[task].spec.trials(np.random.default_rng(0), 1))
    recorded.qpos[..., 3] = 1
    if task == "sitstand":
        recorded.height[:] = np.interp(
            np.arange(recorded.height.shape[1]) / 50 - REQUEST_TIME_S,
            (0, 1, 2.5, 3),
            (0.12, 0.06, 0.06, 0.12),
        )
    if task == "ground_pick":
        recorded.mouth_height[:] = 0.2
        recorded.mouth_height[at(4, 4.1)], recorded.mouth_down[at(4, 4.1)] = 0.019, 0.9
    if task == "kick_left":
        recorded.ball[..., 3:5][at(REQUEST_TIME_S + 0.3)] = (0.77, 0.26)  # 0.81 m/s at 18.7°
    if task == "standup":
        recorded.upright[at(4.9)], recorded.height[at(4.9)] = 0.91, 0.091
    return recorded


@pytest.mark.parametrize(
    ("task", "row", "field", "where", "value"),
    [
        (
            "sitstand",
            "success",
            "height",
            at(REQUEST_TIME_S + 0.2, REQUEST_TIME_S + 1),
            0.06,
        ),  # sits down too fast
        ("sitstand", "success", "upright", at(REQUEST_TIME_S + 2, REQUEST_TIME_S + 2.1), 0.9),  # sits tilted
        ("sitstand", "success", "height", at(REQUEST_TIME_S + 2.5, REQUEST_TIME_S + 3.6), 0.06),  # rises late
        ("ground_pick", "success", "mouth_height", at(4, 4.1), 0.021),
        ("ground_pick", "success", "mouth_down", at(4, 4.1), 0.5),
        ("ground_pick", "success", "head_force", at(4, 4.02), 8),
        (
            "ground_pick",
            "success",
            "height",
            at(REQUEST_TIME_S + 2.8, REQUEST_TIME_S + 2.9),
            0.085,
        ),  # low at the hand-back
        ("kick_left", "success", "ball", at(REQUEST_TIME_S + 0.3), (0, 0, 0, 0.79, 0, 0)),
        ("kick_left", "success", "ball", at(REQUEST_TIME_S + 0.3), (0, 0, 0, 1, -0.4, 0)),
        ("kick_left", "success", "ball", at(0, REQUEST_TIME_S + 0.5), 0),  # after the window
        ("kick_left", "success", "fell", slice(None), True),
        ("standup", "rises", "height", at(4.9, 5.1), 0.08),
        ("standup", "rises_back", "upright", at(5.9), 0.9),  # does not stay
    ],
)
def test_a_trial_passes_a_success_and_fails_each_violation(task, row, field, where, value):
    recorded, measure = (
        make_successful_recording(task),
        [x for x in TASKS[task].spec.measures if x.name == row],
    )
    assert score(recorded, measure)[0].value == 1
    getattr(recorded, field)[where] = value
    assert score(recorded, measure)[0].value == 0


@pytest.mark.parametrize(
    "task", [name for name, entry in TASKS.items() if name != "walk" and not entry.source]
)
def test_each_start_is_tried_on_at_least_100_varied_robots(task):
    spec = TASKS[task].spec
    varied = [t.group for t in spec.trials(np.random.default_rng(0), 3) if t.variation != NOMINAL]
    rates = [
        row
        for row in spec.measures
        if row.verdict == "good" and row.label.startswith(("Fraction that", "Fraction up w", "Fraction up f"))
    ]
    assert rates and all(varied.count(group) >= 100 for row in rates for group in row.groups)


def test_the_pick_trains_on_the_commands_and_the_scale_that_the_board_gives_it():
    env, board = create_env("ground_pick", 1), Controller(loaded=("walk", "ground_pick"), driving=True)
    env.task.moment.zero_()
    env.task.age.zero_()
    sensors = Sensors(np.array([LEVEL_IMU]), np.array([HOME]), np.zeros((1, 14)))
    env.tick.battery.factor.fill_(1.0)
    env.tick.reset(torch.ones(1, dtype=torch.bool))
    board.do("ground_pick")
    board.observe(sensors)
    for _ in range(10):
        targets = board.act(np.full((1, 14), 0.02)).targets
        env.step(torch.full((1, 14), 0.02))
        assert env.tick.filtered.numpy() == pytest.approx(targets, abs=1e-6)
        assert env.observation[:, COMMAND].numpy() == pytest.approx(
            board.observe(sensors).observations[:, COMMAND], abs=1e-5
        )


def test_the_sit_flag_is_never_smoothed():
    env, commands = create_env("sitstand", 32), set()
    for _ in range(60):
        env.step(env.task.demonstrate(env.observation))
        commands |= set(map(tuple, env.observation[:, COMMAND][:, TWIST].tolist()))
    assert commands == {(0, 0, 0), (1, 0, 0)}


def test_the_right_kick_is_the_left_in_a_mirror():
    for left, right in zip(KickLeft.keyframes, KickRight.keyframes, strict=True):
        assert right.joint_offsets == pytest.approx(
            np.array(left.joint_offsets)[list(MIRROR_ORDER)] * MIRROR_SIGNS
        )
    left, right = (
        create_env(task).task.contact_reader.read_state().ball_position[:, 1]
        for task in ("kick_left", "kick_right")
    )
    assert (left > 0.02).all() and (right < -0.02).all()


def test_the_contact_state_agrees_with_stock_mujoco_on_robots_that_lie_still():
    env = create_env("standup", 16, randomization=NOMINAL, decimation=4)
    for _ in range(100):
        env.plant.step(torch.tensor(HOME).expand(16, -1))
    contact, motion, mj = (
        env.task.contact_reader.read_state(),
        env.plant.state_reader.advance(),
        env.plant.model.mj,
    )
    total_force = contact.head_force + contact.body_force + motion.foot_forces.sum(1)
    assert float(total_force.median()) == pytest.approx(
        mj.body_subtreemass[env.plant.model.trunk] * 9.81, abs=0.05
    )
    assert contact.head_force.max() > 2 and contact.body_force.max() > 2
    data = mujoco.MjData(mj)
    for qpos, height, down in zip(
        env.plant.physics.qpos, contact.mouth_height, contact.mouth_down, strict=True
    ):
        data.qpos = qpos
        mujoco.mj_kinematics(mj, data)
        mouth = data.site("mouth_tip")
        assert (height, down) == pytest.approx((mouth.xpos[2], -mouth.xmat[6]), abs=0.02)


def test_the_assistive_wrench_is_gone_before_the_schedules_end():
    env = create_env("standup", 16)
    env.step(torch.zeros(16, 14))
    assert env.plant.physics.qfrc_applied[:, :6].abs().max() > 1
    env.task.steps = math.ceil(0.7 * env.config.ppo.schedule_steps)
    env.reset(torch.ones(16, dtype=torch.bool))
    env.step(torch.zeros(16, 14))
    assert not env.plant.physics.qfrc_applied[:, :6].any()


@pytest.mark.parametrize("task", [*SKILLS, "roulade", "roller_crouch", "spin"])
def test_a_skill_starts_clear_of_the_floor_and_its_episodes_end(task):
    env, ended = create_env(task, 16), torch.zeros(16, dtype=torch.bool)
    assert env.plant.state_reader.read_state().foot_clearances.min() > -1e-4
    for _ in range(env.task.episode_ticks):
        result = env.step(torch.zeros(16, 14))
        ended |= result.terminated | result.truncated
        if ended.all():
            break
    assert ended.all() and not env.diverged
