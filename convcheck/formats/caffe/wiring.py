"""Connects a net's layers: which top each bottom reads, and which tops share memory."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from convcheck.formats.caffe.net import NetLayer

_SCORING = re.compile("loss|accuracy|^silence$|^hdf5output$")


@dataclass(eq=False)
class Memory:
    """The numbers behind one or more blobs. An in-place layer changes them for all."""

    last_write: int  # the position of the last layer that does


@dataclass(eq=False)
class Top:
    """A blob as one layer leaves it."""

    name: str
    position: int  # of that layer
    memory: Memory
    readers: list[Step] = field(default_factory=list)
    replaced: bool = False  # by the top of an in-place layer

    @property
    def is_final(self) -> bool:
        """Whether the blob still holds this when the net has run."""
        return self.memory.last_write <= self.position

    @property
    def is_used(self) -> bool:
        """Whether anything but a loss or an accuracy reads it."""
        return any(not reader.left_out for reader in self.readers)


@dataclass(eq=False)
class Step:
    """A layer in its place in the net."""

    layer: NetLayer
    bottoms: list[Top]
    tops: list[Top] = field(default_factory=list)
    in_place: list[Top] = field(default_factory=list)  # those of its tops that are also bottoms
    left_out: bool = False  # it only scores the net


def connect(layers: Sequence[NetLayer]) -> list[Step]:
    """The layers with their blobs. Refuses the connections that Caffe refuses."""
    blobs: dict[str, Top] = {}
    steps: list[Step] = []
    for layer in layers:
        step = Step(layer, bottoms=[blobs[name] for name in layer.proto.bottom if name in blobs])
        missing = [name for name in layer.proto.bottom if name not in blobs]
        # A deploy file may keep its loss and lose the labels, which harms nothing.
        if missing and not _is_scoring(layer):
            raise layer.error(f"no layer before it makes its bottom '{missing[0]}'")
        for bottom in step.bottoms:
            bottom.readers.append(step)
        for index, name in enumerate(layer.proto.top):
            if name in blobs:
                _check_in_place(step, index, blobs[name])
            blobs[name] = _add_top(step, name, position=len(steps), earlier=blobs.get(name))
        steps.append(step)
    for step in reversed(steps):
        needed = step.in_place or any(top.is_used for top in step.tops)
        step.left_out = _is_scoring(step.layer) and not needed
    return steps


def shares_memory(layer: NetLayer) -> bool:
    """Whether its tops are views of its bottom. Caffe copies nothing for these."""
    proto = layer.proto
    if layer.kind in ("concat", "slice"):
        return len(proto.bottom) == len(proto.top) == 1
    if layer.kind == "permute":
        return all(axis == at for at, axis in enumerate(proto.permute_param.order))
    return layer.kind in ("split", "flatten", "reshape")


def _is_scoring(layer: NetLayer) -> bool:
    """Whether it is a loss, an accuracy or a sink. Forks have many, so the type's name decides."""
    has_windows = any(map(layer.proto.HasField, ("convolution_param", "pooling_param")))
    return bool(_SCORING.search(layer.kind)) and not has_windows and not layer.is_data


def _check_in_place(step: Step, index: int, earlier: Top) -> None:
    """A top may repeat a blob's name only to work in place, as that blob's one reader."""
    layer, name = step.layer, earlier.name
    if layer.proto.bottom[index : index + 1] != [name]:
        raise layer.error(f"another layer has made its top '{name}' already, which Caffe refuses")
    # Caffe gives each of several readers a renamed view, and then the top is a second maker.
    if len(earlier.readers) > 1:
        raise layer.error(
            f"it works in place on '{name}', which '{earlier.readers[0].layer.name}' also reads."
            " Caffe refuses that; give its top another name"
        )


def _add_top(step: Step, name: str, position: int, earlier: Top | None) -> Top:
    """Give the layer its next top. `earlier` is the blob that it overwrites, if any."""
    if earlier:
        memory = earlier.memory
        memory.last_write, earlier.replaced = position, True
    elif step.bottoms and shares_memory(step.layer):
        memory = step.bottoms[0].memory
    else:
        memory = Memory(last_write=position)
    top = Top(name=name, position=position, memory=memory)
    step.tops.append(top)
    if earlier:
        step.in_place.append(top)
    return top
