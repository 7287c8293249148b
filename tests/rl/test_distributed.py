import shutil
import subprocess
import sys

import distributed_worker
import pytest
import torch
from distributed_worker import ONE_BATCH, RUN, copy_state
from tiny_runs import have_same_outcome, load_latest, resume_run

from waddler.cli import main
from waddler.configs import Config
from waddler.errors import UsageError
from waddler.rl import mixed_precision
from waddler.rl.distributed import DistributedContext
from waddler.rl.rollout_storage import RolloutStorage
from waddler.train import run, train
from waddler.train.config_resolution import resolve_config
from waddler.train.runner import OnPolicyRunner

pytestmark = [
    pytest.mark.usefixtures("fake_evaluation"),
    pytest.mark.skipif(sys.platform == "win32", reason="the workers send each other POSIX signals"),
]


def run_torchrun(job, directory, restarts=0):
    launch = ["--nproc-per-node=2", f"--max-restarts={restarts}", "--local-addr=127.0.0.1"]
    launch += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--rdzv-conf=is_host=1"]
    command = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        *launch,
        distributed_worker.__file__,
        job,
        str(directory),
    ]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    run_torchrun("record_results", directory := tmp_path_factory.mktemp("distributed"))
    return directory


@pytest.fixture
def ranks(directory):
    return [torch.load(directory / f"{rank}.pt") for rank in (0, 1)]


def test_two_ranks_with_separate_environments_keep_identical_weights_and_optimizers(ranks):
    first, second = ranks
    torch.testing.assert_close(first["trained"], second["trained"], rtol=0, atol=0)
    assert first["trained"]["actor_optimizer"]["state"][0]["steps"] == 12 * 4
    assert first["steps"] == second["steps"] == 12 * 10 * 9
    assert (len(first["volts"]), len(second["volts"])) == (5, 4)
    assert not torch.isin(first["volts"], second["volts"]).any()


def test_their_update_equals_that_of_one_process_on_the_joined_data(ranks, monkeypatch):
    monkeypatch.setattr(mixed_precision, "COMPUTE_DTYPE", torch.float32)
    (first, second), runner = (rank["rollout"] for rank in ranks), OnPolicyRunner(ONE_BATCH)
    joined = {
        k: torch.cat([first[k], second[k]], 1) for k in first if k not in ("std", "term_names", "term_means")
    }
    metrics = runner.ppo.update(RolloutStorage(**first | joined), 1000, 160)
    expected, actual = copy_state(runner), ranks[1]["after"]
    for name in ("actor", "critic", "state_estimator", "average"):
        torch.testing.assert_close(actual[name], expected[name], rtol=1e-4, atol=2e-5)
    for name in ("actor_optimizer", "critic_optimizer"):  # Adam's step would hide a gradient's wrong scale
        torch.testing.assert_close(actual[name]["state"], expected[name]["state"], rtol=1e-3, atol=1e-6)
    assert ranks[1]["metrics"] == pytest.approx(metrics, rel=1e-3, abs=1e-6)
    assert (actual["actor"]["log_std"] - ranks[1]["before"]["actor"]["log_std"]).abs().max() > 5e-4


def test_a_killed_worker_is_restarted_and_the_run_ends_as_if_it_had_lived(directory, tmp_path):
    printed = run_torchrun("kill_one_worker", tmp_path, restarts=1)
    assert (tmp_path / "died").exists()
    assert have_same_outcome(tmp_path / "run", directory / "uninterrupted")
    assert (printed.count("2 workers share 9 environments"), printed.count("The steps ran out")) == (2, 1)
    assert len(list(tmp_path.glob("run/events*"))) == 2


def test_ctrl_c_in_one_worker_stops_all_at_the_same_step(ranks):
    assert ranks[0]["ending"] == ranks[1]["ending"] == ("interrupt", 270)


def test_two_ranks_train_the_standup_inside_a_velstand(directory):
    gait, standup = (
        load_latest(directory / "two_networks"),
        load_latest(directory / "two_networks" / "standup"),
    )
    assert len(standup.resume_state["runner"]["ranks"]) == 2
    assert all(gait.policy[f"recovery.policy.{name}"].equal(x) for name, x in standup.policy.items())


def test_one_process_resumes_the_run_of_two(directory, tmp_path, capsys):
    shutil.copytree(directory / "interrupted", moved := tmp_path / "run")
    assert main(["train", "--resume", str(moved), "--steps", "450", "--threads", "1"]) == 0
    assert "with new episodes" in capsys.readouterr().out
    assert load_latest(moved).training_state["actor_optimizer"]["state"][0]["steps"] == 5 * 4
    assert resume_run(moved, steps=540).steps == 540


def test_only_the_launch_that_made_a_directory_resumes_it(directory, monkeypatch):
    monkeypatch.setattr(run, "init_distributed", lambda: DistributedContext(launch_id="another"))
    with pytest.raises(UsageError, match="never overwrites"):
        train(RUN, directory / "uninterrupted")
    monkeypatch.setenv("TORCHELASTIC_MAX_RESTARTS", "3")
    with pytest.raises(UsageError, match="Name one with --out"):
        train(RUN)


def test_the_batch_follows_all_the_machines_threads_and_must_suffice_for_each_worker(monkeypatch):
    monkeypatch.setattr(DistributedContext, "run_on_rank_zero", lambda self, function: function())
    contexts = (
        DistributedContext(world_size=2, local_world_size=2),
        DistributedContext(world_size=8, local_world_size=2),
    )
    assert [
        resolve_config(Config(threads=8), distributed=distributed).ppo.num_envs for distributed in contexts
    ] == [1024, 2048]
    with pytest.raises(UsageError, match="too few for 8 workers"):
        resolve_config(RUN, distributed=contexts[1])
