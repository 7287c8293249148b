"""The policies in one robot's slots, reloaded when training or an export replaces one of their files."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from waddler.board.manifest import Manifest, find_manifest
from waddler.board.robotd import RobotdConfig
from waddler.deploy_check import Model, PolicyBank
from waddler.errors import WaddlerError, escape_control_characters
from waddler.evaluate import Deployment
from waddler.evaluate.resolution import RobotChoice
from waddler.policies import MANIFEST_FILE, POLICY_FILE, find_policy
from waddler.robot.sets import bank_for


@dataclass(frozen=True)
class Verdict:
    safe: bool | None
    """None while unknown."""
    text: str


PENDING = Verdict(None, "safety trials pending")


@dataclass
class LoadedPolicy:
    """The file in one slot."""

    slot: str
    name: str
    """As the user gave it, or the name of a shipped policy."""
    short_name: str
    """For a button: the name in its manifest, else its file's or run's name."""
    model: Model
    training: str
    """How long it was trained, if its manifest says."""
    verdict: Verdict

    @property
    def summary(self) -> str:
        return ", ".join(filter(None, (self.training, self.verdict.text)))


class PolicySet:
    """`policy` goes where `flash` would put it, `others` in their slots, and shipped policies in the rest.

    An entry of `others` for the same slot replaces `policy`.
    """

    def __init__(
        self,
        policy: str | Path,
        others: Mapping[str, str | Path],
        config: RobotdConfig | None = None,
        robot: RobotChoice = None,
        mode: str | None = None,
        slot: str | None = None,
    ) -> None:
        self._policy = policy
        self._others = others
        self._options: dict[str, Any] = {"board": config, "robot": robot, "mode": mode, "slot": slot}
        self._files = [find_policy(name) for name in (policy, *others.values())]
        self._file_states = self._read_file_states()
        self.error_message = ""
        """Why the files on disk are not the ones that run."""
        self.policies: dict[str, LoadedPolicy] = {}
        self.deployment: Deployment
        self.bank: PolicyBank
        self._load()

    @property
    def primary(self) -> LoadedPolicy:
        """The file in the slot of `policy`."""
        return self.policies[self.deployment.slot]

    def reload_if_changed(self) -> bool:
        """Return whether `bank` now holds a different file. A bad file only sets `error_message`."""
        states = self._read_file_states()
        if states == self._file_states:
            return False
        self._file_states = states
        try:
            changed = self._load()
        except WaddlerError as error:
            self.error_message = f"Kept the last policy: {_sanitize(error)}"
            return False
        self.error_message = ""
        return changed

    def _read_file_states(self) -> list[tuple[int, int, int] | None]:
        def read_state(path: Path) -> tuple[int, int, int] | None:
            try:
                status = path.stat()
            except OSError:
                return None
            return status.st_mtime_ns, status.st_size, status.st_ino

        return [read_state(path) for file in self._files for path in (file, file.with_name(MANIFEST_FILE))]

    def _load(self) -> bool:
        """Change nothing unless every file loads."""
        deployment = Deployment.resolve(self._policy, **self._options)
        slot = deployment.slot
        if slot in self._others:
            # The replacement stays on skates even if it has no manifest that says so.
            mode = "roller" if deployment.bench.board.policy.on_skates else self._options["mode"]
            options: dict[str, Any] = {**self._options, "slot": slot, "mode": mode}
            deployment = Deployment.resolve(self._others[slot], **options)
        chosen = {slot: self._policy, **self._others}
        bank = bank_for(deployment.bench.board, chosen)
        policies = {
            name: self._describe(name, network.model, chosen.get(name), deployment)
            for name, network in bank.networks.items()
        }
        changed = _get_hashes(policies) != _get_hashes(self.policies) or bank.config != self.bank.config
        if changed:
            self.bank = bank
        else:
            for name, policy in policies.items():
                if policy.verdict is PENDING:
                    policies[name] = replace(policy, verdict=self.policies[name].verdict)
        self.deployment = deployment
        self.policies = policies
        return changed

    def _describe(
        self, slot: str, model: Model, given_name: str | Path | None, deployment: Deployment
    ) -> LoadedPolicy:
        manifest = find_manifest(model.path)
        # A run writes its policy first, so for a moment the manifest is that of the previous policy.
        if manifest is None or manifest.get("sha256") not in (None, model.sha256):
            manifest = Manifest(model.path, {})
        file_name = model.path.parent.name if model.path.name == POLICY_FILE else model.path.stem
        verdict = _read_recorded_verdict(manifest)
        trained_robot = deployment.config.robot if deployment.config else None
        is_as_recorded = (
            manifest.get("sha256") == model.sha256
            and (manifest.get_slot() or manifest.get("name")) == slot
            and self._options["board"] is None
            and (not self._options["robot"] or deployment.bench.robot == trained_robot)
            and slot == deployment.slot
        )
        if given_name is not None and verdict.safe is not False and not (verdict.safe and is_as_recorded):
            verdict = PENDING
        checkpoint = manifest.get("training.checkpoint")
        return LoadedPolicy(
            slot=slot,
            name=_sanitize(given_name or file_name),
            short_name=_sanitize(manifest.get("name") or file_name),
            model=model,
            training=f"trained for {_sanitize(checkpoint)}" if checkpoint else "",
            verdict=verdict,
        )


def _read_recorded_verdict(manifest: Manifest) -> Verdict:
    if manifest.get("eval.safe") is False:
        return Verdict(False, "NOT SAFE in its recorded evaluation")
    if manifest.get("eval.safe") is True:
        spec = "meets its spec" if manifest.get("eval.meets_spec") else "does not meet its spec"
        return Verdict(True, f"safe, {spec}")
    return Verdict(None, "")


def _get_hashes(policies: Mapping[str, LoadedPolicy]) -> dict[str, str]:
    return {slot: policy.model.sha256 for slot, policy in policies.items()}


def _sanitize(value: object) -> str:
    """One line of valid UTF-8: a file's name need not be valid Unicode."""
    text = escape_control_characters(" ".join(str(value).split()))
    return text.encode(errors="replace").decode()[:500]
