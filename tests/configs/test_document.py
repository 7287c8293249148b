import subprocess
import sys
import tomllib
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from waddler.configs import Config, PpoConfig, resource_limits
from waddler.configs.document import flattened, from_toml, merge_document, read_config, to_toml, validate
from waddler.configs.migration import NEGATED_KEYS, RENAMED_KEYS
from waddler.configs.presets import PRESETS
from waddler.envs import config_for
from waddler.envs.tasks import resolve_task_config
from waddler.errors import UsageError


@pytest.fixture
def read_text(tmp_path):
    def read(text, base=None):
        (tmp_path / "config.toml").write_text(text)
        return read_config(tmp_path / "config.toml", base)

    return read


@given(st.text(), st.integers(0, 2**32 - 1), st.floats(0, 1))
def test_a_config_survives_toml_whatever_text_it_holds(model, seed, payload):
    config = merge_document(Config(), {"seed": seed, "robot": {"model": model, "head_payload": payload}})
    assert from_toml(to_toml(config)) == config


@pytest.mark.parametrize("name", PRESETS)
def test_each_preset_is_valid_and_changes_something(name):
    assert validate(resolve_task_config(merge_document(Config(), PRESETS[name]))) != resolve_task_config(
        Config()
    )


def test_a_partial_file_saved_on_windows_changes_only_what_it_names(tmp_path):
    path = tmp_path / "config.toml"
    path.write_bytes(b"\xef\xbb\xbfsteps = 2e6\r\n[randomization]\r\nbattery_voltage = [7, 8]\r\n")
    randomization = replace(Config().randomization, battery_voltage=(7.0, 8.0))
    assert read_config(path) == Config(steps=2_000_000, randomization=randomization)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("sead = 1", "unknown config key 'sead'. Did you mean 'seed'.*Choose from: task, seed"),
        ("[ppo]\nnum_epoch = 1", "'ppo.num_epoch'. Did you mean 'ppo.num_epochs'"),
        ("task = 3", "expected text in quotes"),
        ("defaults_task = 'spin'", "unknown config key"),
        ("[robot]\ngears = 'steel'", "Choose from: either, plastic, mixed, metal"),
        ("ppo = 3", r"expected a table such as \[ppo\]"),
        ("seed = -1", "seed is -1, expected a whole number from 0 to"),
        ("seed = 1.5", "expected a whole number"),
        ("seed = true", "expected a whole number"),
        ("minutes = nan", "expected a number"),
        ("stop = 'no'", "expected true or false"),
        ("[randomization]\nbattery_voltage = [8, 7]", "the lower end first"),
        ("[randomization]\nbattery_voltage = 7", "a list of 2 numbers"),
        ("[network]\nactor = []", "a list of 1 to 8 numbers"),
        ("[board]\nlegs_lowpass = 0", "board.legs_lowpass is 0, expected a number from 0.01 to 1"),
        ("format = 3", "Upgrade Waddler"),
        ("seed = ", "does not parse"),
        ("format = 2\n[ppo]\nrobots = 8", "'ppo.robots' is now 'ppo.num_envs'"),
        ("format = 2\n[walk.rewards]\njerk = 1", "is now 'walk.rewards.action_rate', with a negative value"),
        ("[ppo]\nrobots = 8\nnum_envs = 8", "ppo.num_envs is set twice"),
        ("[walk.rewards]\nfeet_slip = 2", "feet_slip is 2, expected a number from -100000 to 0"),
        ("[walk.rewards]\ngiat = 2", "Did you mean 'walk.rewards.gait'"),
        ("[rewards]\ngait = 2", r"walk does not read rewards.gait.*\[walk.rewards\]"),
        ("task = 'kick_left'\n[walk]\npush = 1", "kick_left does not read walk.push"),
    ],
)
def test_an_invalid_value_is_refused_with_the_valid_choices(read_text, text, message):
    with pytest.raises(UsageError, match=message):
        resolve_task_config(read_text(text))


def test_a_handwritten_file_with_the_keys_of_format_1_keeps_its_meaning(read_text):
    text = "substeps = 4\n[variation]\nvolts = [7, 8]\n[network]\nreflexes = false\n"
    config = read_text(text + "[walk.rewards]\nslip = 3\nspeed = 5")
    assert (config.decimation, config.randomization.battery_voltage, config.network.wrapper) == (
        4,
        (7, 8),
        "none",
    )
    assert config.walk.rewards == {"feet_slip": -3, "track_lin_vel": 5}
    assert config.robot == Config().robot
    assert (
        read_text("[commands]\nreverses = true", config_for("rollers")).network.wrapper
        == "reversible_skating"
    )


def test_every_key_in_the_migration_table_leads_to_a_current_key():
    keys = {*flattened(resolve_task_config(Config())), "randomization", "fine_tune"}
    assert {*RENAMED_KEYS.values(), *NEGATED_KEYS.values()} <= keys
    assert not keys & {*RENAMED_KEYS, *NEGATED_KEYS}


def test_a_schedule_accepts_a_single_number(read_text):
    assert read_text("[ppo]\ngamma = 0.9\nnum_steps_per_env = 24").ppo.gamma == (0.9, 0.9)
    assert validate(Config(ppo=PpoConfig(num_steps_per_env=24))).ppo.num_steps_per_env == (24, 24)


def test_a_config_for_another_task_gets_that_tasks_defaults_and_keeps_its_own_values():
    default = resolve_task_config(config_for("ground_pick"))
    assert resolve_task_config(Config(task="ground_pick")) == default
    config = resolve_task_config(replace(Config(task="ground_pick", ppo=PpoConfig(num_envs=64)), seed=3))
    assert config == replace(default, seed=3, ppo=replace(default.ppo, num_envs=64))
    # A value that equals the walk's default is kept too, once the task's defaults have been applied.
    config = replace(default, coarse_steps=Config().coarse_steps)
    assert resolve_task_config(config) == resolve_task_config(from_toml(to_toml(config))) == config


def test_a_config_holds_only_the_sections_that_its_task_reads():
    kick, walk = (tomllib.loads(to_toml(resolve_task_config(config_for(x)))) for x in ("kick_left", "walk"))
    assert kick.keys() - walk.keys() == {"commands", "rewards"}
    assert walk.keys() - kick.keys() == {"walk"}
    assert (kick["rewards"]["ball_speed"], walk["walk"]["rewards"]["feet_slip"]) == (250, -1)


def test_a_config_opens_without_torch_mujoco_or_its_task():
    text = to_toml(replace(resolve_task_config(config_for("spin")), task="not_loaded"))
    script = (
        "import sys; from waddler.configs.document import from_toml, to_toml; text = sys.stdin.read(); "
        "assert to_toml(from_toml(text)) == text and not {'torch', 'mujoco'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], input=text, text=True, check=True)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"ppo": {"num_envs": 1, "num_minibatches": 50}}, "too many"),
        ({"ppo": {"num_envs": 65536, "num_steps_per_env": 999}}, "over the limit"),
        ({"network": {"actor": [4096] * 3}}, "too large to export: 129 MiB"),
        ({"network": {"actor": [4096], "memory": "history", "frames": 64}}, "too large to export"),
        ({"network": {"critic": [4096] * 8}}, "GiB of memory, and this machine has 4.0"),
        ({"ppo": {"num_envs": 65536, "num_steps_per_env": 64}}, "GiB of memory"),
    ],
)
def test_a_batch_or_network_that_cannot_be_trained_or_exported_is_refused(changes, message, monkeypatch):
    monkeypatch.setattr(resource_limits, "get_memory_bytes", lambda: 4 * 2**30)
    validate(merge_document(Config(), {"network": {"actor": [2048, 2048]}, "ppo": {"num_envs": 4096}}))
    with pytest.raises(UsageError, match=message):
        validate(merge_document(Config(), changes))
