"""onnxruntime, with optimisation and telemetry off."""

from __future__ import annotations

import ctypes
import os
import re
import threading
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
from onnx import ModelProto, TensorProto, helper

from convcheck.errors import CannotRun, FailedMidway
from convcheck.isolation import machine, progress
from convcheck.runtimes import loops

_NOISE = re.compile(
    r"\[ONNXRuntimeError\] : \d+ : \w+ : |\S+\.(?:cc|h):\d+ (?:[\w:<>*&, ]+\(.*?\)(?: const)? )?"
)
_BFLOAT16 = "tensor(bfloat16)"  # which its own conversions to and from numpy do not know


@cache
def _library() -> ModuleType:
    """onnxruntime itself, imported on first use."""
    # Telemetry is read once, as the library loads. Static checks never get here.
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    onnxruntime.disable_telemetry_events()  # for a caller who had loaded it already
    library: ModuleType = onnxruntime
    return library


class Session:
    """A model loaded on the CPU, to be run just as it is written."""

    def __init__(
        self,
        model: ModelProto | Path,
        *,
        folder: Path | None = None,
        small: bool = False,
        long: bool = False,
        optimised: bool = False,
    ) -> None:
        """`folder` holds a proto's external data. Raises CannotRun.

        The rest are hints: a `small` model is not worth a thread pool, and a `long` one makes so
        many tensors that their memory must be reused. An `optimised` one is rewritten for speed,
        and may then compute something else.
        """
        library = _library()
        options = library.SessionOptions()
        options.graph_optimization_level = library.GraphOptimizationLevel.ORT_DISABLE_ALL
        # The graph's own order, with each Shape at once. The default order leaves every Shape to
        # the end, which keeps every tensor alive until then.
        options.execution_order = library.ExecutionOrder.PRIORITY_BASED
        options.log_severity_level = 4
        options.intra_op_num_threads = 1 if small else machine.threads()
        # Each session runs once or twice, so nothing that pays off over many runs is worth memory.
        # An arena lasts as long as any output of its session.
        options.enable_cpu_mem_arena, options.enable_mem_pattern = long, False
        if optimised:
            options.graph_optimization_level = library.GraphOptimizationLevel.ORT_ENABLE_ALL
            options.enable_mem_pattern = True
        options.add_session_config_entry("session.disable_prepacking", str(int(not optimised)))
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        if folder:
            key = "session.model_external_initializers_file_folder_path"
            options.add_session_config_entry(key, str(folder))
        try:
            content = str(model) if isinstance(model, Path) else model.SerializeToString()
            self._session = library.InferenceSession(
                content,
                options,
                ["CPUExecutionProvider"],
                enable_fallback=False,
                disabled_optimizers=["Pad_Fusion"],  # it loses a Pad's zeros before a MaxPool
            )
        except Exception as error:  # its exceptions share no base class
            raise CannotRun(_refusal(error)) from None
        self._outputs = [value.name for value in self._session.get_outputs()]
        ends = (*self._session.get_inputs(), *self._session.get_outputs())
        self._has_bfloat16 = any(value.type == _BFLOAT16 for value in ends)

    def run(self, feeds: Mapping[str, Any], seconds: float | None = None) -> dict[str, Any]:
        """Every output by name. Raises CannotRun, as it does once `seconds` have passed."""
        progress.alive(busy_for=seconds or 0)
        options = _library().RunOptions()
        options.log_severity_level = 4
        # Only when needed: a thread's finaliser would swallow a Ctrl-C that came during the run.
        timer = threading.Timer(seconds, setattr, (options, "terminate", True)) if seconds else None
        if timer:
            timer.daemon = True
            timer.start()
        try:
            if self._has_bfloat16:
                wrapped = {name: _to_runtime(x) for name, x in feeds.items()}
                results = self._session.run_with_ort_values(self._outputs, wrapped, options)
                values = list(map(_from_runtime, results))
            else:
                values = self._session.run(self._outputs, dict(feeds), options)
        except Exception as error:
            if seconds and options.terminate:
                raise loops.still_running(seconds) from None
            raise FailedMidway(_refusal(error)) from None
        finally:
            if timer:
                timer.cancel()
        return dict(zip(self._outputs, values, strict=True))


def _to_runtime(array: Any) -> Any:
    values = _library().OrtValue
    if array.dtype.name != "bfloat16":
        return values.ortvalue_from_numpy(array)
    return values.ortvalue_from_numpy_with_onnx_type(array.view(np.uint16), TensorProto.BFLOAT16)


def _from_runtime(value: Any) -> Any:
    if value.data_type() != _BFLOAT16:
        return value.numpy()
    content = ctypes.string_at(value.data_ptr(), value.tensor_size_in_bytes())
    dtype = helper.tensor_dtype_to_np_dtype(TensorProto.BFLOAT16)
    return np.frombuffer(content, dtype).reshape(value.shape())


def _refusal(error: Exception) -> str:
    """Its reason on one line, without the codes and the places in its own source."""
    reason = " ".join(_NOISE.sub("", str(error)).split())
    return f"onnxruntime refuses it: {reason[:240].rstrip('.') or type(error).__name__}"
