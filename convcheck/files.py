"""Finding model files, and writing files so that no reader ever sees half of one."""

from __future__ import annotations

import os
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from convcheck.errors import ConvcheckError, about, reason

MODEL_SUFFIXES = (".onnx", ".prototxt", ".tflite")
_NOT_SEARCHED = {"node_modules", "site-packages", "__pycache__"}
_SOLVER = re.compile(rb"(?m)^[^#\n\"]*\b(base_lr|max_iter|lr_policy|train_net|solver_mode|net)\s*:")
_LAYER = re.compile(rb"(?m)^[^#\n\"]*\blayers?\s*:?\s*[{<]")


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
    if head.startswith(b"version https://git-lfs"):
        raise ConvcheckError("a Git LFS pointer, not the model itself; run `git lfs pull`")
    return head


def is_solver(text: bytes) -> bool:
    return bool(_SOLVER.search(text))


def is_model(path: Path) -> bool:
    """Whether a scan should check this file. Solvers and label maps are prototxt files too."""
    if path.suffix.lower() != ".prototxt" or not path.is_file():
        return path.suffix.lower() in MODEL_SUFFIXES
    text = path.read_bytes()
    label_map = re.search(rb"(?m)^\s*item\s*\{", text) and not _LAYER.search(text)
    return not (is_solver(text) or label_map)


def models_in(folder: Path) -> Iterator[Path]:
    def refuse(error: OSError) -> None:
        with about(error.filename):
            raise error

    # Linked folders are searched too: each once, and none that holds this one.
    seen = {folder.resolve(), *folder.resolve().parents}

    def searched(path: Path) -> bool:
        if path.name in _NOT_SEARCHED or path.name.startswith(".") or path.resolve() in seen:
            return False
        seen.add(path.resolve())
        return True

    for parent, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        folders[:] = [name for name in sorted(folders) if searched(Path(parent, name))]
        paths = (Path(parent, name) for name in sorted(names) if not name.startswith("._"))
        yield from filter(is_model, paths)


def relative(path: str | Path, folder: Path) -> str:
    """A path as seen from a folder, the same on every system. A linked file keeps its own name."""
    path = Path(path)
    return Path(os.path.relpath(path.parent.resolve() / path.name, folder.resolve())).as_posix()


def protect(output: Path, inputs: Iterable[str | Path | None]) -> None:
    existing = (path for path in inputs if path and Path(path).exists())
    if output.exists() and any(map(output.samefile, existing)):
        raise ConvcheckError(f"{output} is one of the inputs, and will not be overwritten")


def protect_report(output: Path, inputs: Iterable[str | Path | None]) -> None:
    """A report replaces no model, weights or configuration, even ones that were not named."""
    protect(output, inputs)
    if output.is_file():
        with about(output), output.open("rb") as file:
            if b"\0" in file.read(4096) or output.suffix.lower() in (
                *MODEL_SUFFIXES,
                ".caffemodel",
                ".toml",
            ):
                raise ConvcheckError("not an earlier report, so it will not be overwritten")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A scratch path whose file takes the place of `path` if the block ends well."""
    with about(f"cannot write {path}"):
        if path.exists() and not path.is_file():  # a device or a pipe cannot be replaced
            yield path
            return
        final = path.resolve()
        final.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".convcheck-", dir=final.parent) as folder:
            yield Path(folder, final.name)
            if final.exists():
                shutil.copymode(final, Path(folder, final.name))
            Path(folder, final.name).replace(final)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_text(text, "utf-8", "backslashreplace", newline="\n")
