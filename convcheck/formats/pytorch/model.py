"""What all PyTorch models share: a run is recorded, and any call on its tape can be made again."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Mapping

import numpy as np

from convcheck.errors import CannotRun
from convcheck.formats.model import Model
from convcheck.formats.pytorch import operations
from convcheck.layers import Precision, Trace
from convcheck.onnx_graph.facts import Array
from convcheck.running.operation import Operation
from convcheck.running.recording import Origin, Recording
from convcheck.runtimes.pytorch.program import Program
from convcheck.runtimes.pytorch.tape import Call, Tape


class PyTorchModel(Model):
    """Its layers go by their modules' paths. It lists none for `check`."""

    framework = "pytorch"
    sized_by_example = True

    def __init__(self, program: Program) -> None:
        self._program = program

    @property
    def precision(self) -> Precision:
        types = self._program.types.union(x.dtype for x in self.inputs)
        return "single" if types.isdisjoint(["float16", "bfloat16"]) else "half"

    def record(
        self, trace: Trace, feeds: Mapping[str, Array], wanted: Collection[str] | None
    ) -> Iterator[Recording]:
        tape, recording = Tape.of(self._program, feeds), Recording(feeds=feeds)
        for name, value in tape.inputs.items():
            recording.add(value.name or name, value.array, Origin(layer=name, op="Input"))
        for name, layer in _layers(tape):
            call, value = tape.calls[name]
            origin = Origin(
                layer=layer,
                op=operations.usual_name(call, value),
                reads=tuple(_recorded(call, tape, recording)),
                quantises=call.op.startswith("fake_quantize"),
            )
            recording.add(name, value.array, origin)
        for name, value in tape.outputs.items():
            if (array := value.array) is None:
                raise CannotRun(f"its output '{name}' is no plain tensor of numbers")
            recording.output_tensors[name] = tensor = value.name or f"output {name}"
            recording.tensors[tensor] = recording.outputs[name] = array
        recording.calls = tape.calls
        yield recording

    def operation(self, tensor: str, recording: Recording) -> Operation | None:
        call, value = recording.calls[tensor]
        whole = call.reads == recording.origins[tensor].reads
        return operations.operation(call, value) if whole else None

    def rerun(self, tensor: str, values: Mapping[str, Array], recording: Recording) -> Array:
        call, value = recording.calls[tensor]
        if call.reads != recording.origins[tensor].reads:
            raise CannotRun("it reads a tensor that is not of real numbers")
        return np.asarray(call.again(value, values))


def _layers(tape: Tape) -> Iterator[tuple[str, str]]:
    """The tensors that lead to an output, each with its layer's name.

    A call in the outermost `forward` has no path, and is named as torch.export would name it.
    """
    needed = {value.name for value in tape.outputs.values()}
    for name, (call, _) in reversed(tape.calls.items()):
        needed.update(call.reads if name in needed else ())
    calls = dict.fromkeys(call for call, _ in tape.calls.values())
    counts, names = Counter[str](), {}
    for call in (call for call in calls if not call.module):
        names[call] = f"{call.op}_{counts[call.op]}" if counts[call.op] else call.op
        counts[call.op] += 1
    # A number that Python took out of a tensor, as by `.item()`, leaves no trail to the outputs.
    for name, (call, _) in tape.calls.items():
        if name in needed or len(call.results) == 1:
            yield name, call.module or names[call]


def _recorded(call: Call, tape: Tape, recording: Recording) -> Iterator[str]:
    """What a call reads, or the nearest before it that were recorded, as complex ones are not."""
    for name in call.reads:
        if name in recording.origins:
            yield name
        elif name in tape.calls:
            yield from dict.fromkeys(_recorded(tape.calls[name][0], tape, recording))
