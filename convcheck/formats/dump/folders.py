"""The tensors in a folder, as RKNN, QNN, SNPE or a script of the user's own writes them."""

from __future__ import annotations

import re
from itertools import islice
from pathlib import Path

from convcheck import limits
from convcheck.errors import ConvcheckError, about
from convcheck.formats.dump import tensors
from convcheck.formats.dump.tensors import Dump

# Of one tensor in several forms, the first is read. Text counts only where there is nothing else.
_BINARY = (".npy", ".raw", ".bin")
_RKNN_RUNS = ("runtime", "simulator")  # on the device, or failing that on the host
_RKNN_REPORTS = ("error_analysis.txt", "map_name_to_file.txt")


def read(folder: Path, flat_type: str) -> Dump:
    with about(folder):
        run, notes = _one_run(folder)
        files = _tensor_files(run)
        tensors.require_few(len(files))
        tensors.require_parsable(x for x in files.values() if x.suffix == ".txt")
    found = [tensors.in_file(name, path, flat_type) for name, path in files.items()]
    return Dump(found, notes, any(x.suffix.lower() in _BINARY[1:] for x in files.values()))


def _one_run(folder: Path) -> tuple[Path, tuple[str, ...]]:
    """The folder that holds the port's run, with a note if there was a choice."""
    for name in _RKNN_RUNS:
        if (folder / name).is_dir() and any((folder / name).iterdir()):
            return folder / name, (f"Of RKNN's snapshot, '{name}' was read.",)
    if (folder / "golden").is_dir() and (folder / _RKNN_REPORTS[1]).exists():
        raise ConvcheckError("the snapshot has only 'golden', which is not the port's run")
    results = sorted(folder.glob("Result_[0-9]*/"), key=_in_counting_order)
    if len(results) > 1:
        return results[0], (f"Of the {len(results)} runs, '{results[0].name}' was read.",)
    return (results or [folder])[0], ()


def _tensor_files(folder: Path) -> dict[str, Path]:
    """By the tensor's name, in which a `/` may have become a subfolder."""
    if (folder / "npy").is_dir() and any((folder / "npy").iterdir()):
        folder /= "npy"
    try:
        paths = list(islice(folder.rglob("*"), limits.DUMP_FILES + 1))
    except RecursionError:
        raise ConvcheckError("its folders nest too deeply") from None
    if len(paths) > limits.DUMP_FILES:
        raise ConvcheckError(f"the folder has more than {limits.DUMP_FILES:,} files")
    paths = [x for x in paths if not (x.name.startswith(".") or x.is_dir())]
    chosen = [x for suffix in _BINARY for x in paths if x.suffix.lower() == suffix]
    chosen = chosen or [x for x in paths if x.suffix == ".txt" and x.name not in _RKNN_REPORTS]
    if not chosen:
        raise ConvcheckError("a folder with no model, and no .npy, .raw, .bin or .txt tensors")
    files: dict[str, Path] = {}
    for path in chosen:
        files.setdefault(path.relative_to(folder).with_suffix("").as_posix(), path)
    return dict(sorted(files.items(), key=lambda each: _in_counting_order(each[1])))


def _in_counting_order(path: Path) -> str:
    return re.sub(r"\d+", lambda number: number[0].zfill(12), str(path))
