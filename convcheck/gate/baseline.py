"""Findings that a team has accepted for now, stored one to a line."""

from __future__ import annotations

import json
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from convcheck.errors import ConvcheckError, about
from convcheck.files import relative
from convcheck.outputs import write_text
from convcheck.results.check import Finding, ModelResult

VERSION = 1


class Entry(NamedTuple):
    """One accepted finding. The file is sorted by these fields, in this order."""

    model: str  # relative to the baseline file
    subgraph: str
    output: str
    rule: str
    framework: str  # "" for a rule about the file itself
    geometry: str


def _entry(model: str, finding: Finding) -> Entry:
    return Entry(
        model=model,
        subgraph=finding.subgraph,
        output=finding.output,
        rule=finding.rule,
        framework=finding.framework or "",
        geometry=finding.geometry,
    )


def _to_stored(entry: Entry) -> dict[str, str]:
    """An entry as the file holds it. Users commit these keys, so they must not change."""
    return {
        "model": entry.model,
        "subgraph": entry.subgraph,
        "output": entry.output,
        "rule": entry.rule,
        "framework": entry.framework,
        "geometry": entry.geometry,
    }


def _from_stored(stored: dict[str, str]) -> Entry:
    """The reverse of `_to_stored`. A missing key or a further one is an error."""
    entry = Entry(
        model=stored["model"],
        subgraph=stored["subgraph"],
        output=stored["output"],
        rule=stored["rule"],
        framework=stored["framework"],
        geometry=stored["geometry"],
    )
    if stored.keys() != _to_stored(entry).keys():
        raise ConvcheckError("not a convcheck baseline")
    return entry


@dataclass(frozen=True)
class Baseline:
    """A baseline file, and its entries for each model."""

    path: Path
    by_model: dict[str, set[Entry]]

    def apply(self, result: ModelResult) -> ModelResult:
        """The result with its accepted findings moved to `baselined`."""
        model = relative(result.path, self.path.parent)
        accepted = self.by_model.get(model, set())
        present = {_entry(model, finding) for finding in (*result.findings, *result.ignored)}
        notes = result.notes
        if gone := len(accepted - present):
            notes += (
                f"{gone} of its baseline entries match no finding; --write-baseline drops them.",
            )
        return replace(
            result,
            findings=tuple(f for f in result.findings if _entry(model, f) not in accepted),
            baselined=tuple(f for f in result.findings if _entry(model, f) in accepted),
            notes=notes,
        )


def parse(text: bytes) -> list[Entry]:
    """The entries in the content of a baseline file."""
    try:
        document = json.loads(text)
        version = document["convcheck_baseline"]
        if version != VERSION:
            raise ConvcheckError(f"a baseline of version {version}, which needs a newer convcheck")
        entries = [_from_stored(stored) for stored in document["findings"]]
    except json.JSONDecodeError as error:
        raise ConvcheckError(f"not a convcheck baseline: {error}") from None
    except (KeyError, TypeError, ValueError, RecursionError):
        raise ConvcheckError("not a convcheck baseline") from None
    if not all(isinstance(value, str) for entry in entries for value in entry):
        raise ConvcheckError("not a convcheck baseline: an entry holds something other than text")
    return entries


def load(path: Path) -> Baseline:
    with about(path):
        entries = parse(path.read_bytes())
    by_model: dict[str, set[Entry]] = {}
    for entry in entries:
        by_model.setdefault(entry.model, set()).add(entry)
    return Baseline(path=path, by_model=by_model)


def write(path: Path, results: Iterable[ModelResult]) -> Baseline:
    """Accept these findings. Entries stay for models that still exist and were not checked now."""
    earlier = load(path).by_model if path.exists() and path.stat().st_size else {}
    by_model = {
        model: entries for model, entries in earlier.items() if (path.parent / model).exists()
    }
    for result in results:
        if result.error is None:
            model = relative(result.path, path.parent)
            by_model[model] = {_entry(model, finding) for finding in result.findings}
    entries = sorted(entry for entries in by_model.values() for entry in entries)
    lines = ",".join(f"\n    {json.dumps(_to_stored(entry))}" for entry in entries)
    write_text(path, f'{{\n  "convcheck_baseline": {VERSION},\n  "findings": [{lines}\n  ]\n}}\n')
    return Baseline(path=path, by_model=by_model)
