"""An exported program, which holds only at the sizes that its export allows."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence

from convcheck.errors import CannotRun
from convcheck.formats.pytorch import formulas
from convcheck.formats.pytorch.model import PyTorchModel
from convcheck.layers import Input, Key, Misfit, Shape, Shapes, Trace, spell
from convcheck.onnx_graph.facts import Array
from convcheck.running.recording import Recording
from convcheck.runtimes.pytorch.graph import GraphProgram


class ExportedModel(PyTorchModel):
    """A .pt2 file, or an ExportedProgram."""

    _program: GraphProgram

    def __init__(self, program: GraphProgram) -> None:
        super().__init__(program)
        self.inputs = tuple(
            Input(name, tuple("" if n.formula else n.example for n in x.sizes), x.dtype)
            for name, x in program.inputs.items()
        )
        if (layer := program.first_in_training) is not None:
            self.notes = (
                f"The PyTorch program was exported with '{layer}' in training mode; call .eval()"
                " before exporting.",
            )

    def usual_shapes(self) -> Shapes:
        inputs = self._program.inputs.items()
        return {name: tuple(n.example for n in x.sizes) for name, x in inputs}

    def trace(self, probes: Sequence[Shapes], measured: Mapping[Key, Shape] | None = None) -> Trace:
        misfit = Misfit("the input", "its export does not allow this size")
        refused = (at for at, shapes in enumerate(probes) if not self._allows(shapes))
        return Trace(probes, [], misfits=dict.fromkeys(refused, misfit))

    def record(
        self, trace: Trace, feeds: Mapping[str, Array], wanted: Collection[str] | None
    ) -> Iterator[Recording]:
        shapes = {name: x.shape for name, x in feeds.items()}
        if not self._allows(shapes):
            sizes = ", ".join(map(spell, shapes.values()))
            raise CannotRun(f"the sizes that it was exported for do not include {sizes}")
        return super().record(trace, feeds, wanted)

    def _allows(self, shapes: Shapes) -> bool:
        """Elsewhere its operators may well run, and give what the module would not."""
        if shapes == self.usual_shapes():
            return True
        program, symbols = self._program, dict[str, int]()
        try:
            for name, declared in program.inputs.items():
                for size, n in zip(declared.sizes, shapes[name], strict=True):
                    if not (n and formulas.solve(size.formula or str(size.example), n, symbols)):
                        return False
            for symbol, n in symbols.items():
                low, high = program.ranges.get(symbol, (n, n))
                if n > high or n < low > 2:  # PyTorch states 2 where it takes 1 too
                    return False
            return all(formulas.holds(guard, shapes) for guard in program.guards)
        except formulas.Unreadable:
            return False
