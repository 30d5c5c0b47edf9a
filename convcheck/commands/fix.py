"""`fix`: judge, edit, prove, save."""

from __future__ import annotations

import shutil
from dataclasses import replace
from pathlib import Path

from onnx import ModelProto

from convcheck import outputs, readers, request
from convcheck.errors import ConvcheckError
from convcheck.frameworks import framework
from convcheck.geometry import Framework
from convcheck.readers import FilePath, Source
from convcheck.readers.caffe.model import CaffeModel
from convcheck.readers.onnx.model import OnnxModel
from convcheck.readers.onnx.running import explicit_editor
from convcheck.repair import destination, editing, proof, saving
from convcheck.repair.editing import Repair
from convcheck.repair.shapes import resized
from convcheck.results import FixResult, Unfixed
from convcheck.rules.judging import Judgement
from convcheck.rules.verdict import Panel
from convcheck.sizes.choose import choose


def fix(
    model: Source,
    output: FilePath | None = None,
    *,
    target: str = "tensorflow",
    weights: FilePath | None = None,
    input_shapes: request.GivenShapes | None = None,
    dry_run: bool = False,
) -> FixResult:
    """Rewrite the layers that `target` would misread, into a model that computes the same.

    It is written to `output`, or returned as `result.model` if there is none. Layers that cannot
    be mended are listed in `result.unfixed`. Raises ConvcheckError, and then writes nothing.
    """
    asked, reader = request.parse(input_shapes or {}), framework(target)
    loaded = readers.read(model, weights, asked)
    if not isinstance(loaded, OnnxModel):
        raise ConvcheckError("only ONNX and Caffe models can be fixed")
    original = model if isinstance(model, ModelProto) else Path(model)
    read = [path for path in (*loaded.weights.files.values(), original) if isinstance(path, Path)]
    if output is not None:
        destination.protect(Path(output), read)
    asked = request.match(asked, loaded.inputs)
    before = loaded if isinstance(loaded, CaffeModel) else resized(loaded, asked)
    judged = Judgement(before, Panel((reader,), True, before.native), choose(before, asked, {}))
    if isinstance(before, CaffeModel):
        repair = _convert(before, judged, reader, dry_run)
    else:
        repair = Repair(before, reader)
        repair.run(asked, judged)
    result = FixResult(
        readers.label(model),
        reader.title,
        tuple(repair.edits),
        tuple(repair.unfixed),
        notes=before.notes,
    )
    if dry_run:
        return result
    after, stored = repair.model, None if loaded.native else proof.Stored(loaded, original)

    def proved(fixed: Path | ModelProto) -> FixResult:
        prover = proof.Prover(before, stored, fixed, repair.written)
        prover.prove(judged, reader)
        return replace(result, proofs=tuple(prover.proofs), notes=(*result.notes, *prover.notes))

    if output is None:
        fixed = after.weights.embedded(after.source)
        return replace(result if after is before else proved(fixed), model=fixed)
    data_name = destination.data_name(Path(output), [path for path in read if path.exists()])
    with outputs.replacing(Path(output)) as scratch:
        if after is loaded and isinstance(original, Path) and len(loaded.weights.files) == 1:
            shutil.copyfile(original, scratch)
        else:
            saving.save(after.source, after.weights, scratch, data_name)
            result = proved(scratch)
        if scratch.with_name(data_name).exists():
            result = replace(result, notes=(*result.notes, f"Its weights are in {data_name}."))
    return replace(result, output=str(output))


def _convert(net: CaffeModel, judged: Judgement, target: Framework, dry_run: bool) -> Repair:
    """Every Caffe layer is written for the target, since none has an ONNX form yet."""
    if net.seeded_weights and not dry_run:
        raise ConvcheckError("the net has no weights; give its caffemodel as --weights")
    if judged.space.variables:
        raise ConvcheckError("a Caffe net is converted at one input size, not a range")
    editor = explicit_editor(net, judged.space.trace, target)
    # The layers that other Caffe layers are built from may need mending too.
    repair = Repair(OnnxModel(editor.result(), net.weights), target)
    repair.run({})
    repair.written |= {
        layer: [windows]
        for layer, sized in zip(net.layers, judged.space.trace.at(), strict=True)
        if layer.key in editor.edits and (windows := layer.windows(sized))
    }
    flagged = editing.errors_by_layer(judged.claims)
    repair.edits[:0] = [
        editing.edit(layer, claims, editor.edits[layer.key])
        for layer, claims in flagged.items()
        if layer.key in editor.edits
    ]
    repair.unfixed += [
        Unfixed(layer.name, layer.type, "unchecked", f"{layer.reason}, so the model ends before it")
        for layer in net.cut
    ]
    return repair
