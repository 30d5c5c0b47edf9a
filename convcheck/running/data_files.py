"""Finds what `--data` names: arrays, images, and folders of either."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from convcheck import archives, limits
from convcheck.errors import ConvcheckError, about
from convcheck.files import FilePath, first_bytes, named_path
from convcheck.onnx_graph.facts import Array
from convcheck.running import array_files, images

_ARRAY_SUFFIXES = (".npy", ".npz")
_NPY_HEAD, _ZIP_HEAD = b"\x93NUMPY", b"PK\x03\x04"


class Files(NamedTuple):
    """Files that each hold a sample of one input. None is read until it is needed."""

    folder: Path
    names: tuple[str, ...]  # within the folder
    are_images: bool
    key: str = ""  # of the array in each, if they are .npz


class Stored(NamedTuple):
    """One array, with the file that it is from."""

    array: Array
    file: str = ""


Content = Files | Stored
Data = Mapping[str, Array | FilePath] | Iterable[FilePath] | FilePath
Named = list[tuple[str, Content]]  # "" is the next input that has no data yet


def load(data: Data, option: str = "--data") -> Named:
    """From arrays or paths by name, or from paths given as PATH or NAME=PATH."""
    if not isinstance(data, Mapping):
        paths = [data] if isinstance(data, str | os.PathLike) else data
        return [pair for path in paths for pair in _load(*named_path(os.fspath(path)), option)]
    named: Named = []
    for name, value in data.items():
        if isinstance(value, str | os.PathLike):
            named += _load(name, os.fspath(value), option)
        else:
            named.append((name, Stored(np.asanyarray(value))))
    return named


def _load(name: str, file: str, option: str) -> Named:
    path = Path(file)
    with about(f"{option} {file}"):
        if file and path.is_dir():
            return _folder(name, path)
        path.stat()
        if first_bytes(path).startswith(images.HEADS) or path.suffix.lower() in images.SUFFIXES:
            return [(name, Files(path.parent, (path.name,), are_images=True))]
        return [(_input_for(key, name), Stored(x, file)) for key, x in arrays_in(path).items()]


def _input_for(key: str, name: str) -> str:
    return name if not key or key.startswith("arr_") else key


def arrays_in(path: Path, only: str | None = None) -> dict[str, Array]:
    """By their keys, of which a .npy file's is "". Only an .npz's small ones are in memory."""
    head = first_bytes(path)
    try:
        if head.startswith(b"PK"):
            return _in_archive(path, only)
        with path.open("rb") as file:
            return {"": array_files.mapped(path, array_files.header(file, path.stat().st_size))}
    except array_files.DAMAGE:
        damaged = ", or a truncated one" if head.startswith((_NPY_HEAD, _ZIP_HEAD)) else ""
        raise ConvcheckError(
            f"not a .npy or .npz file of numbers{damaged} (pickles are never loaded)"
        ) from None


def _in_archive(path: Path, only: str | None) -> dict[str, Array]:
    with archives.opened(path) as archive:
        members = {x.filename.removesuffix(".npy"): x for x in archive.infolist()}
        if not 0 < len(members) <= limits.DATA_ARRAYS:
            raise ConvcheckError(f"it holds {len(members):,} arrays; save one for each input")
        wanted = (key for key in members if only in (None, key))
        return {key: array_files.load_member(path, archive, members[key]) for key in wanted}


def _folder(name: str, folder: Path) -> Named:
    try:
        found = sorted(_files_below(folder))
    except RecursionError:
        raise ConvcheckError("its folders nest too deeply") from None
    pictures, arrays = (
        tuple(each for each in found if each.lower().endswith(suffixes))
        for suffixes in (images.SUFFIXES, _ARRAY_SUFFIXES)
    )
    if pictures and arrays:
        raise ConvcheckError(f"it mixes images with arrays, such as {pictures[0]} and {arrays[0]}")
    if pictures:
        return [(name, Files(folder, pictures, are_images=True))]
    if not arrays:
        raise ConvcheckError("the folder holds no PNG, JPEG, .npy or .npz file")
    with about(arrays[0]):
        keys = list(arrays_in(folder / arrays[0]))
    return [(_input_for(key, name), Files(folder, arrays, False, key)) for key in keys]


def _files_below(folder: Path) -> Iterator[str]:
    """Less the hidden ones, such as macOS's ._cat.jpg. A linked folder is entered once."""

    def refuse(error: OSError) -> None:
        raise ConvcheckError(f"cannot list {error.filename}")

    seen, count = {folder.resolve()}, 0
    for parent, folders, files in os.walk(folder, onerror=refuse, followlinks=True):
        if (count := count + len(folders) + len(files)) > limits.DATA_FILES:
            raise ConvcheckError(f"the folder has more than {limits.DATA_FILES:,} files")
        real = {Path(parent, x).resolve(): x for x in sorted(folders) if not x.startswith(".")}
        folders[:] = [name for path, name in real.items() if path not in seen]
        seen.update(real)
        inside = Path(parent).relative_to(folder)
        yield from ((inside / x).as_posix() for x in files if not x.startswith("."))
