from dataclasses import replace

import pytest
import torch

from waddler.configs import Config
from waddler.configs.document import merge_document
from waddler.configs.presets import PRESETS
from waddler.deploy_check import load
from waddler.train.rsl import RslRlEnv


@pytest.mark.parametrize("preset", [{}, PRESETS["official"]], ids=["ours", "official"])
def test_rsl_rl_trains_on_the_adapter_and_its_policy_exports(tmp_path, preset):
    config = merge_document(Config(threads=1), preset)
    env = RslRlEnv(replace(config, ppo=replace(config.ppo, num_envs=16)))
    runner = env.runner()
    before = [weight.clone() for weight in runner.alg.actor.mlp.parameters()]
    runner.learn(2)
    assert not any(map(torch.equal, before, runner.alg.actor.mlp.parameters()))

    env.export_runner(runner, tmp_path / "policy.onnx")
    with torch.inference_mode():
        expected = env.wrapper.compute_action(
            env.features, runner.get_inference_policy()(env.get_observations())
        )
    actions, _ = load(tmp_path / "policy.onnx", 16).run(env.env.observation.numpy())
    assert actions == pytest.approx(expected.numpy(), abs=1e-4)
