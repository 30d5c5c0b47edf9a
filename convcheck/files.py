"""A file's first bytes, and how reports and stored files spell its path."""

from __future__ import annotations

import os
import re
from itertools import pairwise
from pathlib import Path

from convcheck.errors import ConvcheckError, reason

FilePath = str | os.PathLike[str]

LFS_POINTER = "a Git LFS pointer, not the file itself; run `git lfs pull`"
_LFS_HEAD = b"version https://git-lfs"
# ir_version, then the tag of another of a ModelProto's fields.
_ONNX_HEAD = re.compile(rb"\x08[\x01-\x7f][\x12\x1a\x22\x28\x32\x3a\x42]")
_SOLVER = re.compile(rb"(?m)^[^#\n\"]*\b(base_lr|max_iter|lr_policy|train_net|solver_mode|net)\s*:")


def is_lfs_pointer(path: Path) -> bool:
    """Whether a file is the stub that Git LFS leaves until the real one is pulled."""
    with path.open("rb") as file:
        return file.read(len(_LFS_HEAD)) == _LFS_HEAD


def starts_like_onnx(path: Path) -> bool:
    """Whether a file of any name begins as ONNX models do."""
    try:
        return bool(_ONNX_HEAD.match(first_bytes(path)))
    except (ConvcheckError, OSError):
        return False


def first_bytes(path: Path) -> bytes:
    """The start of a file, or the reason why it cannot hold a model."""
    if not path.is_file():
        what = "a folder, not a file" if path.is_dir() else "not a regular file"
        raise ConvcheckError(what if path.exists() else "no such file")
    try:
        with path.open("rb") as file:
            head = file.read(64)
    except OSError as error:
        raise ConvcheckError(reason(error)) from error
    if not head:
        raise ConvcheckError("the file is empty")
    if head.startswith(_LFS_HEAD):
        raise ConvcheckError(LFS_POINTER)
    return head


def named_path(option: str) -> tuple[str, str]:
    """The name, or "", and the path of a PATH or NAME=PATH. Either may hold an "=" itself."""
    splits = [(option[:at], option[at + 1 :]) for at, each in enumerate(option) if each == "="]
    existing = (each for each in [("", option), *splits] if Path(each[1]).exists())
    return next(existing, splits[-1] if splits else ("", option))


def is_solver(text: bytes) -> bool:
    """Whether a prototxt holds Caffe's training settings, and no net."""
    return bool(_SOLVER.search(text))


def relative(path: str | Path, folder: Path) -> str:
    """A path as seen from a folder, the same on every system. A linked file keeps its own name."""
    path = Path(path)
    return between(folder.resolve(), path.parent.resolve() / path.name)


def between(folder: Path, path: Path) -> str:
    """The way from a folder to a path, with no link followed."""
    try:
        return Path(os.path.relpath(path, folder)).as_posix()
    except ValueError:  # on Windows, none leads to another drive
        return path.absolute().as_posix()


def in_repository(path: str) -> str:
    """A path from the root of the repository that holds it, which is how code hosts name files.

    Outside any repository, it is from the root of the current one, or from the current folder.
    """
    spelt, real_folder = Path(os.path.normpath(Path(path).absolute())), Path(path).parent.resolve()
    root = _repository_root(spelt.parent) if spelt.parent.resolve() == real_folder else None
    if root and not real_folder.is_relative_to(root.resolve()):  # a linked folder leads out of it
        return between(root, spelt)
    root = _repository_root(real_folder) or _repository_root(Path.cwd())
    return relative(path, root or Path())


def _repository_root(folder: Path) -> Path | None:
    """A submodule counts as a folder of the repository that was checked out."""
    roots = [above for above in (folder, *folder.parents) if (above / ".git").exists()]
    for inner, outer in pairwise(roots):
        is_submodule = (inner / ".git").is_file() and (outer / ".gitmodules").is_file()
        if not is_submodule:
            return inner
    return roots[-1] if roots else None
