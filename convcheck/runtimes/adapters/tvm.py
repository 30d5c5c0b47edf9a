"""Apache TVM: the Relax front end, compiled for this CPU with no tuning."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

TITLE = "TVM"
INSTALL = "pip install apache-tvm onnx"
PRECISION = "float32"


def _libraries() -> tuple[Any, Any]:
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
        results = main(*(tvm.runtime.tensor(x) for x in inputs.values()))
        return [y.numpy() for y in (results if len(outputs) > 1 else [results])]

    return run
