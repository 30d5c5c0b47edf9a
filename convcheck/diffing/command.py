"""`diff`: read both models, and compare each signature that they share."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from convcheck import formats
from convcheck.diffing import signatures
from convcheck.diffing.comparison import Criteria
from convcheck.diffing.given_data import GivenData, SideOptions
from convcheck.diffing.inputs_to_try import compare_on_enough_inputs
from convcheck.errors import ConvcheckError, about
from convcheck.formats import FilePath, ReadOptions, Source
from convcheck.formats.model import Model
from convcheck.input_shapes import (
    GivenShapes,
    parse_shapes,
)
from convcheck.results import DiffResult, Divergence, Layout
from convcheck.running.data_files import Data
from convcheck.running.images import Numbers
from convcheck.running.samples import Progress


def diff(
    source: Source,
    converted: Source,
    *,
    weights: FilePath | None = None,
    input_shapes: GivenShapes | None = None,
    data: Data = (),
    layout: Layout | None = None,
    pairs: Mapping[str, str] | None = None,
    tolerance: float | None = None,
    signature: str | None = None,
    skip_outputs: Sequence[str] = (),
    min_cosine: float = 0.8,
    mean: Numbers | None = None,
    std: Numbers | None = None,
    bgr: bool = False,
    max_samples: int | None = None,
    converted_data: Data = (),
    converted_mean: Numbers | None = None,
    converted_std: Numbers | None = None,
    converted_bgr: bool | None = None,
    progress: Progress | None = None,
) -> DiffResult:
    """Whether a port computes what its source does; if not, every layer at fault, and why.

    `input_shapes` and `data` are in the source's names and layout. `weights` belong to the first
    of the two that is a prototxt. Without a `signature`, all that both models have are compared.
    `skip_outputs` are the source's that the port need not have. With `data`, an output whose cosine
    is under `min_cosine` fails. Images become (pixel - `mean`) / `std`, and the `converted_`
    arguments are for a port that expects other values. `progress` is told how many samples are
    done, and of how many. Raises ConvcheckError if nothing could be compared.
    """
    if tolerance is not None and not 0 <= tolerance < math.inf:
        raise ConvcheckError(f"--tolerance is a number from 0 up, not {tolerance}")
    if not -1 <= min_cosine <= 1:
        raise ConvcheckError(f"--min-cosine lies between -1 and 1, not {min_cosine}")
    asked = parse_shapes(input_shapes or {})
    given = GivenData.load(
        asked,
        SideOptions(data, mean, std, bgr),
        SideOptions(converted_data, converted_mean, converted_std, converted_bgr),
        max_samples,
    )
    models, labels = (source, converted), (formats.label(source), formats.label(converted))
    names, options = [], []
    for model, label, shapes in zip(models, labels, (asked, {}), strict=True):
        with about(label):
            own = Path(weights) if weights and formats.format_of(model).takes_weights else None
            options.append(ReadOptions(weights=own, input_shapes=shapes, fed=given.names))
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

    def compare(ours: str, theirs: str) -> DiffResult:
        first, second = read(0, ours), read(1, theirs)
        fitted = given.fit(first, second, pairs or {}, layout)
        result = compare_on_enough_inputs(fitted, criteria, progress)
        placed = tuple(_with_modules(each, first, second) for each in result.divergences)
        return replace(result, divergences=placed)

    return signatures.compare_all(names[0], names[1], signature, compare)


def _with_modules(found: Divergence, source: Model, converted: Model) -> Divergence:
    return replace(
        found,
        source_module=source.modules.get(found.source_layer),
        converted_module=converted.modules.get(found.converted_layer or ""),
    )
