"""What `shapes` prints."""

from __future__ import annotations

from convcheck.layers import spell
from convcheck.reports import phrases
from convcheck.reports.page import Page, Span
from convcheck.results.check import LayerResult, ModelResult, Reading


def render(model: ModelResult) -> Page:
    """A row for each layer, and a column for each framework."""
    page = Page()
    page.line((model.path, "bold"), (f"  {phrases.shapes(model.inputs)}", "dim"))
    heading = ["op", "layer", "input", "as written", *model.targets.values()]
    page.table([heading, *map(_row, model.layers)])
    footer = phrases.count(len(model.layers), "layer")
    readings = (reading for layer in model.layers for reading in layer.frameworks.values())
    if any(reading.exact is False for reading in readings):
        footer += "; * computes other values"
    page.line((footer, "dim"))
    return page


def _row(layer: LayerResult) -> list[str | Span]:
    ported = [_ported_shape(layer, reading) for reading in layer.frameworks.values()]
    return [layer.op, layer.name, spell(layer.input_shape), spell(layer.output_shape), *ported]


def _ported_shape(layer: LayerResult, reading: Reading) -> str | Span:
    """The output's shape in one framework, starred if its values differ."""
    if reading.exact is not False:
        return spell(reading.output_shape)
    no_equivalent = layer.output_shape and not reading.output_shape
    shape = "none" if no_equivalent else spell(reading.output_shape)
    return f"{shape} *", "bold red"
