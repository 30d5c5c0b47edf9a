"""Walks a net layer by layer, following its blobs and going around what it cannot compute."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from convcheck.formats.caffe import cuts, inputs, size_rules, window_layers
from convcheck.formats.caffe.fillers import Filler
from convcheck.formats.caffe.layer_types import LAYER_TYPES
from convcheck.formats.caffe.lowering import Lowering
from convcheck.formats.caffe.net import NetLayer
from convcheck.formats.caffe.parameters import Parameters
from convcheck.formats.caffe.wiring import Memory, Step, Top
from convcheck.formats.model import Cut
from convcheck.layers import Layer, Shapes, UnknownLayer, known, spell


class Value(NamedTuple):
    """What is known of a blob: its numbers, only its shape, or nothing."""

    tensor: str | None = None  # has the blob's shape
    computed: bool = False  # and its numbers too
    withheld: str | None = None  # why not, where no cut says so yet: its reader becomes the cut


class Conversion:
    """A net lowered at the given input shapes, with its windows and its cuts."""

    def __init__(self, steps: Sequence[Step], parameters: Parameters, shapes: Shapes) -> None:
        self.windows: list[Layer] = []
        self.cut: list[Cut] = []
        self.not_run = 0
        names = {name for step in steps for name in (step.layer.name, *step.layer.proto.top)}
        self.graph = Lowering(shapes, names, parameters)
        self._steps, self._shapes = steps, shapes
        self._values: dict[Top, Value] = {}
        self._written: dict[Memory, Top] = {}  # by the latest in-place layer
        self._constants: set[Memory] = set()
        self._unread: dict[Top, str] = {}  # the tensors that are computed, and read by none that is
        for step in steps:
            if step.layer.is_data:
                self._feed(step)
            elif not step.left_out:
                self._compute(step)
        parameters.check_ownership()
        self.outputs = [self._output(*unread) for unread in self._unread.items()] or list(shapes)

    def _add_cut(self, layer: NetLayer, reason: str) -> None:
        self.cut.append(Cut(name=layer.name, type=layer.type, reason=reason))

    def _tensor_name(self, top: Top) -> str:
        """A blob's name goes to the tensor that it holds when the net has run."""
        is_free = top.is_final and top.name not in self._shapes
        return top.name if is_free else self.graph.fresh("top")

    def _feed(self, step: Step) -> None:
        """Give a data layer's tops their values."""
        self.graph.begin(step.layer)
        self.graph.parameters.check_count(step.layer, taken=0)
        for index, top in enumerate(step.tops):
            if top.name in self._shapes:
                self._values[top] = Value(tensor=top.name, computed=True)
            elif step.layer.kind == "dummydata":
                self._dummy(step, index)
            else:
                reason = f"the net does not state the size of '{top.name}' (--input-shape gives it)"
                self._values[top] = Value(withheld=reason)

    def _dummy(self, step: Step, index: int) -> None:
        """One top of a DummyData layer, as a constant."""
        layer, top = step.layer, step.tops[index]
        shape = inputs.dummy_shapes(layer)[index]
        sizes = known(shape)
        if sizes is None or not inputs.is_possible(shape):
            raise layer.error(f"its top '{top.name}' cannot be {spell(shape)}")
        filler = Filler()
        if fillers := layer.proto.dummy_data_param.data_filler:
            stated = inputs.per_top(layer, fillers, "data_filler")[index]
            filler = Filler(type=stated.type, value=stated.value)
        name = self._tensor_name(top)
        self.graph.publish([self.graph.filled(filler, sizes)], [name])
        if obstacle := filler.obstacle(sizes):
            self._withhold(top, name, f"for '{top.name}', the filler {obstacle}")
        elif doubt := cuts.not_understood(layer):
            self._add_cut(layer, doubt)
            self._values[top] = Value(tensor=name)
        else:
            self._values[top] = Value(tensor=name, computed=True)
            self._constants.add(top.memory)
            if not top.readers:
                self._unread[top] = name

    def _withhold(self, top: Top, tensor: str, reason: str) -> None:
        """Know only a top's shape. The cut is at its reader, or at its maker if it is an output."""
        self._values[top] = Value(tensor=tensor, withheld=reason)
        if not top.readers:
            self._add_cut(self._steps[top.position].layer, reason)

    def _is_overwritten(self, top: Top) -> bool:
        """Whether an in-place layer has changed its memory since it was made."""
        return self._written.get(top.memory, top).position > top.position

    def _read(self, top: Top) -> Value:
        """What a blob holds by now. Another view of its memory may have been written to."""
        own = self._values[top]
        if not own.computed or own.tensor is None or not self._is_overwritten(top):
            return own
        latest, graph = self._values[self._written[top.memory]], self.graph
        if not latest.computed or latest.tensor is None:
            return Value(tensor=own.tensor)
        if known(graph.shape(own.tensor)) == graph.shape(latest.tensor):
            return latest
        view = graph.op("Reshape", latest.tensor, graph.op("Shape", own.tensor))
        return Value(tensor=graph.declare(view, graph.shape(own.tensor)), computed=True)

    def _compute(self, step: Step) -> None:
        """Lower a layer as far as its bottoms allow: to numbers, to sizes, or not at all."""
        layer, graph = step.layer, self.graph
        graph.begin(layer)
        values = [self._read(bottom) for bottom in step.bottoms]
        bottoms = [value.tensor for value in values if value.tensor]
        sized = bottoms if len(bottoms) == len(layer.proto.bottom) else None
        names = [self._tensor_name(top) for top in step.tops]
        doubt = cuts.not_understood(layer)
        windows = self._find_windows(layer, names, sized, doubt)
        if not doubt and windows and isinstance(windows[0], UnknownLayer):
            doubt = windows[0].reason
        reason = doubt or self._obstacle(step, values)
        computed = not reason and all(value.computed for value in values)
        if reason and all(value.computed or value.withheld for value in values):
            self._add_cut(layer, reason)
        graph.begin(layer, only_sized=not computed)
        made = [] if sized is None else self._lower(windows, sized, names, understood=not doubt)
        self._record(step, made, computed)

    def _record(self, step: Step, made: list[str], computed: bool) -> None:
        """Note what the layer's tops now hold. `made` are the tensors of the first of them."""
        self._values |= dict.fromkeys(step.tops, Value())
        for top, name in zip(step.tops, made, strict=False):
            self._values[top] = Value(tensor=name, computed=computed)
        self._written |= {top.memory: top for top in step.in_place}
        if step.layer.kind == "pooling" and made and step.tops[1:]:
            self._mask(step.tops[1], made[0], computed)
        if not computed:
            self.not_run += 1
            return
        self.graph.parameters.check_count(step.layer, taken=self.graph.blobs_taken)
        for bottom in step.bottoms:
            self._unread.pop(bottom, None)
        self._unread.update(zip(step.tops, made, strict=False))

    def _find_windows(
        self, layer: NetLayer, names: list[str], bottoms: list[str] | None, doubt: str | None
    ) -> list[Layer]:
        """Record the layer's windows, which are judged whether or not it can be computed."""
        windows = []
        if layer.kind in window_layers.KINDS:
            rank = len(self.graph.shape(bottoms[0])) - 2 if bottoms else None
            windows = window_layers.describe(layer, names, rank, doubt)
        elif layer.kind not in LAYER_TYPES and names and window_layers.may_slide(layer):
            why = f"convcheck does not know how {layer.type} places its windows"
            windows = [window_layers.unknown(layer, names[0], why)]
        self.windows += windows
        return windows

    def _obstacle(self, step: Step, values: list[Value]) -> str | None:
        """Why a layer that is understood still cannot be computed, if it cannot."""
        if any(top.memory in self._constants for top in step.in_place):
            return "it changes a DummyData blob in place, so each run of Caffe gives other numbers"
        if self.graph.parameters.change_as_it_runs(step.layer):
            return "it shares weights with a BatchNorm that changes them on each run"
        withheld = (value.withheld for value in values if value.withheld)
        return cuts.not_repeatable(step) or next(withheld, None)

    def _lower(
        self, windows: list[Layer], bottoms: list[str], names: list[str], understood: bool
    ) -> list[str]:
        """Add the layer's nodes, and return the tensors of as many tops as have a known shape."""
        graph = self.graph
        if not understood:
            like = None if windows or not names else size_rules.sized_like_top(graph, bottoms)
            results = [like] if like else []
        elif windows:
            window_layers.lower(graph, windows, bottoms)
            return names[: len(windows)]
        else:
            results = LAYER_TYPES[graph.layer.kind].apply(graph, bottoms)
        graph.publish(results, names[: len(results)])
        return names[: len(results)]

    def _mask(self, mask: Top, pooled: str, computed: bool) -> None:
        """A MAX pool's second top has the shape of the first. Frameworks number it differently."""
        if computed:
            self._withhold(mask, pooled, f"convcheck does not compute the pool mask '{mask.name}'")
        else:
            self._values[mask] = Value(tensor=pooled)

    def _output(self, top: Top, as_made: str) -> str:
        """The tensor of a blob that no computed layer reads, as it is at the end or at a cut."""
        if top.replaced or not self._is_overwritten(top):
            return as_made
        self.graph.begin(self._steps[top.position].layer)
        final = self._read(top)
        if not final.computed or final.tensor is None:
            return as_made
        name = self.graph.fresh("top") if top.name in self._shapes else top.name
        self.graph.publish([final.tensor], [name])
        return name
