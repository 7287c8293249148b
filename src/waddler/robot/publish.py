"""Writing and uploading a Hub bundle of one policy, or of a set of policies."""

import hashlib
import json
import re
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from waddler.board.manifest import MAX_POLICY_MIB
from waddler.board.reading import read_bytes
from waddler.board.settings import CONTROL_HZ, POLICY_SLOTS
from waddler.configs import RobotConfig
from waddler.errors import UsageError, WaddlerError
from waddler.policies import MANIFEST_FILE, POLICY_FILE, find_policy
from waddler.robot.connect import require_simulation
from waddler.robot.flashing.planner import derive_policy_name
from waddler.robot.gate import check_policy, run_gate
from waddler.robot.publish_card import PREVIEW_FILE, CardEntry, write_card
from waddler.robot.sets import get_shipped_set

README_FILE = "README.md"
PLACEHOLDER_REPO = "USER/microduck-NAME"
_STOCK_ROBOT: dict[str, Any] = {
    "model": "microduck",
    "hw_rev": 1,
    "servos": "xl330",
    "control_hz": CONTROL_HZ,
}
_REGENERATED_FIELDS = ("schema_version", "policies", "file", "eval")

Json = dict[str, Any]


def bundle(
    policies: Sequence[str | Path],
    out: Path,
    *,
    repo: str = PLACEHOLDER_REPO,
    video: bool = True,
    robot: RobotConfig | Mapping[str, Any] | None = None,
    log: Callable[[str], None] = lambda message: None,
) -> Json:
    """Write the directory `out` atomically, and return its manifest. Several `policies` make a set.

    Without `policies` it is the shipped set for both modes, under the daemon's file names. Each file is
    evaluated on `robot`, by default the one that it was trained for. An unsafe one raises `WaddlerError`.
    """
    validate_repo(repo)
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise UsageError(f"{out} already exists, and a bundle never overwrites files. Choose another --out.")
    shipped_set = {} if policies else get_shipped_set()
    paths = [find_policy(policy) for policy in policies] or list(shipped_set.values())
    with require_simulation("publishing"):
        entries = _resolve_entries(paths, list(shipped_set), robot)
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".waddler-", dir=out.parent) as temporary_directory:
            directory = Path(temporary_directory, "bundle")
            directory.mkdir()
            entries = [_evaluate_entry(entry, entries, robot, log) for entry in entries]
            manifest = _write_policies(directory, entries)
            has_preview = video and _write_preview(directory, entries, log)
            write_card(directory / README_FILE, entries, repo, has_preview)
            directory.replace(out)
    except OSError as error:
        raise UsageError(f"cannot write {out}: {error.strerror}. Choose another --out.") from error
    return manifest


def _resolve_entries(
    paths: list[Path], file_names: list[str], robot: RobotConfig | Mapping[str, Any] | None
) -> list[CardEntry]:
    from waddler.evaluate import Deployment

    reports = [check_policy(path, None) for path in paths]
    deployments = [Deployment.resolve(path, robot=robot) for path in paths]
    names = [derive_policy_name(each.model.path, each.manifest) for each in deployments]
    if len({name.lower() for name in names}) < len(names):
        raise UsageError(f"the policies of a set need different names, and these are {', '.join(names)}.")
    file_names = file_names or ([POLICY_FILE] if len(names) == 1 else [f"{name}.onnx" for name in names])
    return [CardEntry(*values) for values in zip(names, file_names, deployments, reports, strict=True)]


def _evaluate_entry(
    entry: CardEntry,
    entries: list[CardEntry],
    robot: RobotConfig | Mapping[str, Any] | None,
    log: Callable[[str], None],
) -> CardEntry:
    """Run the gate on the policy as the card installs it: in a set, beside that set's gait."""
    log(f"evaluating {entry.name}")
    path = entry.deployment.model.path
    gait = next((other for other in entries if (other.slot, other.mode) == ("walk", entry.mode)), None)
    installed = {"walk": gait.deployment.model.path} if gait and entry.slot != "walk" else {}
    options: Json = {"robot": robot, "installed": installed, "check_report": entry.check_report}
    result = run_gate(path, **options)
    if len(entries) > 1 and entry.skill and entry.skill.action_scale is not None:
        # `policy add` reads only the top level of a set's manifest, so the skill gets the default scale.
        run_gate(path, skill=replace(entry.skill, action_scale=None), safety_only=True, **options)
    assert result.deployment and result.evaluation
    return replace(entry, deployment=result.deployment, evaluation=result.evaluation)


def _write_policies(directory: Path, entries: list[CardEntry]) -> Json:
    """Write the ONNX files and the manifest, without local paths."""
    from waddler.robot.publish_paths import redact_document, redact_model

    documents = []
    for entry in entries:
        model = entry.deployment.model
        content = read_bytes(model.path, "an ONNX model", MAX_POLICY_MIB)
        if hashlib.sha256(content).hexdigest() != model.sha256:
            raise WaddlerError(f"{model.path} changed during its trials. Publish it when its run has ended.")
        content = redact_model(content, entry.deployment.config)
        (directory / entry.file_name).write_bytes(content)
        document = _build_policy_fields(entry, hashlib.sha256(content).hexdigest())
        documents.append(redact_document(document, entry.deployment.config))
    if len(entries) == 1:
        manifest = {"schema_version": 2} | documents[0]
    else:
        policies = [{"file": e.file_name} | fields for e, fields in zip(entries, documents, strict=True)]
        manifest = {"schema_version": 2} | _build_set_fields(documents) | {"policies": policies}
    (directory / MANIFEST_FILE).write_text(json.dumps(manifest, indent=2) + "\n", "utf-8")
    return manifest


def _build_policy_fields(entry: CardEntry, sha256: str) -> Json:
    model, manifest = entry.deployment.model, entry.deployment.manifest
    assert entry.evaluation
    robot: Json = _STOCK_ROBOT | (manifest.get("robot") or {})
    accessories = robot["accessories"] if isinstance(robot.get("accessories"), list) else []
    if entry.mode == "roller" and "rollers" not in accessories:  # the Arena selects its rig by this field
        robot["accessories"] = [*accessories, "rollers"]
    declared = {key: value for key, value in manifest.fields.items() if key not in _REGENERATED_FIELDS}
    return {
        "kind": "perpetual",
        **_drop_empty_values(declared),
        **({"slot": entry.slot} if entry.slot in POLICY_SLOTS else {}),
        **({"mouth": "policy"} if model.owns_mouth else {}),
        "name": entry.name,
        "model_api": model.model_api,
        "obs_len": model.layout.num_observations,
        "action_len": model.layout.num_actions,
        "robot": robot,
        "sha256": sha256,
        "eval": entry.evaluation.as_json() | {"sha256": sha256},
    }


def _drop_empty_values(fields: Json) -> Json:
    """A manifest that is derived from a training config holds "" or 0 for each field that is not set."""
    unset = ("slot", "entry_pose", "duration_s")
    fields = {key: value for key, value in fields.items() if value or key not in unset}
    if command := fields.get("command"):
        fields["command"] = {key: value for key, value in command.items() if value or key != "period_s"}
    return fields


def _build_set_fields(documents: list[Json]) -> Json:
    """The top level of a set, which the robot and the Arena apply to every file: only what all share."""

    def get_shared_fields(tables: list[Json]) -> Json:
        return {key: value for key, value in tables[0].items() if all(t.get(key) == value for t in tables)}

    shared = get_shared_fields(documents)
    robot = get_shared_fields([document["robot"] for document in documents])
    if len({json.dumps(document["robot"].get("accessories") or []) for document in documents}) > 1:
        robot.pop("model", None)  # with a model and no accessories, the Arena would put every file on feet
    return {
        "model_api": max(document["model_api"] for document in documents),
        **{key: shared[key] for key in ("obs_len", "action_len") if key in shared},
        "robot": robot,
    }


def _write_preview(directory: Path, entries: list[CardEntry], log: Callable[[str], None]) -> bool:
    """Render the first gait. Returns whether there is one."""
    from waddler.evaluate.video import write_video

    entry = next((entry for entry in entries if entry.slot == "walk" and entry.deployment.task), None)
    if entry:
        log(f"rendering {entry.name}")
        (directory / PREVIEW_FILE).parent.mkdir()
        deployment = entry.deployment
        write_video(deployment.model, directory / PREVIEW_FILE, deployment.bench, deployment.task)
    return entry is not None


def validate_repo(repo: str) -> None:
    if not re.fullmatch(r"\w[\w-]{0,95}/microduck-[\w-]{0,85}\w", repo, re.ASCII):
        raise UsageError(
            f"the repository is {repo!r}, expected {PLACEHOLDER_REPO} in letters, digits, - and _. "
            "The robot searches for that prefix, and refuses a name with a dot."
        )


def upload(directory: Path, repo: str, public: bool = False) -> str:
    """Send a bundle to the Hub with the token of `hf auth login`, and return the repository's URL.

    The commit removes the repository's other ONNX files, with which `robotctl policy load REPO` would fail.
    """
    validate_repo(repo)
    try:
        from huggingface_hub import HfApi
    except ImportError as error:
        raise UsageError("uploading needs the Hub's client: pip install '.[hub]'") from error
    try:
        hub = HfApi()
        url = hub.create_repo(repo, private=not public, exist_ok=True)
        hub.upload_folder(
            repo_id=repo,
            folder_path=directory,
            commit_message="Publish with Waddler",
            delete_patterns=["*.onnx", PREVIEW_FILE],
        )
    except Exception as error:  # The client's errors share no narrower base class.
        cause = (str(error).strip().splitlines() or [type(error).__name__])[0]
        raise WaddlerError(
            f"could not upload to {repo}: {cause}. Check `hf auth login`, then send the bundle with "
            f"`hf upload {repo} {directory} --delete '*.onnx'{'' if public else ' --private'}`."
        ) from error
    return str(url)
