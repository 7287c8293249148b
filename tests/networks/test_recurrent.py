from dataclasses import replace

import numpy as np
import pytest
import torch
from tiny_runs import make_tiny_config, resume_run

from waddler.board.joints import MIRROR_ORDER, MIRROR_SIGNS
from waddler.board.manifest import read_manifest
from waddler.board.observation import OBSERVATION_MIRROR_ORDER, OBSERVATION_MIRROR_SIGNS
from waddler.configs import Config, NetworkConfig
from waddler.deploy_check import check, load
from waddler.export import export_checkpoint
from waddler.networks.actor import Actor
from waddler.networks.checkpoint import Checkpoint, checkpoint_path, load_checkpoint
from waddler.networks.layers import build_mirror_matrix
from waddler.networks.recurrent import HistoryEncoder, LstmEncoder
from waddler.rl.mixed_precision import autocast_context
from waddler.rl.rollout_storage import collect_rollout
from waddler.train import train
from waddler.train.runner import OnPolicyRunner

KINDS = [{"memory": "lstm"}, {"memory": "history"}, {"memory": "history", "frames": 4, "symmetric": False}]


def make_recurrent_actor(**network):
    """An actor whose memory matters, and plausible observations for it."""
    torch.manual_seed(0)
    config = Config(network=NetworkConfig(**network))
    actor = Actor(config).requires_grad_(False)
    for weights in actor.network.parameters():
        weights.normal_(0, 0.1)
    observations = 0.3 * torch.randn(1000, 61)
    observations[:, 5] = -1
    return config, actor, observations


def make_recurrent_config(kind, **changes):
    config = make_tiny_config(**changes)
    return replace(config, network=replace(config.network, memory=kind))


def test_the_cell_equals_torchs_lstm_cell():
    encoder, reference = LstmEncoder(5, 3), torch.nn.LSTMCell(5, 3)
    reference.weight_ih.data, reference.weight_hh.data = encoder.gates.weight.data.split([5, 3], 1)
    reference.bias_ih.data, reference.bias_hh.data = encoder.gates.bias.data, torch.zeros(12)
    x, h, c = torch.randn(4, 5), torch.randn(4, 3), torch.randn(4, 3)
    torch.testing.assert_close(encoder(x, h, c)[1:], reference(x, (h, c)))


def test_the_first_frame_fills_the_history():
    frames, valid = torch.tensor([1.0, 2, 4, 8, 16, 32]).view(6, 1, 1, 1), torch.ones(6, 1, dtype=torch.bool)
    valid[3] = False
    inputs = HistoryEncoder(1, 3).unroll(frames, torch.zeros(2, 1, 1, 2), valid)[:, 0, 0]
    earlier = inputs[:, 1:] + inputs[:, :1]
    assert earlier.tolist() == [[1, 1], [1, 1], [2, 1], [4, 2], [16, 16], [16, 16]]


@pytest.mark.parametrize("network", KINDS)
def test_the_file_matches_torch_over_a_thousand_steps_with_resets(network):
    config, actor, observations = make_recurrent_actor(**network)
    file = load(export_checkpoint(Checkpoint(config, 0, actor.state_dict(), {}, observations[:8])).model())
    state, state_effect = actor.get_initial_state(1), 0.0
    for step, observation in enumerate(observations[:, None]):
        if step % 137 == 0:
            state = actor.get_initial_state(1)
            file.reset()
        action, state = actor.act(observation, state)
        np.testing.assert_allclose(file.infer(observation.numpy()), action[0], atol=1e-4)
        state_effect = max(state_effect, float((action - actor(observation)).abs().max()))
    assert state_effect > 0.01


@pytest.mark.parametrize("kind", ["lstm", "history"])
def test_a_mirrored_past_gives_a_mirrored_action(kind):
    _, actor, observations = make_recurrent_actor(memory=kind, wrapper="none")
    flip, state = (
        build_mirror_matrix(OBSERVATION_MIRROR_ORDER, OBSERVATION_MIRROR_SIGNS),
        actor.get_initial_state(2),
    )
    for observation in observations[:10]:
        (action, image), state = actor.act(torch.stack([observation, observation @ flip]), state)
    torch.testing.assert_close(image, action @ build_mirror_matrix(MIRROR_ORDER, MIRROR_SIGNS))


def test_learning_replays_the_states_that_collecting_had_and_a_restart_clears_them(monkeypatch):
    runner = OnPolicyRunner(replace(make_tiny_config(), network=NetworkConfig(memory="lstm")))
    actor, env = make_recurrent_actor(memory="lstm")[1], runner.env
    monkeypatch.setattr(type(env.task), "episode_ticks", 9)
    env.task.age[:] = torch.arange(env.num_envs) % 9
    collect_rollout(env, actor, runner.recurrent_state, 5)
    rollout = collect_rollout(env, actor, runner.recurrent_state, 15)
    with autocast_context():
        means = actor.compute_mean(
            actor.encoder.unroll(rollout.views, rollout.initial_state, rollout.valid).flatten(0, 1)
        )
    torch.testing.assert_close(means, rollout.means.flatten(0, 1), atol=0.004, rtol=0)
    assert 0 < rollout.valid[-1].sum() < env.num_envs
    assert runner.recurrent_state.any(dim=(0, 2, 3)).equal(rollout.valid[-1])


def test_gradients_reach_back_through_time_but_not_across_a_restart():
    views, valid = (
        torch.randn(4, 1, 1, 3, requires_grad=True),
        torch.tensor([[False], [True], [True], [True]]),
    )
    LstmEncoder(3, 2).unroll(views, torch.zeros(2, 1, 1, 2), valid)[-1, ..., 3:].sum().backward()
    assert views.grad.flatten(1).any(1).tolist() == [False, True, True, True]


@pytest.mark.parametrize("kind", ["lstm", "history"])
def test_a_run_resumes_exactly_and_leaves_a_file_for_the_board(kind, tmp_path, fake_evaluation):
    train(make_recurrent_config(kind, steps=600), tmp_path / "uninterrupted")
    train(make_recurrent_config(kind, steps=200), tmp_path / "stopped")
    result = resume_run(tmp_path / "stopped", steps=600)
    uninterrupted, stopped = (
        load_checkpoint(checkpoint_path(tmp_path / x, "latest")) for x in ("uninterrupted", "stopped")
    )
    torch.testing.assert_close(stopped.policy, uninterrupted.policy, atol=0, rtol=0)
    assert stopped.build_actor().network[0].weight[:, 63:].any()
    assert check(result.policy, seconds=0).ok
    assert read_manifest(result.policy.with_name("manifest.json")).get("model_api") == 2
