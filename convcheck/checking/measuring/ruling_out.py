"""Whether right outputs show that a layer's fault comes only from cutting the model.

Where a model ends decides what a toolchain fuses, and so which kernel it runs. Even the model up to
a layer can therefore have a fault that the whole model has not.
"""

from __future__ import annotations

from convcheck.checking.measuring import reference
from convcheck.checking.measuring.bench import Trial
from convcheck.checking.measuring.trials import Fault
from convcheck.errors import CannotRun
from convcheck.running import measures
from convcheck.running.noise import RELATIVE

_CLEARLY = 10  # times the error that the outputs have


def ruled_out(fault: Fault, whole: Trial, precision: str) -> bool:
    """Whether the faulty values, had they been there, would have moved an output far more."""
    wrong = {x.name: x.actual for x in fault.trial.agreement.wrong}
    part, seen = whole.part, whole.agreement
    if whole.rule or not wrong or any(x.shape != part.values[n].shape for n, x in wrong.items()):
        return False
    try:
        spoiled = reference.run(
            part.graph,
            {name: part.values[name] for name in part.inputs},
            alter=lambda name, x: wrong[name].astype(x.dtype) if name in wrong else x,
        )
    except CannotRun:
        return False
    sure = (name for name in part.outputs if name not in seen.unsure)
    moved = (measures.largest_error(part.values[name], spoiled[name])[1] for name in sure)
    allowed = _CLEARLY * max(seen.relative or 0, RELATIVE[precision])
    return any(error is not None and error > allowed for error in moved)
