"""The file in each slot, and robotd's rules for changing it while the control loop runs."""

import threading
from dataclasses import replace
from pathlib import Path

from waddler.board.robotd import NETWORKS, SIT_TOGGLE, Skill
from waddler.board.settings import POLICY_SLOTS
from waddler.deploy_check import Loop, PolicyBank, load, validate
from waddler.errors import WaddlerError
from waddler.robot.client import Refused
from waddler.robot.links.json_lines import Json
from waddler.robot.skills import decode_skill, encode_skill


class SlotManager:
    """A change is validated and saved at once, then loaded on another thread. It lasts until exit."""

    def __init__(self, loop: Loop) -> None:
        self.loop = loop
        self._config = loop.bank.config
        self._default_paths = self.loaded_paths
        self._slot_overrides: dict[str, str] = {}
        self._skill_overrides: dict[str, Skill] = {}
        self._skill_errors: dict[str, str] = {}
        self._change_error: str | None = None
        self._loader: threading.Thread | None = None

    @property
    def loaded_paths(self) -> dict[str, str]:
        return {slot: str(network.model.path) for slot, network in self.loop.bank.networks.items()}

    @property
    def saved_paths(self) -> dict[str, str]:
        """The files that a restart would load."""
        skill_paths = {name: str(skill.path) for name, skill in self._skill_overrides.items()}
        paths = self._default_paths | skill_paths | self._slot_overrides
        return {slot: path for slot, path in paths.items() if path != "none"}

    def get_loaded_skills(self) -> list[str]:
        return [slot for slot in self.loaded_paths if slot not in NETWORKS]

    def report_policies(self) -> Json:
        """The result of `robot.policies`, which describes what is loaded."""
        controller = self.loop.controller
        loaded = self.loaded_paths
        slots = []
        for slot in POLICY_SLOTS:
            path = loaded.get(slot)
            origin = "official" if path == self._default_paths.get(slot) else "local"
            overridden = slot in self._slot_overrides
            slots.append(
                {
                    "slot": slot,
                    "path": path,
                    "origin": path and origin,
                    "overridden": overridden,
                    "error": None,
                }
            )
        optional = {"skills": self.get_loaded_skills(), "change_error": self._change_error}
        return {
            "mode": self._config.policy.mode,
            "enabled": self._config.policy.enabled,
            "slots": slots,
            "homed": bool(controller.homed[0]),
            "sitting": bool(controller.scheduler.seated[0]),
        } | _omit_empty(optional)

    def report_skills(self) -> Json:
        """The result of `robot.skills`, which describes what is saved."""
        paths = self.saved_paths
        skills = [
            encode_skill(replace(skill, path=paths[name]), omit_default_pose=True)
            | _omit_empty(
                {"overridden": name in self._skill_overrides, "error": self._skill_errors.get(name)}
            )
            for name, skill in self._get_saved_skills().items()
            if name in paths
        ]
        loaded = self.loaded_paths
        built_in = [name for name, slot in (("ground_pick",) * 2, (SIT_TOGGLE, "sitstand")) if slot in loaded]
        return {"skills": skills} | _omit_empty({"built_in": built_in})

    def load_policy(self, slot: str | None, path: str | None) -> str | None:
        """Returns the reason if there is nothing to load."""
        if slot is None and path is None:
            self._slot_overrides.clear()
        elif slot is None or slot not in POLICY_SLOTS:
            raise Refused(f"unknown slot; the slots are {', '.join(POLICY_SLOTS)}")
        elif path is None:
            self._slot_overrides.pop(slot, None)
        elif (slot, path) == ("walk", "none"):
            raise Refused("the walk slot cannot be off")
        else:
            self._slot_overrides[slot] = _validate_path(path)
        if self.saved_paths == self.loaded_paths:
            return "that is already loaded"
        self._start_loading(reload=False)
        return None

    def set_skill(self, name: str, params: Json) -> None:
        """As in robotd, a field that `params` omits is inherited from the skill of the same name."""
        if not name.strip() or name in (*NETWORKS, SIT_TOGGLE):
            raise Refused(f"{name!r} cannot be the name of a skill")
        paths = self.saved_paths
        existing = self._get_saved_skills()[name] if name in paths else Skill(name, 0.0)
        skill = decode_skill(params, existing)
        if skill.duration <= 0 or min(skill.unwind_s, skill.action_scale or 0, skill.gain_ratio or 0) < 0:
            raise Refused("a skill needs a duration above 0, and no negative time, scale or gain")
        if skill.entry_pose not in ("standing", "seated"):
            raise Refused(f"entry_pose is {skill.entry_pose!r}, expected standing or seated")
        path = _validate_path(params.get("path") or paths.get(name, ""))
        self._skill_overrides[name] = replace(skill, path=path)
        self._start_loading(reload=True)

    def remove_skill(self, name: str) -> str | None:
        if self._skill_overrides.pop(name, None) is None:
            return f"no configured skill is called {name!r}"
        self._start_loading(reload=True)
        return None

    def reload_policies(self) -> None:
        self._start_loading(reload=True)

    def _get_saved_skills(self) -> dict[str, Skill]:
        return {skill.name: skill for skill in self._config.skills} | self._skill_overrides

    def _start_loading(self, reload: bool) -> None:
        """As in robotd, a change that arrives during another is saved but not loaded."""
        controller = self.loop.controller
        if (self._loader and self._loader.is_alive()) or (controller.torque_enabled & ~controller.homed)[0]:
            return
        config = replace(self._config, skills=tuple(self._get_saved_skills().values()))
        paths = self.saved_paths
        added_skills = [name for name in self._skill_overrides if name in paths]

        def load_bank() -> None:
            errors = {}
            for name in added_skills:  # A skill that fails to load is dropped, and the others still load.
                try:
                    load(paths[name])
                except WaddlerError as error:
                    errors[name] = _get_board_message(error)
                    del paths[name]
            self._skill_errors = errors
            try:
                self.loop.swap(PolicyBank(paths, config), reload)
            except WaddlerError as error:
                self._change_error = _get_board_message(error)

        self._change_error = None
        self._loader = threading.Thread(target=load_bank, daemon=True)
        self._loader.start()


def _omit_empty(fields: Json) -> Json:
    return {key: value for key, value in fields.items() if value}


def _get_board_message(error: WaddlerError) -> str:
    return getattr(error, "board", str(error))


def _validate_path(path: str) -> str:
    if path == "none":
        return path
    if not path.startswith("/") or "\0" in path:
        raise Refused("give an absolute path on the robot")
    try:
        validate(path)
    except WaddlerError as error:
        raise Refused(_get_board_message(error)) from error
    return str(Path(path))
