"""`fix`: judge the model, edit it, write it, and keep the file only if it is proved."""

from __future__ import annotations

import shutil
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from onnx import ModelProto

from convcheck import formats, outputs
from convcheck.checking import overridable
from convcheck.checking.judgement import judge
from convcheck.checking.targets import Targets
from convcheck.errors import ConvcheckError
from convcheck.files import FilePath
from convcheck.fixing import destination, editing
from convcheck.fixing.declared_shapes import resized
from convcheck.fixing.proof import Original, Prover
from convcheck.formats.model import Model
from convcheck.input_shapes import AskedShapes, GivenShapes, match_shapes, parse_shapes
from convcheck.onnx_graph import saving
from convcheck.results.fix import FixResult
from convcheck.running import data_files
from convcheck.running.images import Numbers, Preprocessing
from convcheck.running.user_data import Fed, UserData
from convcheck.runtimes import loops
from convcheck.runtimes.workers.pool import Workers
from convcheck.sizes.all_sizes import AllSizes
from convcheck.sizes.choose import choose

if TYPE_CHECKING:
    from convcheck.fixing.curing.command import Cure


def fix(
    model: FilePath | ModelProto,
    output: FilePath | None = None,
    *,
    target: str | Sequence[str] = "tensorflow",
    weights: FilePath | None = None,
    input_shapes: GivenShapes | None = None,
    dry_run: bool = False,
    workers: Workers | None = None,
    data: data_files.Data = (),
    mean: Numbers | None = None,
    std: Numbers | None = None,
    bgr: bool = False,
    max_samples: int | None = None,
) -> FixResult:
    """Rewrite the layers that some `target` gets wrong, into a model that computes the same.

    It is written to `output`, or returned as `result.model` if there is none. Layers that cannot
    be mended are listed in `result.unfixed`. Toolchains run in `workers`, or else in ones that last
    for this call, on the first sample of `data` if there is any, prepared as for `check`. Raises
    ConvcheckError, and then writes nothing.
    """
    targets = Targets.from_names([target] if isinstance(target, str) else target or ["tensorflow"])
    with ExitStack() as scratch:
        workers = workers or scratch.enter_context(Workers())
        scratch.enter_context(loops.allowed(workers.timeout))
        for toolchain in targets.toolchains:
            workers.start(toolchain)
        asked = parse_shapes(input_shapes or {})
        loaded = formats.read_for_its_layers(model, weights, asked)
        if loaded.graph is None:
            raise ConvcheckError("only ONNX and Caffe models can be fixed")
        source = model if isinstance(model, ModelProto) else Path(model)
        files = [x for x in (*loaded.graph.weights.files.values(), source) if isinstance(x, Path)]
        if output is not None:
            destination.protect(Path(output), files)
        if loaded.seeded_weights and not dry_run:
            raise ConvcheckError("the net has no weights; give its caffemodel as --weights")
        original = Original(loaded.graph, source) if loaded.framework is None else None
        mended = _Mended(loaded, original, match_shapes(asked, loaded.inputs), targets)
        given = UserData(data_files.load(data), Preprocessing.of(mean, std, bgr), max_samples)
        given.require_images_to_prepare()
        if targets.toolchains:
            mended.cure(given, workers, scratch)
        elif data:
            raise ConvcheckError("--data goes with a toolchain as a --target")
        result = mended.result(formats.label(model))
        if dry_run:
            return result
        if output is None:
            return mended.in_memory(result)
        return mended.written(result, Path(output), files)


class _Withheld(Exception):
    """The fixed model must not take the output's place."""


class _Mended:
    """A model with its edits for the frameworks, and then for the toolchains."""

    def __init__(
        self, loaded: Model, original: Original | None, asked: AskedShapes, targets: Targets
    ) -> None:
        self._original, self._targets = original, targets
        self._asked = asked if original else {}  # a Caffe net is built at its size
        # A toolchain may need a form for one size, which has the batch in it too.
        and_batch = bool(targets.toolchains)
        before = resized(loaded, original.graph, asked, and_batch=and_batch) if original else loaded
        sizes = AllSizes(before, choose(before, asked, {}))
        self._judgement = judge(sizes, replace(targets, native=before.framework))
        self._repair = (
            editing.repair(self._judgement, asked) if original else editing.convert(self._judgement)
        )
        self._notes = [*before.notes, *overridable.notes(before, sizes.space.base)]
        self._cure: Cure | None = None

    def cure(self, given: UserData, workers: Workers, scratch: ExitStack) -> None:
        from convcheck.fixing.curing.command import Cure  # most fixes never need it

        sizes = self._judgement.sizes
        samples = given.fit(Fed.of(sizes.model, {}, lambda: sizes.space.base))
        self._cure = Cure(
            self._judgement, self._repair, self._asked, samples.first, self._file, workers, scratch
        )
        self._repair = self._cure.repair
        self._notes += [*samples.notes("The toolchains were run"), *self._cure.notes]

    @property
    def _file(self) -> Path | None:
        """The user's, if that holds just the model that was judged."""
        original = self._original
        is_resized = original is None or self._judgement.sizes.model.graph is not original.graph
        source = None if original is None or is_resized else original.source
        return source if isinstance(source, Path) else None

    def result(self, path: str) -> FixResult:
        return FixResult(
            path=path,
            target=" and ".join(self._targets.titles.values()),
            edits=tuple(self._repair.edits),
            unfixed=tuple(self._repair.unfixed),
            notes=tuple(self._notes),
        )

    def in_memory(self, result: FixResult) -> FixResult:
        after = self._repair.graph
        result = self._in_toolchains(result, None)
        if result.withheld:
            return result
        fixed = after.weights.embedded(after.source)
        unchanged = after is self._judgement.sizes.model.graph
        return replace(result if unchanged else self._proved(result, fixed), model=fixed)

    def written(self, result: FixResult, output: Path, inputs: list[Path]) -> FixResult:
        after, file = self._repair.graph, self._file
        data_name = destination.data_name(output, [path for path in inputs if path.exists()])
        with suppress(_Withheld), outputs.replacing(output) as scratch:
            if (
                file
                and after is self._judgement.sizes.model.graph
                and len(after.weights.files) == 1
            ):
                shutil.copyfile(file, scratch)
            else:
                saving.save(after.source, after.weights, scratch, data_name)
                if scratch.with_name(data_name).exists():
                    destination.refuse_link_to_another_folder(output)
                result = self._proved(result, scratch)
            result = self._in_toolchains(result, scratch)
            if result.withheld:
                raise _Withheld
            if scratch.with_name(data_name).exists():
                result = replace(result, notes=(*result.notes, f"Its weights are in {data_name}."))
        return result if result.withheld else replace(result, output=str(output))

    def _proved(self, result: FixResult, fixed: Path | ModelProto) -> FixResult:
        """In onnxruntime. Raises ConvcheckError if the two models differ."""
        prover = Prover(self._judgement, self._original, fixed, self._repair.written)
        prover.prove()
        return replace(result, proofs=tuple(prover.proofs), notes=(*result.notes, *prover.notes))

    def _in_toolchains(self, result: FixResult, file: Path | None) -> FixResult:
        return replace(result, toolchains=self._cure.prove(file)) if self._cure else result
