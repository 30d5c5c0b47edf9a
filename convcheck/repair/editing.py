"""Rewrites each flagged layer of an ONNX graph, and nothing else."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import product
from math import prod

from onnx import ModelProto, NodeProto

from convcheck import limits
from convcheck.geometry import Framework, Windows
from convcheck.graph.facts import as_type
from convcheck.graph.nodes import Scope, graphs_in
from convcheck.layers import Key, Layer, place
from convcheck.readers.onnx import upgrade
from convcheck.readers.onnx.model import OnnxModel
from convcheck.request import Request
from convcheck.results import Edit, Unfixed
from convcheck.rewrite import CannotWrite, Editor, NeedsOpset
from convcheck.rules.graph import stale_shapes
from convcheck.rules.judging import Claim, Judgement, judge_model
from convcheck.rules.verdict import Panel
from convcheck.runtimes import CannotRun
from convcheck.sizes.choose import choose

_PASSES = 4  # one each for a new opset, the edits, sizes that they make valid, and the last look


@dataclass
class Repair:
    model: OnnxModel
    edits: list[Edit] = field(default_factory=list)
    unfixed: list[Unfixed] = field(default_factory=list)
    written: dict[Layer, Sequence[Windows]] = field(default_factory=dict)


def repair(
    model: OnnxModel, target: Framework, request: Request, judged: Judgement | None = None
) -> Repair:
    """Edit until `check` finds no more errors that can be mended."""
    result, refusals = Repair(model), dict[Key, str]()
    for last in (turn == _PASSES for turn in range(_PASSES + 1)):
        judged = judged or judge_model(
            model, Panel((target,), named=True), choose(model, request, {})
        )
        flagged = errors_by_layer(judged.claims)
        fixable = {
            layer: claims
            for layer, claims in flagged.items()
            if layer.key not in refusals and all(c.finding.rule != "unchecked" for c in claims)
        }
        if last or not fixable:
            break
        editor = _editor(model, judged, fixable)
        for layer in fixable:
            try:
                windows = _write(editor, judged, layer, target)
            except NeedsOpset as need:
                try:
                    model = OnnxModel(
                        upgrade.converted(model.proto, need.opset, judged.space.trace),
                        model.weights,
                    )
                    break
                except CannotRun as error:
                    refusals[layer.key] = f"{need}, and {error}"
            except CannotWrite as error:
                refusals[layer.key] = str(error)
            else:
                result.written[layer] = windows
        else:
            result.edits += [
                edit(layer, claims, editor.edits[layer.key])
                for layer, claims in fixable.items()
                if layer.key in editor.edits
            ]
            model = _rebuilt(editor.result(), model)
        judged = None
    assert judged
    result.unfixed = [
        Unfixed(
            layer.name,
            layer.op,
            claims[0].finding.rule,
            refusals.get(layer.key) or claims[-1].finding.message,
        )
        for layer, claims in flagged.items()
    ]
    result.model = model
    if result.edits:
        _drop_stale_shapes(model, judged)
    return result


def errors_by_layer(claims: Iterable[Claim]) -> dict[Layer, list[Claim]]:
    layers: dict[Layer, list[Claim]] = {}
    for claim in claims:
        if claim.finding.severity == "error":
            layers.setdefault(claim.layer, []).append(claim)
    return layers


def edit(layer: Layer, claims: Sequence[Claim], nodes: Iterable[NodeProto]) -> Edit:
    ops = dict.fromkeys(node.op_type for node in nodes if node.op_type != "Constant")
    return Edit(layer.name, layer.op, tuple(claim.finding.rule for claim in claims), tuple(ops))


def _editor(model: OnnxModel, judged: Judgement, layers: Iterable[Layer]) -> Editor:
    """Local functions stay as they are, unless a layer to mend lies inside one."""
    if model.source is not model.proto:
        editor = Editor(model.source, Scope(model.source.graph), judged.space.trace)
        if all(
            layer.key in editor.nodes
            and editor.nodes[layer.key][1].op == model.nodes[layer.key][1].op
            for layer in layers
        ):
            return editor
    return Editor(model.proto, model.root, judged.space.trace)


def _rebuilt(proto: ModelProto, model: OnnxModel) -> OnnxModel:
    return OnnxModel(upgrade.inlined(proto), model.weights, source=proto)


def _write(editor: Editor, judged: Judgement, layer: Layer, target: Framework) -> Sequence[Windows]:
    if layer.padding is None:
        editor.write_without_pad(layer.key)
        return []
    windows = _windows_to_keep(judged, layer)
    editor.write_windows(layer.key, windows, target)
    return windows


def _windows_to_keep(judged: Judgement, layer: Layer) -> list[Windows]:
    """The layer at its own size on the axes where that is fixed, and at every size on the rest."""
    at = judged.position[layer]
    sized = judged.space.trace.layers[at][0]
    kernel, home = sized.kernel, layer.spatial(sized.input)
    assert kernel and layer.padding
    rows = (row[at] for line in judged.lines for row in line.layers.values())
    seen = [layer.spatial(other.input) for other in dict.fromkeys(rows) if other]
    followed = home and None not in seen and (judged.lines or not judged.space.variables)
    options = [
        [home[axis]]
        if followed and home and all(s and s[axis] == home[axis] for s in seen)
        else range(1, kernel.settled(axis) + 2 * stride)
        for axis, stride in enumerate(kernel.stride)
    ]
    if prod(map(len, options)) > limits.SIZE_CASES:
        raise CannotWrite("it has too many cases to get right at every size; give --input-shape")
    windows = [place(layer.padding, kernel, sizes) for sizes in product(*options)]
    return [each for each in windows if each.fits] or windows


def _drop_stale_shapes(model: OnnxModel, judged: Judgement) -> None:
    """onnx's inference stores wrong shapes after some of the layers that are mended here."""
    stale = {key[1]: key for key, *_ in stale_shapes(model, judged.space.trace)}
    for graph in graphs_in(model.source.graph):
        for value in (value for value in (*graph.value_info, *graph.output) if value.name in stale):
            fact = judged.space.trace.tensors[stale[value.name]][0]
            dims = value.type.tensor_type.shape.dim
            if len(dims) != len(fact.shape or ()):
                value.type.CopyFrom(as_type(fact._replace(shape=(None,) * len(fact.shape or ()))))
            for dim, size in zip(dims, fact.shape or (), strict=False):
                if size and dim.dim_value not in (-1, 0, size):
                    dim.dim_value = size
                    if judged.space.variables:
                        dim.ClearField("dim_value")


def resized(model: OnnxModel, request: Request) -> OnnxModel:
    """The model with the requested sizes as its declared ones. A dynamic batch stays dynamic."""
    proto = ModelProto()
    proto.CopyFrom(model.source)
    for value in (value for value in proto.graph.input if value.name in request):
        dims = value.type.tensor_type.shape.dim
        for axis, wanted in enumerate(request[value.name]):
            dim = dims[axis] if axis < len(dims) else dims.add()
            if isinstance(wanted, range):
                dim.dim_param = dim.dim_param or f"{value.name}_{axis}"
            elif axis or dim.dim_value > 0:
                dim.dim_value = wanted
    if proto.graph.input == model.source.graph.input:
        return model
    proto.graph.ClearField("value_info")
    result = _rebuilt(proto, model)
    space = choose(result, request, {})
    for value in proto.graph.output:
        shape = space.trace.tensors["", value.name][0].shape or ()
        for axis, (dim, size) in enumerate(
            zip(value.type.tensor_type.shape.dim, shape, strict=False)
        ):
            if axis and size and not space.variables:
                dim.dim_value = size
            elif axis:
                dim.ClearField("dim_value")
    return result
