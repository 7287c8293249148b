import json
import re
from dataclasses import replace
from pathlib import Path

import pytest
from outside import outside

from waddler.board.manifest import Manifest
from waddler.board.modes import switch_mode
from waddler.board.robotd import (
    RobotdConfig,
    Skill,
    format_toml_lines,
    make_skill,
    parse_robotd_layers,
    read_robotd_config,
)
from waddler.board.settings import UNFILTERED, TickSettings
from waddler.errors import UsageError


@pytest.fixture
def read_config(tmp_path):
    def read_config(text, encoding="utf-8"):
        (tmp_path / "robotd.toml").write_bytes(text.encode(encoding))
        return read_robotd_config(tmp_path / "robotd.toml")

    return read_config


def test_an_empty_file_is_the_defaults(read_config):
    assert read_config("") == RobotdConfig()


def test_the_lines_we_print_read_back_also_as_windows_saves_them(read_config):
    values = UNFILTERED | {"cmd_alpha": 0.5, "gain": 180}
    assert read_config(format_toml_lines(values).replace("\n", "\r\n"), "utf-8-sig").tick == TickSettings(
        **values
    )


def test_roller_mode_has_its_own_defaults_which_keys_still_override(read_config):
    config = read_config('[policy]\nmode = "roller"\nground_pick_period = 6')
    assert (config.tick.action_scale, config.policy.ground_pick_period) == (0.8, 6.0)


def test_skills_add_to_the_built_in_ones_and_unknown_keys_are_named(read_config):
    config = read_config(
        '[policy]\nkick_left = "none"\nkick_duration = 2\n[saftey]\n[[policy.skill]]\nname = "bow"\n'
        'path = "/b.onnx"\nduration = 2\ncommand = [1, 0, 0]\nparams = {gain_ratio = 0.5, speed = 1}'
    )
    assert config.slots[4:] == ("kick_right", "roulade", "bow")
    assert config.skills[-1] == Skill("bow", 2.0, "/b.onnx", (1.0, 0.0, 0.0), gain_ratio=0.5)
    assert config.unknown_keys == ("policy.kick_duration", "policy.skill.params.speed", "saftey")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[policy", "does not parse"),
        ("policy = 3", "expected a table"),
        ('[policy]\naction_scale = "1"', "policy.action_scale is '1', expected a finite number"),
        ("[policy]\naction_scale = nan", "expected a finite number"),
        ("[policy]\nlegs_lowpass = 7", "a fraction from 0 to 1"),
        ("[policy]\ngain = 1.5", "an integer"),
        ("[policy]\nground_pick_period = 0", "more than 0"),
        ('[policy]\nwalk = "none"', "cannot be disabled"),
        ('[policy]\nmode = "fly"', "roller"),
        ("[control]\nhz = 0", "1 to 1000"),
        ("[policy]\naccel_vx = -1", "0 or more"),
        ("[pickup]\nresume_threshold = 0.9", "resume_threshold < pause_threshold"),
        ("a." * 100 + "a = 1", "nested more than"),
        ('[safety]\nlimp_fall = "no"', "true or false"),
        ("[policy.skill]\nname = 'a'", r"\[\[policy.skill\]\]"),
        ("[[policy.skill]]\nname = 'a'", "no duration"),
        ("[[policy.skill]]\nname = 'walk'", "a name of its own"),
        ("[[policy.skill]]\nname = 'a'\ncommand = [1]", "three numbers"),
    ],
)
def test_a_bad_value_is_named(read_config, text, message):
    with pytest.raises(UsageError, match=message):
        read_config(text)


def test_real_configs():
    luwu = read_robotd_config(outside("robotd/unfiltered_luwu.toml"))
    assert (luwu.tick, luwu.safety.deadman_ms) == (TickSettings(**UNFILTERED), 300)
    assert luwu.policy.sitstand is None and luwu.slots[4:] == ("roulade", "recovery")
    assert luwu.unknown_keys == ("policy.luwu_native", "policy.supported_m6")

    kissqy = read_robotd_config(outside("robotd/skills_kissqy.toml"))
    assert (kissqy.tick.action_scale, kissqy.tick.gain, len(kissqy.skills)) == (0.7, 5, 5)
    assert {"policy.custom_only", "bus.protocol"} < set(kissqy.unknown_keys)

    for name, unknown in (("beak_throw", 4), ("audio_only", 0)):
        fragment = read_robotd_config(outside(f"robotd/{name}.toml"))
        assert (replace(fragment, unknown_keys=()), len(fragment.unknown_keys)) == (RobotdConfig(), unknown)


def test_the_stock_config_is_the_defaults_also_with_its_commented_keys(read_config):
    text = outside("official/robotd.toml").read_text()
    assert read_config(text) == RobotdConfig()
    documents, section = [], None
    for line in text.splitlines():
        section = line[1:-1] if line.startswith("[") else section
        if match := re.fullmatch(r"# (\w+) = (true|false|[-\d.]+)\s*(#.*)?", line):
            documents.append({section: {match[1]: json.loads(match[2])}})
    # Its comments still show four keys that the daemon has dropped.
    dropped = ("kick_duration", "roulade_action_scale", "roulade_duration", "roulade_gain_ratio")
    assert len(documents) > 200
    assert parse_robotd_layers(documents).unknown_keys == tuple(f"policy.{key}" for key in dropped)


def test_a_mode_switch_changes_the_defaults_and_keeps_the_keys_that_are_set(read_config):
    roller = switch_mode(RobotdConfig(), "roller")
    assert (roller.policy.stand, roller.policy.ground_pick_period) == ("roller_stand_up.onnx", 5.0)
    assert roller.max_twist_step.tolist() == [0.02, float("inf"), float("inf")]
    assert switch_mode(roller, "walk") == RobotdConfig()
    roller = switch_mode(
        read_config("[policy]\naction_scale = 0.9\naccel_vx = 0\nroller_getup = false"), "roller"
    )
    assert (roller.tick.action_scale, roller.max_twist_step, roller.policy.stand) == (0.9, None, None)


def test_the_installed_set_gives_timing_and_skills_unless_the_config_does():
    entries = [
        {
            "file": "spin.onnx",
            "kind": "episodic",
            "mode": "roller",
            "command": {"period_s": 6, "end_phase": 0.9},
        },
        {"file": "sit.onnx", "kind": "scripted", "command": {"encoding": "posture_flag"}, "ramp_s": 3},
        {"file": "wave.onnx", "kind": "episodic", "duration_s": 2, "entry_pose": "seated"},
    ]
    installed_set = Manifest(Path(), {"policies": entries})
    walk = parse_robotd_layers([], installed_set)
    assert (walk.policy.ground_pick_period, walk.policy.sitstand_ramp_s) == (4, 3)
    assert walk.skills[3:] == (Skill("wave", 2.0, "wave.onnx", entry_pose="seated"),)
    roller = switch_mode(walk, "roller").policy
    assert (roller.ground_pick_period, roller.ground_pick_end_phase) == (6, 0.9)
    document = {"policy": {"mode": "roller", "ground_pick_period": 2}}
    assert parse_robotd_layers([document], installed_set).policy.ground_pick_period == 2
    assert (
        parse_robotd_layers([{"policy": {"mode": "roller"}}], Manifest(Path(), {})).policy.ground_pick_period
        == 3
    )


def test_a_manifest_gives_a_skill():
    fields = {
        "duration_s": 2,
        "chain": True,
        "action_scale": 0.7,
        "unwind_s": 1,
        "command": {"idle": [1, 0, 0]},
    }
    expected = Skill("bow", 3.0, "/b.onnx", unwind=(1, 0, 0), unwind_s=1, chain=True, action_scale=0.7)
    assert make_skill(Manifest(Path(), fields), "bow", 3, "/b.onnx") == expected
    for changes, message in (
        ({"duration_s": None}, "needs a duration"),
        ({"action_scale": -1}, "0 or more"),
        ({"command": {"encoding": "phase"}}, "Use --slot"),
    ):
        with pytest.raises(UsageError, match=message):
            make_skill(Manifest(Path(), fields | changes), "bow")
