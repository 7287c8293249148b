"""A torchrun worker for tests/rl/test_distributed.py: `distributed_worker.py JOB DIRECTORY`."""

import os
import signal
import sys
from dataclasses import replace
from pathlib import Path

import torch
from tiny_runs import fake_evaluate, make_tiny_config

from waddler.cli import main
from waddler.configs.document import to_toml
from waddler.rl import mixed_precision
from waddler.rl.launch import init_distributed
from waddler.rl.rollout_storage import collect_rollout
from waddler.train import checkpoint_evaluator, train
from waddler.train.runner import OnPolicyRunner

RUN = make_tiny_config(threads=4, steps=1200, save_interval_s=0, device="cpu", ppo={"num_envs": 9})
"""Two threads each, so that actor and critic update concurrently, and unequal numbers of environments."""
ONE_BATCH = make_tiny_config(
    device="cpu", ppo={"num_envs": 16, "num_minibatches": 1, "num_epochs": 3, "optimizer": "adam"}
)
TWO_NETWORKS = make_tiny_config(
    task="velstand", steps=160, device="cpu", network={"use_recovery_policy": True, "memory": "lstm"}
)


def copy_state(runner):
    state = runner.ppo.state_dict() | {"average": runner.ppo.ema_actor.state_dict()}
    return torch.utils._pytree.tree_map_only(torch.Tensor, torch.clone, state)


def record_results(directory):
    distributed = init_distributed()
    runner = OnPolicyRunner(RUN, distributed)
    runner.ppo.broadcast_parameters = lambda: None  # the shared gradients alone must keep them equal
    for _ in range(12):
        runner.run_iteration()
    results = {"trained": copy_state(runner), "volts": runner.env.plant.get_voltage(), "steps": runner.steps}
    train(RUN, directory / "uninterrupted")

    def interrupt_rank_one(runner, iterate=OnPolicyRunner.run_iteration):
        if distributed.rank == 1 and runner.steps == 180:
            os.kill(os.getpid(), signal.SIGINT)
        return iterate(runner)

    train(TWO_NETWORKS, directory / "two_networks")
    OnPolicyRunner.run_iteration = interrupt_rank_one
    result = train(RUN, directory / "interrupted")
    results["ending"] = result.ended_by, result.steps

    mixed_precision.COMPUTE_DTYPE = torch.float32
    runner = OnPolicyRunner(ONE_BATCH, distributed)
    rollout = collect_rollout(runner.env, runner.actor, runner.recurrent_state, 10)
    valid = torch.ones_like(rollout.valid)
    valid[3:5] = (
        distributed.is_main_process
    )  # 80 samples against 64, and no rounding of minibatches drops any
    rollout = replace(rollout, valid=valid)
    results |= {"before": copy_state(runner), "rollout": vars(rollout)}
    results["metrics"] = runner.ppo.update(rollout, 1000, 160)
    torch.save(results | {"after": copy_state(runner)}, directory / f"{distributed.rank}.pt")


def kill_one_worker(directory):
    def die_once(runner, iterate=OnPolicyRunner.run_iteration):
        if runner.distributed.rank == 1 and runner.steps == 630 and not (directory / "died").exists():
            (directory / "died").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return iterate(runner)

    OnPolicyRunner.run_iteration, config = die_once, directory / f"{os.environ['RANK']}.toml"
    config.write_text(to_toml(RUN))
    sys.exit(main(["train", "--config", str(config), "--out", str(directory / "run")]))


if __name__ == "__main__":
    torch.set_num_threads(1)
    checkpoint_evaluator.evaluate_policy = fake_evaluate
    {"record_results": record_results, "kill_one_worker": kill_one_worker}[sys.argv[1]](Path(sys.argv[2]))
