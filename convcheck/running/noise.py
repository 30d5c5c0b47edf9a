"""How large an error rounding explains. Every tolerance in convcheck is in this table."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from convcheck.layers import Precision


class Noise(NamedTuple):
    """The errors that one kind of number explains, relative to a tensor's largest value.

    The figures for a port apply to the root mean square under quantisation, as its noise has rare
    large values.
    """

    one_layer: float  # one layer run two ways: beyond this, `check` counts a cell as changed
    same_model: float  # a model and its rewritten form, in one runtime: what `fix` allows
    port: float  # a model and its port: what `diff` allows at any tensor
    port_growth: float  # how many times its inputs' error a port's layer may have
    port_ceiling: float  # the most that this growth may come to


NOISE: dict[Precision, Noise] = {
    # A sum's error is some tens of steps of its type (1e-7, 1e-3), and grows with the depth.
    "single": Noise(one_layer=1e-5, same_model=1e-4, port=1e-4, port_growth=5, port_ceiling=2e-3),
    "half": Noise(one_layer=2e-3, same_model=1e-2, port=5e-3, port_growth=4, port_ceiling=5e-2),
    # Codes from one layer are exact. A model may end a few of its 256 steps away.
    "integer": Noise(one_layer=1e-5, same_model=1 / 32, port=0.2, port_growth=3, port_ceiling=0.5),
}


def noise_of(dtype: np.dtype[Any]) -> Noise:
    """The row for tensors of this type."""
    if dtype.kind in "iu":
        return NOISE["integer"]
    return NOISE["half" if dtype == np.float16 else "single"]
