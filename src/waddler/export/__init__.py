"""From a checkpoint to one ONNX file and its manifest."""

from waddler.export.bundles import export_bundle
from waddler.export.policy import export, export_checkpoint

__all__ = ["export", "export_bundle", "export_checkpoint"]
