"""Decides which files a report may replace."""

from __future__ import annotations

import re
from collections.abc import Iterable
from pathlib import Path

from convcheck import outputs
from convcheck.errors import ConvcheckError, about
from convcheck.files import named_path
from convcheck.formats import CHECKED_SUFFIXES

_NEVER_REPORTS = (*CHECKED_SUFFIXES, ".caffemodel", ".data", ".toml")
_BASELINE = re.compile(r'"convcheck_baseline"\s*:')
_CHARACTERS_READ = 2**16  # enough to tell what a file is, without reading gigabytes of weights
_STRAY_BYTES = 4  # a name in another encoding has a few; weights have dozens


def protect_data(output: Path, options: Iterable[str]) -> None:
    """No data is replaced, nor any other file in a folder of data, such as its labels."""
    paths = [Path(named_path(option)[1]) for option in options]
    outputs.protect(output, paths)
    places = (output.resolve(), output.parent.resolve())
    if output.is_file() and any(x.is_relative_to(y.resolve()) for x in places for y in paths):
        raise ConvcheckError(f"{output} is in a folder of data, and will not be overwritten")


def protect_report(output: Path, inputs: Iterable[str | Path | None]) -> None:
    """A report replaces no model, weights, configuration or baseline, even unnamed ones."""
    outputs.protect(output, inputs)
    if not output.is_file():
        return
    with about(output), output.open(encoding="utf-8", errors="replace") as file:
        start = file.read(_CHARACTERS_READ)
        if _BASELINE.search(start):
            raise ConvcheckError("a baseline, so a report will not overwrite it")
        undecodable = start[:64].count("\N{REPLACEMENT CHARACTER}")
        binary = "\0" in start or undecodable > _STRAY_BYTES
        suffixes = {output.suffix.lower(), output.resolve().suffix.lower()}
        if binary or not suffixes.isdisjoint(_NEVER_REPORTS):
            raise ConvcheckError("not an earlier report, so it will not be overwritten")
