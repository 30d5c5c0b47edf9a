"""A Keras model, a frozen graph or a SavedModel, which runs in TensorFlow."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import cached_property
from math import prod
from typing import Any

import numpy as np

from convcheck import limits
from convcheck.errors import CannotRun, OverBudget
from convcheck.formats.model import Model, Runner
from convcheck.formats.tensorflow import data_flow, operations
from convcheck.formats.tensorflow.fitting_shapes import fitting_shapes
from convcheck.layers import Input, Precision, Shapes, Trace, spell
from convcheck.onnx_graph.facts import Array
from convcheck.running.operation import Operand, Operation
from convcheck.running.recording import Origin, Recording
from convcheck.runtimes.tensorflow import control_flow, operators
from convcheck.runtimes.tensorflow.program import Program
from convcheck.runtimes.tensorflow.running import RunnableGraph

_PASS_THROUGH = (
    "IdentityN",
    "PlaceholderWithDefault",
    *control_flow.SWITCHES,
    *control_flow.MERGES,
)


class TensorFlowModel(Model):
    """One signature of a model in any of TensorFlow's formats. It lists no layers."""

    framework = "tensorflow"
    channels_last = True

    def __init__(self, program: Program, fed: Collection[str]) -> None:
        """`fed` holds the names in the user's data, which may be those of optional inputs."""
        self._layer_names, self._states_outputs = program.layer_names, bool(program.outputs)
        self._runnable = RunnableGraph(program, fed)
        self.inputs = tuple(_input(name, x) for name, x in self._runnable.inputs.items())
        self.needs_data = list(filter(self._ends_a_loop, self._runnable.inputs))

    @property
    def precision(self) -> Precision:
        ops = self._runnable.operations
        if any(map(_quantises, ops)):
            return "integer"
        types = {y.dtype.name for op in ops for y in op.outputs}
        return "single" if types.isdisjoint(["float16", "bfloat16"]) else "half"

    def _ends_a_loop(self, name: str) -> bool:
        """Whether an input is one real number that a loop's condition reads."""
        x, ops = self._runnable.inputs[name], self._runnable.operations
        conditions = [op.inputs[0].name for op in ops if op.type == "LoopCond"]
        if not conditions or x.shape.rank or not x.dtype.is_floating:
            return False
        reached = data_flow.downstream(ops, [x], data_flow.operands)
        return not reached.isdisjoint(conditions) and self._fitting_shapes[name] == ()

    @cached_property
    def _fitting_shapes(self) -> Shapes:
        return fitting_shapes(self._runnable)

    def usual_shapes(self) -> Shapes:
        return self._fitting_shapes

    def record(
        self, trace: Trace, feeds: Mapping[str, Array], wanted: Collection[str] | None
    ) -> Iterator[Recording]:
        try:
            yield self._record_everything(feeds)
        except CannotRun as error:
            unsized = [
                x.name
                for x in self.inputs
                if feeds[x.name].ndim and (x.dims is None or "" in x.dims[1:])
            ]
            if not unsized:
                raise
            tried = ", ".join(f"'{name}' at {spell(feeds[name].shape)}" for name in unsized)
            raise CannotRun(f"{error}. It was run with {tried}; --input-shape sets that") from None

    def runner(self, shapes: Shapes) -> Runner:
        runnable = self._runnable
        if not runnable.operators.isdisjoint(control_flow.SWITCHES):  # an output may be untaken
            return super().runner(shapes)
        outputs = {name: y for name, y in runnable.outputs.items() if y.dtype.is_numpy_compatible}
        runnable.reset()

        def run(feeds: Mapping[str, Array]) -> dict[str, Array]:
            values = runnable.run(list(outputs.values()), self._by_tensor(feeds))
            return dict(zip(outputs, map(np.asarray, values), strict=True))

        return run

    def _by_tensor(self, feeds: Mapping[str, Array]) -> dict[str, Array]:
        """The feeds under the names of their tensors, which is how a session takes them."""
        return {self._runnable.inputs[name].name: x for name, x in feeds.items()}

    def _record_everything(self, feeds: Mapping[str, Array]) -> Recording:
        runnable, fed = self._runnable, self._by_tensor(feeds)
        runnable.reset()
        fetchable = runnable.fetchable(fed)
        reached = data_flow.downstream(
            runnable.operations, runnable.inputs.values(), data_flow.operands
        )
        wanted = self._worth_comparing(reached, fetchable)
        fetched = {**self._constants(wanted.values(), reached, fetchable), **wanted}
        _require_room(wanted.values(), fetched.values())
        values = dict(zip(fetched, runnable.run(list(fetched.values()), fed), strict=True))
        self._require_repeatable(values, fed)
        outputs = {name: y.name for name, y in runnable.outputs.items()}
        constants = {name: np.asarray(values[name]) for name in fetched.keys() - wanted.keys()}
        recording = Recording(tensors=constants, feeds=feeds, output_tensors=outputs)
        for name, x in feeds.items():
            origin = Origin(layer=name, op="Input")
            recording.add(runnable.inputs[name].name, x, origin)
        recorded, followed = {*wanted, *fed}, _taken(runnable, reached, fetchable)
        parents = {k: data_flow.nearest_parents(y, recorded, followed) for k, y in wanted.items()}
        for name in data_flow.parents_first(parents):
            op = wanted[name].op
            origin = Origin(
                layer=self._layer_name(op),
                op="Identity" if op.type in _PASS_THROUGH else op.type,
                reads=tuple(parents[name]),
                quantises=any(_quantises(each) for each in (op, *(x.op for x in op.inputs[1:]))),
            )
            recording.add(name, values[name], origin)
        return recording

    def _constants(
        self, computed: Iterable[Any], reached: set[str], fetchable: set[str]
    ) -> dict[str, Any]:
        """What else `operation` reads, since each further run is slow; and the other outputs."""
        arithmetic = (op for op in self._runnable.operations if op.type in ("AddV2", "Sub", "Mul"))
        operands = (x for op in (*(y.op for y in computed), *arithmetic) for x in op.inputs)
        found = [x for x in operands if x.name not in reached and _is_number(x)]
        # A frozen graph's outputs are guessed, and the constant ones are only leftovers.
        found += self._runnable.outputs.values() if self._states_outputs else ()
        return {x.name: x for x in found if x.name in fetchable and x.dtype.is_numpy_compatible}

    @cached_property
    def _scopes_are_bare(self) -> bool:
        scopes = {scope for op in self._runnable.operations for scope in op.name.split("/")[1:-1]}
        names = self._layer_names
        return any(scope.rpartition("_")[0] not in names for scope in scopes & names)

    def _layer_name(self, op: Any) -> str:
        """Keras gives each layer a scope: its name, in some versions with a count after it."""
        for scope in reversed(op.name.split("/")[1:-1]):
            stem = scope.rpartition("_")[0]
            for name in (scope, stem) if self._scopes_are_bare else (stem, scope):
                if name in self._layer_names:
                    return str(name)
        return str(op.name)

    def _worth_comparing(self, reached: set[str], fetchable: set[str]) -> dict[str, Any]:
        """The outputs, and the numbers on the way to them, that depend on the inputs."""
        runnable = self._runnable
        inputs = {x.name for x in runnable.inputs.values()}
        # An output may be one of two constants, chosen by the input.
        steered = data_flow.downstream(
            runnable.operations, runnable.inputs.values(), data_flow.influences
        )
        outputs = steered.intersection(y.name for y in runnable.outputs.values())

        def matters(y: Any) -> bool:
            if y.name in outputs:
                return _is_number(y) or (y.dtype.is_bool and not _is_a_branch_marker(y))
            return y.name in reached and _is_number(y) and bool(y.consumers())

        tensors = (y for op in runnable.operations for y in op.outputs if y.name not in inputs)
        return {y.name: y for y in tensors if y.name in fetchable and matters(y)}

    def _require_repeatable(self, values: Mapping[str, Array], fed: Mapping[str, Array]) -> None:
        """A model that differs from itself, as under dropout, would differ from any port."""
        runnable = self._runnable
        if runnable.operators.isdisjoint(operators.RANDOM):
            return
        outputs = [y for y in runnable.outputs.values() if y.name in values]
        for y, again in zip(outputs, runnable.run(outputs, fed), strict=True):
            if np.asarray(again).tobytes() != np.asarray(values[y.name]).tobytes():
                raise CannotRun(
                    "it draws random numbers, and two runs differ; if an input such as a dropout"
                    " rate turns that off, give it as --data"
                )

    def operation(self, tensor: str, recording: Recording) -> Operation | None:
        op = self._runnable.graph.get_tensor_by_name(tensor).op
        reads = recording.origins[tensor].reads
        passes = op.type in _PASS_THROUGH and len(reads) == 1
        if passes and np.array_equal(recording.tensors[reads[0]], recording.tensors[tensor]):
            return Operation.of("Identity", recording.operand(reads[0]))
        if op.type in _PASS_THROUGH or not op.inputs or op.outputs[0].name != tensor:
            return None
        if not all(x.dtype.is_numpy_compatible for x in op.inputs):
            return None

        def operands(tensors: list[Any]) -> list[Operand]:
            missing = [x for x in tensors if x.name not in recording.tensors]
            values = (
                self._runnable.run(missing, self._by_tensor(recording.feeds)) if missing else []
            )
            fetched = {x.name: np.asarray(value) for x, value in zip(missing, values, strict=True)}
            return [fetched.get(x.name, recording.operand(x.name)) for x in tensors]

        try:
            return operations.operation(op, recording, operands)
        except CannotRun:  # an operand lies in a loop, or in a branch that was not taken
            return None

    def rerun(self, tensor: str, values: Mapping[str, Array], recording: Recording) -> Array:
        fed = self._by_tensor(recording.feeds)
        fed |= {name: recording.encoded(name, x) for name, x in values.items()}
        return np.asarray(self._runnable.run([tensor], fed)[0])


def _require_room(kept: Iterable[Any], fetched: Iterable[Any]) -> None:
    """By the sizes that the graph states. Constants count one by one, as they may be shared."""

    def nbytes(y: Any) -> int:
        return int(y.dtype.size * prod(n or 1 for n in y.shape)) if y.shape.rank else 0

    if max([sum(map(nbytes, kept)), *map(nbytes, fetched)]) > limits.DIFF_MEMORY:
        budget = limits.DIFF_MEMORY / 2**30
        raise OverBudget(f"its tensors are over the budget of {budget:.2g} GiB")


def _quantises(op: Any) -> bool:
    return bool(op.type.startswith(("FakeQuant", "Quantize")))


def _input(name: str, x: Any) -> Input:
    return Input(
        name=name,
        dims=None if x.shape.rank is None else tuple(n or "" for n in x.shape),
        dtype=x.dtype.name if _is_number(x) or x.dtype.is_bool or x.dtype.is_complex else "",
    )


def _is_number(y: Any) -> bool:
    # A TensorArray's operators are chained by a float that has no meaning.
    is_token = y.op.type.startswith("TensorArray") and y.shape.rank == 0
    return bool(y.dtype.is_floating or y.dtype.is_integer) and not is_token


def _is_a_branch_marker(y: Any) -> bool:
    """tf.cond leaves copies of its condition that nothing reads, and that look like outputs."""
    return y.op.type == "Identity" and y.op.inputs[0].op.type in control_flow.SWITCHES


def _taken(runnable: RunnableGraph, reached: set[str], fetchable: set[str]) -> set[str]:
    """The reached tensors, less those of branches that were not taken."""
    looping = control_flow.inside_loops(runnable.operations)
    return reached & fetchable.union(y.name for op in looping for y in op.outputs)
