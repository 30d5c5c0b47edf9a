"""`diff`: read both models, and compare each signature that they share."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import cast

from convcheck.diffing import sides, signatures
from convcheck.diffing.comparison import Criteria
from convcheck.diffing.given_data import GivenData, SideOptions
from convcheck.diffing.inputs_to_try import compare_on_enough_inputs
from convcheck.diffing.sides import Side
from convcheck.errors import ConvcheckError
from convcheck.files import FilePath
from convcheck.formats import Source, dump
from convcheck.formats.dump import DumpSource
from convcheck.formats.model import Model
from convcheck.input_shapes import GivenShapes, parse_shapes
from convcheck.results.diff import DiffResult, Layout
from convcheck.running.data_files import Data
from convcheck.running.images import Numbers
from convcheck.running.samples import Progress
from convcheck.runtimes import loops


def diff(
    source: Source,
    converted: Source | DumpSource,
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
    precision: str | None = None,
    mean: Numbers | None = None,
    std: Numbers | None = None,
    bgr: bool = False,
    max_samples: int | None = None,
    converted_data: Data = (),
    converted_mean: Numbers | None = None,
    converted_std: Numbers | None = None,
    converted_bgr: bool | None = None,
    timeout: float | None = None,
    progress: Progress | None = None,
) -> DiffResult:
    """Whether a port computes what its source does; if not, every layer at fault, and why.

    `input_shapes` and `data` are in the source's names and layout. `weights` belong to the first
    of the two that is a prototxt. Without a `signature`, all that both models have are compared.
    `skip_outputs` are the source's that the port need not have. With `data`, an output whose cosine
    is under `min_cosine` fails. Images become (pixel - `mean`) / `std`, and the `converted_`
    arguments are for a port that expects other values. `progress` is told how many samples are
    done, and of how many. `converted` may be a dump of tensors, whose `precision` is inferred
    unless it is given. `timeout` is the seconds that one run of a model with a loop may take.
    Raises ConvcheckError if nothing could be compared.
    """
    if tolerance is not None and not 0 <= tolerance < math.inf:
        raise ConvcheckError(f"--tolerance is a number from 0 up, not {tolerance}")
    if not -1 <= min_cosine <= 1:
        raise ConvcheckError(f"--min-cosine lies between -1 and 1, not {min_cosine}")
    given = GivenData.load(
        parse_shapes(input_shapes or {}),
        SideOptions(data, mean, std, bgr),
        SideOptions(converted_data, converted_mean, converted_std, converted_bgr),
        max_samples,
    )
    skipped = [skip_outputs] if isinstance(skip_outputs, str) else skip_outputs

    def criteria(ours: Side, theirs: str) -> Criteria:
        several = len(ours.signatures) > 1
        return Criteria((ours.label, theirs), tolerance, skipped, min_cosine, several)

    if dump.is_dump(converted):
        if pairs or layout or given.converted.named:
            raise ConvcheckError(
                "--pair, --layout and --converted-data go with a model; a dump is paired by values"
            )
        from convcheck.diffing.dumps.command import diff_dump  # most comparisons never need it

        (only,), tensors = sides.opened([source], weights, given), cast("DumpSource", converted)
        model = only.read(signature or only.signatures[0])
        asked = criteria(only, dump.label(tensors))
        with loops.allowed(timeout):
            result = diff_dump(model, tensors, given.for_source(model), precision, asked)
        return _with_modules(result, model)
    if precision:
        raise ConvcheckError("--precision goes with a dump; a model states its own")
    ours, theirs = sides.opened([source, cast("Source", converted)], weights, given)

    def compare(our_signature: str, their_signature: str) -> DiffResult:
        first, second = ours.read(our_signature), theirs.read(their_signature)
        first, second = first.facing(second), second.facing(first)
        fitted = given.fit(first, second, pairs or {}, layout)
        result = compare_on_enough_inputs(fitted, criteria(ours, theirs.label), progress)
        return _with_modules(result, first, second)

    with loops.allowed(timeout):
        return signatures.compare_all(ours.signatures, theirs.signatures, signature, compare)


def _with_modules(result: DiffResult, source: Model, port: Model | None = None) -> DiffResult:
    placed = (
        replace(
            found,
            source_module=source.modules.get(found.source_layer),
            converted_module=port.modules.get(found.converted_layer or "") if port else None,
        )
        for found in result.divergences
    )
    return replace(result, divergences=tuple(placed))
