"""Apache TVM: the Relax front end, compiled for this CPU with no tuning."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

import numpy as np

TITLE = "TVM"
INSTALL = "pip install apache-tvm onnx"
PRECISION = "float32"


def _libraries() -> tuple[Any, Any]:
    # Beside PyTorch, the import would compile an extension into the home folder.
    os.environ["TVM_FFI_DISABLE_TORCH_C_DLPACK"] = "1"
    import onnx
    import tvm
    import tvm.relax.frontend.onnx

    return tvm, onnx


def version() -> str:
    return str(_libraries()[0].__version__)


def load(
    path: str, inputs: dict[str, Any], outputs: list[str]
) -> Callable[[dict[str, Any]], list[Any]]:
    tvm, onnx = _libraries()
    module = tvm.relax.frontend.onnx.from_onnx(onnx.load(path))
    module = tvm.relax.transform.DecomposeOpsForInference()(module)
    main = tvm.relax.VirtualMachine(tvm.compile(module, target="llvm"), tvm.cpu())["main"]

    def run(inputs: dict[str, Any]) -> list[Any]:
        # Arguments and results are in the graph's order, unused ones included.
        results = main(*(tvm.runtime.tensor(x) for x in inputs.values()))
        results = results if len(outputs) > 1 else [results]
        # What a Shape node gives is a tuple, not a tensor.
        return [y.numpy() if hasattr(y, "numpy") else np.array(y) for y in results]

    return run
