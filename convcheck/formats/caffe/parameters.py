"""Chooses each layer's weights as Caffe does.

A blob starts with the prototxt's `blobs`, or else its filler. Blobs with the same `param` name are
one blob, which starts as the first of them does. Then each layer of the caffemodel, in the file's
order, is copied into the first layer of the net that has its name.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from math import prod
from typing import NamedTuple

import numpy as np
from onnx import TensorProto

from convcheck import limits
from convcheck.errors import CannotRun, ConvcheckError
from convcheck.formats.caffe import schema
from convcheck.formats.caffe.caffemodel import Blob, StoredLayer
from convcheck.formats.caffe.fillers import Filler, Seeding
from convcheck.formats.caffe.net import NetLayer
from convcheck.geometry import Ints
from convcheck.layers import Shape, known, spell
from convcheck.onnx_graph.facts import Array
from convcheck.onnx_graph.weights import IN_MEMORY, Weights, refer

_MISFIT = "the weights do not fit the net"


class Slot(NamedTuple):
    """One of a layer's blobs, by its place among them."""

    layer: NetLayer
    number: int


class Need(NamedTuple):
    """What a layer asks of one of its blobs."""

    shape: Shape
    filler: Filler
    seeding: Seeding


class Parameters:
    """The weights of one net. `stored` is None if there is no caffemodel."""

    def __init__(
        self, layers: Sequence[NetLayer], stored: Sequence[StoredLayer] | None, weights: Weights
    ) -> None:
        self.weights = weights
        self.seeded = False
        self.filled: dict[NetLayer, None] = {}  # the layers that keep a filler, in order
        self._stored = stored
        self._needs: dict[Slot, Need] = {}
        self._seeds: dict[Slot, int] = {}
        self._owners: dict[Slot, Slot] = {}
        self._first_of_name: dict[str, NetLayer] = {}
        first_slots: dict[str, Slot] = {}
        for layer in layers:
            self._first_of_name.setdefault(layer.proto.name, layer)
            for number, name in enumerate(_param_names(layer)):
                if name:
                    slot = Slot(layer, number)
                    self._owners[slot] = first_slots.setdefault(name, slot)
        self._changing = {
            owner for slot, owner in self._owners.items() if slot.layer.uses_batch_statistics
        }
        # Every list of blobs that a layer is given must fit it, though only the last one counts.
        self._given: dict[NetLayer, list[list[Blob]]] = defaultdict(list)
        self._blobs: dict[Slot, Blob] = {}
        for layer in layers:
            if layer.proto.blobs:
                self._give(layer, list(map(Blob, layer.proto.blobs)), only_its_own=True)
        for name, blobs in stored or ():
            if name in self._first_of_name:
                self._give(self._first_of_name[name], blobs, only_its_own=False)

    def _owner(self, slot: Slot) -> Slot:
        """The first slot that has this one's `param` name; with no name, itself."""
        return self._owners.get(slot, slot)

    def _give(self, layer: NetLayer, blobs: list[Blob], only_its_own: bool) -> None:
        """Copy blobs into a layer, and unless `only_its_own`, into those that it shares."""
        self._given[layer].append(blobs)
        for number, blob in enumerate(blobs):
            slot = Slot(layer, number)
            if self._owner(slot) == slot or not only_its_own:
                self._blobs[self._owner(slot)] = blob

    def change_as_it_runs(self, layer: NetLayer) -> bool:
        """Whether the layer reads a blob that it shares with a BatchNorm that updates it."""
        slots = (Slot(layer, number) for number in range(len(layer.proto.param)))
        shares = not self._changing.isdisjoint(map(self._owner, slots))
        return shares and not layer.uses_batch_statistics

    def stored_cells(self, slot: Slot) -> int | None:
        """How many numbers a file holds for the slot, if any."""
        blob = self._blobs.get(self._owner(slot))
        return blob.cells if blob else None

    def stand_in(self, slot: Slot, need: Need, name: str, dims: Ints) -> TensorProto:
        """Seeded numbers for the slot. Only these may have a size that is unknown."""
        self._needs[slot] = need
        seed = self._seeds.setdefault(self._owner(slot), len(self._seeds))
        return self.lazy(name, dims, lambda: need.seeding(np.random.default_rng(seed), dims))

    def tensor(self, slot: Slot, need: Need, name: str, dims: Ints) -> TensorProto:
        """The numbers that Caffe has in the slot, as a tensor with the given `dims`."""
        layer, owner = slot.layer, self._owner(slot)
        self._needs[slot] = need
        blob = self._blobs.get(owner)
        if blob is None and self._stored is None:
            self.seeded = True
            return self.stand_in(slot, need, name, dims)
        shape = known(need.shape)
        if shape is None:
            raise layer.error("its weights fix its input size, so that cannot be a range")
        self._check_given(slot, shape)
        self._check_sharing(slot, shape)
        if blob is None:
            return self.lazy(name, dims, self._filling(slot))
        if blob.cells != prod(shape):
            raise self._wrong_shape(layer, shape, blob)
        return blob.tensor(name, dims)

    def lazy(self, name: str, dims: Ints, make: Callable[[], Array]) -> TensorProto:
        """A tensor whose numbers are made only when the model is run or saved."""
        self.weights.held[name] = partial(_within_budget, make, dims)
        return refer(TensorProto(name=name, dims=dims, data_type=TensorProto.FLOAT), IN_MEMORY)

    def _check_given(self, slot: Slot, shape: Ints) -> None:
        for blobs in self._given[slot.layer]:
            if slot.number >= len(blobs):
                raise self._wrong_count(slot.layer, len(blobs), "too few")
            if not blobs[slot.number].fits(shape):
                raise self._wrong_shape(slot.layer, shape, blobs[slot.number])

    def _check_sharing(self, slot: Slot, shape: Ints) -> None:
        owner = self._owner(slot)
        theirs = known(self._needs[owner].shape) if owner in self._needs else None
        if theirs in (None, shape) or (_is_permissive(slot) and prod(theirs or ()) == prod(shape)):
            return
        raise slot.layer.error(
            f"it takes {spell(shape)}, and shares a `param` of {spell(theirs)}"
            f" with '{owner.layer.name}'"
        )

    def _filling(self, slot: Slot) -> Callable[[], Array]:
        """What makes the numbers of a slot that nothing was copied into."""
        layer, owner = slot.layer, self._owner(slot)
        need = self._needs.get(owner)
        shape = known(need.shape) if need else None
        lack = "they hold no blobs for it"
        if self._first_of_name[layer.proto.name] is not layer:
            lack = "Caffe loads only the first layer of this name"
        if need is None or shape is None:
            raise layer.error(f"{_MISFIT}: {lack}, nor for '{owner.layer.name}', which it shares")
        if obstacle := need.filler.obstacle(shape):
            raise layer.error(f"{_MISFIT}: {lack}, and its filler {obstacle}")
        for field in owner.layer.unknown_fields:
            if field.in_filler:
                raise layer.error(f"{lack}, and its filler has an unknown field '{field.name}'")
        self.filled[layer] = None
        return partial(need.filler.fill, shape)

    def check_count(self, layer: NetLayer, taken: int) -> None:
        """Refuse a layer that is given more blobs than it has taken."""
        for blobs in self._given[layer]:
            if len(blobs) != taken:
                raise self._wrong_count(layer, len(blobs), f"and it takes {taken}")

    def _wrong_count(self, layer: NetLayer, count: int, remark: str) -> ConvcheckError:
        return self._misfit(layer, f"they hold {count or 'no'} blobs for it, {remark}")

    def _wrong_shape(self, layer: NetLayer, shape: Ints, blob: Blob) -> ConvcheckError:
        held = spell(blob.shape) if blob.cells == prod(blob.shape) else f"{blob.cells} numbers"
        return self._misfit(layer, f"it takes {spell(shape)}, and they hold {held}")

    def _misfit(self, layer: NetLayer, reason: str) -> ConvcheckError:
        if sum(stored.name == layer.proto.name for stored in self._stored or ()) > 1:
            reason += "; Caffe copies every layer of this name into the first"
        return layer.error(f"{_MISFIT}: {reason}")

    def check_ownership(self) -> None:
        """Refuse another net's caffemodel, which Caffe would pass over and run on fillers."""
        stored = self._stored or ()
        weighted = {layer.name for layer in stored if layer.blobs}
        shared = len(weighted & self._first_of_name.keys())
        # Most of each side's weights have no place in the other.
        mostly_apart = min(len(self.filled), len(weighted) - shared) > shared
        wholly_apart = not any(layer.name in self._first_of_name for layer in stored)
        if self.filled and (mostly_apart or wholly_apart):
            raise next(iter(self.filled)).error(
                f"{_MISFIT}: they hold no blobs for it, and seem to be another net's"
            )


def _param_names(layer: NetLayer) -> list[str]:
    """The name under which each blob is shared, or "". The older syntax has bare names."""
    return [spec if isinstance(spec, str) else spec.name for spec in layer.proto.param]


def _is_permissive(slot: Slot) -> bool:
    """Whether the slot may share a blob of another shape."""
    proto = slot.layer.proto
    if hasattr(proto, "blob_share_mode"):
        modes = list(proto.blob_share_mode)
    else:
        modes = [spec.share_mode for spec in proto.param]
    return modes[slot.number : slot.number + 1] == [schema.PERMISSIVE]


def _within_budget(make: Callable[[], Array], dims: Ints) -> Array:
    if 4 * prod(dims) > limits.MEMORY:
        raise CannotRun(f"seeded or filled weights of {spell(dims)} are over the memory budget")
    return make().reshape(dims)
