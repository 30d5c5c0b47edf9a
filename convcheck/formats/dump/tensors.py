"""One tensor of a dump, which is read only when it is asked for."""

from __future__ import annotations

import re
import tokenize
import warnings
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from math import prod
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
from numpy.lib import format as npy

from convcheck import limits
from convcheck.errors import ConvcheckError, about
from convcheck.files import first_bytes
from convcheck.geometry import Ints
from convcheck.onnx_graph.facts import Array
from convcheck.running.recording import is_numbers

_DAMAGE = (
    *(ValueError, EOFError, SyntaxError, RuntimeError, TypeError),
    *(zipfile.BadZipFile, zlib.error, tokenize.TokenError),
)
_NOT_NUMBERS = "holds objects or text, not numbers (pickles are never loaded)"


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
        with reading(self.place, "an array"):
            x = np.asarray(self.load())
        with np.errstate(over="ignore"):
            return x if x.dtype.kind in "biu" else x.astype(np.float32, copy=False)


class Dump(NamedTuple):
    """The tensors of one run, in the order in which they were found."""

    tensors: list[Tensor]
    notes: tuple[str, ...] = ()  # for the user, about how it was read


def plain_name(name: str) -> str:
    """Without the punctuation that a tool replaces when it makes a file's name of it."""
    return re.sub(r"[\W_]+", "_", name).strip("_")


@contextmanager
def reading(place: object, what: str) -> Iterator[None]:
    """Whatever a library makes of a damaged file becomes one line."""
    with about(place):
        try:
            yield
        except _DAMAGE:
            raise ConvcheckError(f"truncated, damaged, or not {what}") from None


def held(name: str, value: object, place: str) -> Tensor:
    """One that is in memory already."""
    with reading(place, "an array"):
        array = np.asarray(value)
        if not is_numbers(array):
            raise ConvcheckError(_NOT_NUMBERS)
    return Tensor(name, place, array.shape, lambda: array)


def in_file(name: str, path: Path) -> Tensor:
    """A .npy file, a .txt file of one number a line, or flat float32."""
    suffix = path.suffix.lower()
    with reading(path, f"a {suffix} file of numbers"):
        first_bytes(path)
        length = path.stat().st_size
        if suffix == ".npy":
            with path.open("rb") as file:
                shape = stated_shape(file, length)
            return Tensor(name, str(path), shape, partial(_mapped, path))
        if suffix != ".txt":
            if length % 4:
                raise ConvcheckError(f"truncated, or not float32: it has {length:,} bytes")
            _require_small(length)
            return Tensor(name, str(path), (length // 4,), partial(_mapped, path))
        require_parsable(path)
        with warnings.catch_warnings(action="ignore"):  # of a file with no numbers
            values = np.loadtxt(path, np.float32, ndmin=1).ravel()
    return held(name, values, str(path))


def _mapped(path: Path) -> Array:
    """A mapping keeps its file open, and a dump may have more files than can be."""
    is_npy = path.suffix.lower() == ".npy"
    if path.stat().st_size < limits.DUMP_MAPPED_BYTES:
        return np.load(path, allow_pickle=False) if is_npy else np.fromfile(path, "<f4")
    return np.load(path, "r", allow_pickle=False) if is_npy else np.memmap(path, "<f4", "r")


def in_archive(path: Path) -> list[Tensor]:
    """The arrays of an .npz file."""
    with reading(path, "an .npz file"):
        archive = zipfile.ZipFile(path)  # it closes with its last tensor

    def load(member: zipfile.ZipInfo) -> Array:
        with archive.open(member) as file:
            return npy.read_array(file, allow_pickle=False)

    found = []
    for member in archive.infolist()[: limits.DUMP_TENSORS + 1]:
        name = member.filename.removesuffix(".npy")
        place = f"{path}: '{name}'"
        with reading(place, "an array"), archive.open(member) as file:
            shape = stated_shape(file, member.file_size)
        found.append(Tensor(name, place, shape, partial(load, member)))
    return found


def stated_shape(file: IO[bytes], length: int) -> Ints:
    """From the header of a .npy file that has `length` bytes, if the rest bears it out."""
    old = npy.read_magic(file) == (1, 0)
    shape, _, dtype = (npy.read_array_header_1_0 if old else npy.read_array_header_2_0)(file)
    if dtype.kind not in "biuf":
        raise ConvcheckError(_NOT_NUMBERS)
    if min(shape, default=0) < 0 or len(shape) > limits.RANK:
        raise ValueError
    wanted, there = prod(shape) * dtype.itemsize, length - file.tell()
    if there < wanted:
        raise ConvcheckError(f"truncated: it has {there:,} of its {wanted:,} bytes")
    _require_small(wanted)
    return shape


def _require_small(length: int) -> None:
    if length > limits.DUMP_TENSOR_BYTES:
        raise ConvcheckError(f"a tensor may have {limits.DUMP_TENSOR_BYTES >> 30} GiB at most")


def require_parsable(path: Path) -> None:
    if path.stat().st_size > limits.DUMP_TEXT_BYTES:
        raise ConvcheckError(f"over {limits.DUMP_TEXT_BYTES >> 30} GiB of text; save it as .npz")
