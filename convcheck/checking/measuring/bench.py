"""Runs parts in one toolchain, and judges what comes back."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
from onnx import ModelProto, TensorProto, helper, numpy_helper

from convcheck import limits
from convcheck.checking.measuring import agreement, reference
from convcheck.checking.measuring.agreement import Agreement
from convcheck.checking.measuring.parts import Part, empty_like, side_by_side
from convcheck.checking.measuring.shaking import Rounding
from convcheck.errors import NotInstalled
from convcheck.isolation import progress
from convcheck.onnx_graph.facts import Array
from convcheck.onnx_graph.graph import OnnxGraph
from convcheck.onnx_graph.weights import Weights
from convcheck.results.check import Fate
from convcheck.running import cost, measures
from convcheck.running.inputs import seeded
from convcheck.running.noise import RELATIVE
from convcheck.runtimes.toolchains import PRECISIONS, Toolchain
from convcheck.runtimes.workers.pool import Workers
from convcheck.runtimes.workers.process import Ending, Job

REFUSAL, DRIFT = "toolchain-refusal", "toolchain-drift"
_MOST_TOGETHER = 40  # parts in one job: a converter's time grows faster than its graph
_MOST_BYTES_TOGETHER = 2**27
_USUAL = ModelProto(ir_version=7, opset_import=[helper.make_opsetid("", 13)])


class Trial(NamedTuple):
    """One part in one toolchain."""

    part: Part
    ending: Ending
    agreement: Agreement = Agreement()

    @property
    def status(self) -> Fate:
        if self.ending.status != "outputs":
            return self.ending.status
        return "wrong" if self.agreement.wrong else "right"

    @property
    def rule(self) -> str | None:
        """The one that it breaks."""
        if self.ending.status != "outputs":
            return REFUSAL
        return DRIFT if self.agreement.wrong else None


class Bench:
    """One toolchain, as it is installed. Raises NotInstalled."""

    def __init__(self, workers: Workers, toolchain: Toolchain) -> None:
        self.workers, self.toolchain = workers, toolchain

    @property
    def version(self) -> str:
        return self.workers.version(self.toolchain)

    @property
    def title(self) -> str:
        """With its version."""
        return f"{self.toolchain.title} {self.version}"

    @cached_property
    def precision(self) -> str:
        """As its adapter states it, or else as one convolution shows."""
        if self.toolchain.precision:
            return self.toolchain.precision
        plain = _plain_convolution(_USUAL)
        (y,) = self._outputs_of_control(plain)
        expected = plain.values["y"]
        actual = agreement.in_layout_of(expected, y, self.toolchain.moves_channels, strict=True)
        error = measures.largest_error(expected, actual)[1] or 0
        # An error that no precision explains is a fault, and must excuse nothing.
        return next((each for each in PRECISIONS if error <= 2 * RELATIVE[each]), PRECISIONS[0])

    def refusal_of_opset(self, model: ModelProto) -> Trial | None:
        """Its refusal of a plain layer under the model's version numbers, if those are to blame."""
        trial = self.run(_plain_convolution(model), "a plain layer")
        if trial.rule != REFUSAL:
            return None
        self._outputs_of_control(_plain_convolution(_USUAL))
        return trial

    def _outputs_of_control(self, plain: Part) -> list[Array]:
        ending, outputs = self.job(plain, "a plain layer")
        if ending.status != "outputs":
            raise NotInstalled(f"{self.title} cannot run even one plain Conv: {ending.words}")
        return outputs

    def run(
        self, part: Part, what: str, rounding: Rounding | None = None, *, timed: bool = False
    ) -> Trial:
        """`what` says what the part is, for the progress bar."""
        return self.judged(part, *self.job(part, what, timed), rounding or Rounding(self.precision))

    def rounding_in(self, layers: Iterable[Trial]) -> Rounding:
        """As these single layers show it. A whole model is then allowed no more than that."""
        seen: dict[str, float] = {}
        for trial in (trial for trial in layers if not trial.rule and not trial.agreement.unsure):
            ops = [node.op_type for node in trial.part.proto.graph.node]
            if not any(op.endswith("uantizeLinear") for op in ops):  # those are shaken in steps
                seen[ops[-1]] = max(seen.get(ops[-1], 0), trial.agreement.relative or 0)
        return Rounding(self.precision, seen)

    def run_each(self, parts: Sequence[Part]) -> list[Trial]:
        """Many to a job. Where one is refused, its parts are halved until each has its answer."""
        batches = self.workers.map(self._together, list(_batches(parts)))
        return [trial for batch in batches for trial in batch]

    def _together(self, parts: Sequence[Part]) -> list[Trial]:
        what = f"{len(parts)} layers, each by itself" if len(parts) > 1 else "one layer"
        ending, outputs = self.job(side_by_side(parts), what)
        if ending.status != "outputs" and len(parts) > 1:
            halves = self.workers.map(self._together, _halves(parts))
            return [trial for half in halves for trial in half]
        given, rounding = iter(outputs), Rounding(self.precision)
        return [
            self.judged(
                part, ending, [y for _, y in zip(part.outputs, given, strict=False)], rounding
            )
            for part in parts
        ]

    def judged(
        self, part: Part, ending: Ending, outputs: Sequence[Array], rounding: Rounding | None
    ) -> Trial:
        """See `agreement.judge`."""
        if ending.status != "outputs":
            return Trial(part, ending)
        named = dict(zip(part.outputs, outputs, strict=True))
        found = agreement.judge(part, named, rounding, self.toolchain.moves_channels)
        return Trial(part, ending, found)

    def job(self, part: Part, what: str, timed: bool = False) -> tuple[Ending, list[Array]]:
        """How it ended and its outputs, not yet judged."""
        with self.workers.folder() as folder:
            ending = self._do(part, what, folder, timed=timed)
            return ending, _outputs_in(folder, part) if ending.status == "outputs" else []

    def jobs(self, part: Part, samples: Sequence[Path]) -> Iterator[tuple[Ending, list[Array]]]:
        """The same for the inputs in each folder, with one conversion, until one of them fails."""
        with self.workers.folder() as folder:
            ending = self._do(part, f"{len(samples):,} more runs", folder, samples=samples)
            for results in (folder / str(turn) for turn in range(len(samples))):
                if not results.exists():
                    yield ending, []
                    return
                yield Ending("outputs"), _outputs_in(results, part)

    def _do(
        self, part: Part, what: str, folder: Path, timed: bool = False, samples: Sequence[Path] = ()
    ) -> Ending:
        def write(folder: Path) -> None:
            progress.doing(f"{self.toolchain.title}: {what}")
            part.save(folder / "model.onnx")
            save_inputs(folder, [part.values[name] for name in part.inputs])

        seconds = self.workers.timeout or _seconds_for(part)
        job = Job(folder, part.inputs, part.outputs, seconds, timed, [*map(str, samples)])
        return self.workers.do(self.toolchain, job, write)


def save_inputs(folder: Path, arrays: Sequence[Array]) -> None:
    for at, x in enumerate(arrays):
        np.save(folder / f"in{at}.npy", np.asarray(x, order="C"))


def _outputs_in(folder: Path, part: Part) -> list[Array]:
    return [np.load(folder / f"out{at}.npy") for at in range(len(part.outputs))]


def _seconds_for(part: Part) -> float:
    """Far more than any toolchain was seen to need."""
    return (
        limits.JOB_SECONDS
        + limits.JOB_SECONDS_PER_NODE * len(part.graph.nodes)
        + limits.JOB_SECONDS_PER_MB * part.size / 2**20
        + cost.multiplications(part.graph, part.trace) / limits.JOB_MULTIPLICATIONS_PER_SECOND
    )


def _batches(parts: Sequence[Part]) -> Iterator[Sequence[Part]]:
    start = size = 0
    for at, part in enumerate(parts):
        full = at - start == _MOST_TOGETHER or size + part.size > _MOST_BYTES_TOGETHER
        if at > start and (full or part.proto.opset_import != parts[start].proto.opset_import):
            yield parts[start:at]
            start, size = at, 0
        size += part.size
    if parts:
        yield parts[start:]


def _halves(parts: Sequence[Part]) -> list[Sequence[Part]]:
    """Cut between two operators if possible, since a toolchain tends to refuse all of a kind."""
    ops = [part.proto.graph.node[-1].op_type for part in parts]
    cuts = [at for at in range(1, len(ops)) if ops[at] != ops[at - 1]] or range(1, len(ops))
    middle = min(cuts, key=lambda at: abs(2 * at - len(parts)))
    return [parts[:middle], parts[middle:]]


def _plain_convolution(like: ModelProto) -> Part:
    """What any toolchain can run, under another model's version numbers."""
    proto, weights = empty_like(like), seeded((8, 8, 3, 3), "float32", seed=1)
    proto.ClearField("functions")
    graph, shapes = proto.graph, {"x": (1, 8, 12, 12), "w": weights.shape, "y": (1, 8, 10, 10)}
    x, w, y = (helper.make_tensor_value_info(n, TensorProto.FLOAT, s) for n, s in shapes.items())
    geometry = {"kernel_shape": (3, 3), "strides": (1, 1), "dilations": (1, 1), "pads": (0,) * 4}
    graph.node.append(helper.make_node("Conv", ["x", "w"], ["y"], "conv", group=1, **geometry))  # type: ignore[arg-type]
    graph.initializer.append(numpy_helper.from_array(weights, "w"))
    graph.input.extend([x, w] if proto.ir_version < 4 else [x])
    graph.output.append(y)
    values = reference.run(OnnxGraph(proto, Weights()), {"x": seeded(shapes["x"], "float32")})
    return Part(proto, Weights(), values)
