"""`manifest.json`, schema 2: the description of a policy, or of a set of policies."""

import hashlib
import reprlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from waddler.board.layout import LAYOUTS, LEGACY_LAYOUT
from waddler.board.reading import get_nested, is_number, is_twist, read_bytes, read_document
from waddler.board.settings import POLICY_SLOTS
from waddler.errors import UsageError
from waddler.policies import MANIFEST_FILE, POLICY_FILE

MODEL_API = 3
"""The newest that the board runs: 1 is feed-forward, 2 adds the LSTM, and 3 the 65-value layout."""
MAX_POLICY_MIB = 64
KINDS = ("episodic", "perpetual", "scripted")
ENCODINGS = ("constant", "phase", "posture_flag")

_FIELD_TYPES: tuple[tuple[str, Callable[[Any], bool], str], ...] = (
    ("a JSON object", lambda value: isinstance(value, dict), "robot command"),
    ("a list", lambda value: isinstance(value, list), "policies"),
    ("true or false, without quotes", lambda value: isinstance(value, bool), "chain"),
    (
        "an integer, 0 or more",
        lambda value: type(value) is int and value >= 0,
        "schema_version model_api obs_len action_len",
    ),
    (
        "a finite number, without quotes",
        is_number,
        "duration_s action_scale unwind_s ramp_s command.period_s command.end_phase",
    ),
    ("a list of three numbers", is_twist, "command.idle"),
    (
        "a string",
        lambda value: isinstance(value, str),
        "name description kind mode slot entry_pose mouth sha256 robot.model command.encoding",
    ),
)
"""A description of each type, its predicate, and the fields that have it."""


def parse_entry_pose(text: str | None) -> str:
    """`standing` or `seated`. The daemon reads `sitting` as seated, and any other text as standing."""
    return "seated" if (text or "").strip().lower() in ("seated", "sitting") else "standing"


@dataclass(frozen=True)
class Manifest:
    """Every field is optional, and fields that the board does not know are kept."""

    path: Path
    fields: dict[str, Any]

    def get(self, dotted_key: str) -> Any:
        """A field such as `robot.model`, or None if it is absent or null."""
        return get_nested(self.fields, dotted_key)

    @property
    def entry_pose(self) -> str:
        return parse_entry_pose(self.get("entry_pose"))

    @property
    def encoding(self) -> str:
        """How the twist is encoded. As in the daemon, a period implies `phase`."""
        has_period = self.get("command.period_s") is not None
        return self.get("command.encoding") or ("phase" if has_period else "constant")

    def get_slot(self) -> str | None:
        """The slot that the policy is for, or None if it is a skill under its own name."""
        for name in (self.get("slot"), self.get("name")):
            if name in POLICY_SLOTS:
                return str(name)
        if slot := {"phase": "ground_pick", "posture_flag": "sitstand"}.get(self.encoding):
            return slot
        is_gait = self.get("kind") in (None, "perpetual") and self.entry_pose == "standing"
        return "walk" if is_gait else None

    def list_entries(self) -> list["Manifest"]:
        """A set's entries, each without the fields of the whole set."""
        policies = self.get("policies")
        entries = policies if isinstance(policies, list) else []
        return [Manifest(self.path, entry) for entry in entries if isinstance(entry, dict)]

    def entry(self, file_name: str) -> "Manifest | None":
        """A set's fields for one of its files, merged over those of the whole set."""
        shared_fields = {key: value for key, value in self.fields.items() if key != "policies"}
        for entry in self.list_entries():
            if entry.get("file") == file_name:
                return Manifest(self.path, shared_fields | entry.fields)
        return None

    def matches(self, sha256: str) -> bool:
        """False if the manifest has a `sha256` field, and it is not this digest."""
        return self.get("sha256") is None or str(self.get("sha256")).lower() == sha256

    def list_type_errors(self) -> list[str]:
        """A message for each field, also in a set's entries, whose value has the wrong type."""
        return [
            f"{key} is {reprlib.repr(manifest.get(key))}, expected {expected}"
            for manifest in (self, *self.list_entries())
            for expected, has_type, keys in _FIELD_TYPES
            for key in keys.split()
            if manifest.get(key) is not None and not has_type(manifest.get(key))
        ]

    def list_refusals(self) -> list[str]:
        """Why the board would refuse the download. Only a field that is present and wrong counts."""
        if type_errors := self.list_type_errors():
            return type_errors
        accepted_values: dict[str, tuple[Any, ...]] = {
            "model_api": tuple(range(MODEL_API + 1)),
            "obs_len": tuple(layout.num_observations for layout in LAYOUTS),
            "action_len": tuple(layout.num_actions for layout in LAYOUTS),
            "robot.model": ("microduck",),
            "mouth": ("robot", "policy"),
        }
        messages = [
            f"{key} is {reprlib.repr(self.get(key))}, expected {' or '.join(map(repr, values))}"
            for key, values in accepted_values.items()
            if self.get(key) not in (None, *values)
        ]
        widths = self.get("obs_len"), self.get("action_len")
        layout_widths = [(layout.num_observations, layout.num_actions) for layout in LAYOUTS]
        if not messages and None not in widths and widths not in layout_widths:
            messages.append(f"obs_len and action_len are {widths}, expected one of {layout_widths}")
        if self.get("mouth") == "policy" and self.get("action_len") == LEGACY_LAYOUT.num_actions:
            messages.append("mouth is 'policy', but 14 actions do not include the mouth")
        for entry in self.get("policies") or ():
            name = get_nested(entry, "file")
            if not isinstance(name, str) or name[:1] in ("", ".") or "/" in name or "\\" in name:
                messages.append(
                    f"policies[].file is {reprlib.repr(name)}, expected a file name with no directory "
                    "and no leading dot"
                )
        return messages

    def require_valid_types(self) -> "Manifest":
        """This manifest, or `UsageError` if a field has the wrong type."""
        if type_errors := self.list_type_errors():
            raise UsageError(f"{self.path}: {'; '.join(type_errors[:5])}. Correct it there.")
        return self


def _read_unchecked(path: Path) -> Manifest:
    fields = read_document(path, "a JSON manifest", 1)
    if not isinstance(fields, dict):
        raise UsageError(f"{path} is not a manifest: it must hold one JSON object, in braces.")
    return Manifest(path, fields)


def read_manifest(path: str | Path) -> Manifest:
    """Read a manifest and check the types of its fields. Raises `UsageError`."""
    return _read_unchecked(Path(path)).require_valid_types()


def find_unverified_manifest(policy: Path) -> Manifest | None:
    """The manifest beside an ONNX file that names it or implies it. Types and `sha256` are not checked."""
    path = policy.with_name(MANIFEST_FILE)
    if not path.exists():
        return None
    manifest = _read_unchecked(path)
    if isinstance(manifest.get("policies"), list):
        return manifest.entry(policy.name)
    is_only_model = all(other == policy for other in policy.parent.glob("*.onnx"))
    return manifest if is_only_model or policy.name == POLICY_FILE else None


def find_manifest(policy: Path) -> Manifest | None:
    """The manifest that describes an ONNX file. One whose `sha256` differs describes another file."""
    manifest = find_unverified_manifest(policy)
    if manifest is None or manifest.require_valid_types().get("sha256") is None:
        return manifest
    sha256 = hashlib.sha256(read_bytes(policy, "an ONNX model", MAX_POLICY_MIB)).hexdigest()
    return manifest if manifest.matches(sha256) else None
