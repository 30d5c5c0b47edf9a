"""The input that a dump was made from: the user's, or one of its own tensors."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from itertools import islice, product
from math import prod
from typing import NamedTuple

import numpy as np

from convcheck.errors import ConvcheckError
from convcheck.formats.dump.tensors import Tensor, plain_name
from convcheck.formats.model import Model
from convcheck.geometry import Ints
from convcheck.layers import Input
from convcheck.onnx_graph.facts import Array
from convcheck.replay.alignment import alignments
from convcheck.replay.dumps.catalogue import Catalogue

_MOST_OPTIONS = 6  # each costs a replay
_ROUNDED = 0.02  # the relative error of a stored input, in 8 bits at worst


class Fed(NamedTuple):
    """The source's inputs by name, and the dump's tensors that hold them."""

    arrays: dict[str, Array]
    tensors: dict[str, Tensor]
    notes: tuple[str, ...]


def options(source: Model, dump: Catalogue, data: Mapping[str, Array], label: str) -> list[Fed]:
    """The likeliest first. Raises ConvcheckError if an input is nowhere."""
    copies = {name: x for name in data if (x := _copy_of(data[name], dump))}
    choices = {}
    for given in (x for x in source.inputs if x.name not in data):
        choices[given.name] = list(islice(_held(source, given, dump), _MOST_OPTIONS))
        if not choices[given.name]:
            raise ConvcheckError(
                f"{label}: the dump does not hold the input '{given.name}'; give it as --data"
            )
    found = []
    for chosen in product(*choices.values()):
        held = dict(zip(choices, chosen, strict=True))
        tensors = {name: tensor for name, (tensor, _) in held.items()}
        if len(set(tensors.values())) == len(tensors):
            notes = (
                f"The input '{a}' was taken from the dump's '{b.name}'." for a, b in tensors.items()
            )
            arrays = {**data, **{name: x for name, (_, x) in held.items()}}
            found.append(Fed(arrays, copies | tensors, tuple(notes)))
        if len(found) == _MOST_OPTIONS:
            break
    if not found:
        raise ConvcheckError(f"{label}: the dump does not hold every input; give them as --data")
    return found


def _copy_of(x: Array, dump: Catalogue) -> Tensor | None:
    """The dump's own copy of the user's array."""
    like = next(dump.nearest(x, ()), None)
    return like.tensor if like and like.error < _ROUNDED else None


def _held(source: Model, given: Input, dump: Catalogue) -> Iterator[tuple[Tensor, Array]]:
    """Those of a fitting shape, the likeliest name first."""
    # The input's own name settles it. A tensor that agrees better may have undone a fault.
    named = [x for x in dump.tensors if plain_name(x.name) == plain_name(given.name)]
    named = [x for x in named if any(alignments(each, x.shape) for each in _shapes(given, x))]
    for tensor in named or sorted(dump.tensors, key=lambda x: "input" not in x.name.lower()):
        for shape in _shapes(given, tensor):
            for layout in alignments(shape, tensor.shape, strict=len(tensor.shape) > 1):
                x, grid = layout.apply(dump.read(tensor)), source.input_grid(given.name)
                if grid and x.dtype.kind == "f" and np.dtype(given.dtype).kind in "iu":
                    x = grid.encode(x)
                if np.isfinite(x).all():
                    yield tensor, np.array(x, given.dtype, order="C")


def _shapes(given: Input, tensor: Tensor) -> Iterator[Ints]:
    """Those that the input may have, if it is this tensor."""
    dims, own = given.dims, tensor.shape
    if dims is None:
        yield own
        return
    if len(own) == 1:  # one size that is not stated follows from the file's length
        fixed = prod(n for n in dims if isinstance(n, int))
        free = [at for at, n in enumerate(dims) if not isinstance(n, int)]
        last = tensor.size // (fixed or 1)
        if len(free) <= 1 or (len(free) == 2 and free[0] == 0):
            yield tuple(
                n if isinstance(n, int) else last if at == free[-1] else 1
                for at, n in enumerate(dims)
            )
        return
    own = (1,) * (len(dims) - len(own)) + own
    for shape in dict.fromkeys([own, (own[0], own[-1], *own[1:-1]), (own[0], *own[2:], own[1])]):
        pairs = zip(dims, shape, strict=False)
        if len(shape) == len(dims) and all(a == b or not isinstance(a, int) for a, b in pairs):
            yield shape
