"""Putting a policy on the robot, such that it has a working one at every moment.

The order of the steps guarantees that. The file is checked, then copied atomically under a new name. The
undo history is written next. Only then is robotd told to load it, and no earlier file is ever deleted.
"""

import contextlib
import hashlib
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from waddler.board.manifest import Manifest, find_manifest
from waddler.board.modes import switch_mode
from waddler.board.reading import read_bytes
from waddler.board.robotd import RobotdConfig, Skill
from waddler.configs import RobotConfig
from waddler.errors import UsageError, WaddlerError
from waddler.policies import find_policy
from waddler.robot import gate
from waddler.robot.connect import Connection
from waddler.robot.flashing import planner, preconditions
from waddler.robot.flashing.history import HistoryEntry, HistoryFile, Setting
from waddler.robot.flashing.installed import InstalledFiles, download_installed_files
from waddler.robot.flashing.loader import get_current_setting, make_skill_setting
from waddler.robot.flashing.planner import Candidate, Plan
from waddler.robot.flashing.preconditions import MODE_DEPENDENT_SLOTS, LoadMethod
from waddler.robot.flashing.storage import PolicyStorage
from waddler.robot.flashing.transaction import LoadTransaction
from waddler.robot.links.json_lines import sanitize_text
from waddler.robot.settings import CONFIG_FILES, read_settings
from waddler.robot.signals import capture_stop_signals

WATCH_SECONDS = 10.0


class Flasher:
    """`plan` and `plan_undo` change nothing. `folder` is the directory on the robot for flashed files."""

    def __init__(
        self,
        connection: Connection,
        folder: str | None = None,
        say: Callable[[str], None] = lambda step: None,
        watch_seconds: float = WATCH_SECONDS,
    ) -> None:
        self.robot, self.shell = self._connection = connection
        self.watch_seconds = watch_seconds
        self.storage = PolicyStorage(self.shell, folder)
        self._say = say
        self._histories = [HistoryFile(self.shell, path) for path in self.storage.history_directories]
        self.robot.subscribe()

    def plan(
        self,
        policy: str | Path,
        *,
        slot: str | None = None,
        skill: str | None = None,
        hold: float | None = None,
        task: str | None = None,
        trials: bool = True,
        config: RobotdConfig | None = None,
        config_files: Sequence[str] = CONFIG_FILES,
        robot_config: RobotConfig | Mapping[str, Any] | None = None,
        skates_only: bool = False,
    ) -> Plan:
        """Raises if the file is unsafe, or the robot is not ready for it.

        `config` replaces the robot's robotd.toml in the trials, and `robot_config` describes its hardware.
        """
        file = find_policy(policy)
        mode = self.robot.get_mode()
        config, saved_mode, notes = self._resolve_config(config, config_files, mode)
        self._histories[0].read_entries()
        self.storage.check_usable(allow_volatile=self.robot.is_simulated())

        self._log("checking the file")
        report = gate.check_policy(file, config)
        assert report.model is not None
        manifest = find_manifest(file) or Manifest(file, {})
        name = planner.derive_policy_name(file, manifest)
        # robotd ignores a load of the path that it already runs, so new content needs a new name.
        path = f"{self.storage.directory}/{name}-{report.model['sha256'][:16]}.onnx"
        destination = planner.resolve_destination(manifest, name, slot, skill, hold)
        if isinstance(destination, Skill):
            destination = planner.apply_inherited_fields(self.robot, replace(destination, path=path))
        new = (
            make_skill_setting(destination) if isinstance(destination, Skill) else Setting(destination, path)
        )
        preconditions.check_api(self.robot, new, report.model["model_api"])
        preconditions.check_mode(
            new, planner.read_policy_mode(file, manifest) or mode, mode, saved_mode, skates_only
        )
        preconditions.check_at_rest(self.robot)

        with tempfile.TemporaryDirectory(prefix="waddler-") as directory:
            installed = InstalledFiles(config)
            if trials:
                installed = download_installed_files(self._connection, config, Path(directory))
            result = gate.run_gate(
                file,
                slot=None if isinstance(destination, Skill) else destination,
                skill=destination if isinstance(destination, Skill) else None,
                board=installed.config,
                installed=installed.policies,
                robot=robot_config,
                pickup_model=installed.pickup_model,
                task=task,
                trials=trials,
                check_report=report,
                log=self._log,
            )
        old, running_path = get_current_setting(self.robot, new)
        notes += [*installed.notes, *result.notes, *(f"caution: {text}" for text in result.cautions)]
        notes.append(result.verdict)
        losses = [
            *result.losses,
            *planner.list_unmeasured_losses(new, running_path, mode, bool(result.comparison)),
            *planner.list_command_range_losses(new, old, config),
        ]
        method = preconditions.choose_load_method(self.robot, preconditions.check_at_rest(self.robot), new)
        candidate = Candidate(file, report.model["sha256"], result)
        return Plan(new, old, running_path, method, candidate, notes=notes, losses=losses)

    def plan_undo(self) -> Plan:
        """Restore what the latest flash that is still in effect replaced."""
        entries = [(history, entry) for history in self._histories for entry in history.read_entries()[::-1]]
        for index, (history, entry) in enumerate(entries):
            current, running_path = get_current_setting(self.robot, entry.new)
            # Replacing a skill can take two calls, and the first removes the old one.
            half_replaced = index == 0 and entry.new.skill is not None and current.path is None
            if current.path == entry.new.path or (half_replaced and entry.old.path is not None):
                self._check_restored_mode(entry.old, [earlier for _, earlier in entries[index + 1 :]])
                state = preconditions.check_at_rest(self.robot, allow_down=True)
                method = preconditions.choose_load_method(self.robot, state, entry.old)
                notes = self._list_api_notices()
                return Plan(entry.old, current, running_path, method, undone=(history, entry), notes=notes)
        paths = " or ".join(history.path for history in self._histories)
        raise UsageError(f"nothing to undo: the robot runs no policy that is listed in {paths}.")

    def apply(self, plan: Plan) -> str:
        """Returns a description of what was confirmed. On failure, restores the old policy and raises."""
        history = plan.undone[0] if plan.undone else self._histories[0]
        entries = history.read_entries()

        def write_history(updated: list[HistoryEntry]) -> None:
            with contextlib.suppress(WaddlerError):  # An entry that is not in effect is never acted on.
                history.write_entries(updated)

        if plan.candidate:
            self._copy_policy(plan, plan.candidate, entries)
        try:  # The confirmation prompt may have taken a long time.
            state = preconditions.check_at_rest(self.robot, allow_down=plan.candidate is None)
            method = preconditions.choose_load_method(self.robot, state, plan.new)
            if method != plan.method and method in (LoadMethod.SEATED, LoadMethod.SUPPORTED):
                raise WaddlerError(
                    "the robot's state has changed, and loading would now move it. Run this again."
                )
        except WaddlerError:
            write_history(entries)
            raise
        with capture_stop_signals() as signals:
            transaction = LoadTransaction(self.robot, state, signals, self._log, self.watch_seconds)
            if plan.undone is None:
                return transaction.flash(plan, method, on_rollback=lambda: write_history(entries))
            index = max(i for i, entry in enumerate(entries) if entry == plan.undone[1])
            remaining = entries[:index] + entries[index + 1 :]
            return transaction.undo(plan, method, on_loaded=lambda: write_history(remaining))

    def _resolve_config(
        self, config: RobotdConfig | None, config_files: Sequence[str], mode: str
    ) -> tuple[RobotdConfig, str, list[str]]:
        """The settings for the trials, the mode after a reboot, and notes for the plan."""
        settings = read_settings(self.shell, config_files, mode)
        notes = self._list_api_notices()
        saved_mode = settings.saved_mode if settings.files or config is None else config.policy.mode
        if config is None:
            source = " and ".join(settings.files) or "robotd's defaults, since no robotd.toml can be read"
            notes.append(f"judged under {source}")
        if self.robot.is_simulated():
            saved_mode = mode
        return switch_mode(config, mode) if config else settings.config, saved_mode, notes

    def _list_api_notices(self) -> list[str]:
        notice = self.robot.get_api_notice()
        return [notice] if notice else []

    def _check_restored_mode(self, restored: Setting, earlier_entries: list[HistoryEntry]) -> None:
        """An undo must not bring back a skating policy on feet."""
        if restored.skill is not None or restored.name not in MODE_DEPENDENT_SLOTS:
            return
        is_skating = any(entry.new == restored and entry.mode == "roller" for entry in earlier_entries)
        if is_skating and self.robot.get_mode() != "roller":
            raise WaddlerError(
                f"this would restore {sanitize_text(restored.path)}, a skating policy, in walk mode. "
                f"To return to the robot's default, run `sudo robotctl policy reset {restored.name}` on it."
            )

    def _copy_policy(self, plan: Plan, candidate: Candidate, entries: list[HistoryEntry]) -> None:
        content = read_bytes(candidate.file, "a policy", 256)
        if hashlib.sha256(content).hexdigest() != candidate.sha256:
            raise WaddlerError(f"{candidate.file} has changed since it was checked. Run this again.")
        self._log("copying the file")
        try:
            self.shell.write_file(str(plan.new.path), content, candidate.sha256)
            self._histories[0].write_entries(
                [*entries, HistoryEntry(plan.new, plan.old, self.robot.get_mode())]
            )
        except WaddlerError as error:
            raise WaddlerError(
                f"{str(error).rstrip('.')}. Nothing was loaded. "
                f"Check that {self.storage.directory} is writable and not full, or give another --folder."
            ) from error

    def _log(self, step: str) -> None:
        with contextlib.suppress(OSError):  # A closed terminal must not prevent a rollback.
            self._say(step)
