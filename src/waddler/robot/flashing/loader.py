"""Asking robotd to load a `Setting`, and confirming that it did.

robotd saves a change and then queues it. It drops a queued change that arrives during another one.
"""

import contextlib
import time

from waddler.board.robotd import Skill
from waddler.errors import WaddlerError
from waddler.robot.client import Refused, Robot
from waddler.robot.flashing.history import Setting
from waddler.robot.flashing.monitor import RobotMonitor
from waddler.robot.links.json_lines import Json, sanitize_text
from waddler.robot.skills import decode_skill, encode_skill

CONFIRM_TIMEOUT_S = 20.0
RETRY_AFTER_S = 5.0
STABLE_SECONDS = 0.5
"""How long robotd must report a change before it counts as loaded."""
ENTRY_POSE_API = 69
UNCLEARABLE_FIELDS = ("action_scale", "gain_ratio")
"""`robot.setSkill` inherits these from the skill that it replaces, and has no value that unsets them."""


def get_current_setting(robot: Robot, target: Setting) -> tuple[Setting, str | None]:
    """The setting that would restore the slot or skill of `target`, and the file that it now runs."""
    if target.skill is None:
        entry = robot.get_slots().get(target.name, {})
        path = (entry.get("path") or "none") if entry.get("overridden") else None
        return Setting(target.name, path), entry.get("path")
    entry = robot.get_skills().get(target.name, {})
    running_path = None if entry.get("error") else entry.get("path")
    if not entry.get("overridden"):
        return Setting(target.name, None, {}), running_path
    return make_skill_setting(decode_skill(entry, Skill(target.name, 0.0))), running_path


def make_skill_setting(skill: Skill) -> Setting:
    params = {key: value for key, value in encode_skill(skill).items() if key not in ("name", "path")}
    return Setting(skill.name, skill.path, params)


class PolicyLoader:
    def __init__(self, robot: Robot, monitor: RobotMonitor) -> None:
        self._robot = robot
        self._monitor = monitor

    def load(self, setting: Setting) -> None:
        """Returns once `setting` is loaded and any ramp to HOME has ended. Raises otherwise."""
        deadline = time.monotonic() + CONFIRM_TIMEOUT_S
        while self._poll_homing() and time.monotonic() < deadline:
            pass
        if setting.skill is None:
            self._send_and_confirm(setting)
            return
        existing = self._robot.get_skills().get(setting.name, {})
        inherits = any(key in existing and key not in setting.skill for key in UNCLEARABLE_FIELDS)
        if inherits and existing.get("overridden") and setting.path is not None:
            self._send_and_confirm(Setting(setting.name, None, {}))
        self._send_and_confirm(setting)
        # Only saved values can be read back, so replacing a skill looks the same whether or not robotd
        # dropped the reload. While a reload cannot disturb the robot, a second one settles that.
        if existing and self._monitor.state.label in ("sit", "held"):
            self._send_and_confirm(setting)

    def _send_and_confirm(self, setting: Setting) -> None:
        known_errors = self._get_errors(setting)
        self._send_request(setting)
        start_time = time.monotonic()
        loaded_since: float | None = None
        retried = False
        while (now := time.monotonic()) - start_time < CONFIRM_TIMEOUT_S:
            homing = self._poll_homing()
            errors = self._get_errors(setting)
            if errors - known_errors:
                raise WaddlerError(
                    f"the robot could not load it: {sanitize_text(min(errors - known_errors))}"
                )
            known_errors &= errors
            loaded = self._is_loaded(setting) and not any(setting.path and setting.path in e for e in errors)
            loaded_since = (loaded_since or now) if loaded and not homing else None
            if loaded_since is not None and now - loaded_since >= STABLE_SECONDS:
                return
            if not (loaded or homing or retried) and now - start_time > RETRY_AFTER_S:
                retried = True
                self._send_request(setting)
        raise WaddlerError(f"the robot did not confirm the change in {CONFIRM_TIMEOUT_S:g} s")

    def _send_request(self, setting: Setting) -> None:
        if setting.skill is None:
            self._robot.load_policy(setting.name, setting.path)
        elif setting.path is not None:
            self._robot.call("robot.setSkill", self._build_skill_params(setting))
        else:
            # A skill that is saved but failed to load may be unlisted, and must still be removed.
            listed = self._robot.get_skills().get(setting.name, {}).get("overridden")
            with contextlib.suppress(Refused):  # Older daemons refuse to remove a skill that is not saved.
                self._robot.call("robot.removeSkill", {"name": setting.name})
            if not listed and not self._is_loaded(setting):
                self._robot.call("robot.reloadPolicies")

    def _build_skill_params(self, setting: Setting) -> Json:
        """Every field is explicit, since robotd inherits an omitted one from the skill that it replaces."""
        skill = decode_skill(setting.skill or {}, Skill(setting.name, 0.0, setting.path))
        return encode_skill(skill, omit_default_pose=self._robot.get_api_version() < ENTRY_POSE_API)

    def _is_loaded(self, setting: Setting) -> bool:
        current, _ = get_current_setting(self._robot, setting)
        if setting.skill is None:
            return current.path == setting.path
        saved = self._robot.get_skills().get(setting.name)
        running = setting.name in (self._robot.policies().get("skills") or ())
        if setting.path is None:  # A built-in skill of that name may reappear.
            return current.path is None and (saved is not None or not running)
        expected = decode_skill(setting.skill, Skill(setting.name, 0.0, setting.path))
        return running and current == make_skill_setting(expected)

    def _get_errors(self, setting: Setting) -> set[str]:
        entries = self._robot.get_slots() if setting.skill is None else self._robot.get_skills()
        errors = self._robot.policies().get("change_error"), entries.get(setting.name, {}).get("error")
        return {str(error) for error in errors if error}

    def _poll_homing(self) -> bool:
        time.sleep(0.05)
        return self._monitor.poll()[-1].label == "homing"
