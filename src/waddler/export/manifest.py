"""The schema-2 manifest that is written beside an exported file."""

import hashlib
import json
from datetime import UTC, datetime
from typing import Any

from waddler import __version__
from waddler.configs import Config
from waddler.export.local_paths import redact_local_paths

POLICY_KEYS = ("description", "kind", "slot", "mode", "chain", "entry_pose", "duration_s", "unwind_s")
COMMAND_KEYS = ("encoding", "idle", "period_s", "end_phase")
"""Both are copied from `config.manifest`, except for empty values."""


def build_manifest(onnx_bytes: bytes, config: Config, steps: int, evaluation: dict[str, Any] | None) -> bytes:
    def get_values(keys: tuple[str, ...]) -> dict[str, Any]:
        return {key: value for key in keys if (value := getattr(config.manifest, key))}

    layout = config.network.layout
    robot = {"model": "microduck", "hw_rev": 1, "servos": "xl330", "control_hz": config.control_hz}
    if config.manifest.mode == "roller":
        robot["accessories"] = ["rollers"]
    fields = {
        "schema_version": 2,
        "model_api": layout.get_model_api(recurrent=config.network.memory != "none"),
        "obs_len": layout.num_observations,
        "action_len": layout.num_actions,
        "robot": robot,
        "name": config.task,
        **get_values(POLICY_KEYS),
        "action_scale": config.tick.action_scale,
        "command": get_values(COMMAND_KEYS),
        "sha256": hashlib.sha256(onnx_bytes).hexdigest(),
        "training": {
            "task_id": config.task,
            "checkpoint": f"{steps} steps",
            "exported": datetime.now(UTC).isoformat(timespec="seconds"),
            "seed": config.seed,
            "waddler_version": __version__,
        },
    }
    if evaluation:
        fields["eval"] = redact_local_paths(evaluation, config)
    return (json.dumps(fields, indent=2) + "\n").encode()
