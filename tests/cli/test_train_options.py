import math

import pytest
import torch
from tiny_runs import load_latest, make_tiny_config, use_fake_evaluation

from waddler.board.robotd import RobotdConfig
from waddler.cli import main
from waddler.cli.train import parse
from waddler.configs import NOMINAL
from waddler.configs.document import read_config, to_toml
from waddler.deploy_check import check
from waddler.envs.env import RobotEnv
from waddler.envs.trial import Trial
from waddler.errors import UsageError, WaddlerError
from waddler.evaluate import Bench, run_trials
from waddler.robot.gate import check_policy
from waddler.train import train


@pytest.fixture(autouse=True)
def fake_evaluation(monkeypatch):
    use_fake_evaluation(monkeypatch)


def test_a_robotd_config_lies_between_the_file_and_the_flags(tmp_path, capsys):
    (tmp_path / "config.toml").write_text("[board]\ngain = 100\n[robot]\ngears = 'metal'")
    (tmp_path / "robotd.toml").write_text(
        "[policy]\ngain = 150\naction_scale = 0.7\ngian = 1\n[control]\nhz = 40"
    )
    files = ["--config", f"{tmp_path}/config.toml", "--robotd-config", f"{tmp_path}/robotd.toml"]
    config, _ = parse([*files, "--board.action-scale", "0.8", "--model", "a.xml", "--network.no-symmetric"])
    assert (config.board.gain, config.board.action_scale, config.control_hz) == (150, 0.8, 40)
    assert (config.robot.model, config.robot.gears, config.network.symmetric) == ("a.xml", "metal", False)
    assert "policy.gian" in capsys.readouterr().out


def test_a_robotd_config_is_read_in_the_tasks_mode(tmp_path):
    path = tmp_path / "robotd.toml"
    for text, expected in (("[policy]\ngain = 150", 0.8), ("[policy]\ngain = 150\naction_scale = 0.7", 0.7)):
        path.write_text(text)
        board = parse(["rollers", "--robotd-config", str(path)])[0].board
        assert (board.action_scale, board.gain) == (expected, 150)


def test_a_robot_profile_lies_beneath_the_flags(tmp_path):
    (tmp_path / "robot.toml").write_text("[robot]\nhead_payload = 0.1\ngears = 'metal'")
    robot = parse(["--robot-profile", f"{tmp_path}/robot.toml", "--robot.gears", "mixed"])[0].robot
    assert (robot.head_payload, robot.gears) == (0.1, "mixed")


def test_weights_are_flags_and_a_schedule_takes_one_number_or_two():
    flags = "--rewards.action-rate -3 --ppo.gamma 0.9 --ppo.entropy-coef=0.1 --ppo.target-kl 0.2 0.1"
    config = parse(["kick_left", *flags.split()])[0]
    assert (config.rewards["action_rate"], config.rewards["ball_speed"]) == (-3, 250)
    assert (config.ppo.gamma, config.ppo.entropy_coef, config.ppo.target_kl) == (
        (0.9, 0.9),
        (0.1, 0.1),
        (0.2, 0.1),
    )
    assert parse(["--walk.recipe", "official", "--rewards.air-time", "1"])[0].rewards["air_time"] == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--num-envs 8", "Did you mean '--ppo.num-envs'"),
        ("--lr 0.1", "Did you mean '--ppo.learning-rate'"),
        ("--learning-rate=0.1", "Did you mean '--ppo.learning-rate'"),
        ("--minuts 1", "Did you mean '--minutes'"),
        ("--fine-tune.learning-rat 1", "Did you mean '--fine-tune.learning-rate'"),
        ("--ppo.robots 8", "is now --ppo.num-envs"),
        ("--variation.delay 0 0", "is now --randomization.delay"),
        ("--network.no-reflexes", "is now --network.wrapper"),
        ("--walk.rewards.jerk 1", "is now --walk.rewards.action-rate, with a negative value"),
        ("--walk.rewards.action-rate 1", "expected a number from -100000 to 0"),
        ("kick_left --walk.push 1", "kick_left does not read --walk.push"),
    ],
)
def test_a_mistyped_or_renamed_flag_is_refused_with_the_right_one(arguments, message):
    with pytest.raises(UsageError, match=message):
        parse(arguments.split())


def read_help(capsys, *arguments):
    with pytest.raises(SystemExit, match="0"):
        parse(arguments)
    return capsys.readouterr().out


def test_the_help_fits_two_screens_and_the_full_list_has_only_the_tasks_flags(capsys):
    short_help, full_help = read_help(capsys, "--help"), read_help(capsys, "kick_left", "--help-all")
    assert len(short_help.splitlines()) <= 48 and max(map(len, short_help.splitlines())) <= 80
    assert "--rewards.ball-speed" in full_help and "--walk." not in full_help
    flags = [line.split()[0] for line in short_help.splitlines() if line.startswith("  --")]
    assert [flag for flag in flags if flag not in full_help] == []


def test_escape_characters_in_a_config_do_not_reach_the_terminal(tmp_path, capsys):
    path = tmp_path / "config.toml"
    path.write_text('init_from = "\\u001b]0;title\\u0007"\n[manifest]\ndescription = "\\u001b[2J"')
    output = "".join(read_help(capsys, "--config", str(path), flag) for flag in ("--help", "--help-all"))
    assert main(["train", "--config", str(path), "--out", str(tmp_path / "run")]) == 2
    output += "".join(capsys.readouterr())
    assert output.count("x1b]0;title") >= 3 and not {"\x1b", "\x07"} & set(output)


def test_the_classic_preset_changes_the_learner_and_not_the_task():
    (classic, _), (default, _) = parse(["--preset", "classic"]), parse([])
    assert (classic.ppo.num_envs, classic.ppo.num_steps_per_env, classic.network.actor) == (
        1024,
        (24, 24),
        (512, 256, 128),
    )
    assert (classic.walk, classic.board, classic.network.wrapper) == (default.walk, default.board, "walk")


def test_several_seeds_get_a_directory_and_a_row_each(tmp_path, capsys):
    (tmp_path / "tiny.toml").write_text(to_toml(make_tiny_config(steps=80)))
    arguments = ["train", "--config", f"{tmp_path}/tiny.toml", "--out", f"{tmp_path}/runs", "--seeds"]
    assert [main([*arguments, *seeds]) for seeds in (["4", "4"], ["4", "-1"], ["4", "7"])] == [2, 2, 0]
    rows = [line.split()[:4] for line in capsys.readouterr().out.splitlines() if line.startswith("Seed")]
    assert rows == [["Seed", "4", "no", "80"], ["Seed", "7", "no", "80"]]
    assert read_config(tmp_path / "runs/seed-7/config.toml").seed == 7
    assert not load_latest(tmp_path / "runs/seed-4").observations.equal(
        load_latest(tmp_path / "runs/seed-7").observations
    )


@pytest.mark.parametrize("hz", [25, 100])
def test_at_any_rate_a_robot_falls_as_gravity_says(hz):
    env = RobotEnv(make_tiny_config(control_hz=hz, decimation=200 // hz, coarse_steps=0), 1)
    physics = env.plant.physics
    physics.qpos[0, 2], physics.qvel[0, 0] = 1.0, 0.5
    for _ in range(hz // 5):
        env.plant.step(env.tick.act(torch.zeros(1, 14)))
        motion = env.plant.state_reader.advance()
    assert (float(motion.velocity[0, 2]), float(motion.twist[0, 0])) == pytest.approx((-1.962, 0.5), abs=0.03)


def test_a_policy_for_another_rate_trains_and_is_evaluated_at_it_but_never_reaches_the_board(tmp_path):
    policy = train(make_tiny_config(control_hz=100, steps=80), tmp_path).policy
    recording = run_trials(
        policy, [Trial("look", NOMINAL, 0.4, ((0.2, (0, 0, 0, 0, 0, 0.9)),))], Bench(threads=1), 0
    )
    assert recording.stick[0, :, 5].nonzero()[0].tolist() == list(range(10, 20))
    # A recording has 50 rows a second, so each holds two of the head controller's steps.
    default_rate = train(make_tiny_config(steps=80), tmp_path / "default_rate").policy
    slower = run_trials(default_rate, list(recording.trials), Bench(threads=1), 0)
    assert recording.actions[0, 19, 7] > 1.5 * slower.actions[0, 19, 7] > 0

    with pytest.raises(WaddlerError, match="trained at 100 ticks a second, and the board runs 50"):
        check_policy(policy, RobotdConfig())
    assert check(policy, 0, RobotdConfig(hz=100)).ok


def test_starts_are_spread_as_far_as_asked_and_clear_of_the_floor():
    env = RobotEnv(make_tiny_config(start={"joints": 0.1, "tilt": 10, "speed": 0.3}), 200)
    motion, physics = env.plant.state_reader.read_state(), env.plant.physics
    offsets = (physics.qpos - env.plant.home_qpos)[:, env.plant.joint_qpos_columns].abs()
    tilts, speeds = motion.upright.acos() * 180 / math.pi, motion.velocity.norm(dim=1)
    for values, largest in ((offsets, 0.1), (tilts, 10), (speeds, 0.3)):
        assert 0.95 * largest < values.max() < 1.001 * largest
    assert motion.foot_clearances.min() > -0.002
