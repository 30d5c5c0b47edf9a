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
from convcheck.results import Finding, ModelResult

VERSION = 1


class Entry(NamedTuple):
    model: str  # relative to the baseline file
    subgraph: str
    output: str
    rule: str
    framework: str
    geometry: str


def _entry(model: str, finding: Finding) -> Entry:
    return Entry(
        model,
        finding.subgraph,
        finding.output,
        finding.rule,
        finding.framework or "",
        finding.geometry,
    )


@dataclass(frozen=True)
class Baseline:
    path: Path
    by_model: dict[str, set[Entry]]

    def apply(self, result: ModelResult) -> ModelResult:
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
    try:
        document = json.loads(text)
        version = document["convcheck_baseline"]
        if version != VERSION:
            raise ConvcheckError(f"a baseline of version {version}, which needs a newer convcheck")
        entries = [Entry(**entry) for entry in document["findings"]]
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
    baseline = Baseline(path, {})
    for entry in entries:
        baseline.by_model.setdefault(entry.model, set()).add(entry)
    return baseline


def write(path: Path, results: Iterable[ModelResult]) -> Baseline:
    """Entries stay for models that still exist and were not checked now."""
    earlier = load(path).by_model if path.exists() and path.stat().st_size else {}
    by_model = {
        model: entries for model, entries in earlier.items() if (path.parent / model).exists()
    }
    for result in results:
        if result.error is None:
            model = relative(result.path, path.parent)
            by_model[model] = {_entry(model, finding) for finding in result.findings}
    entries = sorted(entry for entries in by_model.values() for entry in entries)
    lines = ",".join(f"\n    {json.dumps(entry._asdict())}" for entry in entries)
    write_text(path, f'{{\n  "convcheck_baseline": {VERSION},\n  "findings": [{lines}\n  ]\n}}\n')
    return Baseline(path, by_model)
