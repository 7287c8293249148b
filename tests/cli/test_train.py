import json
import signal
import subprocess
import sys

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tiny_runs import make_tiny_config

from waddler.cli import main
from waddler.cli.train import parse
from waddler.configs.document import read_config, to_toml
from waddler.networks.checkpoint import checkpoint_path, load_checkpoint


def test_train_export_and_check_end_to_end(tmp_path, capsys):
    run = tmp_path / "[red]my run"
    assert main(["train", "walk", "--steps", "40000", "--seed", "3", "--out", str(run)]) == 0
    output = capsys.readouterr().out
    assert "does not meet the walk spec" in output
    assert "[red]my run" in output
    assert "\x1b" not in output
    config = read_config(run / "config.toml")
    assert (config.seed, config.threads > 0, config.ppo.num_envs > 0) == (3, True, True)
    assert json.loads((run / "manifest.json").read_text())["eval"]["meets_spec"] is False
    tags = EventAccumulator(str(run)).Reload().Tags()["scalars"]
    assert {"reward/gait", "task/speed", "task/commanded_speed", "ppo/kl", "trials/pushes"} <= set(tags)

    again = tmp_path / "copy" / "again.onnx"
    assert main(["export", str(run), "--out", str(again)]) == 0
    assert again.read_bytes() == (run / "policy.onnx").read_bytes()
    assert main(["check", str(run), "--seconds", "0.2"]) == 0


@pytest.mark.skipif(sys.platform == "win32", reason="sends a POSIX signal")
def test_ctrl_c_leaves_a_usable_run(tmp_path):
    command = [sys.executable, "-u", "-m", "waddler", "train", "--out", str(tmp_path)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        assert "Training into" in process.stdout.readline()
        process.send_signal(signal.SIGINT)
        output = process.communicate(timeout=120)[0]
    assert (process.returncode, "Interrupted after" in output, "Traceback" in output) == (0, True, False)
    assert all(load_checkpoint(checkpoint_path(tmp_path, name)).steps > 0 for name in ("best", "latest"))
    assert main(["check", str(tmp_path), "--seconds", "0"]) == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["wlak"], "Did you mean 'walk'? Choose from: walk"),
        (["--sead", "1"], "Did you mean '--seed'?"),
        (["--ppo.epoch=2"], "Did you mean '--ppo.num-epochs'?"),
        (["--seed", "1", "walk"], "The task comes first"),
        (["--preset", "fast"], "unknown preset 'fast'"),
        (["--config", "absent.toml"], "absent.toml"),
        (["--minutes", "-1"], "minutes is -1.0, expected a number from 0"),
        (["--robot.model", "absent.xml"], "absent.xml is not a file"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_written(tmp_path, monkeypatch, capsys, arguments, message):
    monkeypatch.chdir(tmp_path)
    assert main(["train", *arguments]) == 2
    assert message in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == []


def test_an_existing_run_is_never_overwritten(tmp_path, capsys):
    (tmp_path / "policy.onnx").write_text("precious")
    assert main(["train", "--out", str(tmp_path)]) == 2
    assert "never overwrites" in capsys.readouterr().err
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("policy.onnx", "precious")]


def test_flags_win_over_the_file_and_the_file_over_the_preset(tmp_path):
    path = tmp_path / "mine.toml"
    path.write_text("seed = 5\nminutes = 2\n[ppo]\nepochs = 7\n")
    config, _ = parse(["--preset", "official", "--config", str(path), "--seed", "6", "--no-stop"])
    assert (config.seed, config.minutes, config.ppo.num_epochs, config.stop) == (6, 2, 7, False)
    assert config.network.actor == (512, 256, 128)


def test_control_characters_in_a_run_name_are_escaped(tmp_path, capsys, fake_evaluation):
    (tmp_path / "tiny.toml").write_text(to_toml(make_tiny_config(steps=80)))
    run = str(tmp_path / "a\x1b]0;title\x07\x9b2Jb")
    assert main(["train", "--config", str(tmp_path / "tiny.toml"), "--out", run]) == 0
    assert main(["export", run]) == main(["export", run, "--bundle", f"{run}-bundle"]) == 0
    output = capsys.readouterr().out
    assert "title" in output and not set(output) & set("\x1b\x07\x9b")
