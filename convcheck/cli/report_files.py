"""The files that `-o` and `--also` ask for."""

from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from convcheck.errors import ConvcheckError, unknown
from convcheck.reports.destination import protect_data, protect_report


class ReportFile(NamedTuple):
    format: str
    path: Path


def asked_for(
    also: Sequence[str] | None, format: str, output: Path | None, formats: Collection[str]
) -> list[ReportFile]:
    """From each FORMAT=FILE of `--also`, and from `--format` with `-o`."""
    files = []
    for option in also or ():
        name, _, file = option.partition("=")
        if not file:
            raise ConvcheckError(f"--also takes FORMAT=FILE, not '{option}'")
        if name not in formats:
            raise unknown("format", name, formats)
        files.append(ReportFile(name, Path(file)))
    return [*files, ReportFile(format, output)] if output else files


def protect(
    files: Sequence[ReportFile],
    inputs: Iterable[str | Path | None],
    data: Sequence[str],
    other: Path | None = None,
) -> None:
    """Refuse a report that would replace an input, data, another report, or the `other` output."""
    resolved = [path.resolve() for path in (*(file.path for file in files), other) if path]
    if len(set(resolved)) < len(resolved):
        raise ConvcheckError("two outputs name the same file")
    inputs = [*inputs, other]
    for file in files:
        protect_report(file.path, inputs)
        protect_data(file.path, data)
