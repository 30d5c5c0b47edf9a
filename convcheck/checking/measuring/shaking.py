"""How far rounding alone moves a part's outputs: the reference, run with noise in every tensor."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from convcheck.checking.measuring import flow, reference
from convcheck.checking.measuring.parts import Part
from convcheck.onnx_graph.facts import Array
from convcheck.running.noise import APPROXIMATED, CONVOLUTION, SHAKE_IN_STEPS, SMALLEST
from convcheck.running.shaking import Shaker

_LARGEST_DRAWN = 4  # standard deviations, about
CONVOLUTIONS = ("Conv", "ConvTranspose")
_SATURATING = ("Sigmoid", "Tanh", "Erf", "Softmax", "Gelu", "Softplus", "Elu", "Selu", "Mish")


class Rounding(NamedTuple):
    """How a toolchain rounds."""

    precision: str
    # The largest relative error that its convolutions were seen to have, if they have been run.
    of_convolutions: float = math.inf


def shaken(part: Part, rounding: Rounding, seed: int) -> reference.Tensors:
    """Its outputs in one such run. Raises CannotRun."""
    precision = rounding.precision
    graph, shaker = part.graph, Shaker(seed)
    from_values = flow.from_values(graph)

    def shake(name: str, x: Array) -> Array:
        if name not in from_values or not isinstance(x, np.ndarray) or not x.size:
            return x
        maker = graph.root.producers.get(name)
        op = maker.proto.op_type if maker else ""
        if x.dtype.kind in "iu" and op.startswith(("Q", "DynamicQ")):
            codes = np.iinfo(x.dtype)
            moved = x + np.rint(SHAKE_IN_STEPS * shaker.noise(x.shape))
            return np.asarray(np.clip(moved, codes.min, codes.max), x.dtype)
        if x.dtype.kind != "f":
            return x
        kind = "float16" if x.dtype == np.float16 and precision == "float32" else precision
        with np.errstate(all="ignore"):
            moved = shaker.rounded(x, kind)
            if op in CONVOLUTIONS:
                error = min(CONVOLUTION.get(x.dtype.name, 0), rounding.of_convolutions)
                largest = np.abs(x).max(tuple(range(2, x.ndim)), keepdims=True)
                moved += error / _LARGEST_DRAWN * largest * shaker.noise(x.shape)
            if op in _SATURATING or kind == "float16":
                moved += (APPROXIMATED if op in _SATURATING else SMALLEST[kind]) * shaker.noise(
                    x.shape
                )
            return np.asarray(moved, x.dtype)

    feeds = {name: shake(name, part.values[name]) for name in part.inputs}
    return reference.run(graph, feeds, alter=shake)
