import errno
import math
import multiprocessing
import os
import random
import shutil
import sys
import time
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from tiny_runs import have_same_outcome, load_latest, make_tiny_config, resume_run, resume_until_killed

from waddler.cli import main
from waddler.configs.document import read_config
from waddler.configs.presets import PRESETS
from waddler.envs import env
from waddler.envs.tasks import TASKS, config_for
from waddler.envs.tasks.walk import Walk
from waddler.errors import UsageError, WaddlerError
from waddler.networks.checkpoint import checkpoint_path, load_checkpoint
from waddler.train import resume, train
from waddler.train.config_resolution import resolve_config
from waddler.train.run_directory import create_run_directory, is_run_active
from waddler.train.runner import OnPolicyRunner

pytestmark = pytest.mark.usefixtures("fake_evaluation")
SHORT_SCHEDULES = {
    "coarse_steps": 700,
    "walk": {"curriculum_steps": 500},
    "ppo": {"schedule_steps": 1000, "num_steps_per_env": [10, 14]},
}
OFFICIAL = {key: PRESETS["official"][key] for key in ("walk", "board")} | {"ppo": {"optimizer": "adam"}}


@pytest.mark.parametrize("changes", [SHORT_SCHEDULES, OFFICIAL | {"threads": 2}], ids=["ours", "official"])
def test_stopping_and_resuming_equals_an_uninterrupted_run(tmp_path, monkeypatch, changes):
    monkeypatch.setattr(env, "RANDOMIZATION_INTERVAL_TICKS", 50)
    uninterrupted, stopped = tmp_path / "uninterrupted", tmp_path / "stopped"
    whole = train(make_tiny_config(steps=1600, **changes), uninterrupted)
    train(make_tiny_config(steps=450, **changes), stopped)
    for steps in (900, 1600, 1600):
        assert main(["train", "--resume", str(stopped), "--steps", str(steps)]) == 0
    assert have_same_outcome(uninterrupted, stopped)
    assert resume_run(stopped).evaluation == whole.evaluation
    assert {path.name for path in stopped.glob("checkpoints/*.pt")} == {"best.pt", "latest.pt", "previous.pt"}


def test_the_saved_config_repeats_the_run_and_another_seed_does_not(tmp_path):
    train(make_tiny_config(steps=200), tmp_path / "first")
    for name, flags in (("again", []), ("other", ["--seed", "1"])):
        assert (
            main(
                ["train", "--config", f"{tmp_path}/first/config.toml", "--out", f"{tmp_path}/{name}", *flags]
            )
            == 0
        )
    assert have_same_outcome(tmp_path / "first", tmp_path / "again")
    assert not load_latest(tmp_path / "first").observations.equal(
        load_latest(tmp_path / "other").observations
    )


@pytest.mark.skipif(sys.platform == "win32", reason="forks, to import torch only once")
def test_twenty_kills_at_random_times_change_nothing(tmp_path):
    processes, rng = multiprocessing.get_context("forkserver"), random.Random(0)
    processes.set_forkserver_preload(["waddler.train", "torch._dynamo", "torch.onnx"])
    config = {"save_interval_s": 0, "eval_interval_steps": 160}
    killed = create_run_directory(tmp_path / "killed", resolve_config(make_tiny_config(**config)))
    for _ in range(20):
        logs, trainer = (
            set(killed.glob("events*")),
            processes.Process(target=resume_until_killed, args=[killed]),
        )
        trainer.start()
        while trainer.is_alive() and set(killed.glob("events*")) == logs:
            time.sleep(0.01)
        time.sleep(rng.uniform(0, 0.25))
        trainer.kill()
        trainer.join()
        assert trainer.exitcode == -9
    steps = resume_run(killed, steps=1).steps + 160
    resume_run(killed, steps=steps)
    train(make_tiny_config(steps=steps, **config), tmp_path / "uninterrupted")
    assert have_same_outcome(killed, tmp_path / "uninterrupted")
    assert not list(killed.rglob("*.partial"))


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    return tmp_path_factory.mktemp("runs")


@pytest.fixture
def uninterrupted(runs):
    if not (runs / "uninterrupted").exists():
        train(make_tiny_config(steps=480), runs / "uninterrupted")
    return runs / "uninterrupted"


@pytest.fixture
def half_run(runs, tmp_path):
    if not (runs / "half").exists():
        train(make_tiny_config(steps=240), runs / "half")
    return Path(shutil.copytree(runs / "half", tmp_path / "run"))


def test_a_corrupt_latest_checkpoint_is_named_and_the_previous_one_is_used(half_run, uninterrupted, capsys):
    checkpoint_path(half_run, "latest").write_bytes(b"PK" + bytes(99))
    assert main(["train", "--resume", str(half_run), "--steps", "480"]) == 0
    assert "latest.pt cannot be read" in capsys.readouterr().out
    assert have_same_outcome(half_run, uninterrupted)

    for name in ("latest", "previous"):
        checkpoint_path(half_run, name).write_bytes(b"")
    with pytest.raises(UsageError, match=r"latest\.pt is damaged.*--init-from"):
        resume(half_run)


@pytest.mark.parametrize("writes", [1, 2, 3, 4])
def test_a_full_disk_is_reported_and_the_run_resumes(half_run, uninterrupted, monkeypatch, writes):
    remaining_writes = iter(range(writes))

    def fsync(_):
        if next(remaining_writes, None) is None:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with (
        monkeypatch.context() as full,
        pytest.raises(WaddlerError, match=r"cannot write .*No space.*--resume"),
    ):
        full.setattr(os, "fsync", fsync)
        resume_run(half_run, steps=480)
    resume_run(half_run, steps=480)
    assert have_same_outcome(half_run, uninterrupted)


def test_a_second_trainer_is_rejected_and_the_first_continues(tmp_path, uninterrupted):
    def start_second_trainer(progress):
        assert is_run_active(progress.run_directory)
        if progress.steps == 80:
            with pytest.raises(UsageError, match="another trainer is using"):
                resume(progress.run_directory)

    train(make_tiny_config(steps=480), tmp_path, start_second_trainer)
    assert not is_run_active(tmp_path)
    assert have_same_outcome(tmp_path, uninterrupted)


def test_a_nan_in_the_reward_names_its_term_and_the_run_resumes(half_run, uninterrupted, monkeypatch):
    score = Walk.score

    def corrupted(task, *args):
        terms, failed = score(task, *args)
        terms["feet_slip"][3] = math.nan if task.steps > 350 else terms["feet_slip"][3]
        return terms, failed

    with (
        monkeypatch.context() as bug,
        pytest.raises(WaddlerError, match=r"term 'feet_slip' is not finite.*--resume"),
    ):
        bug.setattr(Walk, "score", corrupted)
        resume_run(half_run, steps=480, save_interval_s=0)
    resume_run(half_run, steps=480, save_interval_s=30.0)
    assert have_same_outcome(half_run, uninterrupted)


@pytest.mark.parametrize(
    ("flags", "message"),
    [(["--seed", "4"], "seed is 4, and the run has 0"), (["--out", "elsewhere"], "Remove --out")],
)
def test_a_resume_that_would_not_be_the_same_run_is_refused(half_run, capsys, flags, message):
    assert main(["train", "--resume", str(half_run), *flags]) == 2
    assert message in capsys.readouterr().err
    assert read_config(half_run / "config.toml").seed == 0


def test_a_directory_that_is_not_a_run_is_not_resumed(tmp_path):
    with pytest.raises(UsageError, match="is not a run"):
        resume(tmp_path)


def test_a_resume_without_checkpoints_never_replaces_the_trained_policy(half_run):
    before = (half_run / "policy.onnx").read_bytes()
    for path in half_run.glob("checkpoints/*.pt"):
        path.unlink()
    with pytest.raises(UsageError, match=r"trained policy but no checkpoint.*--init-from"):
        resume(half_run)
    assert (half_run / "policy.onnx").read_bytes() == before


def test_a_run_killed_before_its_config_was_saved_starts_again(tmp_path, uninterrupted):
    (tmp_path / "checkpoints").mkdir()
    for name in ("checkpoints/.lock", "checkpoints/.launch", ".config.toml.123.partial"):
        (tmp_path / name).write_text("x")
    assert main(["train", "--config", str(uninterrupted / "config.toml"), "--out", str(tmp_path)]) == 0
    assert have_same_outcome(tmp_path, uninterrupted)


@pytest.mark.parametrize(
    "task", [name for name, entry in TASKS.items() if not entry.source and name != "walk"]
)
def test_every_built_in_task_resumes_exactly(task, tmp_path):
    config = make_tiny_config(config_for(task), device="cpu")
    runner = OnPolicyRunner(config)
    runner.run_iteration()
    resume_state = {"runner": runner.gather_resume_state()}
    replace(runner.make_checkpoint(), resume_state=resume_state).save(tmp_path / "saved.pt")
    runner.run_iteration()
    resumed = OnPolicyRunner(config)
    assert resumed.restore(load_checkpoint(tmp_path / "saved.pt"))
    resumed.run_iteration()
    assert resumed.env.privileged.equal(runner.env.privileged)
    torch.testing.assert_close(resumed.ppo.state_dict(), runner.ppo.state_dict(), rtol=0, atol=0)
