"""How large an error rounding explains. Each kind of number has its figures here."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from convcheck.layers import Precision


class Noise(NamedTuple):
    """The errors that one kind of number explains, relative to a tensor's largest value."""

    one_layer: float  # one layer run two ways: beyond this, `check` counts a cell as changed
    same_model: float  # a model and its rewritten form, in one runtime: what `fix` allows


NOISE: dict[Precision, Noise] = {
    # A sum's error is some tens of steps of its type (1e-7, 1e-3), and grows with the depth.
    "single": Noise(one_layer=1e-5, same_model=1e-4),
    "half": Noise(one_layer=2e-3, same_model=1e-2),
    # Codes from one layer are exact. A model may end a few of its 256 steps away.
    "integer": Noise(one_layer=1e-5, same_model=1 / 32),
}

# What `diff` allows one rounding: six standard deviations of it, so that sums of many fit too.
REACH_IN_STEPS = 6 / 12**0.5  # of a grid
RELATIVE = {"bfloat16": 1.2e-2, "float16": 1.5e-3, "float32": 1e-5}  # of the value that is rounded
SMALLEST = {"bfloat16": 1e-30, "float16": 2e-7, "float32": 1e-30}  # as values near zero lose bits
UNMODELLED = 0.07  # of the largest value, for a quantised operator whose roundings are not known
# Faithful float32 ports differ by more than that. Runtimes order sums and approximate functions in
# their own ways, and TensorFlow raises an epsilon of 1e-5 to 1.001e-5, which moves a channel of
# little variance by 5e-4. So these are allowed besides:
OF_TENSOR = 4e-4  # of its largest value
OF_SLICE = 1e-3  # of the largest in a channel, or in any other slice
OF_TERMS = 50  # times a slice's own float32 rounding, which follows the terms summed into it

# The noise with which a run is shaken, to see how far a toolchain's rounding can move its outputs.
# Each is a standard deviation, somewhat above that of one layer's real error.
SHAKE = {"float32": 1e-5, "float16": 5e-4, "bfloat16": 4e-3}  # of each value
# The largest error of a sound convolution, over its channel's largest value. Winograd's method and
# sums in half precision lose far more than one rounding: 8e-4 in MNN, and 7e-3 in tract.
LONG_SUM = {"float32": 6e-4, "float16": 4e-3}  # by the model's own type; thrice this is allowed
SHAKE_IN_STEPS = 1 / 3  # of a quantiser's grid
APPROXIMATED = (
    1e-6  # absolutely, in a function such as Sigmoid, which runtimes do not compute exactly
)


def noise_of(dtype: np.dtype[Any]) -> Noise:
    """The row for tensors of this type."""
    if dtype.kind in "iu":
        return NOISE["integer"]
    return NOISE["half" if dtype == np.float16 else "single"]
