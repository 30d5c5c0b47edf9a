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
        parameters = [x for x in self._program.parameters() if x.kind not in _STARRED]
        by_name, known = {x.name: x for x in theirs}, [x.name for x in parameters]
        names = [
            x.name
            for x in parameters
            if x.default is x.empty or x.name in self._given or x.name in by_name
        ]
        # The other model's further inputs go to optional parameters, and then to *args.
        optional = [name for name in known if name not in names]
        starred = len(parameters) < len(self._program.parameters()) or not parameters
        further = [x.name for x in theirs if x.name not in names] if starred else []
        names += [*optional, *further][: max(max(len(theirs), 1) - len(names), 0)]
        names = [x for x in known if x in names] + [x for x in names if x not in known] or ["input"]
        keywords = {x.name for x in parameters if x.kind is x.KEYWORD_ONLY}
        skipped = next((at for at, x in enumerate(known) if x not in names or x in keywords), None)

        unclaimed = iter(x for x in theirs if x.name not in names)
        partners = [by_name.get(name) or next(unclaimed, None) for name in names]
        foreign = [name for name in self._given if name not in names]
        for at, partner in enumerate(partners[:skipped]):  # the user may go by the export's names
            if partner and partner.name in foreign:
                names[at] = partner.name
        self._program.by_position = names[:skipped]
        pairs = list(zip(names, partners, strict=True))
        self.inputs = tuple(Input(name, None, self._type_for(x)) for name, x in pairs)
        self._examples = {name: _example(x, channels_last) for name, x in pairs}

    def _type_for(self, partner: Input | None) -> str:
        """Indices and masks show in the other model's types. Bytes are most often pixels."""
        if partner and partner.dtype == "bool":
            return "bool"
        if partner and "int" in partner.dtype and np.dtype(partner.dtype).itemsize > 1:
            return "int64"
        return self._program.float_type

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
