"""The report of `diff`, as text, JSON or HTML."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from convcheck.layers import spell
from convcheck.reports import json, phrases
from convcheck.reports.drawing import side_by_side
from convcheck.reports.page import Page
from convcheck.results import DiffResult, Divergence, InputPair, OutputPair

_DEPTH_ROWS = 12  # enough to show a trend, and still fit on a screen with the rest
_LARGE_ERROR = 1e-3  # relative; far above float32 rounding
_EMPTY_BAR_EXPONENT = -7  # a bar starts at 1e-7, which is float32 rounding
_BAR_DECADES = 8  # and is full at ten times the largest value
_MARKS_PER_DECADE = 2
_NOISE = {
    "single": "float32 rounding",
    "half": "half-precision noise",
    "integer": "quantisation noise",
}


class Verdict(NamedTuple):
    """The report in one line."""

    word: str  # "Equal" or "Drift"
    detail: str


def render(result: DiffResult, format: str) -> Page | str:
    """The whole report, in a format that `diff --format` takes."""
    if format == "json":
        return json.render_diff(result)
    if format == "html":
        from convcheck.reports.html import fill_template  # Jinja is slow to load

        return fill_template(
            "diff.html",
            result=result,
            verdict=_verdict(result),
            input_line=_input_line,
            output_line=_output_line,
            proof_line=_proof_line,
        )
    return _text(result)


def summary(result: DiffResult) -> Page:
    """The last line of the text report."""
    page, verdict = Page(), _verdict(result)
    page.line((f"{verdict.word}: ", "bold green" if result.equal else "bold red"), verdict.detail)
    return page


def _verdict(result: DiffResult) -> Verdict:
    found = result.divergence
    if found is None:
        tensors = phrases.count(result.matched_tensors, "tensor")
        given = result.tolerance
        within = _NOISE[result.precision] if given is None else f"a tolerance of {given:g}"
        return Verdict(word="Equal", detail=f"{tensors} paired, within {within}.")
    cause = f"{found.cause}, proved" if found.proved else "cause unknown"
    detail = f"the models part at {found.source_layer} ({cause})."
    if all(pair.equal for pair in result.outputs):
        detail += " The outputs hide it on this input."
    return Verdict(word="Drift", detail=detail)


def _input_line(pair: InputPair) -> str:
    """Such as "x 1x3x8x8 -> image 1x8x8x3 (NCHW to NHWC)"."""
    source = f"{pair.source} {spell(pair.source_shape)}"
    line = f"{source} -> {pair.converted} {spell(pair.converted_shape)}"
    if pair.layout != "same":
        line += f" ({pair.layout.upper().replace('-TO-', ' to ')})"
    return line


def _output_line(pair: OutputPair) -> str:
    """Such as "y -> logits: differs, max error 0.5"."""
    if pair.max_abs_error is None:
        error = f"{spell(pair.source_shape)} against {spell(pair.converted_shape)}"
    else:
        error = phrases.error_size(pair.max_abs_error, pair.relative_error)
    return f"{pair.source} -> {pair.converted}: {'equal' if pair.equal else 'differs'}, {error}"


def _proof_line(found: Divergence) -> str:
    return f"the source layer, rerun that way, matches to within {found.proof_error:.1e}"


def _text(result: DiffResult) -> Page:
    page = Page()
    page.line((result.source, "bold"), " -> ", (result.converted, "bold"))
    for pair in result.inputs:
        page.field("input", _input_line(pair))
    for output in result.outputs:
        page.field("output", _output_line(output))
    page.line()
    if result.divergence:
        page.extend(_divergence(result.divergence))
        page.line()
    if result.error_by_depth:
        page.table(_depth_table(result.error_by_depth), "  ")
        page.line()
    for note in result.notes:
        page.line(note)
    page.extend(summary(result))
    return page


def _divergence(found: Divergence) -> Page:
    page = Page()
    layers = found.source_layer
    if found.converted_layer:
        layers += f" -> {found.converted_layer}"
    page.line((f"drift[{found.cause}]", "bold red"), " ", (layers, "bold"))
    page.line(f"  {found.message}")
    if found.written and found.ported:
        page.extend(side_by_side(found.written, found.ported, "converted"))
    if found.max_abs_error is not None:
        page.field("measured", phrases.error_size(found.max_abs_error, found.relative_error))
    if found.proved:
        page.field("proved", _proof_line(found))
    page.field("fix", found.advice)
    return page


def _depth_table(errors: Sequence[tuple[str, float | None]]) -> list[list[str]]:
    """Evenly spaced layers, the last one, and the two where the error first grows large."""
    large = (at for at, (_, error) in enumerate(errors) if error is None or error > _LARGE_ERROR)
    first_large = next(large, 0)
    evenly_spaced = range(0, len(errors), math.ceil(len(errors) / _DEPTH_ROWS))
    shown = {*evenly_spaced, max(first_large - 1, 0), first_large, len(errors) - 1}
    rows = [["error by depth", "", "layer"]]
    for at in sorted(shown):
        name, error = errors[at]
        rows.append(["another shape" if error is None else f"{error:.1e}", _bar(error), name])
    return rows


def _bar(error: float | None) -> str:
    """A relative error as a bar, on a log scale."""
    if not error:
        return "|"
    decades = min(_BAR_DECADES, max(0.0, math.log10(error) - _EMPTY_BAR_EXPONENT))
    return "|" + "#" * round(_MARKS_PER_DECADE * decades)
