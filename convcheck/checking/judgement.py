"""Judges a whole model, without running it."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass

from convcheck.checking import declared_shapes, zero_pads
from convcheck.checking.flags import Flag, flag
from convcheck.checking.layer_judgement import LayerJudgement
from convcheck.checking.targets import Targets
from convcheck.layers import Layer
from convcheck.results.check import LayerResult
from convcheck.sizes.all_sizes import AllSizes, SafeSizes

# The rules about an ONNX file itself. Each takes its graph and a trace, and yields flags.
_FILE_RULES = (zero_pads.flags, declared_shapes.flags)


@dataclass(frozen=True)
class Judgement:
    """All that arithmetic says of a model."""

    targets: Targets
    sizes: AllSizes
    layers: list[LayerResult]
    flags: list[Flag]
    restrictions: list[SafeSizes]  # `sizes.summary` turns these into the safe sizes


def judge(sizes: AllSizes, targets: Targets, unsure: Collection[Layer] = ()) -> Judgement:
    """Judge the model of `sizes`. `unsure` layers have the size of one run, and may get another."""
    model = sizes.model
    layers = [
        LayerJudgement(position, targets, sizes, unsure=layer in unsure)
        for position, layer in enumerate(model.layers)
    ]
    flags = [each for layer in layers for each in layer.flags]
    restrictions = [each for layer in layers for each in layer.restrictions]
    if pads := list(_pads_that_a_target_lacks(sizes, targets)):
        flags += pads
        restrictions.append([])
    if model.graph and model.framework is None:
        flags += [each for rule in _FILE_RULES for each in rule(model.graph, sizes.space.trace)]
    return Judgement(
        targets=targets,
        sizes=sizes,
        layers=[layer.result for layer in layers],
        flags=flags,
        restrictions=restrictions,
    )


def _pads_that_a_target_lacks(sizes: AllSizes, targets: Targets) -> Iterator[Flag]:
    for framework in targets.frameworks:
        if targets.named and not framework.has_pad_layer:
            for pad in sizes.model.pad_layers(sizes.varying):
                yield flag(
                    pad,
                    sizes.space.trace,
                    rule="no-equivalent",
                    severity="error",
                    message=f"{framework.title} has no Pad layer.",
                    framework=framework,
                )
