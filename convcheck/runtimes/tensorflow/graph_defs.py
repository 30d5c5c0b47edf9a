"""Edits a GraphDef before TensorFlow runs any of it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from graphlib import CycleError, TopologicalSorter
from typing import Any

from convcheck.errors import ConvcheckError
from convcheck.runtimes.tensorflow import operators
from convcheck.runtimes.tensorflow.library import tf

from tensorflow.python.grappler import tf_optimizer  # isort: skip

LOOPS = ("While", "StatelessWhile")


def node_name(tensor: str) -> str:
    """The node in a reference such as "conv:1" or "^conv"."""
    return tensor.removeprefix("^").partition(":")[0]


def placeholder(name: str, dtype: int, shape: Any) -> Any:
    """A Placeholder node, from a type's code and a TensorShapeProto."""
    node = tf.compat.v1.NodeDef(name=name, op="Placeholder")
    node.attr["dtype"].type = dtype
    node.attr["shape"].shape.CopyFrom(shape)
    return node


def all_nodes(graph_def: Any) -> Iterator[Any]:
    """The graph's own nodes, and those of its functions."""
    yield from graph_def.node
    for function in graph_def.library.function:
        yield from function.node_def


def pruned(graph_def: Any, ends: Iterable[str], replacements: Iterable[Any] = ()) -> Any:
    """A copy with only the nodes and functions that `ends` can run, and no device pins.

    Each of `replacements` takes the place of the node with its name.
    """
    by_name = {node.name: node for node in [*graph_def.node, *replacements]}
    needed, waiting = set(), list(map(node_name, ends))
    while waiting:
        if (name := waiting.pop()) not in needed:
            if name not in by_name:
                raise ConvcheckError(f"it refers to a node '{name}' that it does not have")
            needed.add(name)
            waiting += map(node_name, by_name[name].input)
    nodes = [node for name, node in by_name.items() if name in needed]
    result = tf.compat.v1.GraphDef(node=nodes, versions=graph_def.versions)
    result.library.function.extend(_called_functions(nodes, graph_def.library))
    _refuse_recursion(result.library)
    for node in all_nodes(result):
        operators.require_sound_types(node)
        node.device = ""
        node.attr.pop("_class", None)  # asks for the device of another node
    return result


def _refuse_recursion(library: Any) -> None:
    """TensorFlow would open up such a call until the memory ran out."""
    calls = {
        function.signature.name: {name for node in function.node_def for name in _callees(node)}
        for function in library.function
    }
    try:
        TopologicalSorter(calls).prepare()
    except CycleError as error:
        raise ConvcheckError(f"its function '{error.args[1][0]}' calls itself") from None


def operators_in(graph_def: Any) -> set[str]:
    """Every operator that the graph names, wherever it does."""
    names = {name for node in all_nodes(graph_def) for name in _callees(node)}
    functions = {function.signature.name for function in graph_def.library.function}
    return {name for name in names if name not in functions or operators.is_registered(name)}


def _called_functions(nodes: Iterable[Any], library: Any) -> list[Any]:
    uncalled = {function.signature.name: function for function in library.function}
    called, waiting = [], list(nodes)
    while waiting:
        for name in _callees(waiting.pop()):
            if name in uncalled:
                called.append(uncalled.pop(name))
                waiting += called[-1].node_def
    return called


def _callees(node: Any) -> Iterator[str]:
    """A node's operator, and the functions or operators in its attributes."""
    yield node.op
    values = list(node.attr.values())
    while values:
        value = values.pop()
        for function in [value.func] if value.HasField("func") else value.list.func:
            if function.name:
                yield function.name
            values += function.attr.values()


def inlined(graph_def: Any, kept: Iterable[str]) -> Any:
    """The graph with its calls and branches opened up, so that their tensors can be fetched."""
    if not graph_def.library.function:
        return graph_def
    meta_graph = tf.compat.v1.MetaGraphDef(graph_def=graph_def)
    meta_graph.collection_def["train_op"].node_list.value.extend(kept)  # what Grappler must keep
    for function in meta_graph.graph_def.library.function:
        function.attr.pop("api_implements", None)  # a function with a GPU twin is never inlined
    for node in all_nodes(meta_graph.graph_def):
        if node.op in ("If", "StatelessIf"):
            node.attr["_lower_using_switch_merge"].b = True
        else:  # nothing inside a loop can be fetched in either form
            node.attr.pop("_lower_using_switch_merge", None)
    config = tf.compat.v1.ConfigProto()
    options = config.graph_options.rewrite_options
    options.optimizers.append("function")
    options.function_optimization = options.AGGRESSIVE
    options.min_graph_nodes = -1  # do not skip small graphs
    return tf_optimizer.OptimizeGraph(config, meta_graph)
