"""Flash keeps a simulated robot from falling, with no support, and reports any fall."""

import pytest
from robot_fixtures import NO_TRIALS, connect_flasher, make_bank, write_passive_policy

from waddler.errors import WaddlerError
from waddler.robot.duck import SimDuck
from waddler.robot.flashing.preconditions import LoadMethod


def record_labels(sim):
    """Returns the list of labels without consecutive repeats, with "fallen" for a tilt past 45°."""
    labels = []

    def append_label(frame):
        label = frame["policy"] if sim.body.upright else "fallen"
        if labels[-1:] != [label]:
            labels.append(label)

    sim.daemon.listeners.append(append_label)
    return labels


def test_flash_and_undo_sit_the_robot_down_and_stand_it_up(tmp_path):
    with connect_flasher(tmp_path, make_bank(sitstand="sitstand"), SimDuck(powered=True)) as sim:
        labels = record_labels(sim)
        plan = sim.flasher.plan("velstand", **NO_TRIALS)
        assert plan.method == LoadMethod.SEATED
        assert sim.flasher.apply(plan) == "loaded, and the robot stayed steady for 2 s"
        assert sim.get_loaded_path().name.startswith("velstand-")
        assert sim.flasher.apply(sim.flasher.plan_undo()).endswith("the robot is standing")
        assert labels == ["walk", "sit", "rise", "walk", "sit", "rise", "walk"]


def test_a_skill_is_loaded_seated_and_an_idle_slot_in_place(tmp_path):
    with connect_flasher(tmp_path, make_bank(sitstand="sitstand"), SimDuck(powered=True)) as sim:
        labels = record_labels(sim)
        assert "kick_left itself has not run yet" in sim.flasher.apply(
            sim.flasher.plan("kick_left", **NO_TRIALS)
        )
        assert labels == ["walk"]
        sim.flasher.apply(sim.flasher.plan("kick_left", skill="tap", **NO_TRIALS))
        assert labels == ["walk", "sit", "rise", "walk"] and "tap" in sim.daemon.slots.loaded_paths


def test_a_rollback_sits_the_robot_down_first(tmp_path):
    with connect_flasher(tmp_path, make_bank(sitstand="sitstand"), SimDuck(powered=True)) as sim:
        labels = record_labels(sim)
        original = sim.get_loaded_path()

        def fail_first_watch(step):
            if step.startswith("watching") and sim.get_loaded_path() != original:
                raise RuntimeError("injected")

        sim.flasher._say = fail_first_watch
        with pytest.raises(
            WaddlerError, match=r"injected.*The previous policy is back. The robot is standing"
        ):
            sim.flasher.apply(sim.flasher.plan("velstand", **NO_TRIALS))
        assert labels == ["walk", "sit", "rise", "walk", "sit", "rise", "walk"]
        assert sim.get_loaded_path() == original


def test_a_gait_that_falls_is_rolled_back(tmp_path):
    with connect_flasher(tmp_path, make_bank(sitstand="sitstand"), SimDuck(powered=True)) as sim:
        original = sim.get_loaded_path()
        with pytest.raises(
            WaddlerError, match=r"^the robot fell under the loaded policy. The previous policy is back"
        ):
            sim.flasher.apply(sim.flasher.plan(write_passive_policy(tmp_path / "bad.onnx", 0.6), **NO_TRIALS))
        assert sim.get_loaded_path() == original


@pytest.mark.parametrize("supported", [True, False])
def test_a_robot_that_cannot_sit_needs_support_and_a_fall_during_homing_is_reported(tmp_path, supported):
    with connect_flasher(tmp_path, make_bank(), SimDuck(powered=True)) as sim:
        plan = sim.flasher.plan("velstand", **NO_TRIALS)
        assert plan.method == LoadMethod.SUPPORTED
        if supported:
            sim.daemon.listeners.append(sim.body.spot)
            assert "stayed steady" in sim.flasher.apply(plan)
        else:
            with pytest.raises(WaddlerError, match=r"^the robot fell while robotd ramped it to HOME"):
                sim.flasher.apply(plan)
