"""Measure how often `diagnose` names a convention error that is injected into a working gait.

    python benchmarks/diagnosis.py POLICY... [--seed N] [--repeats N] [--family NAME]

Each policy is diagnosed intact, then with a random fault from each family. The faults are matrices around
the unmodified graph, and share no code with the diagnosis. A fault that leaves the gait as good as it was is
still counted. A right diagnosis is "exact" if its remapping is the fault's inverse.
"""

import argparse
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from waddler.board.joints import HOME, JOINT_NAMES
from waddler.evaluate import Bench, diagnose
from waddler.evaluate.wiring import IoRemapping
from waddler.policies import find_policy

GYRO, GRAVITY, POSITIONS, VELOCITIES, LAST_ACTION, COMMAND = np.split(np.arange(61), [3, 6, 20, 34, 48])
JOINT_BLOCKS = (POSITIONS, VELOCITIES, LAST_ACTION)
Rng = np.random.Generator


@dataclass
class Fault:
    """The faulty file computes `policy(obs @ input_matrix + input_bias) @ output_matrix + output_bias`."""

    expected_name: str | None
    input_matrix: np.ndarray = field(default_factory=lambda: np.eye(61))
    output_matrix: np.ndarray = field(default_factory=lambda: np.eye(14))
    input_bias: np.ndarray = field(default_factory=lambda: np.zeros(61))
    output_bias: np.ndarray = field(default_factory=lambda: np.zeros(14))

    def transform(self, block: np.ndarray, factor: np.ndarray | float) -> "Fault":
        """Multiply one block of the observation by a matrix or a scalar."""
        self.input_matrix[np.ix_(block, block)] = np.dot(np.eye(len(block)), factor)
        return self

    def transform_joints(self, matrix: np.ndarray, blocks: tuple[np.ndarray, ...] = JOINT_BLOCKS) -> "Fault":
        """Multiply `blocks` by `matrix`, and the actions by its inverse."""
        for block in blocks:
            self.transform(block, matrix)
        self.output_matrix = np.linalg.inv(matrix)
        return self

    def is_inverted_by(self, remapping: IoRemapping) -> bool:
        values = np.random.default_rng(0).normal(size=61)
        inputs = remapping.observations(values) @ self.input_matrix + self.input_bias
        actions = remapping.actions(values[:14] @ self.output_matrix + self.output_bias)
        return np.allclose(inputs, values) and np.allclose(actions, values[:14])


def swap_legs(rng: Rng) -> Fault:
    matrix = np.eye(14)[np.r_[9:14, 5:9, 0:5]]
    fault = Fault("legs_swapped")
    scope = rng.integers(3)
    if scope == 0:
        return fault.transform(POSITIONS, matrix).transform(VELOCITIES, matrix)
    return fault.transform_joints(matrix, JOINT_BLOCKS if scope == 1 else ())


def use_simulator_order(rng: Rng) -> Fault:
    orders = (
        [0, 5, 9, 1, 6, 10, 2, 7, 11, 3, 8, 12, 4, 13],
        np.r_[0:5, 9:14, 5:9],
        np.r_[5:9, 0:5, 9:14],
        np.argsort(JOINT_NAMES),
    )
    return Fault("joint_order").transform_joints(np.eye(14)[orders[rng.integers(len(orders))]])


def shuffle_joints(rng: Rng) -> Fault:
    return Fault("joint_order").transform_joints(np.eye(14)[rng.permutation(14)])


def negate_joints(rng: Rng) -> Fault:
    groups = (np.r_[9:14], np.r_[0:14], [3, 12], [4, 13], [1, 10], [2], [13])
    flipped = np.isin(np.arange(14), groups[rng.integers(len(groups))])
    return Fault("joint_signs").transform_joints(np.diag(np.where(flipped, -1.0, 1.0)))


def rotate_imu(rng: Rng) -> Fault:
    while True:
        matrix = np.eye(3)[rng.permutation(3)] * rng.choice((-1.0, 1.0), 3)
        if np.linalg.det(matrix) > 0 and np.trace(matrix) < 3:
            return Fault("imu_axes").transform(GYRO, matrix).transform(GRAVITY, matrix)


def scale_observations(rng: Rng) -> Fault:
    gyro, velocities = ((4, 20), (1, 20), (np.pi / 180, 1), (5, 10), (0.25, 0.05))[rng.integers(5)]
    return Fault("observation_scales").transform(GYRO, gyro).transform(VELOCITIES, velocities)


def reorder_observations(rng: Rng) -> Fault:
    blocks = (GYRO, GRAVITY, *JOINT_BLOCKS, COMMAND)
    while (np.diff(order := rng.permutation(len(blocks))) > 0).all():
        pass
    return Fault("observation_order", np.eye(61)[np.concatenate([blocks[index] for index in order])])


def offset_joints(rng: Rng) -> Fault:
    if rng.random() < 0.5:
        fault = Fault("home_not_subtracted")
        fault.input_bias[POSITIONS] -= HOME
    else:
        fault = Fault("action_offset", output_bias=np.array(HOME))
        fault.input_bias[LAST_ACTION] -= HOME
    return fault


def scale_actions(rng: Rng) -> Fault:
    return Fault("action_scale").transform_joints(
        rng.choice((0.2, 0.25, 0.5, 3)) * np.eye(14), (LAST_ACTION,)
    )


def remove_normalizer(rng: Rng) -> Fault:
    """Cancel the normalizer approximately, with standard deviations typical of a gait."""
    deviations = np.repeat([0.8, 0.06, 0.12, 1.5, 0.25, 0.2], [3, 3, 14, 14, 14, 13])
    return Fault("normaliser", np.diag(deviations * rng.uniform(0.7, 1.3, 61)), input_bias=-np.eye(61)[5])


FAMILIES: dict[str, Callable[[Rng], Fault]] = {
    "legs_swapped": swap_legs,
    "simulator_joint_order": use_simulator_order,
    "random_joint_order": shuffle_joints,
    "joint_signs": negate_joints,
    "gravity_sign": lambda rng: Fault("gravity_sign").transform(GRAVITY, -1),
    "gyro_sign": lambda rng: Fault("gyro_sign").transform(GYRO, -1),
    "imu_axes": rotate_imu,
    "accelerometer": lambda rng: Fault("accelerometer").transform(GRAVITY, -1 / 9.81),
    "observation_scales": scale_observations,
    "observation_order": reorder_observations,
    "offsets": offset_joints,
    "action_scale": scale_actions,
    "normalizer": remove_normalizer,
}


def inject_fault(policy: str, fault: Fault, path: Path) -> Path:
    """Write a feed-forward, 61-input `policy` with `fault` around it."""
    model = onnx.compose.add_prefix(onnx.load(find_policy(policy)), "intact/")
    observations, actions = model.graph.input[0], model.graph.output[0]
    nodes = [
        helper.make_node("Gemm", ["obs", "input_matrix", "input_bias"], [observations.name]),
        *model.graph.node,
        helper.make_node("Gemm", [actions.name, "output_matrix", "output_bias"], ["actions"]),
    ]
    observations.name, actions.name = "obs", "actions"
    constants = [
        numpy_helper.from_array(value.astype(np.float32), name)
        for name, value in vars(fault).items()
        if isinstance(value, np.ndarray)
    ]
    graph = helper.make_graph(
        nodes, "faulty", [observations], [actions], [*model.graph.initializer, *constants]
    )
    onnx.save(helper.make_model(graph, ir_version=8, opset_imports=model.opset_import), path)
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("policies", nargs="+", metavar="POLICY")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--repeats", type=int, default=1, help="faults per family and policy")
    parser.add_argument("--family", action="append", choices=FAMILIES, help="default: every family")
    args = parser.parse_args()
    rng = np.random.default_rng(args.seed)
    outcomes: Counter[str] = Counter()
    cpu_times = []
    with tempfile.TemporaryDirectory() as directory:
        for policy in args.policies:
            for family in ("intact", *(args.family or list(FAMILIES)) * args.repeats):
                fault = Fault(None) if family == "intact" else FAMILIES[family](rng)
                path = inject_fault(policy, fault, Path(directory, "faulty.onnx"))
                start = time.process_time()
                diagnosis = diagnose(path, Bench(threads=1))
                cpu_times.append(time.process_time() - start)
                if family == "intact":
                    outcome = "intact, wrongly diagnosed" if diagnosis else "intact, no diagnosis"
                elif diagnosis is None:
                    outcome = "unknown"
                else:
                    outcome = "right" if diagnosis.name == fault.expected_name else "wrong"
                if outcome == "right" and diagnosis and diagnosis.remapping:
                    outcome += ", exact" if fault.is_inverted_by(diagnosis.remapping) else ", approximate"
                outcomes[outcome] += 1
                print(f"{policy}\t{family}\t{outcome}\t{diagnosis.message if diagnosis else ''}", flush=True)
    print("; ".join(f"{outcome}: {count}" for outcome, count in sorted(outcomes.items())))
    print(f"CPU time per diagnosis: median {np.median(cpu_times):.1f} s, maximum {max(cpu_times):.1f} s")


if __name__ == "__main__":
    main()
