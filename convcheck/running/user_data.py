"""`--data`: the user's own arrays, loaded and fitted to a model's inputs."""

from __future__ import annotations

import os
import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from convcheck.errors import ConvcheckError, about, unknown
from convcheck.layers import Input, Shapes, spell
from convcheck.onnx_graph.facts import Array

Data = Mapping[str, Array] | Iterable[str | os.PathLike[str]]
Named = list[tuple[str, Array]]  # "" is the next input that has no array yet

_CHUNK = 2**18  # cells checked at a time, since each check makes several copies of them


def load(data: Data) -> Named:
    """From arrays by name, or from files given as FILE or NAME=FILE."""
    if isinstance(data, Mapping):
        return [(name, np.asarray(array)) for name, array in data.items()]
    files = [data] if isinstance(data, str | os.PathLike) else data
    return [pair for file in files for pair in _load_file(os.fspath(file))]


def _load_file(option: str) -> Named:
    name, _, file = ("", "", option) if Path(option).exists() else option.rpartition("=")
    with about(f"--data {file}"):
        try:
            content = np.load(file, allow_pickle=False)
            if isinstance(content, np.ndarray):
                return [(name, content)]
            with content:
                return [
                    (name if key.startswith("arr_") else key, np.asarray(content[key]))
                    for key in content
                ]
        except (ValueError, EOFError, zipfile.BadZipFile):
            raise ConvcheckError(
                "not a .npy or .npz file of numbers (pickles are never loaded)"
            ) from None


def match(
    arrays: Named, inputs: Sequence[Input], fixed: Shapes
) -> tuple[dict[str, Array], list[str]]:
    """The arrays by input, and the names that match no input. `fixed` overrides declared sizes."""
    by_name = {given.name: given for given in inputs}
    matched = {name: array for name, array in arrays if name in by_name}
    spare = [name for name, _ in arrays if name and name not in by_name]
    for array in (array for name, array in arrays if not name):
        waiting = [given for given in inputs if given.name not in matched]
        if not waiting:
            raise ConvcheckError(f"--data holds more arrays than the model's {len(inputs)} inputs")
        fitting = (given for given in waiting if len(given.dims or ()) == array.ndim)
        matched[next(fitting, waiting[0]).name] = array
    if spare and not matched:
        raise ConvcheckError(f"--data: {unknown('input', spare[0], by_name)}")
    return {name: _fit(array, by_name[name], fixed) for name, array in matched.items()}, spare


def _fit(array: Array, given: Input, fixed: Shapes) -> Array:
    """The array in the input's type, with a batch axis added or filled if it lacks one."""
    dims = fixed.get(given.name, given.dims)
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
