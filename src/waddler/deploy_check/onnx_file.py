"""What a file is, and the properties of an ONNX file that ONNX Runtime does not report.

Those are its IR version, its opsets, its external weights and its random nodes. They are read from the
protobuf by the field numbers of onnx.proto, so that the board does not need the `onnx` package.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

from waddler.deploy_check.runtime import MAX_IR_VERSION, MAX_OPSETS, MIN_RUNTIME_VERSION

_IR_VERSION, _GRAPH, _OPSET_IMPORT = 1, 7, 8
_EXTERNAL_DATA, _DATA_LOCATION = 13, 14
_NODE_INPUT, _NODE_OUTPUT, _NODE_NAME, _OP_TYPE = 1, 2, 3, 4
_GRAPH_VALUES = (11, 12, 13)
"""A graph's inputs, outputs and intermediate value declarations."""
_VALUE_TO_DIMENSIONS = (2, 1, 2, 1)
"""ValueInfoProto.type, .tensor_type, .shape, .dim."""
_DIMENSION_OF_ONE, _UNNAMED_DYNAMIC_DIMENSION = b"\x08\x01", b"\x12\x00"
_RANDOM_OPS = (
    "Bernoulli",
    "Multinomial",
    "RandomNormal",
    "RandomNormalLike",
    "RandomUniform",
    "RandomUniformLike",
)
_MAX_MODEL_FIELDS = 100_000
_CHILD_MESSAGES = {
    "model": {_GRAPH: "graph", 25: "function"},
    "function": {7: "node"},
    "graph": {1: "node", 5: "tensor", 15: "sparse"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph", 10: "tensor", 11: "graph", 22: "sparse", 23: "sparse"},
    "sparse": {1: "tensor", 2: "tensor"},
}
_EXPORT_REMEDY = "Export it to ONNX first: `waddler export RUN` for a Waddler run, else torch.onnx.export."


@dataclass(frozen=True)
class Header:
    ir_version: int
    opsets: dict[str, int]

    def list_version_errors(self) -> list[str]:
        """What the board's oldest supported runtime would refuse."""
        versions = [("IR version", self.ir_version, MAX_IR_VERSION)]
        versions += [(f"{name} opset", self.opsets.get(name, 0), limit) for name, limit in MAX_OPSETS.items()]
        return [
            f"{name} is {version}, and ONNX Runtime {MIN_RUNTIME_VERSION} loads at most {limit}"
            for name, version, limit in versions
            if version > limit
        ]


def read_header(content: bytes) -> Header | None:
    """None unless `content` is a whole protobuf with the outline of a model."""
    ir_version, has_graph, opsets = 0, False, {}
    try:
        for number, value in islice(_iterate_fields(memoryview(content)), _MAX_MODEL_FIELDS):
            if isinstance(value, int):
                ir_version = value if number == _IR_VERSION else ir_version
            elif number == _OPSET_IMPORT:
                entry = dict(_iterate_fields(value))
                opsets[_decode_text(entry.get(1, b"")) or "ai.onnx"] = int(entry.get(2, 0))
            else:
                has_graph |= number == _GRAPH
    except (ValueError, TypeError):
        return None
    return Header(ir_version, opsets) if has_graph and opsets else None


def scan_graph(content: bytes) -> tuple[list[str], list[str]]:
    """The other files that hold a model's weights, and its random nodes. Subgraphs are included."""
    external_files: set[str] = set()
    random_nodes = []
    pending = [("model", memoryview(content))]
    while pending:
        kind, message = pending.pop()
        fields = list(_iterate_fields(message))
        nested = [(number, value) for number, value in fields if not isinstance(value, int)]
        if kind == "node" and (description := _describe_random_node(nested)):
            random_nodes.append(description)
        if kind != "tensor":
            children = _CHILD_MESSAGES[kind]
            pending += [(children[number], value) for number, value in nested if number in children]
        elif (_DATA_LOCATION, 1) in fields:
            entries = [dict(_iterate_fields(value)) for number, value in nested if number == _EXTERNAL_DATA]
            external_files |= {
                _decode_text(entry.get(2, b"")) for entry in entries if entry.get(1) == b"location"
            }
    return sorted(external_files), sorted(random_nodes)


def _describe_random_node(fields: list[tuple[int, Any]]) -> str | None:
    """A node's operator and name, if it can sample. Dropout can when it has a training_mode input."""
    values = dict(fields)
    op_type = _decode_text(values.get(_OP_TYPE, b""))
    input_count = sum(number == _NODE_INPUT for number, _ in fields)
    if op_type not in _RANDOM_OPS and not (op_type == "Dropout" and input_count == 3):
        return None
    return f"{op_type} {_decode_text(values.get(_NODE_NAME) or values.get(_NODE_OUTPUT, b''))!r}"


def make_batch_dynamic(content: bytes) -> bytes:
    """A copy of a model in which every declared leading dimension of 1 is dynamic.

    Both encodings take two bytes, so no enclosing length changes. The graph may still assume one row.
    """

    def get_fields(message: memoryview, *numbers: int) -> list[memoryview]:
        return [value for number, value in _iterate_fields(message) if number in numbers]

    patched = bytearray(content)
    for graph in get_fields(memoryview(patched), _GRAPH):
        for value_info in get_fields(graph, *_GRAPH_VALUES):
            messages = [value_info]
            for number in _VALUE_TO_DIMENSIONS:
                messages = get_fields(messages[0], number) if messages else []
            if messages and messages[0] == _DIMENSION_OF_ONE:
                messages[0][:] = _UNNAMED_DYNAMIC_DIMENSION
    return bytes(patched)


def describe_file(content: bytes) -> str:
    """What a file that is not an ONNX model is, and what to do about it. Follows "<path> is "."""
    start = content[:4096].removeprefix(b"\xef\xbb\xbf")
    if not content:
        return "an empty file, not an ONNX model. Export or copy it again."
    if start.startswith(b"version https://git-lfs"):
        return "a Git LFS pointer, not the ONNX model itself. Run `git lfs pull`, or download the raw file."
    if start.startswith(b"PK") and b".pkl" in start + content[-65536:]:
        return f"a torch checkpoint, not an ONNX model. {_EXPORT_REMEDY}"
    if start[:1] == b"\x80" and start[1:2] in (b"\x02", b"\x03", b"\x04", b"\x05"):
        return f"a Python pickle, such as an old torch checkpoint, not an ONNX model. {_EXPORT_REMEDY}"
    if start.startswith((b"PK\x03\x04", b"\x1f\x8b")):
        return "a zip or gzip archive, not an ONNX model. Unpack it and give the .onnx file."
    if start[8:10] == b'{"' and b'"dtype"' in start:
        return f"a safetensors file: weights with no graph, not an ONNX model. {_EXPORT_REMEDY}"
    if start.lstrip().lower().startswith((b"<!doctype html", b"<html")):
        return "a web page, not an ONNX model. Download the raw file, not the page that shows it."
    if start[0:1] == b"\x08" and start[1:2] < b"\x20":
        return f"a truncated or damaged ONNX model ({len(content)} bytes). Copy or export it again."
    kind = "a text file" if all(byte >= 0x20 or byte in b"\t\r\n" for byte in start) else "binary data"
    return f"{kind}, not an ONNX model. Give the .onnx file that training exported."


def _decode_text(value: Any) -> str:
    return str(value, "utf-8", "replace")


def _iterate_fields(message: memoryview) -> Iterator[tuple[int, Any]]:
    """The number and value of each field: an int for a varint, otherwise its bytes."""
    offset = 0
    while offset < len(message):
        tag, offset = _read_varint(message, offset)
        number, wire_type = divmod(tag, 8)
        if number == 0 or wire_type not in (0, 1, 2, 5):
            raise ValueError("not a protobuf")
        if wire_type == 0:
            value, offset = _read_varint(message, offset)
            yield number, value
            continue
        size, offset = (
            _read_varint(message, offset) if wire_type == 2 else (8 if wire_type == 1 else 4, offset)
        )
        if offset + size > len(message):
            raise ValueError("truncated field")
        yield number, message[offset : offset + size]
        offset += size


def _read_varint(message: memoryview, offset: int) -> tuple[int, int]:
    value = 0
    for count, byte in enumerate(message[offset : offset + 10]):
        value |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return value, offset + count + 1
    raise ValueError("truncated field")
