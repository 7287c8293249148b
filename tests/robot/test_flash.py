"""The order of flash's steps, its history and its refusals, on a robot without physics."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from onnx_fixtures import linear, lstm
from robot_fixtures import (
    NO_TRIALS,
    connect_flasher,
    make_bank,
    wait_until,
    write_oscillating_policy,
    write_passive_policy,
)

from waddler.board.modes import switch_mode
from waddler.board.robotd import RobotdConfig, Skill
from waddler.errors import UsageError, WaddlerError
from waddler.policies import find_policy
from waddler.robot import gate


def write_policy_with_manifest(directory, bias=0.0, **manifest):
    file = write_passive_policy(directory / "policy.onnx", bias)
    file.with_name("manifest.json").write_text(json.dumps(manifest))
    return file


def override_replies(robot, replies):
    request = robot.request
    robot.request = lambda method, params: request(method, params) | replies.get(method, {})


def test_each_undo_reverts_one_flash(tmp_path):
    first = write_passive_policy(tmp_path / "first" / "gait.onnx", 0.01)
    second = write_passive_policy(tmp_path / "second" / "gait.onnx", 0.02)
    with connect_flasher(tmp_path) as sim:
        plan = sim.flasher.plan(first, **NO_TRIALS)
        assert "without a comparison" in plan.losses[0] and "roller mode" in plan.losses[1]
        assert plan.notes[-1].startswith("NO TRIALS") and not (tmp_path / "flashed").exists()
        assert "steady for 2 s" in sim.flasher.apply(plan)
        first_copy = sim.get_loaded_path()
        assert first_copy.read_bytes() == first.read_bytes() and first_copy.parent == tmp_path / "flashed"
        sim.flasher.apply(sim.flasher.plan(second, **NO_TRIALS))
        assert sim.get_loaded_path().read_bytes() == second.read_bytes()
        for expected in (first_copy.name, "velstand.onnx"):
            sim.flasher.apply(sim.flasher.plan_undo())
            assert sim.get_loaded_path().name == expected
        with pytest.raises(UsageError, match="nothing to undo"):
            sim.flasher.plan_undo()


def test_a_skill_takes_its_timing_from_its_manifest_and_an_idle_robot_stays_unpowered(tmp_path):
    file = write_policy_with_manifest(
        tmp_path / "bow", name="bow; $(x)", kind="episodic", duration_s=1.5, unwind_s=0.5, entry_pose="seated"
    )
    with connect_flasher(tmp_path, driving=False) as sim:
        assert "not enabled" in sim.flasher.apply(sim.flasher.plan(file, **NO_TRIALS))
        skill = sim.flasher.robot.get_skills()["bow-x"]
        assert (skill["duration"], skill["unwind_s"], skill["entry_pose"]) == (1.5, 0.5, "seated")
        assert sim.flasher.plan(file, **NO_TRIALS).changes_nothing
        sim.flasher.apply(sim.flasher.plan_undo())
        assert not sim.flasher.robot.get_skills() and sim.daemon.loop.controller.torque_as_found[0]


def test_a_skill_inherits_nothing_from_the_one_that_it_replaces_and_undo_restores_all_of_it(tmp_path):
    file = write_policy_with_manifest(tmp_path / "bow", name="bow", kind="episodic", duration_s=1.5)
    old = {"name": "bow", "path": str(write_passive_policy(tmp_path / "old.onnx", 0.01)), "duration": 3.0}
    old |= {
        "command": [1.0, 0, 0],
        "gain_ratio": 0.5,
        "action_scale": 2.0,
        "entry_pose": "seated",
        "chain": True,
    }
    with connect_flasher(tmp_path, driving=False) as sim:
        robot = sim.flasher.robot
        robot.call("robot.setSkill", old)
        wait_until(lambda: "bow" in sim.daemon.slots.loaded_paths)
        saved = robot.get_skills()["bow"]
        aimed = Skill("bow", 3.0, old["path"], command_min=(0, 0, 0), command_max=(1, 0, 0))
        plan = sim.flasher.plan(file, config=RobotdConfig(skills=(aimed,)), **NO_TRIALS)
        assert "command range of bow" in plan.losses[-1]
        sim.flasher.apply(plan)
        loaded = sim.daemon.loop.bank.config.skills[-1]
        assert (loaded.command, loaded.gain_ratio, loaded.action_scale) == ((0, 0, 0), None, None)
        assert (loaded.duration, loaded.entry_pose, loaded.chain) == (1.5, "standing", False)
        sim.flasher.apply(sim.flasher.plan_undo())
        assert robot.get_skills()["bow"] == saved


@pytest.mark.parametrize(
    ("fault", "skill"),
    [("shaking", None), ("could not load", None), ("could not load", "bow"), ("interrupted", None)],
)
def test_the_previous_policy_is_restored_after_a_failure(tmp_path, fault, skill):
    file = (write_oscillating_policy if fault == "shaking" else write_passive_policy)(tmp_path / "new.onnx")
    with connect_flasher(tmp_path) as sim:
        original_paths = sim.daemon.slots.loaded_paths
        plan = sim.flasher.plan(file, skill=skill, hold=skill and 1.0, **NO_TRIALS)

        def inject_fault(step):
            if fault == "could not load" and step.startswith("loading"):
                write_passive_policy(Path(plan.new.path), np.nan)  # Passes validation, and fails the warm-up.
            if (
                fault == "interrupted"
                and step.startswith("watching")
                and sim.get_loaded_path().name != "velstand.onnx"
            ):
                signal.raise_signal(signal.SIGTERM)

        sim.flasher._say = inject_fault
        with pytest.raises(
            WaddlerError, match=f"{fault}.*The previous policy is back. The robot is standing"
        ):
            sim.flasher.apply(plan)
        assert sim.daemon.slots.loaded_paths == sim.daemon.slots.saved_paths == original_paths


def test_a_kill_after_any_exchange_leaves_a_working_policy_and_an_undo(tmp_path):
    """Nothing reaches the robot after a kill, so each prefix of the exchanges is a possible final state."""
    file = write_passive_policy(tmp_path / "gait.onnx", 0.01)
    saved_paths = set()
    with connect_flasher(tmp_path) as sim:
        flasher = sim.flasher
        valid_contents = {sim.get_loaded_path().read_bytes(), file.read_bytes()}
        plan = flasher.plan(file, **NO_TRIALS)

        def add_audit(exchange):
            def run_and_audit(*args, **options):
                result = exchange(*args, **options)
                saved_path = sim.get_saved_path()
                assert {saved_path.read_bytes(), sim.get_loaded_path().read_bytes()} <= valid_contents
                if saved_path.name != "velstand.onnx":
                    assert str(saved_path) in (tmp_path / "flashed" / "history.json").read_text()
                saved_paths.add(saved_path)
                return result

            return run_and_audit

        flasher.robot.request = add_audit(flasher.robot.request)
        flasher.shell.run = add_audit(flasher.shell.run)
        flasher.apply(plan)
        assert len(saved_paths) == 2
        with pytest.raises(WaddlerError, match="corrupted"):  # A kill during the copy truncates the input.
            flasher.shell.write_file(plan.new.path, file.read_bytes()[:100], plan.candidate.sha256)
        assert sim.get_loaded_path().read_bytes() == file.read_bytes()
        assert not list(tmp_path.glob("flashed/*.partial"))


STALLING_PROGRAMS = {
    "cat": 'head -c 100; echo stalled > "$STALL"; exec sleep 60',
    "mv": 'case $3 in *$SUFFIX) echo stalled > "$STALL"; exec sleep 60;; esac; PATH=${PATH#*:} exec mv "$@"',
}
"""Replacements for programs on the robot. Each does part of its work, creates a marker file, and hangs."""


@pytest.mark.parametrize(
    ("trigger", "argument", "expected"),
    [
        ("robot.modelApi", "1", "old"),
        ("cat", "", "old"),
        ("mv", ".onnx", "old"),
        ("mv", ".json", "old"),
        ("robot.loadPolicy", "1", "new"),
        ("watching", "", "new"),
        ("robot.loadPolicy", "2", "old"),
    ],
    ids=["check", "copy", "rename", "history", "load", "watch", "rollback"],
)
def test_sigkill_at_each_stage_leaves_a_policy_driving_and_an_undo(tmp_path, trigger, argument, expected):
    """The real command and its children are killed while they are blocked at that stage."""
    path = tmp_path / "gait.onnx"
    file = write_oscillating_policy(path) if argument == "2" else write_passive_policy(path, 0.01)
    marker = tmp_path / "stalled"
    directory = tmp_path / "flashed"
    calls = []
    environment = os.environ | {
        "PATH": f"{tmp_path}:{os.environ['PATH']}",
        "STALL": str(marker),
        "SUFFIX": argument,
    }
    if trigger in STALLING_PROGRAMS:
        (tmp_path / trigger).write_text(f"#!/bin/sh\n{STALLING_PROGRAMS[trigger]}\n")
        (tmp_path / trigger).chmod(0o755)
    (tmp_path / "robotd.toml").touch()
    with connect_flasher(tmp_path) as sim:
        old = sim.get_loaded_path()
        handle = sim.daemon.handle
        controller = sim.daemon.loop.controller

        def kill_before_replying(method, params):
            result = handle(method, params)
            calls.append(method)
            if method == trigger and calls.count(method) == int(argument):
                os.killpg(flash.pid, signal.SIGKILL)
            return result

        sim.daemon.handle = kill_before_replying
        command = [sys.executable, "-m", "waddler", "flash", file, "--to", f"robotd:{sim.socket}", "--yes"]
        command += ["--no-trials", "--folder", directory, "--robotd-config", tmp_path / "robotd.toml"]
        with subprocess.Popen(
            command, env=environment, stderr=subprocess.PIPE, start_new_session=True
        ) as flash:
            try:
                if trigger in STALLING_PROGRAMS:
                    wait_until(marker.exists, 60)
                else:
                    any(line.startswith(trigger.encode()) for line in flash.stderr)
            finally:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(flash.pid, signal.SIGKILL)
        assert flash.returncode == -signal.SIGKILL
        sim.daemon.handle = handle

        wait_until(
            lambda: (
                sim.get_loaded_path() == sim.get_saved_path()
                and controller.homed[0]
                and controller.driving[0]
            )
        )
        assert sim.get_loaded_path().read_bytes() == (old if expected == "old" else file).read_bytes()
        assert all(copy.read_bytes() == file.read_bytes() for copy in directory.glob("*.onnx"))
        if expected == "new":
            sim.flasher.apply(sim.flasher.plan_undo())
        with pytest.raises(UsageError, match="nothing to undo"):
            sim.flasher.plan_undo()
        assert sim.get_loaded_path() == old


def test_a_failed_copy_names_the_remedy_and_loads_nothing(tmp_path):
    with connect_flasher(tmp_path) as sim:
        plan = sim.flasher.plan(write_passive_policy(tmp_path / "gait.onnx", 0.01), **NO_TRIALS)
        (tmp_path / "flashed").touch()
        with pytest.raises(WaddlerError, match=r"mkdir.*Nothing was loaded.*another --folder"):
            sim.flasher.apply(plan)
        assert sim.get_saved_path().name == "velstand.onnx"


def test_an_unfit_robot_or_file_is_refused_with_nothing_changed(tmp_path):
    file = write_passive_policy(tmp_path / "gait.onnx")
    with connect_flasher(tmp_path) as sim:
        controller = sim.daemon.loop.controller

        def assert_refused(policy, message):
            with pytest.raises(WaddlerError, match=message):
                sim.flasher.plan(policy, **NO_TRIALS)

        assert_refused(linear(tmp_path / "narrow.onnx", np.eye(51, 14)), "fails `waddler check`")
        assert_refused(write_policy_with_manifest(tmp_path / "skate", mode="roller"), "is for roller")
        assert_refused(shutil.copy(find_policy("rollers"), tmp_path / "no_manifest.onnx"), "is for roller")
        assert_refused(
            write_policy_with_manifest(tmp_path / "bow", kind="episodic", duration_s=1, chain="false"),
            "chain",
        )
        override_replies(
            sim.flasher.robot, {"robot.modelApi": {"model_api": 1}, "hello": {"api_version": 80}}
        )
        assert_refused(lstm(tmp_path / "lstm.onnx"), "needs model API 2")
        assert "tested up to API 79" in sim.flasher.plan(file, **NO_TRIALS).notes[0]
        sim.body.imu = np.array([0, 0, 0, 1.0, 0, 0])
        wait_until(lambda: controller.fall_detector.fallen[0])
        assert_refused(file, "lying down")
        sim.body.volts = controller.tick.battery.volts[0] = 6.7
        assert_refused(file, "battery is at 6.7 V")
    assert not (tmp_path / "flashed").exists()


def test_a_skating_gait_needs_a_saved_roller_mode_and_skates_only(tmp_path):
    file = write_policy_with_manifest(tmp_path / "skate", 0.01, mode="roller")
    params = tmp_path / "robotd.toml"
    options = {"trials": False, "config_files": [str(params)]}
    policies = make_bank(
        write_passive_policy(tmp_path / "roller.onnx"), switch_mode(RobotdConfig(), "roller")
    )
    with connect_flasher(tmp_path, policies, driving=False) as sim:
        sim.flasher.robot.is_simulated = lambda: False
        sim.flasher.storage.check_usable = lambda allow_volatile: None  # tmp_path may be in RAM.
        with pytest.raises(WaddlerError, match="after a reboot this policy would run on feet"):
            sim.flasher.plan(file, skates_only=True, **options)
        params.write_text('[policy]\nmode = "roller"\n')
        with pytest.raises(WaddlerError, match=r"after a switch to walk mode.*add --skates-only"):
            sim.flasher.plan(file, **options)
        sim.flasher.apply(sim.flasher.plan(file, skates_only=True, **options))

        override_replies(sim.flasher.robot, {"robot.mode": {"mode": "walk"}})
        gait = write_passive_policy(tmp_path / "gait.onnx", 0.02)
        with pytest.raises(WaddlerError, match="after a reboot this policy would run on skates"):
            sim.flasher.plan(gait, **options)
        params.write_text("")
        sim.flasher.apply(sim.flasher.plan(gait, **options))
        with pytest.raises(WaddlerError, match="a skating policy, in walk mode"):
            sim.flasher.plan_undo()


def test_the_gate_receives_the_robots_own_config_policies_and_classifier(tmp_path, monkeypatch):
    base, override, classifier = tmp_path / "etc.toml", tmp_path / "var.toml", tmp_path / "classifier.onnx"
    classifier.write_bytes(b"classifier")
    base.write_text(f'[policy]\naction_scale = 0.5\ngain = 190\n[pickup]\nmodel = "{classifier}"\n')
    override.write_text("[policy]\naction_scale = 0.7\n")
    kick = write_passive_policy(tmp_path / "kick.onnx", 0.03)
    received = {}

    def record_arguments(file, installed, pickup_model, **options):
        received.update(options, installed={slot: path.read_bytes() for slot, path in installed.items()})
        received["pickup_model"] = pickup_model.read_bytes()
        return gate.GateResult("it is safe", losses=["push recovery"])

    monkeypatch.setattr(gate, "run_gate", record_arguments)
    with connect_flasher(tmp_path, make_bank(kick_right=kick)) as sim:
        plan = sim.flasher.plan(
            "velstand", config_files=[str(base), str(override)], robot_config={"head_payload": 0.1}
        )
    assert received["installed"] == {
        "walk": find_policy("walk").read_bytes(),
        "kick_right": kick.read_bytes(),
    }
    assert (received["board"].tick.action_scale, received["board"].tick.gain) == (0.7, 190)
    assert [skill.name for skill in received["board"].skills] == ["kick_right"]
    assert (received["slot"], received["robot"], received["pickup_model"]) == (
        "walk",
        {"head_payload": 0.1},
        b"classifier",
    )
    assert plan.losses[0] == "push recovery" and plan.notes[-1] == "it is safe"


def test_a_skill_is_refused_in_the_walk_slot(tmp_path):
    with connect_flasher(tmp_path) as sim, pytest.raises(WaddlerError, match="not safe as the gait"):
        sim.flasher.plan("roulade", slot="walk", **NO_TRIALS)
    assert not (tmp_path / "flashed").exists()
