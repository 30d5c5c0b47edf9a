"""The whole model, run as one framework would read it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from convcheck.confirm import measures
from convcheck.geometry import Framework, Padding, exact
from convcheck.graph.facts import Array
from convcheck.layers import Key, Layer, Trace, known, place, spell
from convcheck.readers.model import Observation
from convcheck.readers.onnx import running
from convcheck.readers.onnx.model import OnnxModel
from convcheck.results import Drift
from convcheck.rules.verdict import Panel, judge
from convcheck.runtimes import CannotRun

_DEPTH_SAMPLES = 48


def depth_samples(model: OnnxModel) -> list[Layer]:
    layers = [layer for layer in model.layers if not layer.scope and layer.key in model.nodes]
    return layers[:: -(-len(layers) // _DEPTH_SAMPLES) or 1]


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
    try:
        theirs = running.run(
            model.ported(changed), ported, feeds, [layer.key[1] for layer in samples]
        )
    except CannotRun as error:
        return Drift(framework.name, "skipped", str(error))
    return _compare(framework, seen, theirs, samples)


def _compare(
    framework: Framework, ours: Observation, theirs: Observation, samples: Sequence[Layer]
) -> Drift:
    by_depth = []
    for layer in samples:
        a, b = (side.tensors.get(layer.key[1]) for side in (ours, theirs))
        if a is not None and b is not None:
            by_depth.append(
                (layer.name, measures.gap(a, b).relative if a.shape == b.shape else None)
            )
    pairs = {
        name: (a, theirs.outputs[name])
        for name, a in ours.outputs.items()
        if a.dtype.kind in "biuf"
    }
    for name, (a, b) in pairs.items():
        if a.shape != b.shape:
            note = f"the output is {spell(b.shape)} instead of {spell(a.shape)}"
            return Drift(framework.name, "does-not-fit", note, name, by_depth=tuple(by_depth))
    if not pairs:
        return Drift(framework.name, "skipped", "it has no numeric output")
    gaps = [measures.gap(a, b) for a, b in pairs.values()]
    agreements = (measures.top1_agreement(a, b) for a, b in pairs.values())
    return Drift(
        framework.name,
        "measured",
        max_abs_error=max(gap.largest for gap in gaps),
        relative_error=max(
            (gap.relative for gap in gaps if gap.relative is not None), default=None
        ),
        cosine=measures.cosine([a for a, _ in pairs.values()], [b for _, b in pairs.values()]),
        top1_agreement=next((share for share in agreements if share is not None), None),
        by_depth=tuple(by_depth),
    )
