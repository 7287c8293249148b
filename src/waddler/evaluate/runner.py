"""Running trials in batches: one simulated robot each, behind the board's controller."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from pathlib import Path

import numpy as np

from waddler.board.modes import switch_mode
from waddler.board.pickup import PickupClassifier
from waddler.board.robotd import RobotdConfig
from waddler.board.settings import CONTROL_HZ, SIT_TOGGLE, UNFILTERED
from waddler.configs import RobotConfig
from waddler.deploy_check import Model, PolicyBank, load, load_pickup_classifier
from waddler.deploy_check.metadata_checks import get_declared_control_hz
from waddler.envs.trial import Recording, Trial, concatenate_recordings
from waddler.errors import UsageError
from waddler.evaluate.rollout import TrialRollout
from waddler.evaluate.staging import build_simulation, get_batch_key
from waddler.evaluate.wiring import IoRemapping
from waddler.policies import find_policy
from waddler.sim.backends.cpu import torch_threads

UNSPECIFIED_ROBOT = RobotConfig()
"""The default robot. `evaluate` replaces this instance by the robot that the file was trained for."""


@dataclass(frozen=True)
class Bench:
    """The robot and the board that a policy is evaluated on."""

    robot: RobotConfig = UNSPECIFIED_ROBOT
    board: RobotdConfig = field(default_factory=RobotdConfig)
    threads: int = 0
    others: Mapping[str, str | Path] = field(default_factory=dict)
    """The policies in the other slots. The gait defaults to `Trial.gait`."""
    pickup_model: Path | None = None
    """The daemon's pick-up classifier. Without it, the policy is never paused."""


def disable_action_filter(bench: Bench) -> Bench:
    tick = replace(bench.board.tick, **UNFILTERED)  # type: ignore[arg-type]
    return replace(bench, board=replace(bench.board, tick=tick))


def load_policy_model(policy: str | Path | Model) -> Model:
    """Load a file, a run directory or a shipped policy as the board does. Raises `PolicyRefused`."""
    return policy if isinstance(policy, Model) else load(find_policy(policy)).model


def run_trials(
    policy: str | Path | Model,
    trials: Sequence[Trial],
    bench: Bench,
    seed: int,
    wirings: Mapping[str, IoRemapping] | None = None,
) -> Recording:
    """Record `trials`, in the order given. `wirings` maps each trial group to its remapping."""
    model = load_policy_model(policy)
    hz = get_declared_control_hz(model.metadata) or CONTROL_HZ
    if bench.board.hz not in (CONTROL_HZ, hz):
        raise UsageError(f"control.hz is {bench.board.hz}, and the trials run only at the policy's {hz}.")
    bench = replace(bench, board=replace(bench.board, hz=hz))
    rng = np.random.default_rng(seed)
    order = sorted(range(len(trials)), key=lambda index: get_batch_key(trials[index]))
    batches = [list(batch) for _, batch in groupby((trials[index] for index in order), get_batch_key)]
    classifier = load_pickup_classifier(bench.pickup_model) if bench.pickup_model else None
    with torch_threads(1):
        recordings = [_run_batch(model, batch, bench, rng, wirings, classifier) for batch in batches]
    recording = recordings[0] if len(recordings) == 1 else concatenate_recordings(recordings)
    del recordings  # Reordering copies the recording again.
    return recording if order == sorted(order) else recording.where(np.argsort(order))


def _configure_board(board: RobotdConfig, trial: Trial) -> RobotdConfig:
    """The trial's mode and pick period, with the policy and limp-fall on and the battery shutdown off."""
    board = switch_mode(board, "roller") if trial.skates else board
    period = trial.period or board.policy.ground_pick_period
    return replace(
        board,
        safety=replace(board.safety, battery_empty_shutdown=False, limp_fall=True),
        policy=replace(board.policy, enabled=True, ground_pick_period=period),
    )


def _run_batch(
    model: Model,
    trials: list[Trial],
    bench: Bench,
    rng: np.random.Generator,
    wirings: Mapping[str, IoRemapping] | None,
    pickup_classifier: PickupClassifier | None,
) -> Recording:
    first = trials[0]
    board = _configure_board(bench.board, first)
    neighbors: dict[str, str | Path] = {"walk": first.gait}
    if any(name == SIT_TOGGLE for _, name in first.requests):
        neighbors["sitstand"] = "sitstand"  # The shipped policy of that slot, for a skill that starts seated.
    neighbors |= bench.others
    policies: dict[str, Path | Model] = {
        slot: find_policy(name) for slot, name in neighbors.items() if slot != first.slot
    }
    bank = PolicyBank(policies | {first.slot: model}, board, len(trials))
    simulation = build_simulation(trials, bench.robot, board.hz, bench.threads, rng, model.owns_mouth)
    wiring = IoRemapping.stack([wirings[trial.group] for trial in trials]) if wirings else None
    return TrialRollout(trials, simulation, bank, wiring, pickup_classifier).run()
