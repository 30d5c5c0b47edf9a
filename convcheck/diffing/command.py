"""`diff`: read both models, and compare each signature that they share."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import cast

from convcheck import formats
from convcheck.diffing import signatures
from convcheck.diffing.comparison import Criteria
from convcheck.diffing.dumps.command import diff_dump
from convcheck.diffing.feeding import Feeder
from convcheck.diffing.input_pairs import Planner
from convcheck.diffing.inputs_to_try import compare_on_enough_inputs
from convcheck.errors import ConvcheckError, about, unknown
from convcheck.formats import FilePath, ReadOptions, Source, dump
from convcheck.formats.model import Model
from convcheck.input_shapes import (
    AskedShapes,
    GivenShapes,
    fixed_sizes,
    match_shapes,
    parse_shapes,
)
from convcheck.layers import Shapes, known
from convcheck.onnx_graph.facts import Array
from convcheck.results import DiffResult, Divergence, Layout
from convcheck.running import user_data


def diff(
    source: Source,
    converted: Source | dump.DumpSource,
    *,
    weights: FilePath | None = None,
    input_shapes: GivenShapes | None = None,
    data: user_data.Data = (),
    layout: Layout | None = None,
    pairs: Mapping[str, str] | None = None,
    tolerance: float | None = None,
    signature: str | None = None,
    skip_outputs: Sequence[str] = (),
    min_cosine: float = 0.8,
    precision: str | None = None,
) -> DiffResult:
    """Whether a port computes what its source does; if not, every layer at fault, and why.

    `input_shapes` and `data` are in the source's names and layout. `weights` belong to the first
    of the two that is a prototxt. Without a `signature`, all that both models have are compared.
    `skip_outputs` are the source's that the port need not have. With `data`, an output whose cosine
    is under `min_cosine` fails. `converted` may be a dump of tensors, whose `precision` is inferred
    unless it is given. Raises ConvcheckError if nothing could be compared.
    """
    if tolerance is not None and not 0 <= tolerance < math.inf:
        raise ConvcheckError(f"--tolerance is a number from 0 up, not {tolerance}")
    if not -1 <= min_cosine <= 1:
        raise ConvcheckError(f"--min-cosine lies between -1 and 1, not {min_cosine}")
    asked, arrays = parse_shapes(input_shapes or {}), user_data.load(data)
    is_dump = dump.is_dump(converted)
    if precision and not is_dump:
        raise ConvcheckError("--precision goes with a dump; a model states its own")
    if is_dump and (pairs or layout):
        raise ConvcheckError("--pair and --layout go with a model; a dump is paired by its values")
    port, tensors = cast("Source", converted), cast("dump.DumpSource", converted)
    models = (source,) if is_dump else (source, port)
    labels = formats.label(source), dump.label(tensors) if is_dump else formats.label(port)
    names, options = [], []
    for model, label, shapes in zip(models, labels, (asked, {}), strict=False):
        with about(label):
            own = Path(weights) if weights and formats.format_of(model).takes_weights else None
            options.append(ReadOptions(weights=own, input_shapes=shapes, fed=set(dict(arrays))))
            names.append(formats.signatures(model))
        weights = None if own else weights
    if weights:
        raise ConvcheckError("--weights goes with a Caffe prototxt")

    criteria = Criteria(
        labels=labels,
        tolerance=tolerance,
        skipped=[skip_outputs] if isinstance(skip_outputs, str) else skip_outputs,
        min_cosine=min_cosine,
        several_signatures=len(names[0]) > 1,
    )

    @lru_cache(maxsize=2)  # one model may be compared with each signature of the other
    def read(at: int, name: str) -> Model:
        with about(labels[at]):
            model = formats.read(models[at], replace(options[at], signature=name))
            if model.seeded_weights:
                raise ConvcheckError("the net has no weights; give its caffemodel as --weights")
        return model

    if is_dump:
        if signature and signature not in names[0]:
            raise unknown("signature", signature, names[0])
        first = read(0, signature or names[0][0])
        fitted = _given_inputs(first, asked, arrays)[1]
        return diff_dump(first, tensors, fitted, precision, criteria)

    def compare(ours: str, theirs: str) -> DiffResult:
        first, second = read(0, ours), read(1, theirs)
        first, second = first.facing(second), second.facing(first)
        sizes, fitted, spare = _given_inputs(first, asked, arrays)
        planner = Planner(first, second, sizes, names=pairs or {}, layout=layout)
        feeder = Feeder(planner, fitted)
        result = compare_on_enough_inputs(feeder, criteria)
        unused = (f"--data '{name}' is no input of the source, and was not used." for name in spare)
        placed = tuple(_with_modules(each, first, second) for each in result.divergences)
        return replace(result, divergences=placed, notes=(*unused, *result.notes))

    return signatures.compare_all(names[0], names[1], signature, compare)


def _with_modules(found: Divergence, source: Model, converted: Model) -> Divergence:
    return replace(
        found,
        source_module=source.modules.get(found.source_layer),
        converted_module=converted.modules.get(found.converted_layer or ""),
    )


def _given_inputs(
    source: Model, asked: AskedShapes, data: user_data.Named
) -> tuple[Shapes, dict[str, Array], list[str]]:
    """The user's sizes, as options or as data; the data by input; and the names that match none."""
    sizes = dict(fixed_sizes(match_shapes(asked, source.inputs)))
    if any(known(shape) is None for shape in sizes.values()):
        raise ConvcheckError("diff runs at one input size, not a range")
    any_size = {x.name: (None,) * len(x.dims or ()) for x in source.inputs if source.resizable}
    arrays, spare = user_data.match(data, source.inputs, any_size | sizes)
    return sizes | {name: x.shape for name, x in arrays.items()}, arrays, spare
