"""Writes a copy of a policy with a diagnosis's remapping added to its graph. The weights are unchanged."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from waddler.deploy_check import Model
from waddler.errors import UsageError
from waddler.evaluate.diagnosis.search import Diagnosis
from waddler.evaluate.runner import load_policy_model
from waddler.files import write_atomically

STALE_METADATA_PREFIXES = ("observation_", "joint_", "default_joint_pos", "command_names", "action_scale")
"""Metadata that describes the original file's inputs and outputs."""


def write_corrected_policy(policy: str | Path | Model, diagnosis: Diagnosis, path: str | Path) -> Path:
    """Write `policy` with `diagnosis.remapping` applied to `path`, and return that path."""
    import onnx  # Deferred: every `eval` imports this module, and few write a file.

    model = load_policy_model(policy)
    path = Path(path)
    remapping = diagnosis.remapping
    if remapping is None:
        raise UsageError(f"no fixed remapping corrects the diagnosis {diagnosis.name!r}. {diagnosis.cure}")
    if path.exists() and path.samefile(model.path):
        raise UsageError(f"{path} is the policy that is being corrected. Choose another output path.")

    # The prefix keeps every original name distinct from the new ones, also in a file corrected before.
    prefix = "uncorrected/"
    proto = onnx.compose.add_prefix(onnx.load(model.path), prefix)
    graph = proto.graph
    layout = model.layout

    def build_nodes(source: str, target: str, *constants: np.ndarray) -> list[onnx.NodeProto]:
        """Nodes for `target = source[..., order] * scales + offsets`, which is exact for signs and orders."""
        nodes = []
        for operator, constant in zip(("Gather", "Mul", "Add"), constants, strict=True):
            is_gather = operator == "Gather"
            name = f"correction/{target}/{operator}"
            values = constant.astype(np.int64 if is_gather else np.float32)
            graph.initializer.append(onnx.numpy_helper.from_array(values, f"{name}/constant"))
            output = target if operator == "Add" else name
            nodes.append(onnx.helper.make_node(operator, [source, f"{name}/constant"], [output]))
            if is_gather:
                nodes[-1].attribute.append(onnx.helper.make_attribute("axis", 1))
            source = output
        return nodes

    input_nodes, output_nodes = [], []
    initializers = {initializer.name for initializer in graph.initializer}
    for tensor in graph.input:
        if tensor.name in initializers:
            continue
        inner_name = tensor.name
        tensor.name = inner_name.removeprefix(prefix)
        if tensor.name == "obs":
            constants = _widen_remapping(
                layout.legacy_columns,
                layout.num_observations,
                remapping.order,
                remapping.scales,
                remapping.offsets,
            )
            input_nodes += build_nodes(tensor.name, inner_name, *constants)
        else:
            input_nodes.append(onnx.helper.make_node("Identity", [tensor.name], [inner_name]))
    for tensor in graph.output:
        inner_name = tensor.name
        tensor.name = inner_name.removeprefix(prefix)
        if tensor.name == model.outputs[0]:
            constants = _widen_remapping(
                layout.joint_indices,
                layout.num_actions,
                remapping.action_order,
                remapping.action_scales,
                remapping.action_offsets,
            )
            output_nodes += build_nodes(inner_name, tensor.name, *constants)
        else:
            output_nodes.append(onnx.helper.make_node("Identity", [inner_name], [tensor.name]))
    nodes = [*input_nodes, *graph.node, *output_nodes]
    graph.ClearField("node")
    graph.node.extend(nodes)

    metadata = {k: v for k, v in model.metadata.items() if not k.startswith(STALE_METADATA_PREFIXES)}
    metadata |= {"corrected_from": model.sha256, "correction": diagnosis.message}
    onnx.helper.set_model_props(proto, metadata)
    write_atomically(path, proto.SerializeToString())
    return path


def _widen_remapping(
    columns: Sequence[int], width: int, order: np.ndarray, scales: np.ndarray, offsets: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Apply a remapping to `columns` of a tensor of `width` values. The mouth's columns pass through."""
    indices = np.array(columns)
    wide_order, wide_scales, wide_offsets = np.arange(width), np.ones(width), np.zeros(width)
    wide_order[indices] = indices[order]
    wide_scales[indices] = scales
    wide_offsets[indices] = offsets
    return wide_order, wide_scales, wide_offsets
