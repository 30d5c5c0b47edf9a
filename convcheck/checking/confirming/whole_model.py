"""The whole model, run as one framework would read it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from convcheck import limits
from convcheck.checking.confirming import all_samples
from convcheck.checking.confirming.model_run import ModelRun, RunOptions
from convcheck.checking.targets import Targets
from convcheck.checking.verdict import verdict_at
from convcheck.errors import CannotRun
from convcheck.geometry import Framework, Ints, Padding, exact
from convcheck.layers import Key, Shape, Trace, WindowLayer, known, place, spell
from convcheck.onnx_graph.facts import Array
from convcheck.onnx_graph.graph import OnnxGraph
from convcheck.results.check import Drift
from convcheck.running import graph_run, measures
from convcheck.running.recording import Recording

ErrorByDepth = tuple[tuple[str, float | None], ...]


def drift(run: ModelRun, framework: Framework, options: RunOptions) -> Drift:
    """How far the outputs of a direct port would be from those of this run."""
    graph, original = run.model.graph, run.recording
    if graph is None:
        return Drift(framework.name, "skipped", note="this format is confirmed layer by layer")
    if original is None:
        return Drift(framework.name, "skipped", note=str(run.failure))
    paddings = _paddings_in(framework, graph, run.trace)
    trace = graph.ported(paddings).trace(run.trace.probes)
    if (misfit := trace.misfits.get(0)) and misfit != run.trace.misfits.get(0):
        return Drift(framework.name, "does-not-fit", note=misfit.reason, stops_at=misfit.node)
    trace = _with_sizes_from_the_run(graph, paddings, trace, original.shapes)
    changed = _those_that_matter(graph, paddings, trace)
    if changed and changed.keys().isdisjoint(graph.nodes):
        return Drift(framework.name, "skipped", note="the layers that drift lie past the net's cut")
    # Computed shapes are believed for the outputs at which the run bore them out.
    computed = {
        name: known(trace.tensors["", name][0].shape)
        for name, y in original.outputs.items()
        if run.trace.tensors["", name][0].shape == y.shape
    }
    resized = _resized_output(framework, original.outputs, computed)
    if resized and not run.samples:
        return resized
    try:
        outputs, by_depth = _run_port(graph.ported(changed), trace, run, original)
    except CannotRun as error:
        return resized or Drift(framework.name, "skipped", note=str(error))
    resized = _resized_output(framework, original.outputs, {n: y.shape for n, y in outputs.items()})
    result = resized or _compare(framework, original.outputs, outputs, run.on_users_data)
    fed = all(run.feeds[name] is x for name, x in options.data.items())
    if result.status == "measured" and options.samples.count > 1 and fed:
        try:
            result = all_samples.measured(result, run, graph.ported(changed), trace, options)
        except CannotRun as error:
            return Drift(framework.name, "skipped", note=str(error))
    return replace(result, by_depth=by_depth)


def _paddings_in(framework: Framework, graph: OnnxGraph, trace: Trace) -> dict[Key, Padding]:
    """Each layer's settings in a port, which keeps them whatever sizes reach the layer there."""
    targets, paddings = Targets((framework,), named=False), {}
    for layer, sized in zip(graph.layers, trace.at(), strict=True):
        if isinstance(layer, WindowLayer) and (windows := layer.windows(sized)):
            ports = verdict_at(layer, windows.kernel, windows.sizes, targets).ports
            if ports and ports[0].windows:
                paddings[layer.key] = ports[0].padding
    return paddings


def _with_sizes_from_the_run(
    graph: OnnxGraph, paddings: Mapping[Key, Padding], trace: Trace, real: Mapping[Key, Shape]
) -> Trace:
    """Where only a run knows a ported layer's size, take it to be what it was in the original."""
    layers = zip(graph.layers, trace.at(), strict=True)
    if all(layer.windows(sized) for layer, sized in layers if layer.key in paddings):
        return trace
    nodes = (graph.nodes[key] for key in paddings if key in graph.nodes)
    inputs = {scope.key(node.inputs[0]) for scope, node in nodes}
    unknown = {
        key: shape
        for key, shape in real.items()
        if key in inputs and not known(trace.tensors[key][0].shape)
    }
    return graph.ported(paddings).trace(trace.probes, unknown)


def _those_that_matter(
    graph: OnnxGraph, paddings: Mapping[Key, Padding], trace: Trace
) -> dict[Key, Padding]:
    """The settings that change their layer's values, so that no other layer is rewritten."""
    changed = {}
    for layer, sized in zip(graph.layers, trace.at(), strict=True):
        ours, padding = layer.windows(sized), paddings.get(layer.key)
        if ours and padding and not exact(ours, place(padding, ours.kernel, ours.sizes)):
            changed[layer.key] = padding
    return changed


def _run_port(
    port: OnnxGraph, trace: Trace, run: ModelRun, original: Recording
) -> tuple[dict[str, Array], ErrorByDepth]:
    """The port's outputs, and its relative error at each sampled layer."""
    budget = limits.TENSOR_MEMORY - sum(
        x.nbytes for x in (original.tensors | original.outputs).values()
    )
    outputs: dict[str, Array] = {}
    errors: dict[str, float | None] = {}
    for piece in graph_run.run(port, trace, run.feeds, original.tensors, budget=budget):
        outputs |= piece.outputs
        errors |= {name: _error(original.tensors[name], x) for name, x in piece.tensors.items()}
    sampled = (layer for layer in run.samples if layer.tensor in errors)
    return outputs, tuple((layer.name, errors[layer.tensor]) for layer in sampled)


def _error(ours: Array, theirs: Array) -> float | None:
    return measures.gap(ours, theirs).relative if ours.shape == theirs.shape else None


def _resized_output(
    framework: Framework, outputs: Mapping[str, Array], in_port: Mapping[str, Ints | None]
) -> Drift | None:
    """The result, if the port is known to give some output another shape."""
    for name, ours in measures.numeric(outputs).items():
        if in_port.get(name) not in (None, ours.shape):
            note = f"the output is {spell(in_port[name])} instead of {spell(ours.shape)}"
            return Drift(framework.name, "does-not-fit", note=note, stops_at=name)
    return None


def _compare(
    framework: Framework, ours: Mapping[str, Array], theirs: Mapping[str, Array], real_data: bool
) -> Drift:
    pairs = [(y, theirs[name]) for name, y in measures.numeric(ours).items()]
    if not pairs:
        return Drift(framework.name, "skipped", note="it has no numeric output")
    gaps = [measures.gap(a, b) for a, b in pairs]
    # On noise, the top class is a near tie that any change can turn.
    agreements = (measures.top1_agreement(a, b) for a, b in pairs if real_data)
    return Drift(
        framework.name,
        "measured",
        max_abs_error=max(gap.largest for gap in gaps),
        relative_error=max(
            (gap.relative for gap in gaps if gap.relative is not None), default=None
        ),
        cosine=measures.cosine(pairs),
        top1_agreement=next((share for share in agreements if share is not None), None),
    )
