"""What `diff` needs of a model, whatever its format."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence

from convcheck.compare.steps import Grid, Recording
from convcheck.graph.facts import Array
from convcheck.layers import Input, Precision, Shapes


class Side(ABC):
    framework: str | None = None  # whose terms a mend is given in; None is ONNX
    resizable = False  # its stated input size is only a default
    whole = True  # false for a Caffe net that is cut at an unknown layer
    not_run: Sequence[str] = ()  # the window layers beyond such a cut
    inputs: tuple[Input, ...]
    needs_data: Sequence[str] = ()  # inputs for which a seeded value may never end a loop
    precision: Precision
    notes: tuple[str, ...] = ()

    @abstractmethod
    def record(self, feeds: Mapping[str, Array]) -> Recording:
        """Run it in its own runtime. Raises CannotRun."""

    @abstractmethod
    def usual_shapes(self) -> Shapes:
        """Input shapes at which it runs."""

    def argument(self, name: str) -> str:
        """What a caller names an input, which a converter keeps though it renames the tensor."""
        return name

    def unrounded(self, tensor: str) -> bool:
        """Whether it is known to come before any quantised or half-precision value."""
        return self.precision == "single"

    def input_grid(self, name: str) -> Grid | None:
        """The values that an input is rounded to, if it is quantised before anything else."""
        return None
