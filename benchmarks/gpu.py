"""The two GPU measurements: time to the walk spec, and steps a second beside bare `mujoco_warp.step`.

    python benchmarks/gpu.py --out gpu.json

Every case runs in a fresh process. They share a kernel cache that starts empty, so the first one compiles.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

START_TIME = time.perf_counter()


def measure_time_to_spec(options: argparse.Namespace, seed: int) -> dict[str, Any]:
    """Start-up ends with the first iteration. The rest is training, or trials and files on the CPU."""
    from waddler.configs import Config
    from waddler.train import Progress, train

    row: dict[str, Any] = {"seed": seed, "training_s": 0.0, "notes": []}

    def record_progress(progress: Progress) -> None:
        row["notes"] += progress.note.splitlines()
        if "start_up_s" in row:
            row["training_s"] += progress.figures["time/collect"] + progress.figures["time/update"]
        row.setdefault("start_up_s", time.perf_counter() - START_TIME)

    config = Config(seed=seed, device=options.device, minutes=options.minutes)
    config = replace(config, ppo=replace(config.ppo, num_envs=options.robots))
    with tempfile.TemporaryDirectory() as run_directory:
        result = train(config, run_directory, record_progress)
    rest = time.perf_counter() - START_TIME - row["start_up_s"] - row["training_s"]
    return row | {"trials_and_files_s": rest, "steps": result.steps, "meets_spec": result.meets_spec}


def measure_throughput(options: argparse.Namespace) -> dict[str, Any]:
    """Whole iterations that go on from the shipped walk; then bare steps from states that they met."""
    import mujoco_warp as mjw
    import torch
    import warp as wp

    from waddler.configs import Config
    from waddler.envs.task import PAST_EVERY_CURRICULUM
    from waddler.rl.cuda_graphs.callable import WARMUP_CALLS
    from waddler.train.runner import OnPolicyRunner
    from waddler.train.warm_start import open_pretrained_policy

    torch.set_num_threads(1)
    config = Config(device=options.device, coarse_steps=0)
    runner = OnPolicyRunner(replace(config, ppo=replace(config.ppo, num_envs=options.large_batch)))
    runner.initialize_from_policy(open_pretrained_policy("walk"))
    runner.steps = runner.env.task.steps = PAST_EVERY_CURRICULUM
    physics, notes = runner.env.plant.physics, []

    def measure_seconds(work: Any, repeats: int) -> float:
        wp.synchronize()  # this waits for torch's work too
        start_time = time.perf_counter()
        for _ in range(repeats):
            work()
        wp.synchronize()
        return time.perf_counter() - start_time

    def iterate() -> None:
        runner.run_iteration()
        notes.extend(runner.collect_warnings())

    measure_seconds(iterate, WARMUP_CALLS + 2)
    steps, seconds = runner.steps, measure_seconds(iterate, options.iterations)
    end_to_end = (runner.steps - steps) / seconds

    bare = 0.0
    for _ in range(
        options.iterations
    ):  # without its servos a robot would soon lie down, so each run is short
        iterate()
        bare += measure_seconds(lambda: physics.launch(mjw.step), 2 * physics.decimation)
    ceiling = 2 * options.iterations * options.large_batch / bare
    return {
        "hardware": wp.get_device(str(runner.device.tensors)).name,
        "robots": options.large_batch,
        "physics_steps_per_step": physics.decimation,
        "steps_per_second": end_to_end,
        "bare_steps_per_second": ceiling,
        "share_of_bare": end_to_end / ceiling,
        "graph_replays": {
            "collection": runner.graph_collector.graph.num_replays,
            "update": runner.ppo.graph.num_replays,
        },
        "notes": notes,
    }


def measure_all(options: argparse.Namespace) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as cache:

        def run_case(name: object) -> dict[str, Any]:
            command = [sys.executable, __file__, *sys.argv[1:], "--case", str(name)]
            done = subprocess.run(
                command, stdout=subprocess.PIPE, env=os.environ | {"WARP_CACHE_PATH": cache}
            )
            if done.returncode:
                sys.exit(done.returncode)
            row = json.loads(done.stdout.splitlines()[-1])
            print(row, file=sys.stderr)
            return row

        runs = [run_case(seed) for seed in options.seeds]
        median = statistics.median(run["training_s"] if run["meets_spec"] else float("inf") for run in runs)
        return {
            "runs": runs,
            "median_training_s": median if median < float("inf") else None,
            "throughput": run_case("throughput"),
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--out", type=Path, help="a JSON file for the results, which are also printed")
    parser.add_argument("--device", default="cuda", help="cuda, cuda:N, or warp-cpu to try this script")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--minutes", type=float, default=5.0, help="the budget of each seed")
    parser.add_argument("--robots", type=int, default=0, help="of each seed's run; 0 is the device's default")
    parser.add_argument("--large-batch", type=int, default=32768, help="robots for the steps a second")
    parser.add_argument("--iterations", type=int, default=17, help="that are timed; 17 include new robots")
    parser.add_argument("--case", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.device in ("auto", "cpu"):
        parser.error("this measures MuJoCo Warp. For the CPU, use benchmarks/race.py")
    if options.case:
        from waddler.errors import WaddlerError

        try:
            row = (
                measure_throughput(options)
                if options.case == "throughput"
                else measure_time_to_spec(options, int(options.case))
            )
        except WaddlerError as error:
            parser.exit(error.exit_status, f"{error}\n")
        print(json.dumps(row))
        return
    print(results := json.dumps(measure_all(options), indent=2))
    if options.out:
        options.out.write_text(results + "\n")


if __name__ == "__main__":
    main()
