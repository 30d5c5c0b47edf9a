"""`diff`: read both models, and compare each signature that they share."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from convcheck import formats
from convcheck.diffing import signatures
from convcheck.diffing.feeding import Feeder
from convcheck.diffing.inputs_to_try import compare_on_enough_inputs
from convcheck.errors import ConvcheckError, about
from convcheck.formats import FilePath, ReadOptions, Source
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
from convcheck.results import DiffResult, Layout
from convcheck.running import user_data


def diff(
    source: Source,
    converted: Source,
    *,
    weights: FilePath | None = None,
    input_shapes: GivenShapes | None = None,
    data: user_data.Data = (),
    layout: Layout | None = None,
    pairs: Mapping[str, str] | None = None,
    tolerance: float | None = None,
    signature: str | None = None,
) -> DiffResult:
    """Whether a port computes what its source does; if not, where they part and why.

    `input_shapes` and `data` are in the source's names and layout. `weights` belong to the first
    of the two that is a prototxt. Without a `signature`, all that both models have are compared.
    Raises ConvcheckError if nothing could be compared.
    """
    asked, arrays = parse_shapes(input_shapes or {}), user_data.load(data)
    models, labels = (source, converted), (formats.label(source), formats.label(converted))
    names, options = [], []
    for model, label, shapes in zip(models, labels, (asked, {}), strict=True):
        with about(label):
            own = Path(weights) if weights and formats.format_of(model).takes_weights else None
            options.append(ReadOptions(weights=own, input_shapes=shapes, fed=set(dict(arrays))))
            names.append(formats.signatures(model))
        weights = None if own else weights
    if weights:
        raise ConvcheckError("--weights goes with a Caffe prototxt")

    @lru_cache(maxsize=2)  # one model may be compared with each signature of the other
    def read(at: int, name: str) -> Model:
        with about(labels[at]):
            model = formats.read(models[at], replace(options[at], signature=name))
            if model.seeded_weights:
                raise ConvcheckError("the net has no weights; give its caffemodel as --weights")
        return model

    def compare(ours: str, theirs: str) -> DiffResult:
        first, second = read(0, ours), read(1, theirs)
        sizes, fitted = _given_inputs(first, asked, arrays)
        feeder = Feeder(
            source=first,
            converted=second,
            sizes=sizes,
            data=fitted,
            names=pairs or {},
            layout=layout,
        )
        return compare_on_enough_inputs(feeder, labels, tolerance)

    return signatures.compare_all(names[0], names[1], signature, compare)


def _given_inputs(
    source: Model, asked: AskedShapes, data: user_data.Named
) -> tuple[Shapes, dict[str, Array]]:
    """The sizes that the user gave, as options or as data, and the data, by the source's inputs."""
    sizes = dict(fixed_sizes(match_shapes(asked, source.inputs)))
    if any(known(shape) is None for shape in sizes.values()):
        raise ConvcheckError("diff runs at one input size, not a range")
    any_size = {x.name: (None,) * len(x.dims or ()) for x in source.inputs if source.resizable}
    arrays, _ = user_data.match(data, source.inputs, any_size | sizes)
    return sizes | {name: x.shape for name, x in arrays.items()}, arrays
