"""Every exact way to write a node, or a group of nodes that fail together."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import product
from typing import Literal, NamedTuple

from onnx import NodeProto

from convcheck.fixing import editing
from convcheck.geometry import Framework, Windows
from convcheck.geometry.onnx import OnnxPadding
from convcheck.geometry.onnx_runtimes import as_onnxruntime_runs
from convcheck.layers import Key, WindowLayer
from convcheck.onnx_graph.builder import CannotWrite, NeedsOpset
from convcheck.onnx_graph.graph import OnnxGraph
from convcheck.onnx_graph.nodes import Node
from convcheck.onnx_graph.rewrite import Editor, Form, Padder, forms
from convcheck.onnx_graph.rewrite.softmax import flattens
from convcheck.sizes.all_sizes import AllSizes

Flattener = Literal["Flatten", "Reshape"]


class Rewrite(NamedTuple):
    """One node in one of its exact forms."""

    key: Key
    how: Form | Padder | Flattener

    @property
    def name(self) -> str:
        if isinstance(self.how, Form):
            return self.how.name
        return self.how.value if isinstance(self.how, Padder) else f"{self.how} to a matrix"

    def write(self, editor: Editor) -> list[NodeProto]:
        """Gives the nodes that now take its place. Raises CannotWrite."""
        if isinstance(self.how, Form):
            editor.write(self.key, self.how)
        elif isinstance(self.how, Padder):
            editor.write_without_pad(self.key, self.how)
        else:
            editor.write_flattened(self.key, by_reshape=self.how == "Reshape")
        return editor.edits[self.key]


Choice = frozenset[Rewrite]  # for some nodes of one group


class Rewriter:
    """Knows the forms of one model's nodes, for all the sizes that it takes."""

    def __init__(self, graph: OnnxGraph, sizes: AllSizes, target: Framework | None) -> None:
        """Any form must suit the `target` as well."""
        self.graph, self.sizes, self._target = graph, sizes, target
        self.needed_opset = 0  # the highest that some form was left out for
        self._position = {layer.key: at for at, layer in enumerate(graph.layers)}
        self._scratch = self.editor(graph)

    def editor(self, part: OnnxGraph) -> Editor:
        """For the model, or for a part of it."""
        return Editor(part.proto, part.root, self.sizes.varying, self.graph)

    def choices(self, group: Sequence[Node]) -> list[Choice]:
        """Each node's forms alone, and each Pad's with those of its reader. The cheapest first."""
        options = {node: dict(self._with_costs(node)) for node in group}
        costs = {Choice([each]): cost for own in options.values() for each, cost in own.items()}
        for pad, reader in product(group, repeat=2):
            if pad.op == "Pad" and pad.output in reader.inputs:
                pairs = product(options[pad].items(), options[reader].items())
                costs |= {Choice([a, b]): first + second for (a, first), (b, second) in pairs}
        return sorted(costs, key=costs.__getitem__)

    def _with_costs(self, node: Node) -> Iterator[tuple[Rewrite, int]]:
        """A form costs the nodes that it adds."""
        seen = set()
        for rewrite in self._rewrites(node):
            # Forms of one name differ only in cells that no window reads.
            likeness = rewrite.name, isinstance(rewrite.how, Form) and rewrite.how.padding
            try:
                nodes = () if likeness in seen else rewrite.write(self._scratch)
            except CannotWrite as error:
                needed = error.opset if isinstance(error, NeedsOpset) else 0
                self.needed_opset = max(self.needed_opset, needed)
                continue
            if nodes and not _is_unchanged(node, nodes):
                seen.add(likeness)
                yield rewrite, sum(each.op_type != "Constant" for each in nodes) - 1

    def _rewrites(self, node: Node) -> Iterator[Rewrite]:
        key = ("", node.output)
        if node.op == "Pad":
            has_constants = self._target is None or self._target.has_pad_layer
            yield from [Rewrite(key, Padder.CONSTANTS)] if has_constants else ()
            yield Rewrite(key, Padder.SLICES)
        elif flattens(node, self.graph.opsets[""]):
            yield from (Rewrite(key, "Flatten"), Rewrite(key, "Reshape"))
        elif cases := self._cases(key):
            goal = self._scratch.goal(key, cases, self._target)
            yield from (Rewrite(key, form) for form in forms(goal))

    def _cases(self, key: Key) -> list[Windows]:
        """A layer's windows at every size, as the reference computes them."""
        at = self._position.get(key)
        layer = None if at is None else self.graph.layers[at]
        if at is None or not isinstance(layer, WindowLayer):
            return []
        try:
            cases = editing.windows_to_keep(layer, at, self.sizes)
        except CannotWrite:
            return []
        padding = layer.padding
        assert isinstance(padding, OnnxPadding), "a toolchain gets only ONNX's layers"
        return [as_onnxruntime_runs(case, padding, layer.opset) for case in cases]


def _is_unchanged(node: Node, nodes: Sequence[NodeProto]) -> bool:
    """Settings that only state their default do not count."""

    def stated(each: Node) -> dict[str, object]:
        idle = {"dilations": 1, "strides": 1, "pads": 0}
        return {
            name: value
            for name, value in each.attributes.items()
            if value not in (0, "NOTSET") and (name not in idle or set(value) != {idle[name]})
        }

    return len(nodes) == 1 and stated(Node(nodes[0])) == stated(node)
