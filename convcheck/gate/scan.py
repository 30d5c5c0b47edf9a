"""Finds the models in a folder."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from pathlib import Path

from convcheck.errors import about
from convcheck.files import is_solver, starts_like_onnx
from convcheck.formats import CHECKED_SUFFIXES, FORMATS

_NOT_SEARCHED = {"node_modules", "site-packages", "__pycache__"}
_HEAD_BYTES = 2**16  # a net's first layer lies within them
_LABEL = re.compile(rb"(?m)^\s*item\s*\{")
_LAYER = re.compile(rb"(?m)^[^#\n\"]*\blayers?\s*:?\s*[{<]")


def is_model(path: Path) -> bool:
    """Whether a scan should check this file. Solvers and label maps are prototxt files too."""
    if path.suffix.lower() != ".prototxt" or not path.is_file():
        return path.suffix.lower() in CHECKED_SUFFIXES
    text = path.read_bytes()
    label_map = _LABEL.search(text) and not _LAYER.search(text)
    return not (is_solver(text) or label_map)


def can_be_checked(path: Path) -> bool:
    """Whether a scan finds this file, or `check` would take it for a model if it were named."""
    try:
        if not path.is_file():
            return False
        if path.suffix.lower() in CHECKED_SUFFIXES:
            return is_model(path)
        with path.open("rb") as file:
            head = file.read(_HEAD_BYTES)
    except OSError:
        return True  # it cannot be ruled out
    magics = (f.magic for f in FORMATS if f.lists_layers and f.magic_decides and f.magic)
    named = any(path.match(name) for f in FORMATS if f.lists_layers for name in f.names)
    return (
        starts_like_onnx(path)
        or any(re.match(magic, head, re.DOTALL) for magic in magics)
        or (named and bool(_LAYER.search(head)))
    )


def models_in(folder: Path) -> Iterator[Path]:
    """At any depth and in a fixed order, but for hidden folders and installed packages."""

    def refuse(error: OSError) -> None:
        with about(error.filename):
            raise error

    # Linked folders are searched too: each once, and none that holds this one.
    seen = {folder.resolve(), *folder.resolve().parents}

    def first_visit(path: Path) -> bool:
        """Whether to search a folder. It says yes only once for each."""
        if path.name in _NOT_SEARCHED or path.name.startswith(".") or path.resolve() in seen:
            return False
        seen.add(path.resolve())
        return True

    for parent, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        folders[:] = [name for name in sorted(folders) if first_visit(Path(parent, name))]
        # macOS leaves a "._" file of metadata beside each file that it copies.
        paths = (Path(parent, name) for name in sorted(names) if not name.startswith("._"))
        yield from filter(is_model, paths)
