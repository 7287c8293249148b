"""Environment steps per second of rollout collection, and of bare MuJoCo as the upper bound."""

import json
import resource
import subprocess
import sys
import time
from dataclasses import replace
from typing import Any

import torch

from waddler.configs import Config
from waddler.envs.env import RobotEnv
from waddler.envs.task import PAST_EVERY_CURRICULUM
from waddler.networks.checkpoint import load_checkpoint
from waddler.policies import CHECKPOINT_FILE, find_policy
from waddler.rl.rollout_storage import collect_rollout
from waddler.train.config_resolution import resolve_config

NUM_STEPS = 30


def measure_case(threads: int, num_envs: int, decimation: int) -> dict[str, float]:
    """Training's own collection is timed on the shipped walk; then bare steps from states that it visited."""
    torch.set_num_threads(1)
    before, actor = (
        _get_peak_mib(),
        load_checkpoint(find_policy("walk").with_name(CHECKPOINT_FILE)).build_actor(),
    )
    env, memory = (
        RobotEnv(Config(threads=threads, decimation=decimation, coarse_steps=0), num_envs),
        actor.get_initial_state(num_envs),
    )
    env.task.steps = PAST_EVERY_CURRICULUM

    def time_rollouts(batches: int) -> float:
        start_time = time.perf_counter()
        for _ in range(batches):
            collect_rollout(env, actor, memory, NUM_STEPS)
        return time.perf_counter() - start_time

    time_rollouts(3)  # until the robots are walking
    collection, memory_mib = 4 * NUM_STEPS * num_envs / time_rollouts(4), _get_peak_mib() - before

    batch, step, recorded = env.plant.physics.batch, env.plant.physics.step, []
    friction = batch.expand("dof_frictionloss")
    env.plant.physics.step = lambda mask: (recorded.append((batch.state.copy(), friction.copy())), step(mask))
    time_rollouts(2)
    bare = 0.0
    for batch.state[:], friction[:] in recorded:
        start_time = time.perf_counter()
        batch.step()
        bare += time.perf_counter() - start_time
    return {"collection": collection, "ceiling": 2 * NUM_STEPS * num_envs / bare, "memory_mib": memory_mib}


def _get_peak_mib() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def measure_throughput(threads: int) -> list[dict[str, Any]]:
    """Each case runs in a fresh process, so that its memory is its own."""
    config = resolve_config(replace(Config(), threads=threads))
    num_envs, rows = config.ppo.num_envs, []
    for case in (
        (threads, num_envs, config.decimation),
        (1, num_envs, config.decimation),
        (threads, 10 * num_envs, config.decimation),
        (threads, num_envs, 1),
        (threads, num_envs, 4),
    ):
        output = subprocess.run(
            [sys.executable, __file__, *map(str, case)], check=True, stdout=subprocess.PIPE
        ).stdout
        rows.append(dict(zip(("threads", "robots", "substeps"), case, strict=True)) | json.loads(output))
    return rows


if __name__ == "__main__":
    print(json.dumps(measure_case(*map(int, sys.argv[1:]))))
