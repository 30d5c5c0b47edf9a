"""Rewrites each flagged layer of a model, and nothing else."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from math import prod

from onnx import ModelProto, NodeProto

from convcheck import limits
from convcheck.checking.flags import Flag
from convcheck.checking.judgement import Judgement, judge
from convcheck.checking.targets import Targets
from convcheck.errors import CannotRun, ConvcheckError
from convcheck.fixing.declared_shapes import correct_stale_shapes
from convcheck.formats.onnx.model import OnnxModel
from convcheck.geometry import Windows
from convcheck.input_shapes import AskedShapes
from convcheck.layers import Key, Site, WindowLayer, place
from convcheck.onnx_graph import opsets
from convcheck.onnx_graph.builder import CannotWrite, NeedsOpset
from convcheck.onnx_graph.explicit import explicit_editor
from convcheck.onnx_graph.graph import OnnxGraph
from convcheck.onnx_graph.nodes import Scope
from convcheck.onnx_graph.rewrite import Editor, Padder, simplest_form
from convcheck.results.fix import Edit, Unfixed
from convcheck.sizes.all_sizes import AllSizes
from convcheck.sizes.choose import choose

_PASSES = 4  # for a later opset or two, the edits, and any sizes that those make valid


@dataclass
class Repair:
    """An edited graph, with what was done to it and what could not be."""

    graph: OnnxGraph
    edits: list[Edit] = field(default_factory=list)
    unfixed: list[Unfixed] = field(default_factory=list)
    # For the proof: each rewritten node's windows, at every size that they were written for.
    written: dict[Site, Sequence[Windows]] = field(default_factory=dict)
    refusals: dict[Key, str] = field(default_factory=dict)  # why a node cannot be rewritten


def repair(judgement: Judgement, asked: AskedShapes) -> Repair:
    """Edit an ONNX model until `check` finds no more errors that can be mended."""
    result = Repair(_graph_of(judgement))
    for _ in range(_PASSES):
        fixable = {
            site: flags
            for site, flags in _errors_by_site(judgement).items()
            if site.key not in result.refusals
            and all(each.finding.rule != "unchecked" for each in flags)
        }
        if not fixable:
            break
        result.graph = OnnxGraph(_edited(result, judgement, fixable), result.graph.weights)
        judgement = _judge(result.graph, judgement.targets, asked)
    for site, (*_, last) in _errors_by_site(judgement).items():
        reason = result.refusals.get(site.key, last.finding.message)
        unfixed = Unfixed(layer=site.name, op=site.op, rule=last.finding.rule, reason=reason)
        result.unfixed.append(unfixed)
    if result.edits:
        correct_stale_shapes(result.graph, judgement.sizes.space)
    return result


def convert(judgement: Judgement) -> Repair:
    """Write every layer of a Caffe net for the target, since none has an ONNX form yet."""
    targets, net, space = judgement.targets, _graph_of(judgement), judgement.sizes.space
    if space.variables:
        raise ConvcheckError("a Caffe net is converted at one input size, not a range")
    editor = explicit_editor(net, space.trace, targets.reader)
    # The layers that other Caffe layers are built from may need mending too.
    result = repair(_judge(OnnxGraph(editor.result(), net.weights), targets, {}), {})
    result.written |= {
        layer: [windows]
        for layer, sized in zip(net.layers, space.trace.at(), strict=True)
        if layer.key in editor.edits and (windows := layer.windows(sized))
    }
    result.edits[:0] = [
        _describe_edit(site, flags, editor)
        for site, flags in _errors_by_site(judgement).items()
        if site.key in editor.edits
    ]
    for cut in judgement.sizes.model.cuts:
        reason = f"{cut.reason}, so the model ends before it"
        result.unfixed.append(Unfixed(layer=cut.name, op=cut.type, rule="unchecked", reason=reason))
    return result


def _graph_of(judgement: Judgement) -> OnnxGraph:
    graph = judgement.sizes.model.graph
    assert graph, "only a model that is held as a graph gets here"
    return graph


def _judge(graph: OnnxGraph, targets: Targets, asked: AskedShapes) -> Judgement:
    model = OnnxModel(graph)
    return judge(AllSizes(model, choose(model, asked, {})), replace(targets, native=None))


def _errors_by_site(judgement: Judgement) -> dict[Site, list[Flag]]:
    sites: dict[Site, list[Flag]] = {}
    # With only toolchains as targets, what is measured takes the place of arithmetic.
    for each in judgement.flags if judgement.targets.frameworks else ():
        if each.finding.severity == "error":
            sites.setdefault(each.site, []).append(each)
    return sites


def _describe_edit(site: Site, flags: Sequence[Flag], editor: Editor) -> Edit:
    rules = tuple(dict.fromkeys(each.finding.rule for each in flags))
    form = editor.forms[site.key].name if site.key in editor.forms else Padder.SLICES.value
    return describe_edit(site, rules, form, editor.edits[site.key])


def describe_edit(
    site: Site, rules: tuple[str, ...], form: str, nodes: Iterable[NodeProto]
) -> Edit:
    ops = [node.op_type for node in nodes if node.op_type != "Constant"]
    return Edit(site.name, site.op, rules, tuple(dict.fromkeys(ops)), form, len(ops) - 1)


def _edited(result: Repair, judgement: Judgement, fixable: Mapping[Site, list[Flag]]) -> ModelProto:
    """The model with these nodes mended, or else at the later opset that one of them needs."""
    target, sizes = judgement.targets.reader, judgement.sizes
    editor = editor_for(result.graph, sizes, [site.key for site in fixable])
    position = {layer.key: at for at, layer in enumerate(result.graph.layers)}
    written: dict[Site, Sequence[Windows]] = {}
    for site in fixable:
        try:
            if isinstance(site, WindowLayer):
                windows = windows_to_keep(site, position[site.key], sizes)
                editor.write(site.key, simplest_form(editor.goal(site.key, windows, target)))
                written[site] = windows
            else:  # a Pad, which the target lacks
                editor.write_without_pad(site.key)
                written[site] = []
        except NeedsOpset as need:
            try:
                return opsets.converted(result.graph.proto, need.opset, sizes.space.trace)
            except CannotRun as error:
                result.refusals[site.key] = f"{need}, and {error}"
        except CannotWrite as error:
            result.refusals[site.key] = str(error)
    result.written |= written
    result.edits += [_describe_edit(s, fixable[s], editor) for s in written]
    return editor.result()


def editor_for(graph: OnnxGraph, sizes: AllSizes, keys: Iterable[Key]) -> Editor:
    """Local functions stay as they are, unless a node to mend lies inside one."""
    if graph.source is not graph.proto:
        editor = Editor(graph.source, Scope(graph.source.graph), sizes.varying, graph)
        if all(
            key in editor.nodes and editor.nodes[key][1].op == graph.nodes[key][1].op
            for key in keys
        ):
            return editor
    return Editor(graph.proto, graph.root, sizes.varying, graph)


def windows_to_keep(layer: WindowLayer, position: int, sizes: AllSizes) -> list[Windows]:
    """The layer at its own size on the axes where that is fixed, and at every size on the rest."""
    kernel = sizes.space.trace.layers[position][0].kernel
    if kernel is None:
        raise CannotWrite("its kernel is unknown")
    fixed = sizes.fixed_axes(position)
    # Two strides past the settled size hold every remainder, and show that the form repeats.
    options = [
        [fixed[axis]] if axis in fixed else range(1, kernel.settled(axis) + 2 * stride)
        for axis, stride in enumerate(kernel.stride)
    ]
    if prod(map(len, options)) > limits.SIZE_CASES:
        raise CannotWrite("it has too many cases to get right at every size; give --input-shape")
    windows = [place(layer.padding, kernel, each) for each in product(*options)]
    return [each for each in windows if each.fits] or windows
