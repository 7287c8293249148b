"""What must be true of the robot before `flash` changes it."""

from enum import StrEnum

from waddler.errors import WaddlerError
from waddler.robot.client import Robot
from waddler.robot.flashing.history import Setting
from waddler.robot.flashing.loader import ENTRY_POSE_API
from waddler.robot.state import GAIT_LABELS, State, get_number

POLICY_CALLS_API = 18
MIN_FLASH_VOLTS = 6.8
MODE_DEPENDENT_SLOTS = ("walk", "stand", "ground_pick")
"""Slots whose default file depends on the mode. A flashed file overrides the defaults of both modes."""
_SURFACES = {"walk": "feet", "roller": "skates"}


class LoadMethod(StrEnum):
    """How the robot is kept from falling. Unless it is seated, robotd answers a change of the running
    network, or of any skill, with a 2 s ramp to HOME during which no policy balances it."""

    IDLE = "idle"
    """No policy is driving, or the robot is already down."""
    IN_PLACE = "in_place"
    """The change does not disturb the running network."""
    SEATED = "seated"
    """The robot sits for the load, and then stands up."""
    SUPPORTED = "supported"
    """The robot cannot sit, so its owner must hold it."""


def choose_load_method(robot: Robot, state: State, setting: Setting) -> LoadMethod:
    if state.down or not (state.driving or state.label == "homing"):
        return LoadMethod.IDLE
    is_gait = setting.skill is None and setting.name in GAIT_LABELS
    if state.label == "sit":
        return LoadMethod.SEATED if is_gait or setting.name == "sitstand" else LoadMethod.IN_PLACE
    if setting.skill is None and not is_gait:
        return LoadMethod.IN_PLACE
    can_sit = robot.get_mode() == "walk" and robot.get_slots().get("sitstand", {}).get("path")
    return LoadMethod.SEATED if can_sit else LoadMethod.SUPPORTED


def check_api(robot: Robot, setting: Setting, model_api: int) -> None:
    api = robot.get_api_version()
    if api < POLICY_CALLS_API:
        raise WaddlerError(f"robotd has API {api}, and loading needs {POLICY_CALLS_API}. Update the robot.")
    if api < ENTRY_POSE_API and (setting.skill or {}).get("entry_pose") == "seated":
        raise WaddlerError(
            f"robotd has API {api}, and a seated skill needs {ENTRY_POSE_API}. Update the robot."
        )
    supported = get_number(robot.call("robot.modelApi"), "model_api") or 1
    if supported < model_api:
        raise WaddlerError(
            f"this policy needs model API {model_api}, and the robot has {supported}. Update the robot."
        )


def check_mode(setting: Setting, policy_mode: str, mode: str, saved_mode: str, skates_only: bool) -> None:
    """Refuses a change that runs a policy in the wrong mode now, after a reboot or after a mode switch."""
    if policy_mode != mode:
        raise WaddlerError(f"the robot is in {mode} mode, and the policy is for {policy_mode} mode.")
    if setting.skill is not None or setting.name not in MODE_DEPENDENT_SLOTS:
        return
    if saved_mode != mode:
        raise WaddlerError(
            f"the robot is in {mode} mode, but starts in {saved_mode} mode, and the {setting.name} slot "
            f"applies in both: after a reboot this policy would run on {_SURFACES[saved_mode]}. Set "
            f'`mode = "{mode}"` under [policy] in /var/lib/robot/robotd.toml, or switch the robot back.'
        )
    if mode == "roller" and not skates_only:
        raise WaddlerError(
            f"the {setting.name} slot applies in both modes: after a switch to walk mode, even by a tag, "
            "this skating policy would run on feet, where it falls. If the robot will stay in roller mode "
            "until you run `waddler flash --undo`, add --skates-only."
        )


def check_at_rest(robot: Robot, allow_down: bool = False) -> State:
    """Refuses a robot that must not be disturbed. Returns its current state."""
    volts = get_number(robot.health(), "battery.volts")
    robot.discard_buffered_states()  # They accumulate during the trials and the confirmation prompt.
    state = robot.get_latest_state()
    if volts is not None and volts < MIN_FLASH_VOLTS:
        raise WaddlerError(
            f"the battery is at {volts:.1f} V, and may run out midway. Charge it to {MIN_FLASH_VOLTS} V."
        )
    if state.down and allow_down:
        return state
    if state.picked_up or state.down:
        raise WaddlerError("the robot is lying down or in the air. Stand or seat it on the floor.")
    if abs(state.applied).max() > 0.01 or state.label not in (*GAIT_LABELS, "sit", "held", "rest"):
        raise WaddlerError(f"the robot is moving ({state.label}). Release the controls, and try again.")
    return state
