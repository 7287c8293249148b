"""A policy as an ONNX graph that the board's oldest runtime loads."""

import io
import json
import warnings
from collections.abc import Iterable, Mapping

import onnx
import torch

from waddler import __version__
from waddler.board.settings import CONTROL_HZ
from waddler.configs import Config
from waddler.configs.document import to_toml
from waddler.export.local_paths import remove_local_paths
from waddler.networks.wrappers.action_state import describe_fields

IR_VERSION = 8
OPSET = 17
BOARD_SETTING_KEYS = (
    "action_scale",
    "legs_lowpass",
    "head_lowpass",
    "voltage_adapt",
    "nominal_voltage",
    "cmd_alpha",
    "head_alpha",
    "gain",
)
"""The keys of the `board_settings` metadata."""


def build_onnx_model(
    policy: torch.nn.Module,
    config: Config,
    steps: int,
    state_size: int = 0,
    input_hashes: Mapping[str, str] | None = None,
) -> bytes:
    """One self-contained file, with a dynamic batch axis, for a module that maps observations to actions.

    With `state_size`, the module also takes and returns `h` and `c`, each (1, batch, state_size).
    """
    layout = config.network.layout
    state_names = ("h", "c") if state_size else ()
    inputs = ["obs", *(f"{name}_in" for name in state_names)]
    outputs = ["actions", *(f"{name}_out" for name in state_names)]
    content = io.BytesIO()
    # The tracing exporter takes milliseconds where its successor takes seconds, and a run exports often.
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            policy,
            (torch.zeros(2, layout.num_observations), *(torch.zeros(1, 2, state_size) for _ in state_names)),
            content,  # type: ignore[arg-type]
            input_names=inputs,
            output_names=outputs,
            dynamic_axes={
                name: {0 if name in ("obs", "actions") else 1: "batch"} for name in inputs + outputs
            },
            opset_version=OPSET,
            dynamo=False,
        )
    model = onnx.load_model_from_string(content.getvalue())
    model.ir_version = IR_VERSION
    _convert_constants_to_initializers(model.graph)
    model.graph.output[0].type.tensor_type.shape.dim[1].dim_value = layout.num_actions
    for output in model.graph.output[1:]:
        output.type.CopyFrom(model.graph.input[1].type)
    state_fields = [
        name for module in policy.modules() for name in getattr(module, "action_state_fields", ())
    ]
    onnx.helper.set_model_props(model, _build_metadata(config, steps, state_fields, input_hashes or {}))
    return model.SerializeToString()


def _build_metadata(
    config: Config, steps: int, action_state_fields: Iterable[str], input_hashes: Mapping[str, str]
) -> dict[str, str]:
    layout = config.network.layout
    metadata = {
        **layout.get_metadata(owns_mouth=True),
        "joint_names": ",".join(layout.joint_names),
        "default_joint_pos": ",".join(map(str, layout.home)),
        "action_scale": str(config.tick.action_scale),
        "board_settings": json.dumps({key: getattr(config.board, key) for key in BOARD_SETTING_KEYS}),
        "task": config.task,
        "seed": str(config.seed),
        "steps": str(steps),
        "waddler_version": __version__,
        "config": to_toml(remove_local_paths(config)),
    }
    if config.control_hz != CONTROL_HZ:
        metadata["control_hz"] = str(config.control_hz)
    if action_state := describe_fields(action_state_fields):
        metadata["requires_exact_last_action"] = "true"
        metadata["last_action_state"] = json.dumps(action_state)
    if input_hashes:
        metadata["input_sha256"] = json.dumps(input_hashes, sort_keys=True)
    return metadata


def _convert_constants_to_initializers(graph: onnx.GraphProto) -> None:
    """Afterwards every node is a computation."""
    for node in [node for node in graph.node if node.op_type == "Constant"]:
        graph.initializer.append(node.attribute[0].t)
        graph.initializer[-1].name = node.output[0]
        graph.node.remove(node)
