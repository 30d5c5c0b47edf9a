"""What `diff` found, in words and in rows, shared by its text and HTML reports."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from convcheck.layers import spell
from convcheck.reports import phrases
from convcheck.results.diff import (
    Coverage,
    DiffResult,
    Divergence,
    FedInput,
    InputPair,
    LayerError,
    OutputPair,
)

NOISE_ROWS = 5
NOISE_ADVICE = (
    "These layers lose most to their own rounding. Try them in float, or calibrate them again."
)

_LAYER_ROWS = 12  # fits on a screen with the rest
_MOST_FAULTY_ROWS = 20  # the table grows for faulty layers, up to a screen of its own
_FEWEST_SOUND_ROWS = 3  # to show how far the faults stand above the noise
_MOST_LISTED = 3  # sizes or inputs in the verdict, which must stay one sentence
_LONGEST_INPUT_NAME = 40  # likewise
_EMPTY_BAR_EXPONENT = -7  # a bar starts at 1e-7, which is float32 rounding
_BAR_DECADES = 8  # and is full at ten times the largest value
_OUTPUT_CAUSES = {"missing-output", "crossed-outputs"}
_NOISE = {
    "single": "float32 rounding",
    "half": "half-precision noise",
    "integer": "quantisation noise",
}


class Verdict(NamedTuple):
    """The report in one line."""

    word: str  # "Equal" or "Drift"
    detail: str


def verdict(result: DiffResult) -> Verdict:
    """Whether the models are equal, and on what input that was seen."""
    ran = _what_was_run(result.runs)
    first = result.divergence
    if first is None:
        tensors = phrases.count(result.matched_tensors, "tensor")
        given = result.tolerance
        within = _NOISE[result.precision] if given is None else f"a tolerance of {given:g}"
        return Verdict(word="Equal", detail=f"{tensors} paired, within {within}{ran}.")
    cause = f"{first.cause}, proved" if first.proved else "cause unknown"
    place = f"at {phrases.with_module(first.source_layer, first.source_module)} ({cause})"
    if len(result.divergences) > 1:
        place = f"in {phrases.count(len(result.divergences), 'place')}, first {place}"
    detail = f"the models part {place}{ran}."
    if _outputs_hide_it(result):
        detail += " The outputs hide it on this input."
    return Verdict(word="Drift", detail=detail)


def _outputs_hide_it(result: DiffResult) -> bool:
    if any(found.cause in _OUTPUT_CAUSES for found in result.divergences):
        return False
    return bool(result.outputs) and all(pair.equal for pair in result.outputs)


def _what_was_run(runs: Sequence[Sequence[FedInput]]) -> str:
    """Such as ", on seeded input from -4.2 to 4.4 at 1x3x8x8"; empty if nothing was fed."""
    everything = [fed for run in runs for fed in run]
    several = len({fed.name for fed in everything}) > 1
    clauses = []
    for origin, seeded in (("your data", False), ("seeded input", True)):
        by_name: dict[str, list[FedInput]] = {}
        for fed in everything:
            if fed.seeded == seeded:
                by_name.setdefault(fed.name, []).append(fed)
        if not by_name:
            continue
        if several:
            inputs = [
                f"{shorten(name, _LONGEST_INPUT_NAME)} {_range_and_sizes(feeds)}"
                for name, feeds in by_name.items()
            ]
            clauses.append(f"on {origin} ({'; '.join(_first_few(inputs, 'inputs'))})")
        else:
            (feeds,) = by_name.values()
            clauses.append(f"on {origin} {_range_and_sizes(feeds)}")
    return ", " + ", and ".join(clauses) if clauses else ""


def _range_and_sizes(feeds: Sequence[FedInput]) -> str:
    """One input over all its runs, such as "from 0 to 255 at 1x8x8 and 2x9x9"."""
    low, high = min(fed.low for fed in feeds), max(fed.high for fed in feeds)
    values = (
        f"equal to {_number(low)}" if low == high else f"from {_number(low)} to {_number(high)}"
    )
    shapes = dict.fromkeys(fed.shape for fed in feeds)
    if list(shapes) == [()]:
        return values
    *others, last = _first_few([spell(shape) for shape in shapes], "sizes")
    return f"{values} at {', '.join(others)} and {last}" if others else f"{values} at {last}"


def _first_few(items: list[str], plural: str) -> list[str]:
    """A short list as it is; of a long one, its start and a count of the rest."""
    if len(items) <= _MOST_LISTED:
        return items
    kept = items[: _MOST_LISTED - 1]
    return [*kept, f"{len(items) - len(kept):,} other {plural}"]


def _number(value: float) -> str:
    """Two digits, but with pixel values and token numbers in full."""
    if value == 0:
        return "0"  # never "-0"
    return f"{value:.0f}" if 10 <= abs(value) < 1e6 else f"{value:.2g}"


def shorten(name: str, most: int) -> str:
    """A name without its middle, if it has more than `most` characters."""
    if len(name) <= most:
        return name
    start = (most - len("...")) // 3  # layers of one model differ most at the end
    end = most - len("...") - start
    return f"{name[:start]}...{name[-end:]}"


def input_line(pair: InputPair) -> str:
    """Such as "x 1x3x8x8 -> image 1x8x8x3 (NCHW to NHWC)"."""
    source = f"{pair.source} {spell(pair.source_shape)}"
    line = f"{source} -> {pair.converted} {spell(pair.converted_shape)}"
    if pair.layout != "same":
        line += f" ({pair.layout.upper().replace('-TO-', ' to ')})"
    return line


def output_line(pair: OutputPair, result: DiffResult) -> str:
    """Such as "y -> logits: differs, max error 0.5, cosine 0.91000"."""
    parts = ["equal" if pair.equal else "differs"]
    if pair.max_abs_error is None and not pair.worst_sample:
        parts.append(f"{spell(pair.source_shape)} against {spell(pair.converted_shape)}")
    elif pair.max_abs_error is not None:
        parts.append(phrases.error_size(pair.max_abs_error, pair.relative_error))
    if result.precision != "single" or _on_users_data(result):
        if pair.cosine is not None:
            parts.append(f"cosine {pair.cosine:.5f}")
        if pair.top1_agreement is not None:
            parts.append(f"top-1 agreement {100 * pair.top1_agreement:.4g}%")
    if pair.worst_sample and pair.max_abs_error != 0:
        parts.append(phrases.worst(pair.worst_sample))
    return f"{pair.source} -> {pair.converted}: {', '.join(parts)}"


def _on_users_data(result: DiffResult) -> bool:
    return any(not fed.seeded for run in result.runs for fed in run)


def data_lines(result: DiffResult) -> list[str]:
    """How many of the user's samples there were, and what was done to them."""
    lines = [f"{each.model} {each.input}: {each.steps}" for each in result.preprocessing]
    if result.samples > 1 and _on_users_data(result):
        lines.insert(0, phrases.count(result.samples, "sample"))
    return lines


def folded(divergences: Iterable[Divergence]) -> list[list[Divergence]]:
    """Divergences with one cause, message and advice, together, in order of their first."""
    groups: dict[tuple[str, str, str], list[Divergence]] = {}
    for found in divergences:
        groups.setdefault((found.cause, found.message, found.advice), []).append(found)
    return list(groups.values())


def layer_pair(found: Divergence) -> str:
    """Such as "conv1 -> Conv_0", or the source's layer alone if the port's has no name."""
    source = phrases.with_module(found.source_layer, found.source_module)
    if found.converted_layer:
        return f"{source} -> {phrases.with_module(found.converted_layer, found.converted_module)}"
    return source


def measurement(found: Divergence) -> str | None:
    """How far the layer is off, if that could be measured."""
    if found.max_abs_error is None:
        return None
    return phrases.error_size(found.max_abs_error, found.relative_error)


def proof(found: Divergence) -> str | None:
    """How closely the cause reproduces the port, if a rerun is what proved it."""
    if not found.proved or found.proof_error is None:
        return None
    return f"the source layer, rerun that way, matches to within {found.proof_error:.1e}"


def evidence(found: Divergence) -> str:
    """The measurement and the proof in a few words, for a layer that is folded under another."""
    parts = [measurement(found)]
    if proof(found):
        parts.append(f"proved to within {found.proof_error:.1e}")
    return ", ".join(filter(None, parts))


def magnitude(error: float | None) -> float:
    """A relative error for ranking, in which another shape and NaN are the worst of all."""
    return math.inf if error is None or math.isnan(error) else error


def error_cell(error: float | None) -> str:
    """A relative error for a table, such as "3.1e-04"."""
    if error is None or math.isnan(error):
        return "shape or NaN"
    return f"{error:.1e}" if error else "0"


def bar_share(error: float | None) -> float:
    """How much of a bar a relative error fills, from 0 to 1, on a log scale."""
    if error == 0:
        return 0.0
    decades = math.log10(magnitude(error)) - _EMPTY_BAR_EXPONENT
    return min(1.0, max(0.0, decades / _BAR_DECADES))


def notable_layers(layers: Sequence[LayerError]) -> list[LayerError]:
    """About a screen of layers, in running order: the first faulty ones, and the largest errors."""
    worst_first = sorted(range(len(layers)), key=lambda at: -magnitude(layers[at].own_error))
    faulty = [at for at, layer in enumerate(layers) if not layer.equal][:_MOST_FAULTY_ROWS]
    room = max(_LAYER_ROWS - len(faulty), _FEWEST_SOUND_ROWS)
    largest = [at for at in worst_first if at not in faulty][:room]
    return [layers[at] for at in sorted(faulty + largest)]


def left_out(layers: Sequence[LayerError], shown: Sequence[LayerError]) -> str:
    """Such as "41 layers left out, none of them faulty"."""
    number = phrases.count(len(layers) - len(shown), "layer")
    faulty = sum(not layer.equal for layer in layers) - sum(not layer.equal for layer in shown)
    return f"{number} left out, {f'{faulty:,}' if faulty else 'none'} of them faulty"


def coverage_line(coverage: Coverage) -> str:
    return (
        f"{coverage.matched:,} of its {phrases.count(coverage.tensors, 'tensor')} are the source's,"
        f" and cover {coverage.judged:,} of the source's {phrases.count(coverage.layers, 'layer')}"
    )
