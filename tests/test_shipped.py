import numpy as np
import pytest
from outside import shared

from waddler.board.robotd import SIT_TOGGLE
from waddler.configs import NOMINAL, VARIED, RobotConfig
from waddler.configs.document import read_config
from waddler.deploy_check import check
from waddler.envs.tasks import TASKS
from waddler.envs.tasks.specs.common import is_standing
from waddler.envs.trial import Trial, during
from waddler.evaluate import Bench, Deployment, evaluate, run_trials
from waddler.policies import CONFIG_FILE, shipped

SKILLS = ("sitstand", "ground_pick", "kick_left", "kick_right")
KNOWN_MISSES = {"standup": {"stick_fall_rate"}, "rollers": {"falls"}}
"""The limits that docs/tasks.md lists. Both policies need retraining."""


def make_prototype(scene):
    """The robot that the shipped policies were trained for: our model of it, or an independent scene."""
    return RobotConfig(
        generation="prototype", model=str(shared(f"robot/standin_{scene}.xml")) if scene else ""
    )


def assert_meets_spec(name, scene=None):
    # `eval` uses three repeats. The other specs have more trials per repeat, or larger margins.
    repeats = 3 if name in ("walk", "walk_rough", "roulade", *SKILLS) else 1
    evaluation = evaluate(name, bench=Bench(make_prototype(scene)), repeats=repeats)
    assert {row.name for row in evaluation.missed} <= KNOWN_MISSES.get(name, set())


@pytest.mark.parametrize("name", shipped())
def test_it_meets_its_spec_on_our_model(name):
    assert_meets_spec(name)


@pytest.mark.parametrize("name", [name for name in shipped() if name in TASKS])
def test_it_meets_its_spec_on_an_independent_model(name):
    has_skates = TASKS[name].task_class.skates
    assert_meets_spec(name, "rollers" if has_skates else "walk" if "walk" in name else "groundcontact")


@pytest.mark.parametrize("name", shipped())
def test_a_shipped_policy_comes_with_its_config_and_passes_the_check(name):
    assert read_config(shipped()[name].with_name(CONFIG_FILE)).task == name.removesuffix("_lstm")
    # The period of `spin` is 4 s. The board's is 5 s on skates, whatever the file's manifest says.
    expected = ["settings"] if name == "spin" else []
    assert [finding.check for finding in check(name, seconds=0).findings] == expected


@pytest.mark.parametrize("name", shipped())
def test_a_file_of_config_format_1_is_evaluated_on_the_prototype(name):
    assert Deployment.resolve(name).bench.robot.generation == "prototype"


@pytest.mark.parametrize("model", [None, "groundcontact"])
def test_the_set_does_one_thing_after_another_behind_the_boards_controller(model):
    script = ((0.5, (0.2,)), (3.0, (0.0, 0.0, 0.8)), (5.5, ()), (25.0, (0.2,)))
    requests = ((7.0, SIT_TOGGLE), (10.0, SIT_TOGGLE), (12.5, "ground_pick"), (17.0, "kick_right"))
    scene = {"requests": requests, "ball": (0.09, -0.042), "whole_body": True, "falls_past": None}
    trials = [
        Trial("all", kind, 28.0, script, (19.5, 0.0, 1.2), **scene) for kind in (NOMINAL, VARIED, VARIED)
    ]
    r = run_trials(
        "velstand", trials, Bench(make_prototype(model), others={name: name for name in SKILLS}), 0
    )
    assert r.twist[during(1.5, 3)][..., 0].mean(1) == pytest.approx(0.2, abs=0.06)
    assert r.twist[during(4, 5.5)][..., 2].mean(1) == pytest.approx(0.8, abs=0.2)
    assert r.height[during(9, 10)].max() < 0.075 and is_standing(r, 11, 12.5).all()
    assert (r.mouth_height[during(12.5, 15.3)].min(1) < 0.02).all() and is_standing(r, 15.3, 19.5).all()
    assert (np.linalg.norm(r.ball[during(17, 17.5)][..., 3:5], axis=2).max(1) > 0.8).all()
    assert (r.upright[during(19.5, 21)].min(1) < 0.5).all() and is_standing(r, 25, 28).all()
    assert r.twist[during(26, 28)][..., 0].mean(1) == pytest.approx(0.2, abs=0.06)
