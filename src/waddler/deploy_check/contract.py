"""Opening an ONNX file as the board does: the same checks, in the same order, with the same messages."""

import hashlib
import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from waddler.board.joints import JOINTS
from waddler.board.layout import LAYOUTS, LEGACY_LAYOUT, PolicyLayout
from waddler.board.manifest import MAX_POLICY_MIB
from waddler.board.observation import COMMAND
from waddler.board.reading import read_bytes
from waddler.deploy_check.onnx_file import Header, describe_file, read_header, scan_graph
from waddler.deploy_check.runtime import create_session, import_onnxruntime
from waddler.errors import UsageError, WaddlerError

STATE_INPUTS, STATE_OUTPUTS = ("h_in", "c_in"), ("h_out", "c_out")
MAX_STATE_ELEMENTS = 1_048_576
OLDER_FORMAT = "Export with opset 17 and IR version 8; with the onnx package, set model.ir_version = 8."
ONE_FILE = "Save it as one file: onnx.save(onnx.load(path), path), or export with external_data=False."
_LSTM_REMEDY = "The board runs a feed-forward network or one LSTM, with states h and c, and no GRU."
_OBSERVATION_WIDTHS = tuple(layout.num_observations for layout in LAYOUTS)
_ACTION_WIDTHS = tuple(layout.num_actions for layout in LAYOUTS)


class PolicyRefused(WaddlerError):
    """The board would refuse this file: its own message, a plain explanation, and the likely cause."""

    def __init__(self, board: str, plain: str, cause: str) -> None:
        super().__init__(f"{board}\n  {plain}\n  {cause}")
        self.board, self.plain, self.cause = board, plain, cause


@dataclass(frozen=True)
class Model:
    """A file that has passed the board's checks, and its open session."""

    path: Path
    sha256: str
    size: int
    header: Header
    external_files: list[str]
    random_nodes: list[str]
    """The operator and name of each node that samples random numbers."""
    session: Any
    layout: PolicyLayout
    owns_mouth: bool
    """Whether the mouth's action reaches the servo. Otherwise the mouth follows `robot.mouth`."""
    outputs: tuple[str, ...]
    """The name of the actions, then those of the states."""
    state_shape: tuple[int, int, int] | None
    """Layers, 1 and hidden size for an LSTM."""
    dynamic_batch: bool

    @property
    def metadata(self) -> dict[str, str]:
        return _read_metadata(self.session)

    @property
    def model_api(self) -> int:
        return self.layout.get_model_api(recurrent=self.state_shape is not None)


def validate(path: str | Path) -> Model:
    """Open and check, with no inference.

    Raises `PolicyRefused` for a model that the board refuses, and `UsageError` for a file that is not one.
    """
    import_onnxruntime()
    path = Path(path)
    content = read_bytes(path, "an ONNX model", MAX_POLICY_MIB)
    header = read_header(content)
    if header is None:
        raise UsageError(f"{path} is {describe_file(content)}")
    try:
        external_files, random_nodes = scan_graph(content)
        # Loading from memory runs exactly the bytes that are hashed, whatever the path's encoding.
        session = _open_session(str(path) if external_files else content, path, header)
        inputs, outputs = session.get_inputs(), session.get_outputs()
        try:
            layout, action_name, batch_sizes = _check_rows(inputs, outputs)
            owns_mouth = _check_metadata(_read_metadata(session), layout)
            state_shape, state_batch_sizes = (
                _check_states(inputs, outputs) if len(inputs) > 1 else (None, set())
            )
        except PolicyRefused as error:
            raise PolicyRefused(f"{path}: {error.board}", error.plain, error.cause) from None
    except (ValueError, TypeError) as error:
        raise UsageError(f"{path} is a damaged ONNX model ({error}). Copy or export it again.") from error
    return Model(
        path=path,
        sha256=hashlib.sha256(content).hexdigest(),
        size=len(content),
        header=header,
        external_files=external_files,
        random_nodes=random_nodes,
        session=session,
        layout=layout,
        owns_mouth=owns_mouth,
        outputs=(action_name, *STATE_OUTPUTS) if state_shape else (action_name,),
        state_shape=state_shape,
        dynamic_batch=batch_sizes | state_batch_sizes == {-1},
    )


def _open_session(source: str | bytes, path: Path, header: Header) -> Any:
    try:
        return create_session(source)
    except Exception as error:  # The runtime's errors share no narrower base.
        if messages := header.list_version_errors():
            plain, cause = "; ".join(messages), OLDER_FORMAT
        elif isinstance(source, str):
            plain, cause = "the weights are in a second file, which cannot be loaded", ONE_FILE
        else:
            plain = "ONNX Runtime cannot build this graph"
            cause = (
                "The file is damaged, or uses an operator or type that the runtime lacks. Export it again."
            )
        raise PolicyRefused(f"loading {path}: {' '.join(str(error).split())}", plain, cause) from error


def _read_metadata(session: Any) -> dict[str, str]:
    try:
        return dict(session.get_modelmeta().custom_metadata_map)
    except UnicodeDecodeError:
        return {}


def _make_refusal(subject: str, actual: object, expected: str, plain: str, cause: str) -> PolicyRefused:
    return PolicyRefused(f"{subject} is {actual}, expected {expected}", plain, cause)


def _check_rows(inputs: list[Any], outputs: list[Any]) -> tuple[PolicyLayout, str, set[int]]:
    """The layout, the name of the actions, and the sizes of the two batch axes."""
    observation_batch, num_observations = _check_matrix(inputs, "obs", _OBSERVATION_WIDTHS)
    counts = len(inputs), len(outputs)
    if counts not in ((1, 1), (3, 3)):
        raise _make_refusal(
            "input/output contract",
            f"{counts} tensors",
            "obs -> actions, or obs/h_in/c_in -> actions/h_out/c_out",
            f"the graph takes {_format_names(inputs)} and gives {_format_names(outputs)}",
            f"Export the actor alone, with no value or log-probability output. {_LSTM_REMEDY}",
        )
    action_name = outputs[0].name if len(outputs) == 1 else "actions"
    action_batch, num_actions = _check_matrix(outputs, action_name, _ACTION_WIDTHS)
    layout = LAYOUTS[_OBSERVATION_WIDTHS.index(num_observations)]
    if num_actions != layout.num_actions:
        raise _make_refusal(
            "observation/action widths",
            f"obs[1,{num_observations}] -> actions[1,{num_actions}]",
            ", or ".join(map(str, LAYOUTS)),
            f"action width is {num_actions}, expected {layout.num_actions} for {num_observations} inputs",
            "The mouth must be in both the observations and the actions, or in neither.",
        )
    return layout, action_name, {observation_batch, action_batch}


def _check_metadata(metadata: dict[str, str], layout: PolicyLayout) -> bool:
    """Check the two keys that the daemon reads. Returns whether the network owns the mouth."""
    remedy = "Correct the file's metadata, or export it again."
    if (name := metadata.get("layout", "")) not in ("", layout.name):
        raise _make_refusal(
            "observation layout (ONNX metadata `layout`)",
            json.dumps(name),
            f"{layout.name} for {layout}",
            "the metadata names an observation layout that the daemon does not have for this shape",
            f"The file may be for a newer daemon. Otherwise: {remedy}",
        )
    owner = metadata.get("mouth", "")
    if owner not in ("", "robot", "policy"):
        expected, plain = '"policy", "robot" or none', "the metadata names an unknown owner of the mouth"
    elif owner == "policy" and layout.mouth_index is None:
        expected = f'"robot" or none for {layout}, which has no mouth output'
        plain = "the metadata gives the mouth to a network that has no action for it"
    else:
        return owner == "policy"
    raise _make_refusal("mouth owner (ONNX metadata `mouth`)", json.dumps(owner), expected, plain, remedy)


def _check_states(inputs: list[Any], outputs: list[Any]) -> tuple[tuple[int, int, int], set[int]]:
    """The shape of an LSTM state for one robot, and the sizes of the four batch axes."""
    declared = [_get_state_shape(inputs, name) for name in STATE_INPUTS]
    declared += [_get_state_shape(outputs, name) for name in STATE_OUTPUTS]
    shapes = [[layers, 1, hidden] for layers, _, hidden in declared]
    if any(shape != shapes[0] for shape in shapes):
        plain = "h_in, c_in, h_out and c_out differ in shape"
        raise _make_refusal(
            "LSTM state shapes", shapes, "matching h/c input and output shapes", plain, _LSTM_REMEDY
        )
    if (size := math.prod(shapes[0])) > MAX_STATE_ELEMENTS:
        raise _make_refusal(
            "LSTM state size",
            shapes[0],
            f"at most {MAX_STATE_ELEMENTS} elements per state",
            f"each state holds {size} values",
            "Train with fewer layers or a smaller hidden size.",
        )
    layers, _, hidden = shapes[0]
    return (layers, 1, hidden), {batch for _, batch, _ in declared}


def _format_names(tensors: list[Any]) -> str:
    return json.dumps([tensor.name for tensor in tensors], ensure_ascii=False)


def _get_shape(tensors: list[Any], name: str) -> list[int]:
    """The shape of the float32 tensor `name`, with -1 for a dynamic axis."""
    tensor = next((tensor for tensor in tensors if tensor.name == name), None)
    if tensor is None:
        cause = "The board finds tensors by name. Set input_names and output_names when exporting."
        raise _make_refusal("tensor names", _format_names(tensors), name, f"no tensor is named {name}", cause)
    if tensor.type != "tensor(float)":
        cause = "The network was exported in another precision. Call .float() on it and on its example input."
        raise _make_refusal(
            "tensor type", f"{name}: {tensor.type}", "float32", f"{name} is not float32", cause
        )
    return [size if isinstance(size, int) else -1 for size in tensor.shape]


def _check_matrix(tensors: list[Any], name: str, widths: tuple[int, ...]) -> list[int]:
    """The tensor's shape: its batch size and its width, which must be one of `widths`."""
    shape, expected = _get_shape(tensors, name), " or ".join(map(str, widths))
    kind = "observation" if widths == _OBSERVATION_WIDTHS else "action"
    if len(shape) != 2:
        plain = f"{kind} rank is {len(shape)}, expected 2"
        cause = f"Export with a batch axis and nothing more: an example of shape [1, {expected}]."
    elif shape[1] not in widths:
        plain = f"{kind} width is {'not fixed' if shape[1] < 0 else shape[1]}, expected {expected}"
        cause = _explain_width(shape[1], kind)
    elif shape[0] not in (1, -1):
        plain = f"{kind} batch size is {shape[0]}, expected 1 or dynamic"
        cause = "It was exported with a training batch as its example. Export with one row."
    else:
        return shape
    raise _make_refusal("tensor shape", f"{name}: {shape}", f"[1 or dynamic, {expected}]", plain, cause)


def _get_state_shape(tensors: list[Any], name: str) -> list[int]:
    shape = _get_shape(tensors, name)
    if len(shape) != 3 or shape[0] < 1 or shape[1] not in (1, -1) or shape[2] < 1:
        raise _make_refusal(
            "LSTM state shape",
            f"{name}: {shape}",
            "[positive layers, 1 or dynamic batch, positive hidden size]",
            f"{name} is not [layers, batch, hidden] with fixed layers and hidden size",
            "Export with a batch of one, and make no axis dynamic but the middle one.",
        )
    return shape


def _explain_width(width: int, kind: str) -> str:
    if width < 0:
        return "Only the batch axis may be dynamic, and the graph must compute the width that it declares."
    if kind == "action":
        hint = "It seems to output standard deviations too. " if width / 2 in _ACTION_WIDTHS else ""
        return (
            f"{hint}The board takes one action for each of {JOINTS} joints, and optionally one for the mouth."
        )
    remedy = f"Retrain it with the board's {LEGACY_LAYOUT.num_observations} observations."
    if width == COMMAND.start + 3:
        return f"It fits the prototype Microduck, whose command was 3 values, not 13. {remedy}"
    if any(width % accepted == 0 for accepted in _OBSERVATION_WIDTHS):
        return "It seems to take a stack of past observations. The board gives one: use an LSTM for memory."
    return f"It was trained for another robot or another observation layout. {remedy}"
