"""Running one accepted file, for one robot or many, with the board's checks on every inference."""

from pathlib import Path

import numpy as np
from numpy import count_nonzero

from waddler.board.arrays import Array
from waddler.board.intents import ALL, EnvSelection
from waddler.board.layout import PolicyLayout
from waddler.board.observation import OBSERVATIONS
from waddler.board.wire import MOUTH_CLOSED
from waddler.deploy_check.contract import STATE_INPUTS, Model, PolicyRefused, validate
from waddler.errors import WaddlerError

_CLOSED_MOUTH = (MOUTH_CLOSED, 0.0, MOUTH_CLOSED, MOUTH_CLOSED)
"""The position, velocity, last action and command of a mouth that stays closed."""


class InferenceFailed(WaddlerError):
    """One inference failed. The message is the board's, which writes the hold pose for that tick."""


def expand_observations(observations: Array, layout: PolicyLayout, mouth: Array | None = None) -> Array:
    """[N, 61] observations in `layout`. `mouth` [N, 4] fills its mouth columns; by default it is closed."""
    if not layout.mouth_columns:
        return observations
    expanded = np.empty((len(observations), layout.num_observations), np.float32)
    expanded[:, layout.legacy_columns] = observations
    expanded[:, layout.mouth_columns] = _CLOSED_MOUTH if mouth is None else mouth
    return expanded


class Network:
    """A model and each robot's recurrent state. `load` makes one."""

    def __init__(self, model: Model, num_envs: int = 1) -> None:
        self.model = model
        self.num_envs = num_envs
        self.state: list[Array] = []
        """h and c, each [layers, num_envs, hidden]; empty for a feed-forward network."""
        if model.state_shape:
            layers, _, hidden = model.state_shape
            self.state = [np.zeros((layers, num_envs, hidden), np.float32) for _ in STATE_INPUTS]
        self.error = ""
        """The board's message for the latest failure."""
        self._output_names = list(model.outputs)
        self._num_actions = model.layout.num_actions
        self._can_batch = num_envs == 1 or (model.dynamic_batch and self._has_independent_rows())

    def reset(self, env_mask: EnvSelection = ALL) -> None:
        for state in self.state:
            state[:, env_mask] = 0.0

    def run(self, observations: Array, env_mask: Array | None = None) -> tuple[Array, Array]:
        """Actions, and which robots failed [N]. [N, 61] observations give 14 actions, and [N, 65] give 15.

        A 65-input network also accepts 61 values, and then observes a closed mouth. Only the robots in
        `env_mask` are run. The others, and those that fail, get zero actions. A failure also zeroes that
        robot's state.
        """
        observations, layout = np.asarray(observations, np.float32), self.model.layout
        if layout.mouth_columns and observations.shape[1] == OBSERVATIONS:
            actions, failed = self.run(expand_observations(observations, layout), env_mask)
            return actions[:, layout.joint_indices], failed
        if self._can_batch and env_mask is None and _is_finite(observations):
            all_actions = self._step(observations, ALL)
            if all_actions is not None:
                return all_actions, np.zeros(self.num_envs, bool)
            if self.num_envs == 1:
                self.reset()
                return np.zeros((1, self._num_actions), np.float32), np.ones(1, bool)

        selected = np.ones(self.num_envs, bool) if env_mask is None else env_mask
        failed = selected & ~np.isfinite(observations).all(axis=1)
        if failed.any():
            self._record_error("non-finite observation")
        rows = np.flatnonzero(selected & ~failed)
        actions = np.zeros((self.num_envs, self._num_actions), np.float32)
        batch_actions = self._step(observations[rows], rows) if self._can_batch and len(rows) > 1 else None
        if batch_actions is not None:
            actions[rows] = batch_actions
        else:
            for row in rows:
                row_actions = self._step(observations[row : row + 1], slice(row, row + 1))
                actions[row], failed[row] = (0.0, True) if row_actions is None else (row_actions[0], False)
        self.reset(failed)
        return actions, failed

    def infer(self, observation: Array) -> Array:
        """The actions for a single robot's observation, as for `run`. Raises `InferenceFailed`."""
        actions, failed = self.run(np.reshape(observation, (1, -1)))
        if failed[0]:
            raise InferenceFailed(self.error)
        return actions[0]

    def _step(self, observations: Array, rows: EnvSelection) -> Array | None:
        """One call to the runtime. No state is stored unless every output is valid."""
        old_state = [np.ascontiguousarray(state[:, rows]) for state in self.state]
        try:
            actions, *new_state = self._run_session(observations, old_state)
        except Exception as error:  # The runtime's errors share no narrower base.
            self._record_error(" ".join(str(error).split()))
            return None
        if actions.size != len(observations) * self._num_actions or not _is_finite(actions):
            self._record_error(f"expected {self._num_actions} finite actions")
            return None
        if any(
            new.shape != old.shape or not _is_finite(new)
            for new, old in zip(new_state, old_state, strict=True)
        ):
            self._record_error("invalid LSTM output state shape or non-finite state")
            return None
        for state, new in zip(self.state, new_state, strict=True):
            state[:, rows] = new
        return actions.reshape(-1, self._num_actions)

    def _run_session(self, observations: Array, state: list[Array]) -> list[Array]:
        inputs = dict(zip(STATE_INPUTS, state, strict=False), obs=observations)
        return self.model.session.run(self._output_names, inputs)

    def _record_error(self, reason: str) -> None:
        self.error = f"inference failed: {self.model.path}: {reason}"

    def _has_independent_rows(self) -> bool:
        """The board only ever runs one row, so a file can declare a dynamic batch and still mix its rows."""
        rng, layout = np.random.default_rng(0), self.model.layout
        observations = rng.normal(0, 0.1, (3, layout.num_observations)).astype(np.float32)
        observations[:, layout.gravity.stop - 1] = -1.0
        state = [rng.normal(0, 0.1, (len(s), 3, s.shape[2])).astype(np.float32) for s in self.state]
        try:
            batched = self._run_session(observations, state)
            rows = [self._run_session(observations[[i]], [s[:, [i]].copy() for s in state]) for i in range(3)]
            stacked = [np.concatenate(parts, axis=-2) for parts in zip(*rows, strict=True)]
        except Exception:
            return False
        return all(
            actual.shape == expected.shape
            and np.abs(actual - expected).max() <= 1e-4 * np.abs(expected).max()
            for actual, expected in zip(batched, stacked, strict=True)
        )


def load(policy: str | Path | Model, robots: int = 1) -> Network:
    """Validate, then warm up on zeros as the board does. The warm-up leaves no state behind."""
    model = policy if isinstance(policy, Model) else validate(policy)
    try:
        Network(model).infer(np.zeros(model.layout.num_observations))
    except InferenceFailed as error:
        raise PolicyRefused(
            str(error),
            f"the warm-up run on {model.layout.num_observations} zeros fails",
            "Its weights hold NaN, or it divides by something that is zero here: a normalizer's standard "
            "deviation, or the norm of gravity. Add an epsilon, or export an earlier checkpoint.",
        ) from None
    return Network(model, robots)


def _is_finite(array: Array) -> bool:
    return count_nonzero(np.isfinite(array)) == array.size
