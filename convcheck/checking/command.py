"""`check`: read the model, choose its sizes, judge it, and confirm the findings."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from convcheck import formats
from convcheck.checking import overridable
from convcheck.checking.confirming.findings import Confirmed, confirm
from convcheck.checking.confirming.model_run import RunOptions
from convcheck.checking.judgement import Judgement, judge
from convcheck.checking.targets import Targets
from convcheck.formats import FilePath, Source
from convcheck.input_shapes import GivenShapes, fixed_sizes, match_shapes, parse_shapes
from convcheck.layers import spell
from convcheck.results import ModelResult
from convcheck.running import user_data
from convcheck.sizes.all_sizes import AllSizes
from convcheck.sizes.choose import choose


def check(
    model: Source,
    *,
    targets: Sequence[str] = (),
    static: bool = False,
    input_shapes: GivenShapes | None = None,
    data: user_data.Data = (),
    weights: FilePath | None = None,
    pictures: bool = False,
) -> ModelResult:
    """Find the layers of a model that another framework would compute differently.

    `model` is a path or a ModelProto, which is not changed. `pictures` also measures the heat
    maps and the drift by depth. Raises ConvcheckError if the model cannot be checked.
    """
    asked = parse_shapes(input_shapes or {})
    loaded = formats.read_for_its_layers(model, weights, asked)
    names = [targets] if isinstance(targets, str) else targets
    readers = Targets.from_names(names, loaded.framework)
    asked = match_shapes(asked, loaded.inputs)
    arrays, spare = user_data.match(user_data.load(data), loaded.inputs, fixed_sizes(asked))
    space = choose(loaded, asked, {name: array.shape for name, array in arrays.items()})
    judgement = judge(AllSizes(loaded, space), readers)
    if static or not loaded.layers:
        confirmed = Confirmed(judgement, findings=[each.finding for each in judgement.flags])
    else:
        confirmed = confirm(judgement, asked, RunOptions(data=arrays, pictures=pictures))
    judgement = confirmed.judgement
    return ModelResult(
        path=formats.label(model),
        inputs=judgement.sizes.space.base,
        targets={framework.name: framework.title for framework in readers.frameworks},
        layers=tuple(judgement.layers),
        findings=tuple(confirmed.findings),
        drift=tuple(confirmed.drift),
        sizes=judgement.sizes.summary(judgement.restrictions),
        notes=(
            *_notes(judgement),
            *loaded.notes,
            *(f"--data holds '{name}', which is not an input." for name in spare),
            *confirmed.notes,
        ),
    )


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
