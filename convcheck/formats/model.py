"""A model in any format, as every command sees it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import cached_property
from types import MappingProxyType
from typing import NamedTuple, Self

from convcheck.errors import CannotRun
from convcheck.layers import Input, Key, Layer, Precision, Shape, Shapes, Site, Trace
from convcheck.onnx_graph.facts import Array
from convcheck.onnx_graph.graph import OnnxGraph
from convcheck.onnx_graph.nodes import Node
from convcheck.running.operation import Operation
from convcheck.running.quantisation import Grid
from convcheck.running.recording import Recording

Runner = Callable[[Mapping[str, Array]], Mapping[str, object]]  # from inputs to outputs, by name


class Cut(NamedTuple):
    """A layer that convcheck cannot compute, so that a run of the model ends before it."""

    name: str
    type: str
    reason: str


class Model(ABC):
    """What a format's `read` gives. Three things make a format: `inputs`, `precision`, `record`.

    With those, `diff` can find where it first drifts. The rest has defaults, and adds to what it
    can do: `rerun` lets a source go on past a fault, `operation` lets a cause be proved as well,
    `layers` and `trace` let `check` judge it, and `graph` lets `fix` edit it.
    """

    inputs: tuple[Input, ...]
    framework: str | None = None  # whose own file this is, as in --target; ONNX is no framework's
    channels_last = False  # the layout that its inputs most often have
    notes: tuple[str, ...] = ()  # for the user, about how it was read
    # By a layer's name, the path of the PyTorch module that it came from, if the file records it.
    modules: Mapping[str, str] = MappingProxyType({})

    # Running it

    resizable = False  # its stated input size is only a default
    sized_by_example = False  # its usual sizes, and any that the user gives, are only examples
    seeded_weights = False  # it came with none
    cuts: Sequence[Cut] = ()
    needs_data: Sequence[str] = ()  # inputs for which a seeded value may never end a loop

    @property
    @abstractmethod
    def precision(self) -> Precision:
        """The coarsest kind of number that it computes with."""

    @abstractmethod
    def record(
        self, trace: Trace, feeds: Mapping[str, Array], wanted: Collection[str] | None
    ) -> Iterator[Recording]:
        """Run it once in its own runtime, at the trace's size. Raises CannotRun.

        `check` names the `wanted` tensors, and also gets the layers' shapes. `diff` passes None,
        and gets every tensor with its origin. The run comes in one piece or several, and the
        tensors of each may be dropped as the next starts.
        """

    def runner(self, shapes: Shapes) -> Runner:
        """Gives just the outputs, for many samples of these shapes. Both raise CannotRun.

        A quantised output may be codes or real numbers. A format can be quicker than this.
        """
        trace = self.trace([shapes])

        def run(feeds: Mapping[str, Array]) -> dict[str, Array]:
            seen = Recording.joined(self.record(trace, feeds, None))
            return {a: seen.tensors[b] for a, b in seen.output_tensors.items() if b in seen.tensors}

        return run

    def operation(self, tensor: str, recording: Recording) -> Operation | None:
        """The node that makes a tensor, on the recorded operands; None if it cannot run alone."""
        return None

    def rerun(self, tensor: str, values: Mapping[str, Array], recording: Recording) -> Array:
        """One tensor again in the model's own runtime, from other `values` of those that it reads.

        All are real numbers, not codes. Raises CannotRun.
        """
        raise CannotRun("its layers cannot be run alone")

    def at(self, shapes: Shapes) -> Self:
        """The model to run at these input shapes."""
        return self

    def facing(self, other: Model) -> Self:
        """The model to compare with another, from which it may take what it does not declare."""
        return self

    def require_examples(self, given: Shapes) -> None:
        """Raises ConvcheckError if it knows no size for an input, and the user gave none."""
        return

    def usual_shapes(self) -> Shapes | None:
        """Input shapes at which it runs; None leaves sizes/ to find them with `trace`."""
        return None

    def argument(self, name: str) -> str:
        """What a caller names an input, which a converter keeps though it renames the tensor."""
        return name

    def input_grid(self, name: str) -> Grid | None:
        """The values that an input is rounded to, if it is quantised before anything else."""
        return None

    # Listing its layers

    layers: tuple[Layer, ...] = ()

    @cached_property
    def layers_by_key(self) -> dict[Key, Layer]:
        return {layer.key: layer for layer in self.layers}

    def trace(self, probes: Sequence[Shapes], measured: Mapping[Key, Shape] | None = None) -> Trace:
        """Every layer's sizes at each set of input shapes. `measured` shapes come from a run."""
        return Trace(probes, [[layer.unsized] * len(probes) for layer in self.layers])

    def pad_layers(self, trace: Trace) -> list[Site]:
        """The nodes that do nothing but pad."""
        return []

    def tensor_of(self, layer: Site) -> str | None:
        """The name under which a run gives a layer's output; None inside a branch or a loop."""
        return None if layer.scope else layer.tensor

    def operands_to_record(self, tensor: str) -> list[str]:
        """The tensors that `operation` needs from a run, to give the layer that makes this one."""
        return []

    def where_size_is_lost(self, layer: Layer, trace: Trace) -> str:
        """Words that follow "its size is unknown"."""
        return "until the model runs"

    def size_follows_data(self, layer: Layer, trace: Trace) -> bool:
        """Whether the size that one run shows for a layer may be another with other values."""
        return False

    # Editing it, and resuming a run from other values: see running/graph_run.py

    graph: OnnxGraph | None = None  # if it is held as an ONNX graph

    def layer_name(self, node: Node) -> str:
        """The name by which the user knows a node of that graph."""
        return node.name
