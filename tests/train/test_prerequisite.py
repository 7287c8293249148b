import signal

import pytest
from tiny_runs import load_latest, make_tiny_config, resume_run

from waddler.configs.document import merge_document
from waddler.envs import config_for
from waddler.errors import UsageError
from waddler.networks.checkpoint import checkpoint_path, load_checkpoint
from waddler.train import train

pytestmark = pytest.mark.usefixtures("fake_evaluation")
TWO_NETWORKS = {"network": {"use_recovery_policy": True}}


def make_two_network_config(**changes):
    return make_tiny_config(merge_document(config_for("velstand"), TWO_NETWORKS), **{"steps": 400} | changes)


def contains_policy(gait, standup):
    weights = load_checkpoint(checkpoint_path(standup, "best")).policy
    return all(load_latest(gait).policy[f"recovery.policy.{name}"].equal(x) for name, x in weights.items())


def test_one_run_learns_both_and_a_gait_started_from_it_still_gets_up(tmp_path):
    first, second, third = (tmp_path / name for name in "abc")
    train(make_two_network_config(), first)
    assert contains_policy(first, first / "standup")
    train(make_tiny_config(steps=400, init_from=str(first), walk={"gait": {"lift": 0.01}}), second)
    assert load_latest(second).config.task == "velstand" and contains_policy(second, first / "standup")
    train(make_two_network_config(walk={"recovery_policy": str(first / "standup")}), third)
    assert contains_policy(third, first / "standup")
    assert not (second / "standup").exists() and not (third / "standup").exists()


def test_ctrl_c_while_it_learns_to_get_up_ends_the_run_and_a_resume_continues_there(tmp_path):
    def interrupt(progress):
        if progress.figures and (tmp_path / "standup").exists():
            signal.raise_signal(signal.SIGINT)

    assert train(make_two_network_config(steps=4000), tmp_path, interrupt).ended_by == "interrupt"
    before = load_latest(tmp_path / "standup").steps
    resume_run(tmp_path, steps=before + 1, eval_interval_steps=10**6)
    assert load_latest(tmp_path / "standup").steps > before and contains_policy(
        tmp_path, tmp_path / "standup"
    )


def test_only_a_standup_can_be_the_recovery_policy(tmp_path):
    config = make_two_network_config(walk={"recovery_policy": "walk"})
    with pytest.raises(UsageError, match="not a `standup`"):
        train(config, tmp_path / "run")
    assert not (tmp_path / "run").exists()
