"""`fix`: judge the model, edit it, write it, and keep the file only if it is proved."""

from __future__ import annotations

import shutil
from dataclasses import replace
from pathlib import Path

from onnx import ModelProto

from convcheck import formats, outputs
from convcheck.checking import overridable
from convcheck.checking.judgement import judge
from convcheck.checking.targets import Targets
from convcheck.errors import ConvcheckError
from convcheck.fixing import destination, editing
from convcheck.fixing.declared_shapes import resized
from convcheck.fixing.proof import Original, Prover
from convcheck.formats import FilePath, Source
from convcheck.input_shapes import GivenShapes, match_shapes, parse_shapes
from convcheck.onnx_graph import saving
from convcheck.results import FixResult
from convcheck.sizes.all_sizes import AllSizes
from convcheck.sizes.choose import choose


def fix(
    model: Source,
    output: FilePath | None = None,
    *,
    target: str = "tensorflow",
    weights: FilePath | None = None,
    input_shapes: GivenShapes | None = None,
    dry_run: bool = False,
) -> FixResult:
    """Rewrite the layers that `target` would misread, into a model that computes the same.

    It is written to `output`, or returned as `result.model` if there is none. Layers that cannot
    be mended are listed in `result.unfixed`. Raises ConvcheckError, and then writes nothing.
    """
    asked, reader = parse_shapes(input_shapes or {}), Targets.from_names([target]).frameworks[0]
    loaded = formats.read_for_its_layers(model, weights, asked)
    if loaded.graph is None:
        raise ConvcheckError("only ONNX and Caffe models can be fixed")
    source = model if isinstance(model, ModelProto) else Path(model)
    files = [
        path for path in (*loaded.graph.weights.files.values(), source) if isinstance(path, Path)
    ]
    if output is not None:
        destination.protect(Path(output), files)
    asked = match_shapes(asked, loaded.inputs)
    is_onnx = loaded.framework is None
    before = resized(loaded, loaded.graph, asked) if is_onnx else loaded
    targets = Targets((reader,), named=True, native=before.framework)
    judgement = judge(AllSizes(before, choose(before, asked, {})), targets)
    if loaded.seeded_weights and not dry_run:
        raise ConvcheckError("the net has no weights; give its caffemodel as --weights")
    repair = editing.repair(judgement, asked) if is_onnx else editing.convert(judgement)
    result = FixResult(
        path=formats.label(model),
        target=reader.title,
        edits=tuple(repair.edits),
        unfixed=tuple(repair.unfixed),
        notes=(*before.notes, *overridable.notes(before, judgement.sizes.space.base)),
    )
    if dry_run:
        return result
    after, original = repair.graph, Original(loaded.graph, source) if is_onnx else None

    def proved(fixed: Path | ModelProto) -> FixResult:
        prover = Prover(judgement=judgement, original=original, fixed=fixed, written=repair.written)
        prover.prove()
        return replace(result, proofs=tuple(prover.proofs), notes=(*result.notes, *prover.notes))

    if output is None:
        fixed = after.weights.embedded(after.source)
        return replace(result if after is before.graph else proved(fixed), model=fixed)
    data_name = destination.data_name(Path(output), [path for path in files if path.exists()])
    with outputs.replacing(Path(output)) as scratch:
        if after is loaded.graph and isinstance(source, Path) and len(after.weights.files) == 1:
            shutil.copyfile(source, scratch)
        else:
            saving.save(after.source, after.weights, scratch, data_name)
            if scratch.with_name(data_name).exists():
                destination.refuse_link_to_another_folder(Path(output))
            result = proved(scratch)
        if scratch.with_name(data_name).exists():
            result = replace(result, notes=(*result.notes, f"Its weights are in {data_name}."))
    return replace(result, output=str(output))
