"""onnxruntime as it is deployed: with its default optimisation."""

from __future__ import annotations

import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

TITLE = "onnxruntime"
INSTALL = "pip install onnxruntime"
PRECISION = "float32"
DYNAMIC = True
CONVERTS = False
OPTION = "provider"

_CPU = "CPUExecutionProvider"
_FLOAT32 = {"CUDAExecutionProvider": {"use_tf32": "0"}}  # the options that ask a provider for it


def _library() -> Any:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    return onnxruntime


def _provider(name: str) -> str:
    """Its full name, which may be given in any case and without "ExecutionProvider"."""
    available: list[str] = _library().get_available_providers()
    for each in available:
        if each.lower() in (name.lower(), f"{name.lower()}executionprovider"):
            return each
    raise RuntimeError(f"this build has no provider '{name}', only {', '.join(available)}")


def version(provider: str = _CPU) -> str:
    _provider(provider)
    return str(_library().__version__)


def load(
    path: str, inputs: dict[str, Any], outputs: list[str], provider: str = _CPU
) -> Callable[[dict[str, Any]], list[Any]]:
    onnxruntime, provider = _library(), _provider(provider)
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.add_session_config_entry(
        "session.intra_op.allow_spinning", "0"
    )  # others need the cores
    options.enable_profiling = provider != _CPU
    providers = [(provider, _FLOAT32.get(provider, {}))]
    session = onnxruntime.InferenceSession(path, options, providers, enable_fallback=False)
    if provider != _CPU:
        session.run(outputs, inputs)
        _refuse_fallback(Path(session.end_profiling()), provider)
    return lambda inputs: session.run(outputs, inputs)


def _refuse_fallback(profile: Path, provider: str) -> None:
    """It hands the CPU whatever the provider cannot do. Only sizes are worked out there anyway."""
    kernels = (event.get("args") or {} for event in json.loads(profile.read_text("utf-8")))
    left = {
        kernel["op_name"]
        for kernel in kernels
        if kernel.get("provider") == _CPU
        and any(not {"int64", "int32", "bool"}.issuperset(y) for y in kernel["output_type_shape"])
    }
    if left:
        raise RuntimeError(f"{provider} leaves {', '.join(sorted(left))} to the CPU")
