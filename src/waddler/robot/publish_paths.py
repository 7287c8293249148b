"""Removing local paths from the files that are published, whichever program wrote them."""

import re
from collections.abc import Iterator
from typing import Any

import onnx

from waddler.configs import Config
from waddler.configs.document import to_toml
from waddler.export.local_paths import redact_local_paths, remove_local_paths

_ROOT = r"(?:file://|~|\.\.?|[A-Za-z]:)?[/\\]+"
_WHOLE_PATH = re.compile(rf"{_ROOT}[^\n]*[/\\](?=[^\n/\\]+[/\\]?$)")
"""The directories of a string that is one path, which may contain spaces."""
_EMBEDDED_PATH = re.compile(rf"(?<![^\s\"'`=(\[,]){_ROOT}(?:[^\s/\\\"',]+[/\\]+)+(?=[^\s/\\])")
"""The directories of a path within other text. URLs and units such as rad/s do not match."""


def redact_text(text: str) -> str:
    """`text` with each absolute path, and each that starts with ~ or a dot, reduced to its last component."""
    if match := _WHOLE_PATH.match(text):
        return text[match.end() :]
    return _EMBEDDED_PATH.sub("", text)


def redact_document(document: Any, config: Config | None) -> Any:
    """A JSON document without local paths. `config` also identifies the relative paths of a Waddler run."""
    if config:
        return redact_document(redact_local_paths(document, config), None)
    if isinstance(document, dict):
        return {redact_text(key): redact_document(value, None) for key, value in document.items()}
    if isinstance(document, list):
        return [redact_document(item, None) for item in document]
    return redact_text(document) if isinstance(document, str) else document


def redact_model(content: bytes, config: Config | None) -> bytes:
    """An ONNX file without local paths in its annotations. One that has none is returned unchanged."""
    model = onnx.load_model_from_string(content)
    original = model.SerializeToString()
    for message in _iterate_messages(model):
        if getattr(message, "doc_string", ""):  # torch's exporters write stack traces here and below
            message.doc_string = redact_text(message.doc_string)
        for item in getattr(message, "metadata_props", ()):
            if not (config and message is model and item.key == "config"):
                item.value = redact_text(item.value)
            elif remove_local_paths(config) != config:
                item.value = to_toml(remove_local_paths(config))
    redacted = model.SerializeToString()
    return content if redacted == original else redacted


def _iterate_messages(message: Any) -> Iterator[Any]:
    yield message
    for field, value in message.ListFields():
        if field.message_type is not None:
            for child in [value] if hasattr(value, "ListFields") else value:
                yield from _iterate_messages(child)
