""".npy and .npz files, of which nothing is unpacked before its size is known to be sound."""

from __future__ import annotations

import io
import shutil
import struct
import tempfile
import tokenize
import warnings
import zipfile
import zlib
from contextlib import ExitStack
from math import prod
from pathlib import Path
from typing import IO, Any, Literal, NamedTuple

import numpy as np
from numpy.lib import format as npy

from convcheck import limits
from convcheck.errors import ConvcheckError
from convcheck.geometry import Ints
from convcheck.onnx_graph.facts import Array

# What numpy and zipfile make of a damaged file.
DAMAGE = (
    *(ValueError, EOFError, SyntaxError, RuntimeError, TypeError, LookupError, OverflowError),
    *(zipfile.BadZipFile, zlib.error, tokenize.TokenError),
)
NOT_NUMBERS = "holds objects or text, not numbers (pickles are never loaded)"

_HEADER_BYTES = 2**12  # a header of numbers has a few hundred, but may claim 4 GiB
_BLOCK = 2**20


class Header(NamedTuple):
    """What a .npy file says of its array."""

    shape: Ints
    order: Literal["C", "F"]
    dtype: np.dtype[Any]
    offset: int  # of the values

    @property
    def nbytes(self) -> int:
        return prod(self.shape) * self.dtype.itemsize


def header(file: IO[bytes], length: int) -> Header:
    """Of a .npy file that has `length` bytes, if the rest bears it out. May raise DAMAGE."""
    head = io.BytesIO(file.read(_HEADER_BYTES))
    parse = npy.read_array_header_1_0 if npy.read_magic(head)[0] == 1 else npy.read_array_header_2_0
    try:
        with warnings.catch_warnings(action="ignore"):  # of one that Python 2 wrote
            shape, fortran, dtype = parse(head)
    except MemoryError:  # how Python's parser refuses deep nesting
        raise ValueError from None
    if dtype.kind not in "biuf":
        raise ConvcheckError(NOT_NUMBERS)
    if min(shape, default=0) < 0 or len(shape) > limits.RANK:
        raise ValueError
    found = Header(tuple(map(int, shape)), "F" if fortran else "C", dtype, head.tell())
    if (there := length - found.offset) < found.nbytes:
        raise ConvcheckError(f"truncated: it has {there:,} of its {found.nbytes:,} bytes")
    return found


def read(file: IO[bytes], stated: Header) -> Array:
    """The array, in memory."""
    file.seek(stated.offset)
    content = bytearray()
    # It grows with what is really there, which a zip archive may have overstated.
    while block := file.read(min(_BLOCK, stated.nbytes - len(content))):
        content += block
    return np.frombuffer(content, stated.dtype).reshape(stated.shape, order=stated.order)


def mapped(file: Path | IO[bytes], stated: Header, start: int = 0) -> Array:
    """The array of the .npy file that begins at `start`, left on disk."""
    return np.memmap(file, stated.dtype, "r", start + stated.offset, stated.shape, stated.order)


def load_member(path: Path, archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> Array:
    """A large one is mapped: in place, or else from a temporary file."""
    with archive.open(member) as file, ExitStack() as stack:
        stated = header(file, member.file_size)
        if stated.nbytes < limits.MAPPED_BYTES:
            return read(file, stated)
        if member.compress_type != zipfile.ZIP_STORED:
            copy = stack.enter_context(tempfile.TemporaryFile())
            file.seek(0)
            shutil.copyfileobj(file, copy, _BLOCK)
            copy.flush()
            return mapped(copy, stated)
        while file.read(_BLOCK):  # its checksum is verified at the end
            pass
        if file.tell() != member.file_size:
            raise EOFError
    return mapped(path, stated, _start(path, member))


def _start(path: Path, member: zipfile.ZipInfo) -> int:
    """A member's bytes follow its local header, which ends with the lengths of two more fields."""
    with path.open("rb") as file:
        file.seek(member.header_offset + 26)
        lengths: Ints = struct.unpack("<HH", file.read(4))
        return file.tell() + sum(lengths)
