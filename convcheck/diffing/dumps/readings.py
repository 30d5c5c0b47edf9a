"""The ways to read a dump that does not say how: as float16, or as one sample of the batch."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from convcheck import limits
from convcheck.errors import ConvcheckError
from convcheck.formats import dump
from convcheck.formats.dump.tensors import Dump, Tensor
from convcheck.formats.model import Model
from convcheck.onnx_graph.facts import Array

_MOST_SAMPLES = 8  # each costs a replay


class Reading(NamedTuple):
    """A dump's tensors, and the user's data that they would be from."""

    dump: Dump
    data: Mapping[str, Array]


def others(
    source: Model, converted: dump.DumpSource, plain: Dump | None, data: Mapping[str, Array]
) -> Iterator[Reading]:
    """`plain` is the usual reading, unless that was refused."""
    dumps = [plain] if plain else []
    if not plain or plain.is_flat:
        with suppress(ConvcheckError):
            dumps.append(dump.read(converted, flat_type="float16"))
    yield from (Reading(each, data) for each in dumps if each is not plain)
    if (batch := _batch(source, data)) > 1:
        for each in dumps:
            yield from _single_samples(each, data, batch)


def _batch(source: Model, data: Mapping[str, Array]) -> int:
    shapes = (data[x.name].shape if x.name in data else x.dims or () for x in source.inputs)
    first, *rest = max(shapes, key=len, default=()) or (1,)
    return first if rest and isinstance(first, int) else 1


def _single_samples(read: Dump, data: Mapping[str, Array], batch: int) -> Iterator[Reading]:
    """The source and the dump both get a whole batch of that sample."""
    tensors = [_repeated(x, batch) for x in read.tensors]
    batched = {name: x for name, x in data.items() if x.shape[:1] == (batch,)}
    for at in range(min(batch, _MOST_SAMPLES) if batched else 1):
        which = f"sample {at}" if batched else "one sample"
        note = f"The dump was taken to hold only {which} of the batch of {batch}."
        fed = {name: x[[at] * batch] for name, x in batched.items()}
        yield Reading(read._replace(tensors=tensors, notes=(*read.notes, note)), {**data, **fed})


def _repeated(tensor: Tensor, batch: int) -> Tensor:
    if 4 * batch * tensor.size > limits.DUMP_TENSOR_BYTES:
        return tensor
    one = tensor.shape[1:] if tensor.shape[:1] == (1,) else tensor.shape
    shape = (batch * tensor.size,) if len(tensor.shape) == 1 else (batch, *one)
    return replace(tensor, shape=shape, load=lambda: np.resize(tensor.load(), shape))
