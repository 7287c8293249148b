"""Every task repeats the seeded rollouts that the first release recorded, and resumes from its snapshots.

`golden/TASK.pt.xz` holds the task's config of format 1 and two rollouts of 8 environments and 40 ticks: one
early in the curricula under the scripted controller plus noise, and one after them under the shipped policy.
A term named `a+b` was one term then. The tolerances allow for another processor's rounding.
"""

import io
import lzma
from dataclasses import replace
from functools import cache
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

from waddler.configs.document import flattened, from_toml, merge_document
from waddler.configs.presets import PRESETS
from waddler.envs import config_for
from waddler.envs.env import RobotEnv
from waddler.envs.snapshot import list_undeclared_keys
from waddler.envs.tasks import TASKS, load_task, resolve_task_config

GOLDEN_DIRECTORY = Path(__file__).with_name("golden")
BOW = Path(__file__).parents[2] / "examples" / "bow.py"
CASES = sorted(path.name.removesuffix(".pt.xz") for path in GOLDEN_DIRECTORY.iterdir())
NUM_ENVS = 8
SNAPSHOT_TICK = 20
RESUMED_TICKS = 9
TOLERANCE = {"rtol": 5e-3, "atol": 5e-3}


@pytest.fixture(autouse=True)
def register_bow():
    load_task(BOW)
    yield
    del TASKS["bow"]


@cache
def load_golden(case):
    return load_bytes(lzma.decompress((GOLDEN_DIRECTORY / f"{case}.pt.xz").read_bytes()))


def load_bytes(content):
    return torch.load(io.BytesIO(content), weights_only=True)


def save_bytes(value):
    torch.save(value, file := io.BytesIO())
    return file.getvalue()


def create_env(case):
    return RobotEnv(replace(from_toml(load_golden(case)["config"]), threads=1), NUM_ENVS)


def run_ticks(env, actions):
    """The step results, and the last scripted action."""
    results, scripted = [], torch.zeros(NUM_ENVS, 14)
    for action in actions:
        if env.config.ppo.scripted_start:
            scripted = env.task.demonstrate(env.observation)
        results.append(env.step(action / 32))
    return results, scripted


def stack_field(results, name):
    return torch.stack([getattr(result, name) for result in results])


@pytest.mark.parametrize("stage", ["early", "late"])
@pytest.mark.parametrize("case", CASES)
def test_a_rollout_repeats_the_recorded_one(case, stage):
    golden, env = load_golden(case)[stage], create_env(case)
    env.task.steps = golden["steps"]
    env.reset(torch.ones(NUM_ENVS, dtype=torch.bool))
    results, scripted = run_ticks(env, golden["actions"])

    for name in ("terminated", "truncated"):
        assert stack_field(results, name).equal(golden[name])
    assert_close(stack_field(results, "reward"), golden["reward"], **TOLERANCE)
    terms = {name: torch.stack([x.terms[name] for x in results]).mean(0) for name in results[0].terms}
    for names, expected in golden["terms"].items():
        assert_close(sum(terms.pop(name) for name in names.split("+")), expected, **TOLERANCE, msg=names)
    assert not [name for name, term in terms.items() if term.abs().max() > TOLERANCE["atol"]]
    assert_close(scripted, golden["scripted"], **TOLERANCE)
    for name in ("observation", "privileged"):
        assert_close(getattr(env, name), golden[name].float(), rtol=0.01, atol=0.02)
    assert env.estimated_columns == load_golden(case)["estimated_columns"]
    if env.config.network.symmetric:
        assert env.privileged_mirror == load_golden(case)["mirror"]


@pytest.mark.parametrize("case", CASES)
def test_a_stored_snapshot_resumes_and_a_new_one_resumes_exactly(case):
    golden, env = load_golden(case)["late"], create_env(case)
    env.load_snapshot(load_bytes(save_bytes(golden["snapshot"])))
    ticks = slice(SNAPSHOT_TICK, SNAPSHOT_TICK + RESUMED_TICKS)
    results, _ = run_ticks(env, golden["actions"][ticks])
    assert_close(stack_field(results, "reward"), golden["reward"][ticks], **TOLERANCE)
    assert list_undeclared_keys(env.task) == []

    resumed = create_env(case)
    resumed.load_snapshot(load_bytes(save_bytes(env.get_snapshot())))
    actions = golden["actions"][ticks.stop :]
    (expected, expected_scripted), (actual, scripted) = run_ticks(env, actions), run_ticks(resumed, actions)
    assert stack_field(actual, "reward").equal(stack_field(expected, "reward"))
    assert resumed.privileged.equal(env.privileged) and resumed.observation.equal(env.observation)
    assert scripted.equal(expected_scripted)
    assert resumed.task.report() == env.task.report()


@pytest.mark.parametrize("case", sorted(set(CASES) - {"velstand"}))
def test_the_default_config_is_the_migrated_one_apart_from_the_robot(case):
    is_official = case == "official"
    default = merge_document(config_for("walk"), PRESETS[case]) if is_official else config_for(case)
    stored = from_toml(load_golden(case)["config"])
    assert stored.robot.generation == "prototype"
    actual, expected = (
        {key: value for key, value in flattened(resolve_task_config(config)).items() if "robot" not in key}
        for config in (default, stored)
    )
    changed = {key for key in actual.keys() | expected.keys() if actual.get(key) != expected.get(key)}
    assert {key for key in changed if not key.startswith("randomization.")} == set()
