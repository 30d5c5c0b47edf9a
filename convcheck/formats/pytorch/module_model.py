"""An nn.Module. It declares no inputs, so they come from `forward` and from the other model."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from copy import copy
from inspect import Parameter
from typing import Self

import numpy as np

from convcheck.errors import ConvcheckError
from convcheck.formats.model import Model
from convcheck.formats.pytorch.model import PyTorchModel
from convcheck.layers import Input, Shape, Shapes
from convcheck.runtimes.pytorch.modules import ModuleProgram

_STARRED = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


class ModuleModel(PyTorchModel):
    """It takes any size that it runs at."""

    _program: ModuleProgram

    def __init__(self, program: ModuleProgram, given: Collection[str]) -> None:
        """`given` holds the names in the user's data and shapes."""
        super().__init__(program)
        self._given = given
        self._take_inputs([], channels_last=False)
        if program.training:
            which = f"'{program.training[0]}'" if program.training[0] else "The PyTorch module"
            self.notes = (f"{which} is in training mode, and ran so; call .eval() on it first.",)

    def facing(self, other: Model) -> Self:
        model = copy(self)
        model._program = copy(self._program)
        # A quantised input stands for real numbers.
        theirs = [x._replace(dtype="") if other.input_grid(x.name) else x for x in other.inputs]
        named = [x._replace(name=other.argument(x.name)) for x in theirs]
        model._take_inputs(named, other.channels_last)
        return model

    def _take_inputs(self, theirs: Sequence[Input], channels_last: bool) -> None:
        names, positional = self._arguments([x.name for x in theirs])
        by_name, unclaimed = {x.name: x for x in theirs}, (x for x in theirs if x.name not in names)
        partners = [by_name.get(name) or next(unclaimed, None) for name in names]
        # The user may go by the export's names, and by any name for a lone input.
        foreign = [name for name in self._given if name not in names]
        for at, partner in enumerate(partners[:positional]):
            if partner and partner.name in foreign:
                names[at] = partner.name
            elif len(names) == len(foreign) == len(self._given) == 1:
                names[at] = foreign[0]
        self._program.by_position = names[:positional]
        pairs = list(zip(names, partners, strict=True))
        self.inputs = tuple(self._input(name, x) for name, x in pairs)
        self._examples = {name: _example(x, channels_last) for name, x in pairs}

    def _arguments(self, theirs: Sequence[str]) -> tuple[list[str], int]:
        """What `forward` is given, in order, and how many of them go by position."""
        parameters = self._program.parameters()
        named = [x for x in parameters if x.kind not in _STARRED]
        asked = {*self._given, *theirs}
        chosen = [x.name for x in named if x.default is x.empty or x.name in asked]
        # The other model's further inputs go to optional parameters, and then to *args.
        spare = [x.name for x in named if x.name not in chosen]
        if len(named) < len(parameters) or not parameters:
            spare += [name for name in theirs or ["input"] if name not in (*chosen, *spare)]
        chosen += spare[: max(max(len(theirs), 1) - len(chosen), 0)]
        order = dict.fromkeys([*(x.name for x in named), *chosen])
        gaps = (
            at for at, x in enumerate(named) if x.name not in chosen or x.kind is x.KEYWORD_ONLY
        )
        return [name for name in order if name in chosen], next(gaps, len(chosen))

    def _input(self, name: str, partner: Input | None) -> Input:
        """Indices and masks show in the other model's types. Bytes are most often pixels."""
        if partner and partner.dtype == "bool":
            return partner._replace(name=name)  # only its size tells a mask from a flag
        if partner and "int" in partner.dtype and np.dtype(partner.dtype).itemsize > 1:
            return Input(name, None, "int64")
        return Input(name, None, self._program.float_type)

    def usual_shapes(self) -> Shapes:
        return {name: shape for name, shape in self._examples.items() if shape is not None}

    def require_examples(self, given: Shapes) -> None:
        for name, shape in self._examples.items():
            if shape is None and name not in given:
                raise ConvcheckError(
                    f"an nn.Module needs an example of its input '{name}'; give `data` or"
                    " `input_shapes`"
                )


def _example(partner: Input | None, channels_last: bool) -> Shape | None:
    """The other model's shape, if it states all but the batch."""
    if partner is None or partner.dims is None:
        return None
    if not all(isinstance(n, int) for n in partner.dims[1:]):
        return None
    shape = [n if isinstance(n, int) else 1 for n in partner.dims]
    moved = channels_last and len(shape) > 3
    return (shape[0], shape[-1], *shape[1:-1]) if moved else tuple(shape)
