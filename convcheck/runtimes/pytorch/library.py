"""Imports PyTorch, and moves arrays in and out of it."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from onnx import TensorProto, helper

from convcheck.errors import CannotRun, ConvcheckError, first_line, missing_library, one_line
from convcheck.onnx_graph.facts import Array

__all__ = ["TorchDispatchMode", "pytree", "torch"]

try:
    import torch
    from torch.utils import _pytree as pytree
    from torch.utils._python_dispatch import TorchDispatchMode
except (ImportError, OSError) as error:
    if getattr(error, "name", None) != "torch":
        raise ConvcheckError(f"PyTorch cannot be imported: {one_line(error)}") from None
    raise missing_library("PyTorch models", "torch") from None

_BFLOAT16 = helper.tensor_dtype_to_np_dtype(TensorProto.BFLOAT16)


def type_name(dtype: Any) -> str:
    """As numpy spells it."""
    return str(dtype).removeprefix("torch.")


def to_array(tensor: Any) -> Array | None:
    """In the same memory. None if numpy has no such array, as for a sparse tensor."""
    if tensor.dtype is torch.bfloat16:
        bits = to_array(tensor.view(torch.int16))
        return None if bits is None else bits.view(_BFLOAT16)
    try:
        return np.asarray(tensor.numpy(force=True))
    except (TypeError, RuntimeError):
        return None


def to_tensor(array: Array) -> Any:
    """A copy, since a model may write to its input."""
    if array.dtype == _BFLOAT16:
        return to_tensor(array.astype(np.float32)).bfloat16()
    return torch.from_numpy(np.array(array, order="C"))


@contextmanager
def running() -> Iterator[None]:
    """Runs are repeatable, and the caller's random numbers and settings are put back."""
    fused = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)  # it makes one operator of a whole block
    try:
        # In inference mode, operators such as `linear` reach the tape whole.
        with torch.random.fork_rng(devices=[]), torch.inference_mode():
            torch.default_generator.manual_seed(0)
            yield
    except (ConvcheckError, MemoryError):
        raise
    except Exception as error:  # a module's own code may raise anything
        raise CannotRun(f"PyTorch cannot run it: {first_line(error)}") from error
    finally:
        torch.backends.mha.set_fastpath_enabled(fused)
