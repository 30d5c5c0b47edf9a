"""The whole model, run as one framework would read it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from convcheck import limits
from convcheck.confirm import measures
from convcheck.geometry import Framework, Ints, Padding, exact
from convcheck.graph.facts import Array, size_in_bytes
from convcheck.layers import Key, Layer, Trace, known, place, spell
from convcheck.readers.model import Observation
from convcheck.readers.onnx import cost, running
from convcheck.readers.onnx.model import OnnxModel
from convcheck.results import Drift
from convcheck.rules.verdict import Panel, judge
from convcheck.runtimes import CannotRun

_DEPTH_SAMPLES = 48


def depth_samples(model: OnnxModel, trace: Trace) -> list[Layer]:
    """Layers spread over the model's depth, whose outputs take a small part of the memory left."""
    layers = [layer for layer in model.layers if not layer.scope and layer.key in model.nodes]
    samples = layers[:: -(-len(layers) // _DEPTH_SAMPLES) or 1]
    room = cost.room_left(model, trace, limits.TENSOR_MEMORY) // 4
    while sum(size_in_bytes(trace.tensors[layer.key][0]) for layer in samples) > room:
        samples = samples[1::2]
    return samples


def drift(
    model: OnnxModel,
    framework: Framework,
    trace: Trace,
    feeds: Mapping[str, Array],
    seen: Observation,
    samples: Sequence[Layer],
) -> Drift:
    # A port keeps the settings chosen at the original sizes, whatever sizes reach it later.
    panel = Panel((framework,), named=False)
    paddings: dict[Key, Padding] = {}
    for layer, sized in zip(model.layers, trace.at(), strict=True):
        if layer.padding and (windows := layer.windows(sized)):
            ports = judge(layer.padding, windows.kernel, windows.sizes, layer.opset, panel).ports
            if ports and ports[0].windows:
                paddings[layer.key] = ports[0].padding
    ported = model.ported(paddings).trace(trace.probes)
    if (misfit := ported.misfits.get(0)) and misfit != trace.misfits.get(0):
        return Drift(framework.name, "does-not-fit", misfit.reason, misfit.node)
    if any(
        layer.key in paddings and not layer.windows(sized)
        for layer, sized in zip(model.layers, ported.at(), strict=True)
    ):
        # Only a run knows these sizes, so take them to be as they were.
        inputs = {model.nodes[key][0].key(model.nodes[key][1].inputs[0]) for key in paddings}
        lost = {
            key: shape
            for key, shape in seen.shapes.items()
            if key in inputs and not known(ported.tensors[key][0].shape)
        }
        ported = model.ported(paddings).trace(trace.probes, lost)
    changed = {}
    for layer, sized in zip(model.layers, ported.at(), strict=True):
        ours = layer.windows(sized)
        if (
            ours
            and layer.key in paddings
            and not exact(ours, place(paddings[layer.key], ours.kernel, ours.sizes))
        ):
            changed[layer.key] = paddings[layer.key]
    if changed and changed.keys().isdisjoint(model.nodes):
        return Drift(framework.name, "skipped", "the layers that drift lie past the net's cut")
    # Computed shapes are believed for the outputs at which the run bore them out.
    shapes = {
        name: known(ported.tensors["", name][0].shape)
        for name, y in seen.outputs.items()
        if trace.tensors["", name][0].shape == y.shape
    }
    resized = _resized_output(framework, seen, shapes)
    if resized and not samples:
        return resized
    try:
        outputs, by_depth = _run_port(model.ported(changed), ported, feeds, seen, samples)
    except CannotRun as error:
        return resized or Drift(framework.name, "skipped", str(error))
    resized = _resized_output(framework, seen, {name: y.shape for name, y in outputs.items()})
    return replace(resized or _compare(framework, seen.outputs, outputs), by_depth=by_depth)


def _run_port(
    port: OnnxModel,
    trace: Trace,
    feeds: Mapping[str, Array],
    seen: Observation,
    samples: Sequence[Layer],
) -> tuple[dict[str, Array], tuple[tuple[str, float | None], ...]]:
    """The port's outputs, and its relative error at each sampled layer."""
    budget = limits.TENSOR_MEMORY - sum(x.nbytes for x in (seen.tensors | seen.outputs).values())
    outputs: dict[str, Array] = {}
    errors: dict[str, float | None] = {}
    for piece in running.run(port, trace, feeds, seen.tensors, budget=budget):
        outputs |= piece.outputs
        errors |= {name: _error(seen.tensors[name], x) for name, x in piece.tensors.items()}
    return outputs, tuple((s.name, errors[s.key[1]]) for s in samples if s.key[1] in errors)


def _error(ours: Array, theirs: Array) -> float | None:
    return measures.gap(ours, theirs).relative if ours.shape == theirs.shape else None


def _numeric(outputs: Mapping[str, Array]) -> dict[str, Array]:
    return {name: y for name, y in outputs.items() if y.dtype.kind in "biuf"}


def _resized_output(
    framework: Framework, seen: Observation, shapes: Mapping[str, Ints | None]
) -> Drift | None:
    """The result, if the port is known to give some output another shape."""
    for name, ours in _numeric(seen.outputs).items():
        if shapes.get(name) not in (None, ours.shape):
            note = f"the output is {spell(shapes[name])} instead of {spell(ours.shape)}"
            return Drift(framework.name, "does-not-fit", note=note, stops_at=name)
    return None


def _compare(framework: Framework, ours: Mapping[str, Array], theirs: Mapping[str, Array]) -> Drift:
    pairs = [(y, theirs[name]) for name, y in _numeric(ours).items()]
    if not pairs:
        return Drift(framework.name, "skipped", "it has no numeric output")
    gaps = [measures.gap(a, b) for a, b in pairs]
    agreements = (measures.top1_agreement(a, b) for a, b in pairs)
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
