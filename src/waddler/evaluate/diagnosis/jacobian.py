"""Ranks remappings with inference alone, by how much the remapped policy's Jacobian resembles a gait's.

The robot's dynamics dictate much of any gait's feedback: which joints respond to a pitch rate, and with
which sign. So the Jacobians of independently trained gaits correlate, and a convention error breaks that.
"""

import functools
import itertools
from collections.abc import Sequence

import numpy as np

from waddler.board.joints import HEAD, JOINTS, LEGS, MIRROR_ORDER, MIRROR_SIGNS
from waddler.board.observation import (
    GRAVITY,
    GYRO,
    LAST_ACTION,
    OBSERVATION_MIRROR_ORDER,
    OBSERVATION_MIRROR_SIGNS,
    OBSERVATIONS,
    POSITIONS,
    VELOCITIES,
)
from waddler.deploy_check import Model, load
from waddler.evaluate.diagnosis.conventions import TWIST_INPUTS, JointScope, make_joint_remapping
from waddler.evaluate.wiring import IoRemapping
from waddler.policies import find_policy

TILT_INPUTS = slice(GRAVITY.start, GRAVITY.start + 2)
HEAD_COMMAND_INPUTS = slice(TWIST_INPUTS.stop, TWIST_INPUTS.stop + 4)
REST_OBSERVATION = -np.eye(OBSERVATIONS)[GRAVITY.stop - 1]
"""Upright and motionless at HOME, with a zero command."""

SAMPLE_COUNT = 3 * OBSERVATIONS
"""Antithetic pairs of perturbations in one estimate of the Jacobian."""
TARGET_RESPONSE = 0.015
"""Each input's perturbation is sized to move the outputs by this much (RMS), whatever its unit."""
RECURRENT_STEPS = 3
"""How many steps a recurrent policy sees each observation for."""

_SIMILARITY_WEIGHTS = (
    *((slice(index, index + 1), weight) for index, weight in enumerate((0.6, 0.6, 0.3, 0.6, 0.6))),
    (POSITIONS, 1.5),
    (VELOCITIES, 1.0),
    *((slice(index, index + 1), 0.5) for index in range(OBSERVATIONS)[TWIST_INPUTS]),
    (HEAD_COMMAND_INPUTS, 0.7),
)
"""Input columns, and the weight of their cosine similarity to the reference Jacobian."""
TYPICAL_GAINS = {
    "gyro": (GYRO, 0.2, 2.5),
    "tilt": (TILT_INPUTS, 0.8, 1.5),
    "positions": (POSITIONS, 0.4, 1.5),
    "velocities": (VELOCITIES, 0.03, 2.3),
    "last_action": (LAST_ACTION, 0.11, 1.7),
    "twist": (TWIST_INPUTS, 0.4, 3.5),
}
"""Input columns, the typical RMS gain from them to the leg actions, and the factor by which gaits differ."""
TYPICAL_GYRO_TO_VELOCITY_GAIN = 6.5
TYPICAL_FORWARD_TO_YAW_GAIN = 4.0
MAX_REST_ACTION = 0.2
"""RMS action at `REST_OBSERVATION` above which the score is penalized."""


class JacobianEstimator:
    """Linearizes one policy. Remappings that give it the same input at rest share one estimate."""

    def __init__(self, model: Model) -> None:
        self._network = load(model, 2 * SAMPLE_COUNT)
        self._linearizations: dict[bytes, tuple[np.ndarray, np.ndarray]] = {}

    def linearize(self, remappings: Sequence[IoRemapping]) -> tuple[np.ndarray, np.ndarray]:
        """Return each remapped policy's Jacobian [N, 14, 61] and action [N, 14] at `REST_OBSERVATION`."""
        batch = IoRemapping.stack(remappings)
        inputs = batch.observations(np.tile(REST_OBSERVATION, (len(remappings), 1))) + 0.0  # No -0.0 in keys.
        for row in inputs:
            if row.tobytes() not in self._linearizations:
                self._linearizations[row.tobytes()] = self._linearize_at(row)
        jacobians, outputs = map(
            np.stack, zip(*(self._linearizations[x.tobytes()] for x in inputs), strict=True)
        )
        rows = np.take_along_axis(jacobians * batch.scales[:, None], batch.action_order[..., None], 1)
        columns = np.take_along_axis(rows, np.argsort(batch.order)[:, None], 2)
        return columns * batch.action_scales[..., None], batch.actions(outputs)

    def score(self, remappings: Sequence[IoRemapping]) -> np.ndarray:
        """Return the plausibility of each remapped policy as a gait. Only differences are meaningful."""
        jacobians, rest_actions = self.linearize(remappings)
        return compute_similarity(jacobians) - _compute_magnitude_penalty(jacobians, rest_actions)

    def _linearize_at(self, center: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A least-squares fit over random perturbations, which averages out local nonlinearity."""
        initial_step = 0.01
        probes = np.vstack([initial_step * np.eye(OBSERVATIONS), np.zeros(OBSERVATIONS)])
        positive, negative = self._run_pairs(center, probes)
        rest_output = positive[-1]
        gains = _compute_rms((positive - negative)[:-1], 1) / (2 * initial_step)
        typical_gain = np.median(gains)
        response = TARGET_RESPONSE * max(1.0, _compute_rms(rest_output, 0) / MAX_REST_ACTION)
        # An input with almost no effect gets a bounded step, since a large one would leave the linear range.
        steps = response / np.maximum(gains, 0.02 * typical_gain + 1e-6)
        directions = np.random.default_rng(0).choice((-1.0, 1.0), (SAMPLE_COUNT, OBSERVATIONS))
        positive, negative = self._run_pairs(center, directions * steps)
        fit = np.linalg.lstsq(directions, (positive - negative) / 2, rcond=None)[0]
        return fit.T / steps, rest_output

    def _run_pairs(self, center: np.ndarray, perturbations: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        row_count = 2 * len(perturbations)
        inputs = np.zeros((2 * SAMPLE_COUNT, OBSERVATIONS))
        inputs[:row_count] = np.vstack([center + perturbations, center - perturbations])
        self._network.reset()
        for _ in range(RECURRENT_STEPS if self._network.state else 1):
            outputs, _ = self._network.run(inputs, np.arange(len(inputs)) < row_count)
        positive, negative = np.split(outputs[:row_count].astype(float), 2)
        return positive, negative


def compute_similarity(jacobians: np.ndarray) -> np.ndarray:
    """Score the direction of Jacobians [N, 14, 61]: likeness to the reference, and left-right symmetry."""
    normalized = _normalize_blocks(jacobians)
    mirrored = normalized[:, MIRROR_ORDER][..., OBSERVATION_MIRROR_ORDER]
    mirrored *= np.outer(MIRROR_SIGNS, OBSERVATION_MIRROR_SIGNS)
    symmetry = (normalized * mirrored).sum((1, 2)) / len(_SIMILARITY_WEIGHTS)
    # Each action depends on its own previous value, with a sign that differs between training recipes.
    feedback = jacobians[..., LAST_ACTION]
    diagonality = np.abs(np.einsum("njj->nj", feedback)).mean(1) / (_compute_rms(feedback, (1, 2)) + 1e-9)
    return (normalized * _compute_reference()).sum((1, 2)) + symmetry + 0.25 * diagonality


def compute_gains(jacobians: np.ndarray) -> dict[str, np.ndarray]:
    """Return the RMS gain from each block of `TYPICAL_GAINS` to the leg actions."""
    legs = jacobians[:, LEGS]
    return {
        name: _compute_rms(legs[..., block], (1, 2)) + 1e-9 for name, (block, *_) in TYPICAL_GAINS.items()
    }


def infer_joint_order(jacobian: np.ndarray, scope: JointScope, restart_count: int = 6) -> np.ndarray:
    """Return the joint order that maximizes `compute_similarity`, by hill climbing over transpositions."""
    swaps = np.tile(np.arange(JOINTS), (1 + JOINTS * (JOINTS - 1) // 2, 1))  # Row 0 is the identity.
    for swap, (first, second) in zip(swaps[1:], itertools.combinations(range(JOINTS), 2), strict=True):
        swap[[first, second]] = second, first
    moves = IoRemapping.stack([make_joint_remapping(scope, swap) for swap in swaps])
    rng = np.random.default_rng(0)
    results = []
    for order in (np.arange(JOINTS), *(rng.permutation(JOINTS) for _ in range(restart_count))):
        start = make_joint_remapping(scope, order)
        current = jacobian[start.action_order][:, np.argsort(start.order)]
        while True:
            neighbors = current[moves.action_order[..., None], moves.order[:, None]]
            scores = compute_similarity(neighbors)
            best = int(scores.argmax())
            if not scores[best] > scores[0] + 1e-9:
                break
            current = neighbors[best]
            order = swaps[best][order]
        results.append((scores[0], order))
    return max(results, key=lambda result: result[0])[1]


def _compute_magnitude_penalty(jacobians: np.ndarray, rest_actions: np.ndarray) -> np.ndarray:
    def penalize(ratio: np.ndarray, tolerance: float) -> np.ndarray:
        return 0.7 * np.log1p(np.maximum(np.abs(np.log(ratio)) - np.log(tolerance), 0.0))

    gains = compute_gains(jacobians)
    penalty = penalize(gains["gyro"] / gains["velocities"] / TYPICAL_GYRO_TO_VELOCITY_GAIN, 1.4)
    forward_gain, _, yaw_gain = _compute_rms(jacobians[:, LEGS][..., TWIST_INPUTS], 1).T + 1e-9
    penalty += penalize(forward_gain / yaw_gain / TYPICAL_FORWARD_TO_YAW_GAIN, 2.0)
    for name, (_, typical_gain, tolerance) in TYPICAL_GAINS.items():
        penalty += penalize(gains[name] / typical_gain, tolerance)
    return penalty + np.log(np.maximum(_compute_rms(rest_actions, 1) / MAX_REST_ACTION, 1.0))


@functools.cache
def _compute_reference() -> np.ndarray:
    """The mean direction of three shipped policies' Jacobians, times `_SIMILARITY_WEIGHTS`."""
    models = [load(find_policy(name)).model for name in ("walk", "walk_rough", "standup")]
    jacobians = np.concatenate([JacobianEstimator(model).linearize([IoRemapping()])[0] for model in models])
    jacobians[2, :, TWIST_INPUTS] = 0.0  # `standup` follows no twist.
    mean = _normalize_blocks(jacobians).mean(0)
    mean[:, HEAD_COMMAND_INPUTS] = np.eye(JOINTS)[:, HEAD]
    reference = _normalize_blocks(mean[None])[0]
    for block, weight in _SIMILARITY_WEIGHTS:
        reference[:, block] *= weight
    return reference


def _normalize_blocks(jacobians: np.ndarray) -> np.ndarray:
    """Scale each block of `_SIMILARITY_WEIGHTS` to unit norm, and zero the other columns."""
    normalized = np.zeros_like(jacobians)
    for block, _ in _SIMILARITY_WEIGHTS:
        values = jacobians[..., block]
        normalized[..., block] = values / (np.sqrt(np.square(values).sum((1, 2), keepdims=True)) + 1e-9)
    return normalized


def _compute_rms(values: np.ndarray, axis: int | tuple[int, ...]) -> np.ndarray:
    return np.sqrt(np.square(values).mean(axis))
