"""Where a net's numbers stop being known, and why."""

from __future__ import annotations

from collections.abc import Sequence

from convcheck.formats.caffe import schema, window_layers
from convcheck.formats.caffe.layer_types import LAYER_TYPES
from convcheck.formats.caffe.net import NetLayer
from convcheck.formats.caffe.wiring import Step
from convcheck.formats.model import Cut

_MOST_NAMED = 4  # layers in a note, which has to stay one readable line


def not_understood(layer: NetLayer) -> str | None:
    """Why convcheck cannot tell what the layer does, if it cannot."""
    if layer.kind in window_layers.KINDS:
        block: str | None = window_layers.block_of(layer)
    elif layer.kind in LAYER_TYPES:
        block = LAYER_TYPES[layer.kind].block
    elif layer.kind == "dummydata" and layer.is_data:
        block = "dummy_data_param"
    else:
        return "convcheck does not know this type of layer"
    for field in layer.unknown_fields:
        # A layer never looks into the block of another type.
        is_read = not field.blocks or field.blocks[0] in (block, "param", "blobs")
        if is_read and (layer.is_data or not field.in_filler):
            return f"convcheck does not know its field '{field.name}'"
    return None


def not_repeatable(step: Step) -> str | None:
    """Why Caffe's numbers are not the ones that the layer stands for, if they are not."""
    layer = step.layer
    if layer.kind == "dropout" and layer.proto.phase == schema.TRAIN:
        return "with `phase: TRAIN` it drops cells at random"
    if step.in_place and not _works_in_place(step):
        return "Caffe cannot compute it in place"
    return None


def _works_in_place(step: Step) -> bool:
    """The others overwrite cells that they have yet to read, or are refused by Caffe."""
    layer, (first, *others) = step.layer, step.bottoms
    if any(other.memory is first.memory for other in others):
        return False
    if layer.kind == "eltwise":  # SUM and MAX begin by clearing their top
        return bool(layer.proto.eltwise_param.operation == schema.PRODUCT)
    return layer.kind in LAYER_TYPES and LAYER_TYPES[layer.kind].in_place


def listed(layers: Sequence[NetLayer | Cut]) -> str:
    """The first few layers, for a note."""
    names = [f"'{layer.name}' ({layer.type})" for layer in layers[:_MOST_NAMED]]
    more = f" and {len(layers) - _MOST_NAMED} more" if layers[_MOST_NAMED:] else ""
    return ", ".join(names) + more


def note(cuts: Sequence[Cut], not_run: int) -> str:
    """One line on all the cuts, with those of one reason together."""
    by_reason: dict[str, list[Cut]] = {}
    for cut in cuts:
        by_reason.setdefault(cut.reason, []).append(cut)
    parts = [f"at {listed(alike)}, as {reason}" for reason, alike in by_reason.items()]
    if parts[_MOST_NAMED:]:
        parts[_MOST_NAMED:] = ["and elsewhere"]
    return f"The net is cut {'; '.join(parts)}. Layers not run: {not_run}."
