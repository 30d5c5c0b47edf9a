"""The report of `diff`, as text, JSON or HTML."""

from __future__ import annotations

import math

from convcheck.layers import spell
from convcheck.reports import json, phrases, text
from convcheck.reports.page import Page
from convcheck.results import DiffResult, Divergence, InputPair, OutputPair

_DEPTH_ROWS = 12
_NOISE = {
    "single": "float32 rounding",
    "half": "half-precision noise",
    "integer": "quantisation noise",
}


def render(result: DiffResult, format: str) -> Page | str:
    if format == "json":
        return json.dumps({"schema": json.SCHEMA, **json.plain(result)})
    if format == "html":
        from convcheck.reports.html import page

        return page(
            "diff.html", result=result, verdict=verdict, fed=fed, outcome=outcome, proof=proof
        )
    return _text(result)


def verdict(result: DiffResult) -> tuple[str, str]:
    found = result.divergence
    if found is None:
        tensors = phrases.count(result.matched_tensors, "tensor")
        given = result.tolerance
        within = _NOISE[result.precision] if given is None else f"a tolerance of {given:g}"
        return "Equal", f"{tensors} paired, within {within}."
    hidden = " The outputs hide it on this input." * all(pair.equal for pair in result.outputs)
    cause = f"{found.cause}, proved" if found.proved else "cause unknown"
    return "Drift", f"the models part at {found.source_layer} ({cause}).{hidden}"


def fed(pair: InputPair) -> str:
    moved = "" if pair.layout == "same" else f" ({pair.layout.upper().replace('-TO-', ' to ')})"
    ours, theirs = spell(pair.source_shape), spell(pair.converted_shape)
    return f"{pair.source} {ours} -> {pair.converted} {theirs}{moved}"


def outcome(pair: OutputPair) -> str:
    error = f"{spell(pair.source_shape)} against {spell(pair.converted_shape)}"
    if pair.max_abs_error is not None:
        error = phrases.error_size(pair.max_abs_error, pair.relative_error)
    return f"{pair.source} -> {pair.converted}: {'equal' if pair.equal else 'differs'}, {error}"


def proof(found: Divergence) -> str:
    return f"the source layer, rerun that way, matches to within {found.proof_error:.1e}"


def summary(result: DiffResult) -> Page:
    page, (word, detail) = Page(), verdict(result)
    page.line((f"{word}: ", "bold green" if result.equal else "bold red"), detail)
    return page


def _text(result: DiffResult) -> Page:
    page = Page()
    page.line((result.source, "bold"), " -> ", (result.converted, "bold"))
    for pair in result.inputs:
        text.field(page, "input", fed(pair))
    for output in result.outputs:
        text.field(page, "output", outcome(output))
    page.line()
    if found := result.divergence:
        layers = found.source_layer + (
            f" -> {found.converted_layer}" if found.converted_layer else ""
        )
        page.line((f"drift[{found.cause}]", "bold red"), " ", (layers, "bold"))
        page.line(f"  {found.message}")
        if found.written and found.ported:
            text.compare(page, found.written, found.ported, "converted")
        if found.max_abs_error is not None:
            text.field(
                page, "measured", phrases.error_size(found.max_abs_error, found.relative_error)
            )
        if found.proved:
            text.field(page, "proved", proof(found))
        text.field(page, "fix", found.advice)
        page.line()
    if result.error_by_depth:
        _depth(page, result)
    for note in result.notes:
        page.line(note)
    page.lines += summary(result).lines
    return page


def _depth(page: Page, result: DiffResult) -> None:
    """A spread of layers, with those around the first large error."""
    errors = result.error_by_depth
    jump = next((at for at, (_, error) in enumerate(errors) if error is None or error > 1e-3), 0)
    shown = {
        *range(0, len(errors), -(-len(errors) // _DEPTH_ROWS)),
        max(jump - 1, 0),
        jump,
        len(errors) - 1,
    }
    rows = [["error by depth", "", "layer"]]
    for name, error in (errors[at] for at in sorted(shown)):
        decades = min(8.0, max(0.0, 7 + math.log10(error))) if error else 0
        rows.append(
            [
                "another shape" if error is None else f"{error:.1e}",
                "|" + "#" * round(2 * decades),
                name,
            ]
        )
    page.table(rows, "  ")
    page.line()
