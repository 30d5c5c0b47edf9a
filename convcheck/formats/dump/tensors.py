"""One tensor of a dump, which is read only when it is asked for."""

from __future__ import annotations

import re
import warnings
import zipfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from math import prod
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np

from convcheck import archives, limits
from convcheck.errors import ConvcheckError, about
from convcheck.files import first_bytes
from convcheck.geometry import Ints
from convcheck.isolation import progress
from convcheck.onnx_graph.facts import Array
from convcheck.running import array_files
from convcheck.running.array_files import Header
from convcheck.running.recording import is_numbers


@dataclass(frozen=True, eq=False)
class Tensor:
    """An array of a dump. That of a flat file has one axis."""

    name: str
    place: str  # how an error names it: its file, and where in that
    shape: Ints
    load: Callable[[], Array]

    @property
    def size(self) -> int:
        return prod(self.shape)

    def read(self) -> Array:
        """Its values, with every kind of float as float32."""
        progress.alive()
        with reading(self.place, "an array"):
            x = np.asarray(self.load())
        with np.errstate(over="ignore"):
            return x if x.dtype.kind in "biu" else x.astype(np.float32, copy=False)


class Dump(NamedTuple):
    """The tensors of one run, in the order in which they were found."""

    tensors: list[Tensor]
    notes: tuple[str, ...] = ()  # for the user, about how it was read
    is_flat: bool = False  # some of its files do not state their type


def plain_name(name: str) -> str:
    """Without the punctuation that a tool replaces when it makes a file's name of it."""
    return re.sub(r"[\W_]+", "_", name).strip("_")


@contextmanager
def reading(place: object, what: str) -> Iterator[None]:
    """Whatever a library makes of a damaged file becomes one line."""
    with about(place):
        try:
            yield
        except array_files.DAMAGE:
            raise ConvcheckError(f"truncated, damaged, or not {what}") from None


def held(name: str, value: object, place: str) -> Tensor:
    """One that is in memory already."""
    with reading(place, "an array"):
        array = np.asarray(value)
        if not is_numbers(array):
            raise ConvcheckError(array_files.NOT_NUMBERS)
    return Tensor(name, place, array.shape, lambda: array)


def in_file(name: str, path: Path, flat_type: str) -> Tensor:
    """A .npy file, a .txt file of one number a line, or a flat file."""
    suffix = path.suffix.lower()
    with reading(path, f"a {suffix} file of numbers"):
        first_bytes(path)
        length = path.stat().st_size
        if suffix == ".txt":
            values = _in_text(path)
            return Tensor(name, str(path), values.shape, lambda: values)
        with path.open("rb") as file:
            stated = header(file, length) if suffix == ".npy" else _flat(length, flat_type)
    return Tensor(name, str(path), stated.shape, partial(_load, path, stated))


def _load(path: Path, stated: Header) -> Array:
    """A mapping keeps its file open, and a dump may have more files than can be."""
    if stated.nbytes >= limits.MAPPED_BYTES:
        return array_files.mapped(path, stated)
    with path.open("rb") as file:
        return array_files.read(file, stated)


def _flat(length: int, flat_type: str) -> Header:
    dtype = np.dtype(flat_type).newbyteorder("<")
    if length % dtype.itemsize:
        raise ConvcheckError(f"truncated, or not {flat_type}: it has {length:,} bytes")
    return _small(Header((length // dtype.itemsize,), "C", dtype, offset=0))


def _in_text(path: Path) -> Array:
    with path.open("rb") as file:
        while len(block := file.read(limits.DUMP_LINE_BYTES)) == limits.DUMP_LINE_BYTES:
            if b"\n" not in block:
                most = limits.DUMP_LINE_BYTES >> 20
                raise ConvcheckError(f"a line has over {most} MiB; write one number a line")
    with warnings.catch_warnings(action="ignore"):  # of a file with no numbers
        return np.loadtxt(path, np.float32, ndmin=1).ravel()


def in_archive(path: Path) -> list[Tensor]:
    """The arrays of an .npz file."""
    with reading(path, "an .npz file"):
        archive = archives.opened(path)  # it closes with its last tensor
        require_few(len(archive.infolist()))

    def load(member: zipfile.ZipInfo, stated: Header) -> Array:
        with archive.open(member) as file:
            return array_files.read(file, stated)

    found = []
    for member in archive.infolist():
        name = member.filename.removesuffix(".npy")
        place = f"{path}: '{name}'"
        with reading(place, "an array"), archive.open(member) as file:
            stated = header(file, member.file_size)
        found.append(Tensor(name, place, stated.shape, partial(load, member, stated)))
    return found


def header(file: IO[bytes], length: int) -> Header:
    """Of a .npy file that has `length` bytes."""
    return _small(array_files.header(file, length))


def _small(stated: Header) -> Header:
    if max(stated.nbytes, 4 * prod(stated.shape)) > limits.DUMP_TENSOR_BYTES:
        raise ConvcheckError(f"a tensor may have {limits.DUMP_TENSOR_BYTES >> 30} GiB at most")
    return stated


def require_few(count: int) -> None:
    if count > limits.DUMP_TENSORS:
        raise ConvcheckError(f"the dump has more than {limits.DUMP_TENSORS:,} tensors")


def require_parsable(paths: Iterable[Path]) -> None:
    if sum(path.stat().st_size for path in paths if path.is_file()) > limits.DUMP_TEXT_BYTES:
        raise ConvcheckError(f"over {limits.DUMP_TEXT_BYTES >> 30} GiB of text; save it as .npz")
