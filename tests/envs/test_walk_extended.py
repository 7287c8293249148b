from dataclasses import replace

import numpy as np
import pytest
import torch
from recordings import recording

from waddler.configs import Config, WalkConfig
from waddler.configs.walk import CommandLimits, Gait
from waddler.envs.env import RobotEnv
from waddler.envs.tasks.specs.walk import WALK_SPEC
from waddler.envs.tasks.specs.walk_extended import adapt_spec_to_gait, build_extended_specs, is_default_gait
from waddler.evaluate import evaluate
from waddler.export import export_checkpoint
from waddler.networks.actor import Actor
from waddler.networks.checkpoint import Checkpoint

LOW = WalkConfig(gait=Gait((0.09, 0.1), 0.009, 4.0), limits=CommandLimits(forward=0.2, turn=1.5))


def get_limits(spec):
    return {row.name: (row.at_least, row.at_most) for row in spec.measures}


def get_commands(spec, group):
    trials = spec.trials(np.random.default_rng(0), 1)
    return np.array(
        [
            trial.script[0][1][:3] if group == "track" else trial.script[-1][1][:3]
            for trial in trials
            if trial.group == group
        ]
    )


def test_the_default_gait_is_held_to_the_spec_itself():
    assert is_default_gait(WalkConfig())
    assert get_limits(WALK_SPEC).items() <= get_limits(adapt_spec_to_gait(WalkConfig())).items()


def test_a_gait_moves_its_own_rows_and_the_commands_and_nothing_else():
    spec = adapt_spec_to_gait(LOW)
    assert dict(get_limits(spec).items() - get_limits(WALK_SPEC).items()) == {
        "height": (0.083, None),
        "tallness": (None, 0.107),
        "lift": (0.006, None),
        "cadence": (None, 5.12),
        "slowness": (2.88, None),
    }
    assert get_commands(spec, "track").max(0) == pytest.approx([0.2, 0.2, 1.5])
    assert get_commands(spec, "track").min(0) == pytest.approx([-0.3, -0.2, -1.5])
    assert np.array_equal(get_commands(spec, "gamepad"), get_commands(WALK_SPEC, "gamepad"))


def test_a_low_gait_is_penalized_for_standing_tall():
    def get_height_reward(walk):
        env = RobotEnv(Config(threads=1, walk=walk), 1)
        env.task.steps = 10**8
        return float(env.step(torch.zeros(1, 14)).terms["base_height"])

    assert get_height_reward(LOW) < -5
    assert get_height_reward(WalkConfig()) == 0


def test_a_file_is_judged_by_the_gait_that_it_records(monkeypatch):
    monkeypatch.setattr("waddler.evaluate.scoring.run_trials", lambda model, trials, *_: recording(trials))
    config = replace(Config(), walk=LOW)
    checkpoint = Checkpoint(config, 0, Actor(config).state_dict(), {}, torch.zeros(1, 61))
    result = evaluate(export_checkpoint(checkpoint).model(), repeats=0)
    assert result["cadence"].at_most == 5.12
    assert "own gait" in result.notes[0]


def test_the_extended_spec_keeps_every_row_and_adds_its_own_trials():
    first, extreme, degraded, unfiltered_spec = build_extended_specs(WALK_SPEC)
    tighter = {"speed_error": (None, 0.015), "turn_error": (None, 0.04)}
    assert get_limits(first) == get_limits(WALK_SPEC) | tighter
    rng = np.random.default_rng(0)
    for spec in (extreme, degraded, unfiltered_spec):
        assert {trial.group for trial in spec.trials(rng, 1)} == {row.groups[0] for row in spec.measures}
    pushes = [trial.push[1:] for trial in extreme.trials(rng, 1) if trial.push]
    assert np.linalg.norm(pushes, axis=1) == pytest.approx(0.6)
    assert all(trial.seconds == 60 and trial.script[-1][0] > 57 for trial in degraded.trials(rng, 1))
    assert [spec.unfiltered for spec in (first, extreme, degraded, unfiltered_spec)] == [
        False,
        False,
        False,
        True,
    ]
