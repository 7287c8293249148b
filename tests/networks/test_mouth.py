import json

import numpy as np
import pytest
import torch
from tiny_runs import make_tiny_config

from waddler.board.layout import MOUTH_LAYOUT
from waddler.configs import Config, NetworkConfig
from waddler.deploy_check import check, load
from waddler.export import export_checkpoint
from waddler.networks.actor import Actor
from waddler.networks.checkpoint import Checkpoint
from waddler.networks.layers import build_mirror_matrix
from waddler.policies import find_policy
from waddler.rl import distillation
from waddler.train import train
from waddler.train.warm_start import build_teacher


def make_actor(**network):
    torch.manual_seed(0)
    config = Config(network=NetworkConfig(actor=(16,), drives_mouth=True, **network))
    actor = Actor(config).requires_grad_(False)
    actor.network[-1].weight *= 10
    observations = 0.1 * torch.randn(8, 65)
    observations[:, 5] = -1
    return config, actor, observations


@pytest.mark.parametrize("network", [{"wrapper": "none"}, {"wrapper": "skill", "memory": "lstm"}, {}])
def test_a_policy_that_drives_the_mouth_exports_as_65_to_15(network, tmp_path):
    config, actor, observations = make_actor(**network)
    export_checkpoint(Checkpoint(config, 0, actor.state_dict(), {}, observations)).write(
        tmp_path / "policy.onnx"
    )
    file = load(tmp_path / "policy.onnx", 8)
    assert (file.model.metadata["layout"], file.model.metadata["mouth"]) == ("mouth-v1", "policy")
    assert file.model.metadata["joint_names"].split(",")[9] == "mouth"
    manifest = json.loads((tmp_path / "manifest.json").read_text())
    assert [manifest[key] for key in ("model_api", "obs_len", "action_len")] == [3, 65, 15]
    np.testing.assert_allclose(file.run(observations.numpy())[0], actor(observations), atol=1e-5)
    assert check(tmp_path / "policy.onnx", seconds=0).ok


def test_the_mouth_is_its_own_mirror_image_and_follows_its_command_untrained():
    _, actor, observations = make_actor(wrapper="none")
    mirror_input = build_mirror_matrix(
        MOUTH_LAYOUT.observation_mirror_order, MOUTH_LAYOUT.observation_mirror_signs
    )
    mirror_output = build_mirror_matrix(MOUTH_LAYOUT.action_mirror_order, MOUTH_LAYOUT.action_mirror_signs)
    torch.testing.assert_close(actor(observations @ mirror_input), actor(observations) @ mirror_output)
    actor.network[-1].weight.zero_()
    torch.testing.assert_close(0.9 * actor(observations)[:, 9], observations[:, 64])


def test_a_teacher_of_either_layout_labels_a_student_of_the_other():
    config, actor, observations = make_actor(wrapper="none")
    no_reset = torch.zeros(8, dtype=torch.bool)
    without_mouth = torch.tensor(np.delete(observations.numpy(), [15, 30, 45, 64], axis=1))
    other_joints = [*range(9), *range(10, 15)]

    labels = build_teacher(load(find_policy("walk")).model, config, 8)(observations, no_reset)
    np.testing.assert_allclose(labels[:, other_joints], load(find_policy("walk"), 8).run(without_mouth)[0])
    torch.testing.assert_close(0.9 * labels[:, 9], observations[:, 64])

    actor.network[0].weight[:, 61:] = 0  # so that the assumed state of the mouth has no effect
    source = Checkpoint(config, 0, actor.state_dict(), {}, observations)
    labels = build_teacher(source, make_tiny_config(), 8)(without_mouth, no_reset)
    torch.testing.assert_close(labels, actor(observations)[:, other_joints])


@pytest.mark.usefixtures("fake_evaluation")
def test_runs_train_with_the_mouth_and_start_from_a_file_of_the_other_layout(tmp_path, monkeypatch):
    for name in ("CLONING_ENV_STEPS", "CLONING_GRADIENT_STEPS", "DAGGER_ENV_STEPS", "DAGGER_GRADIENT_STEPS"):
        monkeypatch.setattr(distillation, name, 3)
    source = ""
    for index, drives_mouth in enumerate((True, False, True)):
        changes = {"network": {"drives_mouth": drives_mouth}, "ppo": {"scripted_start": True}}
        source = str(
            train(make_tiny_config(steps=1, init_from=source, **changes), tmp_path / str(index)).policy
        )
        assert load(source).model.layout.num_actions == (15 if drives_mouth else 14)
