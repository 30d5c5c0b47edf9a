"""The user's samples for one model, read a batch at a time so that memory does not grow."""

from __future__ import annotations

import mmap
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from typing import NamedTuple

import numpy as np

from convcheck.errors import ConvcheckError, about
from convcheck.layers import Input, spell
from convcheck.onnx_graph.facts import Array

Progress = Callable[[int, int], None]  # takes the samples that are done, and how many there are

_CHUNK = 2**18  # cells checked at a time, since each check makes several copies of them


class Sample(NamedTuple):
    """One sample of one input."""

    label: str  # its file's name, or its index
    array: Array
    file: str = ""  # for errors


class Column(NamedTuple):
    """All the samples of one input."""

    given: Input  # with the sizes that it is to be fed at
    length: int
    read: Callable[[], Iterator[Sample]]
    whole: Sample | None = None  # all of them, if they are one array that a run can take


class Batch(NamedTuple):
    """The arrays for one run. A batch with too few samples repeats them."""

    labels: tuple[str, ...]
    arrays: dict[str, Array]


@dataclass(frozen=True)
class Samples:
    """The data for a model's inputs."""

    columns: tuple[Column, ...] = ()  # of one length
    constants: Mapping[str, Array] = field(default_factory=dict)  # the same in every run
    count: int = 1
    batch: int = 1  # samples in a run
    preprocessing: Mapping[str, str] = field(default_factory=dict)  # of each input's images

    @cached_property
    def first(self) -> dict[str, Array]:
        """The arrays for the first run, by input name."""
        return next(self.batches()).arrays

    def notes(self, *short_runs: str) -> Iterator[str]:
        """What was done to the images, and what saw only the first run, as in "It was run"."""
        for name, steps in self.preprocessing.items():
            yield f"The images for '{name}' were {steps}."
        first = self.batch if self.batch > 1 else "one"
        for what in short_runs if self.count > self.batch else ():
            yield f"{what} on the first {first} of {self.count:,} samples."

    def verify(self, progress: Progress | None) -> None:
        """Read what no run has, so that a bad file is refused whatever the model."""
        done = 0
        for batch in self.batches() if self.count > self.batch else ():
            done += len(batch.labels)
            if progress:
                progress(done, self.count)

    def batches(self, step: int | None = None) -> Iterator[Batch]:
        """With `step` new samples in each, if that is to be fewer than fit."""
        readers, step = [column.read() for column in self.columns], step or self.batch
        for start in range(0, self.count, step):
            arrays, labels = dict(self.constants), list[tuple[str, ...]]()
            for column, reader in zip(self.columns, readers, strict=True):
                if column.whole and step >= self.count:  # so that it need not be copied
                    _, array, file = column.whole
                    array = array[: self.count] if column.length > self.count else array
                    arrays[column.given.name] = _joined([Sample("", array, file)], column.given)
                    labels.append(tuple(map(str, range(self.count))))
                    continue
                samples = list(islice(reader, min(step, self.count - start)))
                arrays[column.given.name] = _joined(samples, column.given)
                labels.append(tuple(sample.label for sample in samples))
            yield Batch(labels[0] if labels else ("0",), arrays)


def naming(file: str) -> AbstractContextManager[None]:
    """Puts errors down to a file, if the data is from one."""
    return about(file) if file else nullcontext()


def _joined(samples: list[Sample], given: Input) -> Array:
    if len(samples) == 1:
        with naming(samples[0].file):
            return fitted(samples[0].array, given)
    one = given._replace(dims=given.dims and (1, *given.dims[1:]))
    rows = []
    for sample in samples:
        with naming(sample.file):
            rows.append(fitted(sample.array, one))
        one = one._replace(dims=rows[0].shape)
    return fitted(np.concatenate(rows), given)


def rows(array: Array) -> Iterator[Array]:
    """Each with a first axis of 1. A mapped file's pages are let go, or they would add up."""
    mapped = isinstance(array, np.memmap) and array.mode == "r" and hasattr(mmap, "MADV_DONTNEED")
    for at in range(len(array)):
        row = np.array(array[at : at + 1])
        if mapped and isinstance(array.base, mmap.mmap):
            array.base.madvise(mmap.MADV_DONTNEED)
        yield row


def fitted(array: Array, given: Input) -> Array:
    """The array in the input's type, with a batch axis added or filled if it lacks one."""
    array, dims = np.asarray(array), given.dims
    if dims is not None and array.ndim == len(dims) - 1:
        array = array[None]
    elif dims == () and array.size == 1:
        array = array.reshape(())
    if dims and array.ndim > 1 and isinstance(batch := dims[0], int) and 0 < len(array) < batch:
        array = np.resize(array, (batch, *array.shape[1:]))  # repeat samples to fill the batch
    if not array.size or (
        dims is not None
        and (
            array.ndim != len(dims)
            or any(isinstance(m, int) and m != n for m, n in zip(dims, array.shape, strict=True))
        )
    ):
        wanted = [n or "?" for n in dims or ()]
        raise ConvcheckError(
            f"--data for '{given.name}' is {spell(array.shape)}; the input is {spell(wanted)}"
        )
    return _cast(array, given)


def _cast(array: Array, given: Input) -> Array:
    """The array in the input's type and in C order; the same array if it is so already."""
    if array.dtype.kind not in "biuf" or not all(np.isfinite(x).all() for x in _chunks(array)):
        raise ConvcheckError(f"--data for '{given.name}' must hold finite numbers")
    with np.errstate(all="ignore"):
        cast = array.astype(given.dtype or array.dtype, order="C", copy=False)
    rtol = 1e-2 if cast.dtype.kind == "f" else 0
    pairs = zip(_chunks(cast), _chunks(array), strict=True)
    if cast.dtype != array.dtype and not all(np.allclose(*pair, rtol, 1e-4) for pair in pairs):
        raise ConvcheckError(f"--data for '{given.name}' has values that {given.dtype} cannot hold")
    return cast


def _chunks(array: Array) -> Iterator[Array]:
    """Its cells in C order, a few at a time, with no copy of the whole."""
    cells = array.reshape(-1) if array.flags.c_contiguous else array.flat
    return (cells[start : start + _CHUNK] for start in range(0, array.size, _CHUNK))
