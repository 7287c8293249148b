"""The second environment is held in a transformed copy of the first one's state."""

import math
from dataclasses import replace

import mujoco
import numpy as np
import pytest
import torch

from waddler.board.joints import MIRROR_ORDER, MIRROR_SIGNS
from waddler.board.observation import COMMAND, OBSERVATION_MIRROR_SIGNS
from waddler.configs import NOMINAL
from waddler.configs.document import merge_document
from waddler.envs import config_for
from waddler.envs.env import RobotEnv
from waddler.envs.mdp.scripted_gait import LIFT
from waddler.envs.snapshot import list_state_keys
from waddler.envs.tasks import TASKS
from waddler.sim.ground import Terrain

COMMAND_ROW = torch.tensor([0.2, 0.1, 0.5, 0.1, -0.1, 0.4, 0.1, *[0.0] * 6])
BOTH = torch.ones(2, dtype=torch.bool)
ONE_SIDED_TERMS = {"maxima", "yaw_lag"}
"""They refer to the kicking foot, or to a turn to the left. Their tasks have no symmetric critic."""


def mirror_joints(values):
    return values[list(MIRROR_ORDER)] * torch.tensor(MIRROR_SIGNS)


def copy_first_row(value):
    """Give the second environment the task state of the first."""
    for key in list_state_keys(value):
        item = getattr(value, key)
        if hasattr(item, "state_keys"):
            copy_first_row(item)
        elif isinstance(item, torch.Tensor) and item.ndim:
            item[1] = item[0]


def create_env_pair(task, commands, **changes):
    """Two nominal robots with constant commands and no events."""
    changes |= {"threads": 1, "decimation": 4, "coarse_steps": 0, "robot": {"generation": "prototype"}}
    env = RobotEnv(replace(merge_document(config_for(task), changes), randomization=NOMINAL), 2)
    env.reset(BOTH)
    copy_first_row(env.task)
    env.plant.gain[1] = env.plant.gain[0]
    env.tick.command[:] = 0
    env.tick.last_action[:] = 0
    env.task.steer = lambda: commands
    if hasattr(env.task, "command_sampler"):
        env.task.low_disturbance.zero_()
        env.task.command_sampler.raw_command = commands
    if env.plant.ground:
        env.plant.ground.lay(BOTH, torch.tensor([Terrain(1.0, -0.05, 4, 1, 1, x=2.0)] * 2))
    return env


def tie_states(env, transform, swaps_feet):
    physics, step = env.plant.physics, env.plant.step

    def step_and_transform(targets):
        step(targets)
        physics.qpos[1], physics.qvel[1] = physics.qpos[0], physics.qvel[0]
        transform(physics.qpos[1], physics.qvel[1])
        physics.batch.forward()
        physics.sensordata[1] = physics.sensordata[0]
        if swaps_feet:
            physics.sensordata[1, :6] = physics.sensordata[0, :6].roll(3)

    env.plant.step = step_and_transform


def create_mirrored_pair(task, **changes):
    commands = torch.stack([COMMAND_ROW, COMMAND_ROW * torch.tensor(OBSERVATION_MIRROR_SIGNS[COMMAND])])
    env = create_env_pair(task, commands, **changes)
    model = env.plant.model
    joint_columns, joint_dofs = model.mj.jnt_qposadr[model.servos], model.mj.jnt_dofadr[model.servos]

    def mirror_state(qpos, qvel):
        qpos[:7] *= torch.tensor([1, -1, 1, 1, -1, 1, -1])
        qvel[:6] *= torch.tensor([1, -1, 1, -1, 1, -1])
        qpos[joint_columns], qvel[joint_dofs] = (
            mirror_joints(qpos[joint_columns]),
            mirror_joints(qvel[joint_dofs]),
        )
        if model.has_ball:
            qpos[model.ball_position_columns][1] *= -1
            qvel[model.ball_velocity_columns][1] *= -1

    tie_states(env, mirror_state, swaps_feet=True)
    if hasattr(env.task, "gait_tracker"):
        env.task.gait_tracker.stance_side[1] = -1
    return env


def assert_equal_rewards(env, transform_action):
    largest = {}
    for _ in range(40):
        action = env.task.demonstrate(env.observation)[0]
        for name, (first, second) in env.step(torch.stack([action, transform_action(action)])).terms.items():
            assert float(second) == pytest.approx(float(first), abs=0.01), name
            largest[name] = max(largest.get(name, 0), abs(float(first)))
    assert sum(value > 0.1 for value in largest.values()) >= 7


def test_the_walks_rewards_and_critic_do_not_depend_on_heading_or_position():
    rotation = np.array([math.cos(1.1), 0, 0, math.sin(1.1)])

    def rotate_and_shift(qpos, qvel):
        for state in (qpos, qvel):
            mujoco.mju_rotVecQuat(state[:3].numpy(), state[:3].numpy().copy(), rotation)
        mujoco.mju_mulQuat(qpos[3:7].numpy(), rotation, qpos[3:7].numpy().copy())
        qpos[0] += 5

    env = create_env_pair("walk", COMMAND_ROW.repeat(2, 1))
    tie_states(env, rotate_and_shift, swaps_feet=False)
    assert_equal_rewards(env, lambda action: action)
    assert env.privileged[1] == pytest.approx(env.privileged[0], abs=1e-3)


def test_the_walks_rewards_are_symmetric():
    assert_equal_rewards(create_mirrored_pair("walk"), mirror_joints)


@pytest.mark.parametrize(
    ("task", "recipe"),
    [(name, recipe) for name, entry in TASKS.items() if not entry.source for recipe in entry.recipes],
)
def test_the_critics_mirror_map_gives_the_observation_of_the_mirrored_state(task, recipe):
    env = create_mirrored_pair(task, walk={"recipe": recipe})
    order, signs = map(torch.tensor, env.privileged_mirror)
    names = [term.name for term in env.task.critic_observations for _ in range(term.width)]
    names = ["shared"] * (len(order) - len(names)) + names
    is_compared = torch.tensor([name not in ONE_SIDED_TERMS for name in names])
    difference = torch.zeros(len(order))
    action = 0.3 * torch.randn(14, generator=torch.Generator().manual_seed(0)) + 2 * torch.tensor(LIFT)
    tolerance = 0.02 if env.task.skates else 0.01  # the two skates' wheels differ by 0.2 mm
    for _ in range(8):
        if env.step(torch.stack([action, mirror_joints(action)])).terminated.any():
            break
        first, second = env.privileged
        error = (first[order] * signs - second).abs() * is_compared
        assert {names[column] for column in (error > tolerance).nonzero()[:, 0]} == set(), error.max()
        difference = torch.maximum(difference, (first - second).abs())
    # The state is asymmetric enough that the identity map would fail for most terms that a mirror changes.
    is_changed = (order != torch.arange(len(order))) | (signs < 0)
    changed_names = {names[column] for column in is_changed.nonzero()[:, 0]}
    differing_names = {names[column] for column in (difference > tolerance).nonzero()[:, 0]}
    assert len(differing_names & changed_names) >= 0.6 * len(changed_names)
