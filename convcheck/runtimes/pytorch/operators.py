"""The only functions that a .pt2 file can have called: those that compute, and do nothing else."""

from __future__ import annotations

import math
import operator
import re
from collections.abc import Callable
from functools import partial
from typing import Any

from convcheck.errors import ConvcheckError
from convcheck.runtimes.pytorch.graph import CONTROL_FLOW
from convcheck.runtimes.pytorch.library import torch

_ARITHMETIC = "add sub mul truediv floordiv mod neg pos abs eq ne lt le gt ge and_ or_ rshift"
_ON_SIZES: dict[str, Callable[..., Any]] = {
    **{f"_operator.{name}": getattr(operator, name) for name in _ARITHMETIC.split()},
    **{f"math.{name}": getattr(math, name) for name in ("trunc", "floor", "ceil")},
    "_operator.pow": lambda x, power: x ** min(power, 1024),  # a larger one would never end
    "builtins.round": round,
    "torch.sym_not": operator.not_,
    "torch.sym_int": int,
    "torch.sym_float": float,
    "torch.sym_max": max,
    "torch.sym_min": min,
    "torch.sym_ite": lambda condition, a, b: a if condition else b,
    "torch._sym_sqrt": math.sqrt,
}
# These read a file, print, or point a tensor at memory without checking its bounds.
_IMPURE = re.compile(r"from_file|_print|set_?|_reshape_alias.*|_?resize_.*|.*sparse.*|_cufft.*")
# Their checked twins compute the same.
_CHECKED = {"_unsafe_index": "index", "_unsafe_index_put": "index_put"}


def named(target: str) -> Callable[..., Any]:
    """Raises ConvcheckError for any other name."""
    if target in _ON_SIZES:
        return partial(_on_numbers, _ON_SIZES[target])
    if flow := CONTROL_FLOW.get(target.removeprefix("torch.ops.higher_order.")):
        return flow
    found = re.fullmatch(r"torch\.ops\.aten\.(\w+)\.([A-Za-z]\w*)", target, re.ASCII)
    if found and not _IMPURE.fullmatch(found[1]):
        name, overload = _CHECKED.get(found[1], found[1]), found[2]
        # TorchScript adds operators such as `save` to aten. They have no kernel.
        if torch._C._dispatch_has_kernel(f"aten::{name}.{overload}".removesuffix(".default")):
            function: Callable[..., Any] = getattr(getattr(torch.ops.aten, name), overload)
            return function
    raise ConvcheckError(
        f"it calls {target[:100]!r}, which is no pure operator of PyTorch {torch.__version__};"
        " a file's code is never run, so pass the module itself to convcheck.diff"
    )


def _on_numbers(function: Callable[..., Any], *operands: object) -> Any:
    if not all(isinstance(x, int | float) for x in operands):
        raise TypeError("arithmetic on sizes was given something else")
    return function(*operands)
