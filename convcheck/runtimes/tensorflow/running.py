"""Runs a `Program` on the CPU, with every tensor in reach."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from convcheck import limits
from convcheck.errors import CannotRun
from convcheck.runtimes import loops
from convcheck.runtimes.tensorflow import control_flow, graph_defs
from convcheck.runtimes.tensorflow.library import loader_errors, reason, tf
from convcheck.runtimes.tensorflow.program import Program


class RunnableGraph:
    """An imported graph, with its inputs and outputs by the names that the user knows."""

    def __init__(self, program: Program, fed: Collection[str] = ()) -> None:
        """A PlaceholderWithDefault keeps its default, unless it is among `fed`."""
        self._program = program
        with loader_errors():
            outputs = program.outputs or _unread_tensors(_imported(program.graph_def))
            inputs = {**program.inputs, **_optional_inputs(program, fed)}
            kept = [*inputs.values(), *outputs.values(), *program.setup, *program.setup_feeds]
            self.graph = _imported(graph_defs.inlined(program.graph_def, kept))
            self.inputs = {k: self.graph.get_tensor_by_name(v) for k, v in inputs.items()}
            self.outputs = {k: self.graph.get_tensor_by_name(v) for k, v in outputs.items()}
        self.operations = self.graph.get_operations()
        self.operators = graph_defs.operators_in(program.graph_def)
        self._session: Any = None

    def reset(self) -> None:
        """Start again from the stored weights, since a run may assign to variables."""
        config = tf.compat.v1.ConfigProto(device_count={"GPU": 0})
        config.graph_options.rewrite_options.disable_meta_optimizer = True
        # Constant folding can remove the step at which a loop notices its deadline.
        config.graph_options.optimizer_options.opt_level = tf.compat.v1.OptimizerOptions.L0
        if not self.operators.isdisjoint(["LoopCond", "For", *graph_defs.LOOPS]):
            config.operation_timeout_in_ms = math.ceil(1000 * _loop_seconds())
        with _refusals():
            self._session = tf.compat.v1.Session(graph=self.graph, config=config)
            for name in self._program.setup:
                self._session.run(name, self._program.setup_feeds)

    def run(self, tensors: Sequence[Any], feeds: Mapping[str, Any]) -> list[Any]:
        """The tensors' values, after a `reset`. `feeds` are by tensor name."""
        with _refusals():
            return list(self._session.run(list(tensors), dict(feeds)))

    def fetchable(self, feeds: Mapping[str, Any]) -> set[str]:
        """The names of the tensors that `run` can give for these inputs."""
        return control_flow.fetchable(self.operations, lambda tensors: self.run(tensors, feeds))


def _loop_seconds() -> float:
    return loops.seconds(limits.TENSORFLOW_LOOP_SECONDS)


@contextmanager
def _refusals() -> Iterator[None]:
    try:
        yield
    except tf.errors.DeadlineExceededError:
        raise loops.still_running(_loop_seconds()) from None
    except (tf.errors.OpError, ValueError, TypeError) as error:
        raise CannotRun(f"TensorFlow refuses it: {reason(error)}") from None


def _imported(graph_def: Any) -> Any:
    with tf.Graph().as_default() as graph:
        tf.graph_util.import_graph_def(graph_def, name="")
    return graph


def _optional_inputs(program: Program, fed: Collection[str]) -> dict[str, str]:
    """The placeholders with defaults that are fed: as named, or because nothing else can be."""
    return {
        node.name: f"{node.name}:0"
        for node in program.graph_def.node
        if node.op == "PlaceholderWithDefault"
        and (node.name in fed or (not program.inputs and node.attr["shape"].shape.dim))
    }


def _unread_tensors(graph: Any) -> dict[str, str]:
    """A frozen graph's outputs, which it does not name: what it computes and never reads."""
    found = []
    for op in graph.get_operations():
        if not op.inputs or _is_read(op) or _is_left_by_a_loop(op):
            continue
        if op.type.startswith(("FusedBatchNorm", *control_flow.MERGES)):
            found.append(op.outputs[0])  # the others are for training
        else:
            found += op.outputs
    return {y.name.removesuffix(":0"): y.name for y in found}


def _is_read(op: Any) -> bool:
    return any(y.consumers() for y in op.outputs)


def _is_left_by_a_loop(op: Any) -> bool:
    """A loop gives its counters too. They are no outputs if another of its results is used."""
    loop = op.inputs[0].op
    if op.type != "Identity" or loop.type not in graph_defs.LOOPS:
        return False
    return any(_is_read(reader) for y in loop.outputs for reader in y.consumers())
