"""The globs of a configuration file.

One may name a file or a folder above it. With no slash, it does so at any depth.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from difflib import SequenceMatcher
from fnmatch import translate
from functools import cache
from itertools import accumulate, takewhile
from pathlib import Path

from convcheck import files
from convcheck.gate.scan import can_be_checked, models_in

_WILDCARD = re.compile(r"[*?\[]")


def matches(glob: str, folder: Path, path: Path) -> bool:
    """Whether a glob names a path, either as it is spelt or with its links followed."""
    spellings = {files.relative(path, folder), files.between(folder, path)}
    # The glob may take its own way to the folder: from the root, through "..", or by a link.
    if start := _spelt_out(glob):
        below = {files.relative(path, folder / start), files.between(folder / start, path)}
        spellings |= {start + rest for rest in below if not rest.startswith("../")}
    return any(_matches(glob, spelling) for spelling in spellings)


def unmatched(globs: Iterable[str], folder: Path) -> list[str]:
    """The globs that name nothing on disk."""
    return [
        glob
        for glob in globs
        if not any(_matches(glob, path) for path in _paths_to_try(glob, folder))
    ]


def matching_no_model(globs: Iterable[str], folder: Path) -> list[str]:
    """The globs that name no model on disk, nor a folder that holds one."""

    def names_a_model(glob: str) -> bool:
        paths = (folder / path for path in _paths_to_try(glob, folder) if _matches(glob, path))
        return any(map(can_be_checked, paths))

    return [glob for glob in globs if not names_a_model(glob)]


def nearest(globs: Sequence[str], folder: Path, model: Path) -> tuple[str, str]:
    """The glob and the model's path that are most alike, of this model and those in the folder."""
    paths = [files.between(folder, path) for path in (model, *models_in(folder))]
    pairs = ((glob, path) for glob in globs for path in paths)
    return max(pairs, key=lambda pair: SequenceMatcher(None, *pair).ratio())


def _plain(glob: str) -> str:
    """The glob with forward slashes, and with no "./" before it or "/" after it."""
    return glob.replace("\\", "/").removeprefix("./").rstrip("/")


@cache
def _pattern(glob: str) -> re.Pattern[str]:
    return re.compile(translate(_plain(glob).replace("**/", "*")))


def _matches(glob: str, path: str) -> bool:
    """Whether a glob names a relative path, or a folder on the way to it."""
    names = path.split("/")
    if "/" not in _plain(glob):
        return any(map(_pattern(glob).match, names))
    paths_on_the_way = accumulate(names, "{}/{}".format)  # a, a/b, a/b/c
    return any(map(_pattern(glob).match, paths_on_the_way))


def _spelt_out(glob: str) -> str:
    """The folders that a glob names before any wildcard, each with its slash."""
    folders = takewhile(lambda name: not _WILDCARD.search(name), _plain(glob).split("/")[:-1])
    return "".join(f"{name}/" for name in folders)


def _paths_to_try(glob: str, folder: Path) -> Iterator[str]:
    """Everything below the folders that the glob spells out, the shallowest first."""
    pending = [_spelt_out(glob)]  # grows as folders are found
    seen = set()
    for prefix in pending:
        here = (folder / prefix).resolve()
        if here in seen:  # a link leads back to it
            continue
        seen.add(here)
        _, folders, names = next(os.walk(here), ("", [], []))
        yield from (prefix + name for name in (*folders, *names))
        pending += [f"{prefix}{name}/" for name in folders if name != ".git"]
