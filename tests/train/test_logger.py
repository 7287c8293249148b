import errno
import os

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.summary.writer.record_writer import RecordWriter
from tiny_runs import load_latest, make_tiny_config, resume_run

from waddler.errors import WaddlerError
from waddler.train import train
from waddler.train.runner import OnPolicyRunner

pytestmark = pytest.mark.usefixtures("fake_evaluation")


def test_the_log_holds_each_layers_weights_and_gradients_and_the_settings(tmp_path):
    train(make_tiny_config(steps=160, seed=77), tmp_path)
    log = EventAccumulator(str(tmp_path)).Reload()
    sizes = load_latest(tmp_path).training_state["critic"]["network.2.weight"].abs()
    assert log.Scalars("weights/critic_1_max")[-1].value == pytest.approx(float(sizes.max()))
    assert log.Scalars("weights/critic_1_mean")[-1].value == pytest.approx(float(sizes.mean()))
    assert (
        0 < log.Scalars("gradients/actor_0_mean")[-1].value < log.Scalars("gradients/actor_0_max")[-1].value
    )
    assert {"time/collect", "time/other", "ppo/clip_share", "trials/error"} <= set(log.Tags()["scalars"])
    assert b"seed = 77" in log.Tensors("config")[0].tensor_proto.string_val[0]
    assert b"ppo.gae_lambda" in b"".join(log.PluginTagToContent("hparams").values())


def test_points_logged_after_the_last_checkpoint_are_not_shown_twice(tmp_path):
    def crash(progress):
        if progress.steps == 1680:
            raise WaddlerError("crashed.")

    with pytest.raises(WaddlerError, match="crashed"):
        train(make_tiny_config(eval_interval_steps=960, save_interval_s=10**6), tmp_path, crash)
    resume_run(tmp_path, steps=1680)
    steps = [point.step for point in EventAccumulator(str(tmp_path)).Reload().Scalars("ppo/kl")]
    assert steps == sorted(set(steps))
    assert (steps[:2], steps[-1]) == ([640, 960], 1680)


def test_reward_terms_are_rollout_means_that_sum_to_the_total():
    runner = OnPolicyRunner(make_tiny_config(ppo={"num_steps_per_env": [60, 60]}))
    step, results = runner.env.step, []
    runner.env.step = lambda action: results.append(step(action)) or results[-1]
    metrics = runner.run_iteration()
    assert not all(result.valid.all() for result in results)
    for name in results[0].terms:
        expected = torch.stack([result.terms[name] * result.valid for result in results]).mean()
        assert metrics[f"reward/{name}"] == pytest.approx(float(expected), abs=1e-5)
    parts = [value for tag, value in metrics.items() if tag.startswith("reward/") and tag != "reward/total"]
    total = 50 * torch.stack([result.reward for result in results]).mean()
    assert sum(parts) == pytest.approx(metrics["reward/total"]) == pytest.approx(float(total))


@pytest.mark.filterwarnings("error::pytest.PytestUnhandledThreadExceptionWarning")
def test_a_full_disk_in_the_writer_thread_is_one_clear_error(tmp_path, monkeypatch):
    def fail(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with pytest.raises(WaddlerError, match=r"cannot write the TensorBoard log.*No space.*--resume"):
        train(
            make_tiny_config(steps=1600), tmp_path, lambda _: monkeypatch.setattr(RecordWriter, "write", fail)
        )
