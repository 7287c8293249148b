"""Compare the time to a walking policy of Waddler and of other trainers.

It needs the extra `bench` and an idle machine.
Results gather in OUT/race.json and OUT/race.png. A run that is already there is not repeated.
"""

import argparse
import json
import math
import platform
import statistics
import subprocess
import sys
import time
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from matplotlib.figure import Figure
from milestones import MILESTONES, evaluate_run
from throughput import measure_throughput

from waddler.board.robotd import RobotdConfig
from waddler.configs import Config
from waddler.configs.document import merge_document
from waddler.configs.presets import PRESETS
from waddler.evaluate import Bench

NAMES = {
    "waddler": "Waddler",
    "rsl_rl": "rsl-rl-lib, our task",
    "stable_baselines3": "Stable-Baselines3, our task",
    "official": "rsl-rl-lib, official recipe",
}
Runs = list[dict[str, Any]]


def run_contender(name: str, seed: int, minutes: float, args: argparse.Namespace) -> dict[str, Any]:
    directory = args.out / f"{name}-{seed}-{time.time_ns()}"
    directory.mkdir(parents=True)
    arguments = (name, directory, seed, args.threads, minutes, time.time())
    with (directory / "output.txt").open("w") as output:
        command = [sys.executable, str(Path(__file__).with_name("contenders.py")), *map(str, arguments)]
        subprocess.run(command, check=True, stdout=output)
    # The official recipe is evaluated through the unfiltered tick that it trains for.
    config = merge_document(Config(), PRESETS["official"] if name == "official" else {})
    bench = Bench(board=RobotdConfig(tick=config.board), threads=args.threads)
    return {"seed": seed, "cap_minutes": minutes} | evaluate_run(directory, bench)


def get_median_and_worst(runs: Runs, milestone: str, key: str) -> tuple[float, float]:
    """The median and the worst. A run that never got there counts as infinite."""
    values = [entry[milestone][key] if entry[milestone] else math.inf for entry in runs]
    return statistics.median(values), max(values)


def plot_results(results: dict[str, Runs], path: Path) -> None:
    figure = Figure(figsize=(10, 2.9), layout="constrained")
    titles = ("First walk", "Tracking", "The whole spec")
    for axes, milestone, title in zip(
        figure.subplots(1, 3, sharey=True, sharex=True), MILESTONES, titles, strict=True
    ):
        for row, runs in enumerate(results.values()):
            median, worst = get_median_and_worst(runs, milestone, "seconds")
            reached = math.isfinite(median)
            bar_length = median if reached else max(entry["end"]["seconds"] for entry in runs)
            axes.barh(
                row,
                bar_length,
                color="#f26a1f" if reached else "white",
                edgecolor="#555",
                hatch=None if reached else "//",
            )
            if math.isfinite(worst):
                axes.plot([median, worst], [row, row], color="#222", marker="|")
            label = f"{bar_length:.0f} s" if reached else f"not by {bar_length:.0f} s"
            axes.annotate(
                label,
                (worst if math.isfinite(worst) else bar_length, row),
                (4, 0),
                textcoords="offset points",
                va="center",
            )
        axes.set(title=title, xlabel="seconds from process start", yticks=range(len(results)))
        axes.set_yticklabels([NAMES[name] for name in results])
        axes.spines[["top", "right"]].set_visible(False)
        axes.margins(x=0.55)
    axes.invert_yaxis()
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("runs/race"))
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--seeds", type=int, nargs="+", default=[101, 102, 103, 104, 105])
    parser.add_argument("--peers", nargs="*", choices=list(NAMES)[1:], default=list(NAMES)[1:])
    parser.add_argument("--minutes", type=float, default=Config.minutes, help="our own budget")
    parser.add_argument("--official-minutes", type=float, default=60)
    parser.add_argument(
        "--peer-cap", type=float, default=4, help="in multiples of our median time to the spec"
    )
    args = parser.parse_args()
    torch.set_num_threads(1)

    record = args.out / "race.json"
    args.out.mkdir(parents=True, exist_ok=True)
    libraries = {
        name: version(name) for name in ("waddler", "mujoco", "torch", "rsl-rl-lib", "stable-baselines3")
    }
    data = {
        "format": 1,
        "machine": platform.platform(),
        "threads": args.threads,
        "libraries": libraries,
        "runs": {},
    }
    data |= (
        json.loads(record.read_text())
        if record.exists()
        else {"throughput": measure_throughput(args.threads)}
    )
    if data["threads"] != args.threads:
        parser.error(f"{record} was measured on {data['threads']} threads. Choose another --out.")

    for name in ("waddler", *args.peers):
        runs, minutes = data["runs"].setdefault(name, []), args.minutes
        if name == "official":
            minutes = args.official_minutes
        elif name != "waddler":
            minutes = args.peer_cap * min(
                minutes, get_median_and_worst(data["runs"]["waddler"], "spec", "seconds")[0] / 60
            )
        for seed in args.seeds:
            # One seed is enough for a peer that hits its cap.
            capped = name != "waddler" and any(entry["spec"] is None for entry in runs)
            if not capped and seed not in [entry["seed"] for entry in runs]:
                runs.append(run_contender(name, seed, minutes, args))
                record.write_text(json.dumps(data, indent=1) + "\n")
                print(name, json.dumps(runs[-1]), flush=True)

    for name, runs in data["runs"].items():
        for milestone in MILESTONES:
            both = zip(
                *(get_median_and_worst(runs, milestone, key) for key in ("seconds", "steps")), strict=True
            )
            median, worst = (f"{seconds:5.0f} s {steps / 1e6:5.2f} M" for seconds, steps in both)
            print(f"{name:18} {milestone:11} median {median}, worst {worst}")
    plot_results(data["runs"], args.out / "race.png")


if __name__ == "__main__":
    main()
