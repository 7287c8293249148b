"""Measure `waddler check`: start-up, work per tick, drift and memory over a long loop, inference speed.

Run it on an idle machine. Exits 1 if a measurement misses its limit.
"""

import argparse
import itertools
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from waddler.deploy_check import BenchLink, Frame, Loop, PolicyBank, rehearse
from waddler.policies import find_policy

Measurement = tuple[str, float, str, float]
"""What was measured, its value, `<` or `>`, and its limit."""


def measure_start_up(policy: Path) -> list[Measurement]:
    command, seconds = [sys.executable, "-m", "waddler", "check", str(policy), "--seconds", "0"], []
    for _ in range(5):
        start = time.perf_counter()
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        seconds.append(time.perf_counter() - start)
    return [("check --seconds 0, slowest of 5 (s)", max(seconds), "<", 1.0)]


def measure_long_loop(policy: Path, seconds: float) -> list[Measurement]:
    loop = Loop(PolicyBank({"walk": policy}), BenchLink(), driving=True)
    # Filled now, so that the measurement's own pages are not counted as growth.
    lateness = np.full(int(seconds / loop.period) + 1, np.nan)
    memory = [0.0, 0.0]

    def on_tick(frame: Frame) -> None:
        loop.controller.intents.move((0.1, 0.0, 0.0))
        lateness[loop.ticks - 1] = frame.time - (loop.ticks - 1 + loop.missed) * loop.period
        if loop.ticks % 10 == 0:
            memory[frame.time > seconds / 10] = get_resident_mib()

    report = loop.run(seconds, on_tick)
    assert report.own_ms is not None
    tenths = np.array_split(lateness[1 : report.ticks], 10)
    drift = abs(np.median(tenths[-1]) - np.median(tenths[0]))
    print(f"{report.ticks} ticks, {report.missed} missed\nown work {report.own_ms}\ntick {report.tick_ms}")
    return [
        ("own work per tick, p99 (ms)", report.own_ms["p99"], "<", 0.3),
        ("achieved rate (Hz)", report.achieved_hz, ">", 49.9),
        ("drift, first tenth to last (ms)", 1000 * drift, "<", 1.0),
        ("memory growth after the first tenth (MiB)", memory[1] - memory[0], "<", 1.0),
    ]


def get_resident_mib() -> float:
    """Resident memory now on Linux; on macOS, its peak."""
    if sys.platform == "darwin":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize() / 2**20


def write_reference_network(path: Path) -> Path:
    """A network shaped like the official gait: a normalizer, then 61-512-256-128-14 with ELU."""
    random = np.random.default_rng(0)
    arrays = {"mean": np.full(61, 0.1), "deviation": np.full(61, 2.0)}
    nodes = [
        helper.make_node("Sub", ["obs", "mean"], ["x"]),
        helper.make_node("Div", ["x", "deviation"], ["x0"]),
    ]
    for i, (width, next_width) in enumerate(itertools.pairwise((61, 512, 256, 128, 14))):
        arrays |= {f"w{i}": random.normal(0, width**-0.5, (next_width, width)), f"b{i}": np.zeros(next_width)}
        nodes.append(helper.make_node("Gemm", [f"x{i}", f"w{i}", f"b{i}"], [f"y{i}"], transB=1))
        nodes.append(helper.make_node("Elu", [f"y{i}"], [f"x{i + 1}"]))
    ends = [
        [helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, [1, w])]
        for n, w in (("obs", 61), ("y3", 14))
    ]
    weights = [numpy_helper.from_array(array.astype(np.float32), name) for name, array in arrays.items()]
    graph = helper.make_graph(nodes[:-1], "reference", ends[0], ends[1], weights)
    onnx.save(helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)]), path)
    return path


def measure_inference(policy: Path, seconds: float) -> list[Measurement]:
    """Timed back to back, as the board's rehearsal times it. At 50 Hz, cold caches dominate any network."""
    with tempfile.TemporaryDirectory() as directory:
        files = policy, write_reference_network(Path(directory) / "reference.onnx")
        rounds = [[rehearse(file)["latency_ms"]["p50"] for file in files] for _ in range(5)]
        back_to_back_ms = [statistics.median(times) for times in zip(*rounds, strict=True)]
        reports = [Loop(PolicyBank({"walk": file}), BenchLink(), driving=True).run(seconds) for file in files]
    paced_ms = [report.inference_ms["p50"] for report in reports if report.inference_ms]
    for name, (policy_ms, reference_ms) in (("back to back", back_to_back_ms), ("at 50 Hz", paced_ms)):
        print(f"inference {name}, p50: {policy_ms:.4f} ms; 512-256-128: {reference_ms:.4f} ms")
    return [
        ("times faster than 512-256-128, back to back", back_to_back_ms[1] / back_to_back_ms[0], ">", 2.0)
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("policy", nargs="?", default="walk")
    parser.add_argument("--seconds", type=float, default=600.0, help="length of the long loop, 3 or more")
    args = parser.parse_args()
    if not args.seconds >= 3:
        parser.error("--seconds must be 3 or more")
    policy = find_policy(args.policy)
    rows = (
        measure_start_up(policy)
        + measure_inference(policy, min(5.0, args.seconds / 3))
        + measure_long_loop(policy, args.seconds)
    )
    met = [value < limit if sign == "<" else value > limit for _, value, sign, limit in rows]
    for (name, value, sign, limit), ok in zip(rows, met, strict=True):
        print(f"{name:46} {value:8.3f}  {sign} {limit:<5g} {'ok' if ok else 'MISSED'}")
    return 0 if all(met) else 1


if __name__ == "__main__":
    raise SystemExit(main())
