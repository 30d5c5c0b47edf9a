"""From a layer's windows to ONNX nodes. Confirmation, `fix`, `diff` and the Caffe reader use this.

A `Goal` says what to compute, `forms` yields every exact way to, and an `Editor` writes the one
that its caller chooses into a copy of the model.
"""

from convcheck.onnx_graph.rewrite.editor import Editor
from convcheck.onnx_graph.rewrite.form import Form, Goal, Padder
from convcheck.onnx_graph.rewrite.layer import write_layer
from convcheck.onnx_graph.rewrite.search import forms, simplest_form

__all__ = ["Editor", "Form", "Goal", "Padder", "forms", "simplest_form", "write_layer"]
