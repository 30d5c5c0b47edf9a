"""How far rounding alone moves a part's outputs: the reference, run with noise in every tensor."""

from __future__ import annotations

from collections.abc import Mapping
from types import MappingProxyType
from typing import NamedTuple

import numpy as np

from convcheck.checking.measuring import flow, reference
from convcheck.checking.measuring.parts import Part
from convcheck.onnx_graph.facts import Array
from convcheck.running.noise import APPROXIMATED, LONG_SUM, SHAKE, SHAKE_IN_STEPS, SMALLEST
from convcheck.running.shaking import Shaker

_LARGEST_DRAWN = 4  # standard deviations, about
_CONVOLUTIONS = ("Conv", "ConvTranspose")
_SUMS = ("Gemm", "MatMul", "AveragePool", "GlobalAveragePool", "ReduceMean", "ReduceSum")
_SATURATING = ("Sigmoid", "Tanh", "Erf", "Softmax", "Gelu", "Softplus", "Elu", "Selu", "Mish")


class Rounding(NamedTuple):
    """How a toolchain rounds."""

    precision: str
    # For each operator that has been run by itself, the largest relative error that it had.
    seen: Mapping[str, float] = MappingProxyType({})

    def of(self, op: str, dtype: str) -> float:
        """An operator's largest error, over the largest value of its channel."""
        is_long_sum = op in _CONVOLUTIONS or (op in _SUMS and dtype == "float16")
        return self.seen.get(op, LONG_SUM.get(dtype, 0) if is_long_sum else 0)


def shaken(part: Part, rounding: Rounding, seed: int) -> reference.Tensors:
    """Its outputs in one such run. Raises CannotRun."""
    precision = rounding.precision
    graph, shaker = part.graph, Shaker(seed)
    noise = shaker.noise
    from_values = flow.from_values(graph)
    ranked = {node.input(0) for node in graph.root.nodes if node.op in ("TopK", "ArgMax", "ArgMin")}
    dequantising = (node for node in graph.root.nodes if node.op == "DequantizeLinear")
    last = {*part.outputs, *(n.input(0) for n in dequantising if n.outputs[0] in part.outputs)}

    def shake(name: str, x: Array) -> Array:
        if name not in from_values or not isinstance(x, np.ndarray) or not x.size:
            return x
        maker = graph.root.producers.get(name)
        op = maker.proto.op_type if maker else ""
        # An input is the same in both runs, and so are its codes.
        of_input = op.endswith("QuantizeLinear") and maker and maker.input(0) in part.inputs
        if x.dtype.kind in "iu" and op.startswith(("Q", "DynamicQ")) and not of_input:
            codes = np.iinfo(x.dtype)
            steps = np.rint(SHAKE_IN_STEPS * noise(x.shape))
            if name in last:  # any cell may be a step off, and chance can spare all of a few
                steps = np.where(steps == 0, np.where(x == codes.max, -1, 1), steps)
            moved = x + steps
            return np.asarray(np.clip(moved, codes.min, codes.max), x.dtype)
        if x.dtype.kind != "f":
            return x
        kind = "float16" if x.dtype == np.float16 and precision == "float32" else precision
        with np.errstate(all="ignore"):
            moved = shaker.rounded(x, kind)
            if name in ranked:  # so that cells which tie change places
                moved += SMALLEST[kind] * noise(x.shape)
            if (error := rounding.of(op, x.dtype.name)) > SHAKE["float32"]:
                largest = np.abs(x).max(tuple(range(2, x.ndim)), keepdims=True)
                moved += error / _LARGEST_DRAWN * largest * noise(x.shape)
            if op in _SATURATING or kind == "float16":
                moved += (APPROXIMATED if op in _SATURATING else SMALLEST[kind]) * noise(x.shape)
            return np.asarray(moved, x.dtype)

    feeds = {name: shake(name, part.values[name]) for name in part.inputs}
    return reference.run(graph, feeds, alter=shake)
