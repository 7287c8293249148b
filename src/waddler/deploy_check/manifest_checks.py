"""Checks of a manifest against its file's graph and against the board's settings."""

from collections.abc import Iterator

from waddler.board.manifest import ENCODINGS, KINDS, Manifest
from waddler.board.robotd import RobotdConfig
from waddler.deploy_check.contract import Model
from waddler.deploy_check.findings import Finding
from waddler.deploy_check.metadata_checks import get_declared_action_scale


def check_manifest(manifest: Manifest, model: Model, config: RobotdConfig) -> Iterator[Finding]:
    """`manifest` need not be verified: wrong types and a differing `sha256` are findings."""
    name = manifest.path.name
    remedy = f"Correct {manifest.path}, or put the file that it describes beside it."
    if not manifest.list_type_errors() and not manifest.matches(model.sha256):
        message = f"{name} is ignored: its sha256 is not that of {model.path.name}, {model.sha256}"
        yield Finding("manifest", message, remedy, "warn")
        return
    refusals = manifest.list_refusals()
    for refusal in refusals:
        yield Finding(
            "manifest", f"{name}: {refusal}; the board refuses the download", remedy, source="board"
        )
    if refusals:
        return
    for message in _list_graph_mismatches(manifest, model):
        yield Finding("manifest", f"{name}: {message}", remedy)
    for message in _list_warnings(manifest, model, config):
        yield Finding("manifest", f"{name}: {message}", remedy, "warn")
    period, board_period = manifest.get("command.period_s"), config.policy.ground_pick_period
    if period is not None and period != board_period:
        message = f"{name}: its period is {period:g} s, and the board's is {board_period:g} s"
        cause = (
            "The board takes the period from robotd.toml or its installed set, never from a loaded file's "
            f"manifest. Set ground_pick_period = {period:g} under [policy]."
        )
        yield Finding("settings", message, cause, "warn")


def _list_graph_mismatches(manifest: Manifest, model: Model) -> Iterator[str]:
    layout = model.layout
    for key, actual in (("obs_len", layout.num_observations), ("action_len", layout.num_actions)):
        if manifest.get(key) not in (None, actual):
            yield f"{key} is {manifest.get(key)}, but the graph's is {actual}"
    model_api = manifest.get("model_api")
    if model_api is not None and max(model_api, 1) < model.model_api:
        kind = "an LSTM" if layout.mouth_index is None else str(layout)
        yield f"model_api is {model_api}, but the graph is {kind}, which needs {model.model_api}"


def _list_warnings(manifest: Manifest, model: Model, config: RobotdConfig) -> Iterator[str]:
    get = manifest.get
    if (get("model_api") or 0) > model.model_api:
        yield f"model_api is {get('model_api')}, but {model.model_api} is enough, and older boards accept it"
    mouth_owner = "policy" if model.owns_mouth else "robot"
    if get("mouth") not in (None, mouth_owner):
        yield f"mouth is {get('mouth')!r}, but the board follows the file's metadata: {mouth_owner!r}"
    for key, known_values in (("kind", KINDS), ("command.encoding", ENCODINGS)):
        if get(key) not in (None, *known_values):
            yield f"{key} is {get(key)!r}, which is none of {', '.join(known_values)}"
    for key, actual in (("robot.control_hz", config.hz), ("mode", config.policy.mode)):
        if get(key) not in (None, actual):
            yield f"{key} is {get(key)!r}, and the board is set to {actual!r}"
    for key in ("duration_s", "action_scale", "command.period_s", "command.end_phase"):
        if get(key) is not None and get(key) <= 0:
            yield f"{key} is {get(key)!r}, expected a number above 0"
    duration, period, end_phase = get("duration_s"), get("command.period_s"), get("command.end_phase")
    if None not in (duration, period, end_phase) and abs(duration - period * end_phase) > 0.02:
        yield f"duration_s is {duration}, but period_s times end_phase is {period * end_phase:g}"
    scale, declared_scale = get("action_scale"), get_declared_action_scale(model.metadata)
    if scale is not None and declared_scale is not None and abs(scale - declared_scale) > 1e-3:
        yield f"action_scale is {scale}, and the file's metadata says {declared_scale:g}"
