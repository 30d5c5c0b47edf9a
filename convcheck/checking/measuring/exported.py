"""The user's model as a toolchain gets it: an ONNX file as it is, or a Caffe net's exact form."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from convcheck.checking.measuring.subject import Subject
from convcheck.errors import CannotRun
from convcheck.formats.model import Model
from convcheck.layers import Shapes, Site
from convcheck.onnx_graph.explicit import explicit_editor
from convcheck.onnx_graph.facts import Array
from convcheck.onnx_graph.graph import OnnxGraph
from convcheck.onnx_graph.nodes import Node
from convcheck.running import inputs
from convcheck.runtimes.workers.pool import Workers


class Exported:
    """A model at one input size, as an ONNX graph."""

    def __init__(self, model: Model, shapes: Shapes, path: Path | None = None) -> None:
        """`path` is the file that the model was read from."""
        self._model, self._shapes, self.path = model.at(shapes), shapes, path
        own = self._model.graph
        assert own, "only a model that is held as a graph can go to a toolchain"
        self.graph, self._own = own, own
        self._file = None if model.framework else path
        self._rewritten: dict[str, str] = {}  # for each new node's output, the layer's
        if model.framework:
            editor = explicit_editor(own, own.trace([shapes]))
            self.graph = OnnxGraph(editor.result(), own.weights)
            for (_, tensor), nodes in editor.edits.items():
                self._rewritten |= {node.output[0]: tensor for node in nodes}

    def site_of(self, node: Node) -> Site:
        """The layer of the user's file that a node stands for."""
        tensor = self._rewritten.get(node.output, node.output)
        node = self._own.root.producers[tensor]
        name, key = self._model.layer_name(node), ("", tensor)
        return self._model.layers_by_key.get(key) or Site(name, node.proto.op_type, tensor, key)

    @contextmanager
    def subject(
        self, workers: Workers, data: Mapping[str, Array], all_sizes: Sequence[Shapes]
    ) -> Iterator[Subject]:
        """With the reference's tensors on the user's data, or on seeded input. Raises CannotRun."""

        def on(positive_to: float | None, folder: Path) -> Subject:
            feeds = inputs.feeds(self._model.inputs, self._shapes, data, positive_to)
            signed = [] if positive_to else [x for x in feeds if feeds[x] is not data.get(x)]
            feeds |= {name: inputs.in_patches(feeds[name]) for name in signed}
            return Subject(self.graph, feeds, file=self._file, folder=folder, other_sizes=all_sizes)

        with ExitStack() as folders:
            best = on(None, folders.enter_context(workers.folder()))
            # A logarithm has no use for signed values, and a threshold may expect pixels.
            for positive_to in (1, 255) if self._shapes.keys() - data.keys() else ():
                if any(_gaps(best)):
                    with suppress(CannotRun):
                        other = on(positive_to, folders.enter_context(workers.folder()))
                        best = min(best, other, key=_gaps)
            if _gaps(best)[0]:
                undefined = best.values.undefined
                nodes = self.graph.root.nodes
                name = self.site_of(next(x for x in nodes if undefined & {*x.outputs})).name
                raise CannotRun(f"'{name}' gives NaN; give an input that suits it as --data")
            yield best


def _gaps(subject: Subject) -> tuple[bool, int, int]:
    """What an input leaves untested, the worst first: outputs, tensors and layers."""
    undefined = subject.values.undefined
    outputs = (value.name for value in subject.graph.proto.graph.output)
    return not undefined.isdisjoint(outputs), len(undefined), len(subject.idle)
