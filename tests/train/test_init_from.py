import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from tiny_runs import have_same_outcome, load_latest, make_tiny_config, resume_run

from waddler.cli import main
from waddler.configs import Config, NetworkConfig
from waddler.deploy_check import check, load
from waddler.networks.checkpoint import Checkpoint, checkpoint_path, load_checkpoint
from waddler.policies import find_policy
from waddler.rl import distillation
from waddler.train import train
from waddler.train.runner import OnPolicyRunner
from waddler.train.warm_start import open_pretrained_policy

pytestmark = pytest.mark.usefixtures("fake_evaluation")


@pytest.fixture
def run(tmp_path):
    train(make_tiny_config(steps=160, seed=5), tmp_path / "run")
    return tmp_path / "run"


def get_first_layer(checkpoint):
    return checkpoint.policy["network.0.weight"]


def test_a_start_from_a_run_keeps_its_network_and_restarts_the_curricula(run, tmp_path):
    history, config = (
        [],
        make_tiny_config(steps=240, init_from=f"{run}:latest", fine_tune={"critic_warmup_steps": 160}),
    )
    config = replace(config, network=NetworkConfig())

    def watch(progress):
        history.append(
            (progress.steps, get_first_layer(progress.checkpoint()).equal(get_first_layer(load_latest(run))))
        )

    train(config, tmp_path / "next", watch)
    assert history == [(80, True), (160, True), (240, False)]
    assert load_latest(tmp_path / "next").config.network.actor == (16,)


def test_a_trained_policy_skips_the_early_schedule(run):
    ppo = {"num_steps_per_env": [10, 20], "max_action_std": [0.5, 0.2]}
    runner = OnPolicyRunner(
        make_tiny_config(init_from=str(run), ppo=ppo, decimation=3, fine_tune={"init_action_std": 0.1})
    )
    runner.initialize_from_policy(open_pretrained_policy(str(run)))
    metrics = runner.run_iteration()
    assert (runner.steps, runner.env.plant.physics.decimation) == (8 * 20, 3)
    assert metrics["ppo/exploration"] == pytest.approx(0.1)


def test_a_fine_tuning_run_resumes_exactly_without_its_source(run, tmp_path):
    for name, steps in (("uninterrupted", 400), ("stopped", 80)):
        train(
            make_tiny_config(steps=steps, init_from=str(run), fine_tune={"critic_warmup_steps": 160}),
            tmp_path / name,
        )
    shutil.rmtree(run)
    resume_run(tmp_path / "stopped", steps=400)
    assert have_same_outcome(tmp_path / "uninterrupted", tmp_path / "stopped")


def test_a_bundle_is_the_runs_policy_with_a_small_checkpoint_to_start_from(run, tmp_path):
    out = tmp_path / "shipped"
    for _ in range(2):
        assert main(["export", str(run), "--bundle", str(out)]) == 0
    assert (out / "policy.onnx").read_bytes() == (run / "policy.onnx").read_bytes()
    assert '"eval"' in (out / "manifest.json").read_text()
    source = open_pretrained_policy(str(out))
    assert (set(source.training_state), source.resume_state) == ({"critic", "state_estimator"}, {})
    assert get_first_layer(source).equal(get_first_layer(load_checkpoint(checkpoint_path(run, "best"))))
    assert not isinstance(open_pretrained_policy(str(out / "policy.onnx")), Checkpoint)
    assert main(["export", str(run), "--bundle", str(run)]) == 2


def test_an_onnx_file_is_distilled(monkeypatch):
    monkeypatch.setattr(distillation, "DAGGER_GRADIENT_STEPS", 120)
    file = str(find_policy("walk"))
    runner = OnPolicyRunner(
        make_tiny_config(init_from=file, network={"actor": [64, 64]}, ppo={"num_envs": 48})
    )

    def compute_error():
        expected = load(file, 48).run(runner.env.observation.numpy())[0]
        with torch.no_grad():
            return (
                np.square(runner.ppo.ema_actor(runner.env.observation).numpy() - expected).mean()
                / expected.var()
            )

    runner.initialize_from_policy(open_pretrained_policy(file))
    assert compute_error() < 0.15
    assert (
        runner.env.task.steps
        == runner.steps
        == 48 * distillation.DAGGER_ITERATIONS * distillation.DAGGER_ENV_STEPS
    )


@pytest.mark.parametrize(
    ("source", "message"),
    [("absent", "absent does not exist"), ("absent:latest", "no checkpoint at"), (__file__, "a text file")],
)
def test_a_bad_source_is_refused_before_anything_is_written(tmp_path, capsys, source, message):
    assert main(["train", "--init-from", source, "--out", str(tmp_path / "out")]) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_a_run_of_format_1_exports_and_can_be_trained_on(tmp_path, capsys):
    old = Path(shutil.copytree(Path(__file__).with_name("format_1"), tmp_path / "old"))
    assert main(["export", str(old), "--checkpoint", "latest", "--out", str(tmp_path / "old.onnx")]) == 0
    assert check(tmp_path / "old.onnx", seconds=0).ok
    assert main(["train", "--resume", str(old)]) == 2
    assert f"--init-from {old}:latest" in capsys.readouterr().err
    train(Config(init_from=f"{old}:latest", steps=1, threads=1, ppo=make_tiny_config().ppo), tmp_path / "new")
    assert get_first_layer(load_latest(tmp_path / "new")).equal(get_first_layer(load_latest(old)))
