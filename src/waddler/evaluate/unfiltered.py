"""A gait under the tick of the official training: action scale 1 and no filter."""

from pathlib import Path

import numpy as np

from waddler.deploy_check import Model
from waddler.envs.tasks.specs.walk import UNFILTERED_SPEC
from waddler.evaluate.runner import Bench, load_policy_model
from waddler.evaluate.scoring import run_spec
from waddler.evaluate.verdict import Row


def unfiltered_errors(
    policy: str | Path | Model, bench: Bench | None = None, *, seed: int = 0
) -> tuple[Row, ...]:
    """Rows without limits: the tracking commands of `seed`, on the nominal robot and one randomized one."""
    rng = np.random.default_rng([seed, 1])
    return tuple(
        run_spec(load_policy_model(policy), UNFILTERED_SPEC, bench or Bench(), rng, seed, repeats=1).rows
    )
