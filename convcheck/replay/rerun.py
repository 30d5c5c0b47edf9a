"""The source's tensors, computed again from values that the port gave."""

from __future__ import annotations

from collections import ChainMap, OrderedDict
from collections.abc import Mapping

from convcheck.onnx_graph.facts import Array
from convcheck.replay.blocks import Block, whole_block
from convcheck.replay.steps import Step
from convcheck.running.operation import Operation

_REMEMBERED_BYTES = 2**25
_ALWAYS_REMEMBERED = 8  # results, however large


class Memory:
    """Recent results. Many reruns share a step, and the very arrays that it reads."""

    def __init__(self) -> None:
        # An entry holds on to its operands, so that no other array can take their identities.
        self._results: OrderedDict[object, tuple[Array | None, object]] = OrderedDict()
        self._bytes = 0

    def compute(self, step: Step, operands: Mapping[Step, Array]) -> Array | None:
        key = (step, *map(id, operands.values()))
        if key not in self._results:
            result = step.compute(operands)
            self._results[key] = result, operands
            self._bytes += 0 if result is None else result.nbytes
        self._results.move_to_end(key)
        while self._bytes > _REMEMBERED_BYTES and len(self._results) > _ALWAYS_REMEMBERED:
            oldest, _ = self._results.popitem(last=False)[1]
            self._bytes -= 0 if oldest is None else oldest.nbytes
        return self._results[key][0]


class Rerun:
    """Gives any step's value, computing as little as it must from the `known` ones."""

    def __init__(self, known: Mapping[Step, Array], memory: Memory) -> None:
        self.known, self._memory = known, memory
        self.changes: dict[Step, Operation] = {}
        self.stale: set[Step] = set()  # steps that could not run, and keep their recorded values
        self._values: dict[Step, Array] = {}

    def value(self, step: Step) -> Array:
        if step in self.known:
            return self.known[step]
        if step.parents and step not in self._values:
            for each in whole_block(step, self).steps:
                self._values[each] = self._compute(each)
        return self._values.get(step, step.value)

    def block_since(self, start: Step, end: Step) -> Block:
        """The block of `end`, if `start` were known too."""
        return whole_block(end, ChainMap({start: start.value}, self.known))  # type: ignore[arg-type]

    def __contains__(self, step: object) -> bool:
        return step in self.known or step in self._values

    def _compute(self, step: Step) -> Array:
        operands = {parent: self.value(parent) for parent in step.parents}
        if all(value is parent.value for parent, value in operands.items()):
            return step.value
        result = self._memory.compute(step, operands)
        if result is None:
            self.stale.add(step)
        return step.value if result is None else result

    def operation(self, step: Step) -> Operation | None:
        """A step's operation, on the values that it gets here."""
        found = self.changes.get(step)
        return found or (step.operation and self.fed(step, step.operation))

    def fed(self, step: Step, operation: Operation) -> Operation:
        """An operation of that step's model, on the values that its operands have here."""
        steps = {name: step.run.by_tensor[name] for name in operation.computed.values()}
        return operation.with_tensors({name: self.value(each) for name, each in steps.items()})

    def changed(
        self, changes: Mapping[Step, Operation], values: Mapping[Step, Array]
    ) -> Rerun | None:
        """Another, in which some steps do otherwise or have other values. None if one cannot."""
        other = Rerun(ChainMap(dict(values), self.known), self._memory)  # type: ignore[arg-type]
        for step in sorted(changes, key=lambda step: step.position):
            operation, by_tensor = changes[step], step.run.by_tensor
            later = {
                name: other.value(by_tensor[name])
                for name in operation.computed.values()
                if not changes.keys().isdisjoint(whole_block(by_tensor[name], self.known).steps)
            }
            other.changes[step] = operation.with_tensors(later)
            result = step.run_as(other.changes[step])
            if result is None:
                return None
            other._values[step] = result
        return other
