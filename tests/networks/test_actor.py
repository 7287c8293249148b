from dataclasses import replace

import mujoco
import numpy as np
import pytest
import torch

from waddler.board.joints import HEAD, LEGS, MIRROR_ORDER, MIRROR_SIGNS
from waddler.board.observation import OBSERVATION_MIRROR_ORDER, OBSERVATION_MIRROR_SIGNS
from waddler.configs import Config, NetworkConfig, RobotConfig
from waddler.networks.actor import Actor
from waddler.networks.critic import Critic
from waddler.networks.layers import build_mirror_matrix
from waddler.networks.normalization import EmpiricalNormalization
from waddler.sim.model import load_model

MIRROR_IN = build_mirror_matrix(OBSERVATION_MIRROR_ORDER, OBSERVATION_MIRROR_SIGNS)
MIRROR_OUT = build_mirror_matrix(MIRROR_ORDER, MIRROR_SIGNS)


def make_responsive_actor(**network):
    """An untrained actor with outputs of a useful size and a asymmetric normalizer."""
    torch.manual_seed(0)
    actor = Actor(replace(Config(), network=NetworkConfig(**network))).requires_grad_(False)
    actor.network[-1].weight *= 40
    actor.normalizer.update(torch.randn(100, len(actor.normalizer.mean)) * 0.5 + 0.2)
    return actor


def make_upright_observations(count=32):
    observations = 0.1 * torch.randn(count, 61, generator=torch.Generator().manual_seed(1))
    observations[:, 5] = -1
    return observations


@pytest.mark.parametrize("wrapper", ["walk", "none"])
def test_while_moving_a_mirrored_observation_gets_the_mirrored_action(wrapper):
    actor, observations = make_responsive_actor(wrapper=wrapper), make_upright_observations()
    observations[:, 20:34] += 2
    action = actor(observations)
    assert (action - action @ MIRROR_OUT).abs().max() > 0.01
    assert actor(observations @ MIRROR_IN) == pytest.approx(action @ MIRROR_OUT, abs=1e-5)


def test_in_a_symmetric_pose_it_lifts_a_foot_only_under_a_command():
    observations = torch.zeros(2, 61)
    observations[:, 5], observations[1, 48] = -1, 0.05
    action = make_responsive_actor()(observations)
    idle, commanded = (action - action @ MIRROR_OUT).abs().amax(1)
    assert idle < 1e-6 < 0.3 < commanded


def test_commands_beyond_the_trained_range_act_as_its_edge_does():
    actor, edge, beyond = make_responsive_actor(), make_upright_observations(), make_upright_observations()
    edge[:, 48:] = torch.tensor([-0.3, 0, 0, 0.3, -0.3, 0.9, 0.25, 0, 0, 0, 0, 0, 0])
    beyond[:, 48:] = torch.tensor([-5, 0, 0, 2.5, -2.5, 2.5, 2.5, 0, 0, -0.02, 0.26, 0.26, 0])
    assert actor(beyond) == pytest.approx(actor(edge), abs=1e-6)
    edge[:, 48] = -0.04
    assert (actor(beyond) - actor(edge)).abs().max() > 1e-3


def test_the_action_of_a_fallen_robot_decays():
    observations = make_upright_observations()
    observations[:, 3:6] = torch.tensor([1.0, 0, 0])
    assert make_responsive_actor()(observations) == pytest.approx(0.85 * observations[:, 34:48], abs=1e-6)


def test_the_network_does_not_drive_the_head():
    actor, observations = make_responsive_actor(), make_upright_observations()
    before = actor(observations)
    actor.network[-1].weight *= -1
    change = (actor(observations) - before).abs().amax(0)
    assert change[HEAD].max() == 0 < change[list(LEGS)].min()


@pytest.mark.parametrize("nod", [(0.3, 0), (0.3, -0.3), (0.4, -0.4)])
def test_the_legs_compensate_for_the_weight_of_a_head_that_leans_back(nod):
    model, config = load_model(RobotConfig()), Config()
    data, columns = mujoco.MjData(model.mj), model.mj.jnt_qposadr[model.servos]

    def compute_com_in_foot_frame(offsets):
        data.qpos[:] = model.home
        data.qpos[columns] += offsets
        mujoco.mj_forward(model.mj, data)
        foot = model.feet[0]
        return data.xmat[foot].reshape(3, 3).T @ (data.subtree_com[model.trunk] - data.xpos[foot])

    observation, wrapper = torch.zeros(1, 61), Actor(config).wrapper
    observation[0, 5], observation[0, 11:13] = -1, torch.tensor(nod)
    action = wrapper.compute_action(wrapper.compute_features(observation), torch.zeros(1, 10))[0]
    nodded, compensated = observation[0, 6:20], observation[0, 6:20].clone()
    compensated[list(LEGS)] = config.board.action_scale * action[list(LEGS)]
    home, before, after = (compute_com_in_foot_frame(np.asarray(pose)) for pose in (0, nodded, compensated))
    forward = data.xmat[model.feet[0]].reshape(3, 3)[0]
    assert (before - home) @ forward < -0.007
    assert -0.002 < (after - home) @ forward < 0.006


def test_the_legs_do_not_respond_to_head_sway():
    observations, wrapper = torch.zeros(2, 61), Actor(Config()).wrapper
    observations[:, 5], observations[:, 11:13] = -1, torch.tensor([[0.08, -0.08], [-0.3, 0.3]])
    assert not wrapper.compute_action(wrapper.compute_features(observations), torch.zeros(2, 10))[
        :, list(LEGS)
    ].any()


def test_the_normalizer_matches_the_statistics_of_all_samples_except_in_fixed_columns():
    rows = torch.randn(300, 3, generator=torch.Generator().manual_seed(0)).cumsum(0)
    normalizer = EmpiricalNormalization(3, fixed_scales={2: 0.5})
    for part in rows.split([10, 200, 90]):
        normalizer.update(part)
    assert normalizer.mean == pytest.approx([*rows.mean(0)[:2].tolist(), 0], rel=1e-4)
    assert normalizer.variance == pytest.approx([*rows.var(0, correction=0)[:2].tolist(), 0.25], rel=1e-4)


def test_the_critic_sees_a_state_and_its_mirror_image_alike():
    critic = Critic(NetworkConfig(), [1, 0, 2], [1, 1, -1])
    assert critic.canonicalize_mirror(torch.tensor([[3.0, 4, 1], [4, 3, -1]])).tolist() == [[3, 4, 1]] * 2
