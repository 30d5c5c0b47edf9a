"""A model at one input size, from which any nodes can be cut out with their real inputs."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path

from onnx import ModelProto, ValueInfoProto, helper, numpy_helper

from convcheck.checking.measuring import flow, reference
from convcheck.checking.measuring.parts import Part, empty_like
from convcheck.checking.measuring.reference import Tensors
from convcheck.formats.onnx.number_types import is_packed
from convcheck.geometry import Windows
from convcheck.layers import Fact, Key, Layer, Shapes, Sized, Trace, WindowLayer, known
from convcheck.onnx_graph.facts import Array, as_type
from convcheck.onnx_graph.graph import OnnxGraph
from convcheck.onnx_graph.nodes import Node, graphs_in
from convcheck.onnx_graph.weights import OWN_FILE
from convcheck.onnx_graph.window_ops import WINDOW_OPS

# Converters drop the first two, and fail if that leaves no node.
_NEVER_ALONE = ("Identity", "Dropout", "DequantizeLinear")
_EACH_CHANNEL_ALONE = "BatchNormalization Relu Add Sub Mul Div Concat Unsqueeze".split()
_WIDE, _PACK = 128, 32  # channels: kernels take them in packs, and treat the last few apart
_FIRST_IR_WITH_CONSTANTS = 4  # before it, every initializer had to be an input too


class Subject:
    """Making one runs the reference. Raises CannotRun.

    Its `layers` are the nodes that can be run alone. A node that only prepares weights, or whose
    output cannot be handed to a toolchain, goes with each layer that reads it. A quantised layer
    keeps the quantisers on both its sides, without which it would run in another kernel.
    """

    def __init__(
        self,
        graph: OnnxGraph,
        feeds: Mapping[str, Array],
        *,
        file: Path | None = None,
        folder: Path | None = None,
        other_sizes: Sequence[Shapes] = (),
    ) -> None:
        """The graph was read from `file`, and `folder` takes the tensors that memory cannot."""
        self.graph, self._file, self._other_sizes = graph, file, other_sizes
        self.shapes: Shapes = {name: x.shape for name, x in feeds.items()}
        self.trace = graph.trace([self.shapes])
        root, self._outputs = graph.root, {value.name for value in graph.proto.graph.output}
        needed = flow.leading_to(root, self._outputs)
        self._readers: dict[str, list[Node]] = {}
        for node in (node for node in root.nodes if node in needed):
            for name in node.reads():
                self._readers.setdefault(name, []).append(node)
        self.random = set(flow.random_nodes(graph))
        self._from_values = flow.from_values(graph)
        computed = flow.following(root, self._from_values) - feeds.keys()
        wanted = filter(self._is_worth_handing_over, computed & self._readers.keys())
        self.values = reference.run(
            graph, feeds, set(wanted), known_trace=self.trace, folder=folder
        )
        self.layers = [n for n in root.nodes if n in needed and any(map(self._is_cut, n.outputs))]
        self.position = {node: at for at, node in enumerate(root.nodes)}
        self._declared = {value.name: value for value in graph.proto.graph.value_info}
        self._inputs = {value.name: value for value in graph.proto.graph.input}

    def _is_worth_handing_over(self, name: str) -> bool:
        """A quantiser stays with its dequantiser: few toolchains take its codes as an input."""
        codes = self.graph.root.producers[name].op.endswith("QuantizeLinear")
        return not codes and not is_packed(self.trace.tensors["", name][0].dtype)

    def _is_cut(self, name: str) -> bool:
        """Whether a part can start or end at this tensor."""
        fact, maker = self.values.facts.get(name), self.graph.root.producers.get(name)
        if fact is None or maker is None:
            return fact is not None
        is_empty = name in self._from_values and 0 in (fact.shape or ())
        return not is_empty and (maker.proto.op_type not in _NEVER_ALONE or maker in self.random)

    @property
    def is_dynamic(self) -> bool:
        """Whether its file leaves some input size open, and allows these."""
        return self.graph.is_dynamic and self.graph.allows(self.shapes)

    def readers(self, node: Node) -> list[Node]:
        return [reader for name in node.outputs for reader in self._readers.get(name, ())]

    def windows_of(self, node: Node) -> tuple[WindowLayer | None, Windows | None]:
        """Its layer and where that puts its kernel, if it has one."""
        layer, sized = self._sized_layers.get(("", node.output), (None, None))
        if isinstance(layer, WindowLayer) and sized is not None:
            return layer, layer.windows(sized)
        return None, None

    @cached_property
    def _sized_layers(self) -> dict[Key, tuple[Layer, Sized]]:
        pairs = zip(self.graph.layers, self.trace.at(), strict=True)
        return {layer.key: (layer, sized) for layer, sized in pairs}

    @property
    def idle(self) -> list[Node]:
        """The Conv and Pool layers whose input is blank."""
        return [x for x in self.layers if x.op in WINDOW_OPS and self.values.is_blank(x.inputs[0])]

    def reading(self, tensors: Collection[str]) -> set[Node]:
        """The layers that read one of these."""
        return {node for node in self.layers if any(name in tensors for name in node.inputs)}

    def whole(self, dynamic: bool, values: Tensors | None = None) -> Part:
        """With the `values` of another run, if those are given."""
        return whole_part(self.graph, values or self.values, self._file, dynamic)

    def part(
        self, layers: Collection[Node], last: Node | None = None, *, dynamic: bool = False
    ) -> Part | None:
        """These layers, giving all that the others read, or else only what the `last` makes."""
        layers = set(layers)
        ends = self._ends([last] if last else layers, layers)
        return self.giving(*self._widened(ends, layers), dynamic)

    def _widened(
        self, ends: Sequence[str], layers: Collection[Node]
    ) -> tuple[list[str], set[Node]]:
        """Each end moved past its quantiser, and the layers with any activation on the way."""
        moved, passed = [], set(layers)
        for name in ends:
            nodes = [] if name in self._outputs else flow.up_to_dequantiser(self._readers, name)
            nodes = nodes if nodes and nodes[-1].output in self.values else []
            moved.append(nodes[-1].output if nodes else name)
            passed.update(nodes)
        return [*dict.fromkeys(moved)], passed

    def giving(self, ends: Sequence[str], layers: Collection[Node], dynamic: bool) -> Part | None:
        """Those of the layers that these tensors need. None if they are nothing but sizes."""
        nodes = self._making(ends, layers)
        made = {name for node in nodes for name in node.outputs}
        reads = (name for node in nodes for name in (*node.inputs, *sorted(node.reads())))
        read = [name for name in dict.fromkeys(reads) if name and name not in made]
        fed = [name for name in read if name in self._from_values]
        if not fed:
            return None
        proto, root = empty_like(self.graph.proto), self.graph.root
        graph = proto.graph
        graph.node.extend(node.proto for node in nodes)
        graph.input.extend(self._described(name, dynamic) for name in fed)
        graph.output.extend(self._described(name, dynamic) for name in ends)
        for name in (name for name in read if name not in self._from_values):
            if name in root.constants:
                graph.initializer.append(root.constants[name])
            elif name in self.values:  # sizes, which a converter would work out too
                graph.initializer.append(numpy_helper.from_array(self.values[name], name))
        sparse = self.graph.proto.graph.sparse_initializer
        graph.sparse_initializer.extend(each for each in sparse if each.values.name in read)
        for tensor in graph.initializer:
            if tensor.name in self._inputs or proto.ir_version < _FIRST_IR_WITH_CONSTANTS:
                described = helper.make_tensor_value_info(
                    tensor.name, tensor.data_type, tensor.dims
                )
                graph.input.append(described)
        if not self.is_dynamic and self.graph.allows(self.shapes):
            inner = (name for node in nodes for name in node.outputs if name not in ends)
            graph.value_info.extend(self._declared[x] for x in inner if x in self._declared)
        return Part(proto, self.graph.weights, self.values).with_weights_inline()

    def before(self, last: Node, layers: Collection[Node]) -> list[Node]:
        """Those of the layers that one of them needs, in order, and ending with it."""
        among = set(layers)
        return [node for node in self._making(last.outputs, among) if node in among]

    def likeness(self, layers: Collection[Node], *, any_width: bool = False) -> Hashable:
        """What is the same for parts that differ only in their weights and their inputs' values.

        With `any_width`, also for wide ones that treat each channel by itself, as a DenseNet has by
        the hundred.
        """
        ends, layers = self._widened(self._ends(layers, layers), layers)
        nodes = [node for node in self._making(ends, layers) if node.op != "Constant"]
        any_width = any_width and all(node.op in _EACH_CHANNEL_ALONE for node in nodes)
        return tuple(
            (
                node.op,
                tuple(attribute.SerializeToString() for attribute in node.proto.attribute),
                tuple(self._operand(name, any_width) for name in node.inputs),
                tuple(name in ends for name in node.outputs),
            )
            for node in nodes
        )

    def _operand(self, name: str, any_width: bool) -> Hashable:
        fact = self.values.facts.get(name) or self.trace.tensors.get(("", name), [Fact()])[0]
        fed = name in self._from_values
        if any_width and (shape := known(fact.shape)):
            is_width = [axis == 1 or not fed for axis in range(len(shape))]
            pairs = zip(shape, is_width, strict=True)
            fact = fact._replace(shape=tuple(_narrowed(n) if width else n for n, width in pairs))
        # Some faults show only on negative values, and none on blank ones.
        kind = self.values.ranges.get(name, (0, 0))[0] < 0, self.values.is_blank(name)
        return (fact._replace(value=None), kind) if fed else fact

    def _ends(self, makers: Iterable[Node], inside: Collection[Node]) -> list[str]:
        """The tensors of these nodes that are wanted outside."""
        return [
            name
            for node in sorted(makers, key=self.position.__getitem__)
            for name in node.outputs
            if self._is_cut(name) and name in self._from_values and self._leaves(name, inside)
        ]

    def _leaves(self, name: str, inside: Collection[Node]) -> bool:
        if name in self._outputs:
            return True
        return any(
            any(self._leaves(y, inside) for y in reader.outputs if y)
            if reader in self._helpers
            else reader not in inside
            for reader in self._readers.get(name, ())
        )

    @cached_property
    def _helpers(self) -> set[Node]:
        return set(self.graph.root.nodes).difference(self.layers)

    def _making(self, ends: Iterable[str], layers: Collection[Node]) -> list[Node]:
        """The nodes that these tensors need, in order, with none but helpers beside the layers."""
        root = self.graph.root
        needed = flow.leading_to(
            root, ends, lambda name: root.producers[name] not in layers and self._is_cut(name)
        )
        return sorted(needed, key=self.position.__getitem__)

    def _described(self, name: str, dynamic: bool) -> ValueInfoProto:
        fact = self.values.facts[name]
        dims: list[int | str | None] = list(fact.shape or ())
        if dynamic and name in self._inputs:
            return self._inputs[name]
        for other in self._at_other_sizes.tensors["", name] if dynamic else ():
            for axis, size in enumerate((known(other.shape) or ())[: len(dims)]):
                dims[axis] = dims[axis] if size == dims[axis] else f"{name}_{axis}"
        return helper.make_tensor_value_info(name, fact.dtype, dims)

    @cached_property
    def _at_other_sizes(self) -> Trace:
        return self.graph.trace([self.shapes, *self._other_sizes])


def _narrowed(width: int) -> int:
    return width if width < _WIDE else _WIDE + width % _PACK


def whole_part(graph: OnnxGraph, values: Tensors, file: Path | None, dynamic: bool) -> Part:
    """A model as it is, but with its sizes fixed to the values' unless they may be `dynamic`."""
    shapes = {name: values.facts[name].shape or () for name in graph.input_types}
    if graph.allows(shapes) and (dynamic or not graph.is_dynamic):
        # With no external data, a plain copy of the file is the model.
        alone = graph.weights.files.keys() == {OWN_FILE}
        return Part(graph.source, graph.weights, values, True, file if alone else None)
    proto = ModelProto()
    proto.CopyFrom(graph.source)
    for each in graphs_in(proto.graph):
        each.ClearField("value_info")
    for value in (*proto.graph.input, *proto.graph.output):
        if fact := values.facts.get(value.name):
            value.type.CopyFrom(as_type(fact))
    return Part(proto, graph.weights, values, is_whole=True)
