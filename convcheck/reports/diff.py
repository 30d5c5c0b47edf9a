"""The report of `diff`, as text, JSON or HTML; diff_gate.py has the other formats."""

from __future__ import annotations

from collections.abc import Sequence

from convcheck.reports import diff_gate, diff_phrases, json, phrases
from convcheck.reports.drawing import side_by_side
from convcheck.reports.error_chart import error_chart
from convcheck.reports.page import Page, Span
from convcheck.results.diff import DiffResult, Divergence, LayerError, LayerNoise

_BAR_MARKS = 16  # two for each decade
_INDENT = "  "


def render(result: DiffResult, format: str) -> Page | str:
    """The whole report, in a format that `diff --format` takes."""
    if format == "json":
        return json.render_diff(result)
    if format in diff_gate.FORMATS:
        return diff_gate.render(result, format)
    if format == "html":
        from convcheck.reports.html import fill_template  # Jinja is slow to load

        return fill_template(
            "diff.html",
            result=result,
            diff_phrases=diff_phrases,
            chart=error_chart(result.layers, result.error_by_depth),
        )
    return _text(result)


def summary(result: DiffResult) -> Page:
    """The last line of the text report."""
    page, verdict = Page(), diff_phrases.verdict(result)
    page.line((f"{verdict.word}: ", "bold green" if result.equal else "bold red"), verdict.detail)
    return page


def _text(result: DiffResult) -> Page:
    page = Page()
    page.line((result.source, "bold"), " -> ", (result.converted, "bold"))
    for pair in result.inputs:
        page.field("input", diff_phrases.input_line(pair))
    for line in diff_phrases.data_lines(result):
        page.field("data", line)
    for output in result.outputs:
        page.field("output", diff_phrases.output_line(output, result))
    if result.coverage:
        page.field("dump", diff_phrases.coverage_line(result.coverage))
    page.line()
    blocks = [_divergences(group) for group in diff_phrases.folded(result.divergences)]
    if result.layers:
        blocks.append(_layer_table(result.layers))
    if result.noise:
        blocks.append(_noise_table(result.noise))
    for block in blocks:
        page.extend(block)
        page.line()
    for note in result.notes:
        page.line(note)
    page.extend(summary(result))
    return page


def _divergences(group: Sequence[Divergence]) -> Page:
    """The first of some like divergences in full, and a line for each of the others."""
    page = Page()
    first, *others = group
    more = f", and {len(others):,} more like it" if others else ""
    layers = diff_phrases.layer_pair(first)
    page.line((f"drift[{first.cause}]", "bold red"), " ", (layers, "bold"), more)
    page.line(_INDENT, first.message)
    if first.written and first.ported:
        page.extend(side_by_side(first.written, first.ported, "converted"))
    if measurement := diff_phrases.measurement(first):
        page.field("measured", measurement)
    if proof := diff_phrases.proof(first):
        page.field("proved", proof)
    for other in others:
        parts = [diff_phrases.layer_pair(other), diff_phrases.evidence(other)]
        page.field("also", ": ".join(filter(None, parts)))
    page.field("fix", first.advice)
    return page


def _layer_table(layers: Sequence[LayerError]) -> Page:
    page, shown = Page(), diff_phrases.notable_layers(layers)
    rows: list[list[str | Span]] = [["own error", "", "layer"]]
    for layer in shown:
        error = diff_phrases.error_cell(layer.own_error)
        bar = "|" + "#" * round(_BAR_MARKS * diff_phrases.bar_share(layer.own_error))
        if layer.equal:
            rows.append([error, bar, layer.source_layer])
        else:
            rows.append([(error, "red"), (bar, "red"), (f"{layer.source_layer} (differs)", "red")])
    page.table(rows, _INDENT)
    if len(shown) < len(layers):
        left_out = diff_phrases.left_out(layers, shown)
        page.line(_INDENT, (f"{left_out}; --format html or json lists all.", "dim"))
    return page


def _noise_table(noise: Sequence[LayerNoise]) -> Page:
    page = Page()
    rows = [
        [f"{layer.sqnr_db:.1f} dB", phrases.share(layer.clipped), layer.source_layer]
        for layer in noise[: diff_phrases.NOISE_ROWS]
    ]
    page.table([["SQNR", "clipped", "layer"], *rows], _INDENT)
    page.line(_INDENT, diff_phrases.NOISE_ADVICE)
    return page
