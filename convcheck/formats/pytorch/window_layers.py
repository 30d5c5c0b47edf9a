"""PyTorch's convolutions and pools, with their windows where its own rules place them."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from convcheck.geometry import Ints, Kernel, Kind, Padding
from convcheck.geometry.onnx import OnnxPadding
from convcheck.geometry.pytorch import PyTorchPadding
from convcheck.onnx_graph.window_ops import PLAIN_OPS
from convcheck.running.operation import Computed, Operation


def operation(name: str, x: Computed, arguments: Mapping[str, Any]) -> Operation | None:
    """None for any other operator, and for an input with no batch axis."""
    rank = x.value.ndim - 2

    def each_axis(key: str, default: Any) -> Ints:
        return tuple(np.broadcast_to(arguments.get(key) or default, rank).tolist())

    padding: Padding
    if re.fullmatch(rf"convolution|conv(_transpose)?{rank}d", name):
        weights, bias = arguments["weight"], arguments["bias"]
        size = (weights.value if isinstance(weights, Computed) else weights).shape[2:]
        kind = Kind.DECONV if "transpose" in name or arguments.get("transposed") else Kind.CONV
        kernel = Kernel(kind, size, each_axis("stride", 1), each_axis("dilation", 1))
        operands = (x, weights) if bias is None else (x, weights, bias)
        found = Operation.of(PLAIN_OPS[kind], *operands, group=arguments["groups"])
        if arguments["padding"] == "same":  # the odd cell goes last
            totals = [d * (k - 1) for k, d in zip(size, kernel.dilation, strict=True)]
            padding = OnnxPadding(pads=(*(n // 2 for n in totals), *(n - n // 2 for n in totals)))
        elif arguments["padding"] == "valid":
            padding = PyTorchPadding((0,) * rank)
        else:
            extra = each_axis("output_padding", 0) if kind is Kind.DECONV else None
            padding = PyTorchPadding(each_axis("padding", 0), output_padding=extra)
    elif re.fullmatch(rf"(max|avg)_pool{rank}d(_with_indices)?", name):
        if arguments.get("divisor_override"):
            return None
        kind, size = Kind.MAX if "max" in name else Kind.AVERAGE, each_axis("kernel_size", 1)
        kernel = Kernel(kind, size, each_axis("stride", size), each_axis("dilation", 1))
        found = Operation.of(PLAIN_OPS[kind], x)
        padding = PyTorchPadding(
            each_axis("padding", 0),
            ceil_mode=bool(arguments["ceil_mode"]),
            count_include_pad=arguments.get("count_include_pad"),
        )
    else:
        return None
    return replace(found, windows=padding.windows(kernel, x.value.shape[2:]), padding=padding)
