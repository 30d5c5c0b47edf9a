"""`--input-shape`, parsed and matched to a model's inputs. sizes/choose.py takes it from there."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence

from convcheck import limits
from convcheck.errors import ConvcheckError, unknown
from convcheck.layers import Input, Shapes

Dims = tuple[int | range, ...]
AskedShapes = dict[str, Dims]  # by input name; "" is the only input
GivenShapes = Mapping[str, str | Sequence[int | range | str]]  # as the API and TOML take them

_DIM = re.compile(r"\s*([0-9]{1,18})(?:\.\.([0-9]{1,18}))?\s*")


def parse_options(options: Iterable[str]) -> AskedShapes:
    """Each is NAME=DIMS, or just DIMS for a model with one input."""
    pairs = [option.rpartition("=")[::2] for option in options]
    if len(dict(pairs)) < len(pairs):
        raise ConvcheckError("--input-shape is given twice for one input")
    return parse_shapes(dict(pairs))


def parse_shapes(given: GivenShapes) -> AskedShapes:
    """Each is a list of sizes and ranges, or text such as "1,3,320..640,320..640"."""
    asked = {}
    for name, dims in given.items():
        text = dims.strip("[]() ") if isinstance(dims, str) else ",".join(map(_spell, dims))
        found = [_DIM.fullmatch(part) for part in re.split("[,x]", text)] if text else []
        bounds = [(int(m[1]), int(m[2] or m[1])) for m in found if m]
        in_range = all(0 < lo <= hi <= limits.DIMENSION for lo, hi in bounds)
        if len(bounds) < len(found) or not in_range:
            option = f"{name}={text}" if name else text
            raise ConvcheckError(
                f"bad input shape '{option}': give sizes from 1 to"
                f" {limits.DIMENSION}, as in x=1,3,224,224 or x=1,3,320..640,320..640"
            )
        asked[name] = tuple(lo if lo == hi else range(lo, hi + 1) for lo, hi in bounds)
    return asked


def _spell(dim: object) -> str:
    return f"{dim.start}..{dim.stop - 1}" if isinstance(dim, range) and dim.step == 1 else str(dim)


def fixed_sizes(asked: AskedShapes) -> Shapes:
    """The shapes with None for each range."""
    return {
        name: tuple(n if isinstance(n, int) else None for n in dims) for name, dims in asked.items()
    }


def match_shapes(asked: AskedShapes, inputs: Sequence[Input]) -> AskedShapes:
    """The shapes under the model's own input names."""
    by_name = {given.name: given for given in inputs}
    matched = {}
    for name, dims in asked.items():
        if not name and len(inputs) != 1:
            raise ConvcheckError(f"the input shape needs an input's name: {', '.join(by_name)}")
        if name and name not in by_name:
            raise ConvcheckError(f"in the input shapes: {unknown('input', name, by_name)}")
        name, declared, _ = by_name[name] if name else inputs[0]
        if declared is not None and len(declared) != len(dims):
            raise ConvcheckError(
                f"the input shape gives '{name}' {len(dims)} dimensions; it has {len(declared)}"
            )
        matched[name] = dims
    return matched
