"""Windows to ONNX nodes. Confirmation, `fix`, `diff` and the Caffe reader all use this."""

from convcheck.rewrite.builder import Builder, CannotWrite, NeedsOpset
from convcheck.rewrite.editor import Editor
from convcheck.rewrite.layer import write_layer

__all__ = ["Builder", "CannotWrite", "Editor", "NeedsOpset", "write_layer"]
