"""The libraries that run models. Nothing outside this package imports one.

litert.py and tensorflow/ each run one format's own files, and that format calls them. A runtime for
ONNX models is a module with a `Session` class like onnxruntime.py's, and a line in ONNX_RUNTIMES.
"""

from __future__ import annotations

from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from typing import Any, Protocol

from onnx import ModelProto

ONNX_RUNTIMES = {"onnxruntime": "convcheck.runtimes.onnxruntime"}  # each one's module, by name
REFERENCE = "onnxruntime"  # what it computes is what an ONNX model means


class Session(Protocol):
    """An ONNX model that a runtime has loaded: named arrays in, named arrays out."""

    def run(self, feeds: Mapping[str, Any], seconds: float | None = None) -> dict[str, Any]:
        """Every output by name. Raises CannotRun, as it does once `seconds` have passed."""


def load(
    model: ModelProto | Path,
    runtime: str = REFERENCE,
    *,
    folder: Path | None = None,
    small: bool = False,
    long: bool = False,
) -> Session:
    """Load a model, to be run just as it is written. Raises CannotRun.

    `folder` holds a proto's external data. The rest are hints: a `small` model is not worth a
    thread pool, and a `long` one makes so many tensors that their memory must be reused.
    """
    module = import_module(ONNX_RUNTIMES[runtime])
    session: Session = module.Session(model, folder=folder, small=small, long=long)
    return session
