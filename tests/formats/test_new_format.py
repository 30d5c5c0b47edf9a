"""A new format takes one module and one line of a table."""

import sys
from types import SimpleNamespace

import numpy as np
from models import model, node, normal

import convcheck
from convcheck import formats
from convcheck.formats.model import Model
from convcheck.layers import Input
from convcheck.running.recording import Origin, Recording


class Matrix(Model):
    """A file that holds one matrix, which its input is multiplied by."""

    precision = "single"

    def __init__(self, path, options):
        self.matrix = np.loadtxt(path, "f")
        self.inputs = (Input("x", (1, len(self.matrix)), "float32"),)

    def record(self, trace, feeds, wanted):
        recording = Recording(feeds=feeds, output_tensors={"y": "y"})
        recording.add("x", feeds["x"], Origin("x", "Input"))
        recording.add("y", feeds["x"] @ self.matrix, Origin("product", "MatMul", reads=("x",)))
        yield recording


def test_a_new_format_can_be_compared(tmp_path, monkeypatch):
    line = formats.Format("matrix", "matrix", ("*.matrix",), lists_layers=False)
    monkeypatch.setattr(formats, "FORMATS", (line, *formats.FORMATS))
    monkeypatch.setitem(sys.modules, "convcheck.formats.matrix", SimpleNamespace(read=Matrix))
    source = model([node("MatMul", "x,m", "y")], [1, 8], {"m": normal(8, 8)})
    for matrix, equal in ((normal(8, 8), True), (normal(8, 8).T, False)):
        np.savetxt(tmp_path / "m.matrix", matrix)
        assert convcheck.diff(source, tmp_path / "m.matrix").equal is equal
