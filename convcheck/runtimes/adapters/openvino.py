"""OpenVINO, on the CPU."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

TITLE = "OpenVINO"
INSTALL = "pip install openvino"
PRECISION = "float32"
DYNAMIC = True


def _library() -> Any:
    os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"  # or the import itself is reported
    import openvino

    return openvino


def version() -> str:
    return str(_library().get_version()).partition("-")[0]


def load(
    path: str, inputs: dict[str, Any], outputs: list[str]
) -> Callable[[dict[str, Any]], list[Any]]:
    core = _library().Core()
    # A CPU that has bfloat16 or float16 would use it.
    model = core.compile_model(core.read_model(path), "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    request, ports = model.create_infer_request(), [model.output(name) for name in outputs]
    fed = _input_names(model.inputs, list(inputs))

    def run(inputs: dict[str, Any]) -> list[Any]:
        results = request.infer([inputs[name] for name in fed])
        return [results[port] for port in ports]

    return run


def _input_names(ports: list[Any], names: list[str]) -> list[str]:
    """It keeps their order, but may rename one that a Dropout reads, or drop an unused one."""
    if len(ports) == len(names):
        return names
    kept = [name for port in ports for name in names if name in port.get_names()]
    if len(kept) != len(ports):
        raise RuntimeError("it dropped some inputs and renamed others")
    return kept
