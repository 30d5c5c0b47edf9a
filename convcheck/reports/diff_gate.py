"""The reports of `diff` for a CI system: JUnit, Markdown and GitHub annotations."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from convcheck.files import in_repository
from convcheck.reports import diff_phrases, junit, phrases
from convcheck.reports.github import annotation
from convcheck.reports.junit import Case
from convcheck.reports.markdown import escape
from convcheck.results.diff import DiffResult, Divergence

FORMATS = ("junit", "markdown", "github")


class NotCompared(NamedTuple):
    """Why there is no result. An earlier run's report must not be left to speak for this one."""

    source: str
    converted: str
    error: str


def render(result: DiffResult | NotCompared, format: str) -> str:
    if format == "junit":
        return junit.document([(result.converted, _cases(result))])
    return "".join(_markdown(result) if format == "markdown" else _github(result))


def _verdict(result: DiffResult | NotCompared) -> diff_phrases.Verdict:
    if isinstance(result, NotCompared):
        return diff_phrases.Verdict("Incomplete", result.error)
    return diff_phrases.verdict(result)


def _sentence(found: Divergence) -> str:
    """A divergence that must stand alone, with its layers named first."""
    cause = f"{found.cause}, proved" if found.proved else "cause unknown"
    parts = [f"{diff_phrases.layer_pair(found)} ({cause}): {found.message}"]
    if evidence := diff_phrases.evidence(found):
        parts.append(f"Measured: {evidence}.")
    return " ".join([*parts, f"Fix: {found.advice}"])


def _cases(result: DiffResult | NotCompared) -> Iterator[Case]:
    name, verdict = f"equals {result.source}", _verdict(result)
    if isinstance(result, NotCompared):
        yield Case(name, "error", result.error)
    elif result.equal:
        yield Case(name, "system-out", " ".join([verdict.detail, *result.notes]))
    else:
        for found in result.divergences:
            yield Case(f"{found.cause} {found.source_layer}", "failure", _sentence(found))


def _github(result: DiffResult | NotCompared) -> Iterator[str]:
    """The annotations go on the port, which is what has to be mended."""
    file, verdict = in_repository(result.converted), _verdict(result)
    if isinstance(result, NotCompared):
        yield annotation("error", result.error, file=file, title="not compared")
    else:
        for found in result.divergences:
            yield annotation("error", _sentence(found), file=file, title=found.cause)
        yield from (annotation("notice", note, title="convcheck") for note in result.notes)
    yield f"convcheck: {verdict.word}: {phrases.printable(verdict.detail)}\n"


def _markdown(result: DiffResult | NotCompared) -> Iterator[str]:
    verdict = _verdict(result)
    yield f"## convcheck diff: {verdict.word.lower()}\n\n"
    yield escape(f"{result.source} against {result.converted}: {verdict.detail}") + "\n\n"
    if isinstance(result, NotCompared):
        return
    if result.divergences:
        yield f"| Cause | Layer | What changes | Measured | Fix |\n{'|---' * 5}|\n"
        yield from map(_row, diff_phrases.folded(result.divergences))
        yield "\n"
    lines = [f"Output {diff_phrases.output_line(pair, result)}" for pair in result.outputs]
    if result.coverage:
        lines.append(f"The dump: {diff_phrases.coverage_line(result.coverage)}")
    yield from (f"- {escape(line)}\n" for line in lines)
    yield from (f"\n> {escape(note)}\n" for note in result.notes)


def _row(group: list[Divergence]) -> str:
    """One row for like divergences: the first in full, and the others by name."""
    first, *rest = group
    layer = diff_phrases.layer_pair(first)
    if rest:
        layer += f", and {len(rest)} more: {phrases.listed([x.source_layer for x in rest])}"
    cause = f"{first.cause}, proved" if first.proved else "unknown"
    cells = [cause, layer, first.message, diff_phrases.evidence(first), first.advice]
    return f"| {' | '.join(map(escape, cells))} |\n"
