"""`check`: choose a model's sizes, measure it in toolchains, and judge it for frameworks."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

from convcheck import formats
from convcheck.checking import overridable
from convcheck.checking.confirming.outcome import Confirmed
from convcheck.checking.judgement import Judgement, judge
from convcheck.checking.measuring.options import Measured, MeasureOptions
from convcheck.checking.targets import Targets
from convcheck.errors import CannotRun, ConvcheckError, FailedMidway
from convcheck.files import FilePath
from convcheck.formats import Source
from convcheck.input_shapes import AskedShapes, GivenShapes, fixed_sizes, match_shapes, parse_shapes
from convcheck.layers import spell
from convcheck.results.check import ModelResult
from convcheck.running import data_files
from convcheck.running.images import Numbers, Preprocessing
from convcheck.running.samples import Progress, Samples
from convcheck.running.user_data import Fed, UserData
from convcheck.runtimes import loops
from convcheck.runtimes.workers.pool import Workers
from convcheck.sizes.all_sizes import AllSizes
from convcheck.sizes.choose import choose

_MOST_SIZES = 4  # tried for a dynamic model, before it is taken not to run at all


def check(
    model: Source,
    *,
    targets: Sequence[str] = (),
    static: bool = False,
    input_shapes: GivenShapes | None = None,
    data: data_files.Data = (),
    weights: FilePath | None = None,
    pictures: bool = False,
    workers: Workers | None = None,
    reproducer: FilePath | None = None,
    mean: Numbers | None = None,
    std: Numbers | None = None,
    bgr: bool = False,
    max_samples: int | None = None,
    progress: Progress | None = None,
) -> ModelResult:
    """Find the layers of a model that a framework would compute differently, or a toolchain does.

    `model` is a path or a ModelProto, which is not changed. `pictures` also measures the heat
    maps and the drift by depth. Toolchains run in `workers`, or else in ones that last for this
    call, and each of their faults is written below the folder `reproducer`. Images in `data`
    become (pixel - `mean`) / `std`, and `progress` is told how many samples are done, and of how
    many. Raises ConvcheckError if the model cannot be checked.
    """
    readers = Targets.from_names([targets] if isinstance(targets, str) else targets)
    readers.refuse_unsuited(static=static, reproducer=reproducer is not None)
    with nullcontext(workers) if workers else Workers() as workers:
        for toolchain in readers.toolchains:
            workers.start(toolchain)
        asked = parse_shapes(input_shapes or {})
        loaded = formats.read_for_its_layers(model, weights, asked)
        asked = match_shapes(asked, loaded.inputs)
        given = UserData(data_files.load(data), Preprocessing.of(mean, std, bgr), max_samples)
        given.require_images_to_prepare()
        samples = given.fit(
            Fed.of(loaded, fixed_sizes(asked), lambda: choose(loaded, asked, {}).base)
        )
        arrays, spare = samples.first, given.spare(loaded.inputs)
        sizes = AllSizes(loaded, choose(loaded, asked, {n: x.shape for n, x in arrays.items()}))
        readers = replace(readers, native=loaded.framework)
        measured = None
        if readers.toolchains:
            folder = None if reproducer is None else Path(reproducer)
            path = formats.path_of(model)
            options = MeasureOptions(workers, path, samples, pictures, folder, progress)
            with loops.allowed(workers.timeout):
                sizes, measured = _in_toolchains(sizes, asked, readers, options)
    judgement = judge(sizes, readers)
    if not readers.frameworks:  # what arithmetic fears for some runtime has been measured
        confirmed = Confirmed(judgement, findings=[])
    elif static or not loaded.layers:
        confirmed = Confirmed(judgement, findings=[each.finding for each in judgement.flags])
    else:
        from convcheck.checking.confirming.findings import confirm
        from convcheck.checking.confirming.model_run import RunOptions

        with loops.allowed(workers.timeout):
            confirmed = confirm(judgement, asked, RunOptions(samples, pictures, progress))
    all_read = measured and measured.read_every_sample
    if not (static or all_read or any(each.samples > 1 for each in confirmed.drift)):
        samples.verify(progress)
    judgement = confirmed.judgement
    result = ModelResult(
        path=formats.label(model),
        inputs=judgement.sizes.space.base,
        targets=readers.titles,
        targets_named=readers.named,
        layers=tuple(judgement.layers),
        findings=tuple(confirmed.findings),
        drift=tuple(confirmed.drift),
        sizes=judgement.sizes.summary(judgement.restrictions) if readers.frameworks else None,
        notes=(
            *_notes(judgement),
            *loaded.notes,
            *(f"--data holds '{name}', which is not an input." for name in spare),
            *_data_notes(samples, confirmed),
            *confirmed.notes,
        ),
    )
    result = measured.added_to(result) if measured else result
    placed = (replace(each, module=loaded.modules.get(each.layer)) for each in result.findings)
    return replace(result, findings=tuple(placed))


def _in_toolchains(
    sizes: AllSizes, asked: AskedShapes, targets: Targets, options: MeasureOptions
) -> tuple[AllSizes, Measured]:
    """An operator that we cannot follow may not take the size that we chose, so try others."""
    from convcheck.checking.measuring.command import measure  # most checks never need it

    model, tried = sizes.model, [sizes.space.base]
    if model.graph is None:
        raise ConvcheckError(
            "a toolchain takes an ONNX model or a Caffe net; use `diff` for a port"
        )
    while True:
        try:
            return sizes, measure(sizes, targets.toolchains, options)
        except CannotRun as error:
            may_be_the_size = isinstance(error, FailedMidway) and sizes.space.chosen
            if not may_be_the_size or len(tried) == _MOST_SIZES:
                raise ConvcheckError(
                    f"there is nothing to compare a toolchain with: {error}"
                ) from None
        data_shapes = {name: x.shape for name, x in options.samples.first.items()}
        sizes = AllSizes(model, choose(model, asked, data_shapes, avoid=tried))
        tried.append(sizes.space.base)


def _data_notes(samples: Samples, confirmed: Confirmed) -> Iterator[str]:
    """What was done to the user's images, and what saw only the first samples."""
    if any(each.confirmation.operands == "activations" for each in confirmed.findings):
        return samples.notes("Single layers were measured")
    return samples.notes()


def _notes(judgement: Judgement) -> Iterator[str]:
    """What the user should know of the size and the targets that were used."""
    space, targets = judgement.sizes.space, judgement.targets
    if space.chosen:
        where = ", ".join(f"{name} {spell(shape)}" for name, shape in space.base.items())
        yield f"The input size is dynamic; shapes are shown at {where}. --input-shape sets another."
    if misfit := space.trace.misfits.get(0):
        yield f"Shapes stop fitting at {misfit}."
    yield from overridable.notes(judgement.sizes.model, space.base)
    if targets.native == "tensorflow" and not targets.named:
        yield (
            "With no --target, a TFLite model can only get warnings."
            " Use --target caffe or --target pytorch."
        )
