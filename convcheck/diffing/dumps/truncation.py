"""A flat file that was cut short. It states no length, so only its values can show that."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import numpy as np

from convcheck.errors import ConvcheckError
from convcheck.formats.dump.tensors import Tensor
from convcheck.onnx_graph.facts import Array
from convcheck.replay.alignment import alignments
from convcheck.replay.dumps.catalogue import distance, spread
from convcheck.replay.dumps.matches import Matches
from convcheck.replay.steps import Step

_FEWEST_CELLS = 4  # that chance would not make alike
_HEAD = 64  # cells, on which most steps are turned away
_NEAR = 0.05  # times the error of a constant: a block's rounding, in bf16 or 8 bits


def refuse(matches: Matches, unexplained: Iterable[Tensor]) -> None:
    """Raises ConvcheckError if one is the start of a tensor that the dump does not hold whole."""
    flat = [x for x in unexplained if len(x.shape) == 1 and x.size >= _FEWEST_CELLS]
    if not flat:
        return
    layouts = list(_layouts(matches))
    heads = np.nan_to_num(
        [np.resize(x.flat[:_HEAD], _HEAD) for _, x in layouts], posinf=0, neginf=0
    )
    for tensor in flat:
        theirs = matches.dump.read(tensor)
        if not np.isfinite(theirs).all():
            continue
        head = theirs[:_HEAD].astype(float)
        alike = np.linalg.norm(heads[:, : head.size] - head, axis=1) <= np.linalg.norm(head) / 2
        starts = [layouts[at] for at in np.flatnonzero(alike) if _starts(layouts[at][1], theirs)]
        # A device's own slice of a whole tensor starts as that does, and so does a Concat's part.
        if starts and not any(x.size == tensor.size or _is_held(matches, s) for s, x in starts):
            step, whole = starts[0]
            raise ConvcheckError(
                f"{tensor.place}: truncated: it has {tensor.size:,} of the {whole.size:,} values"
                f" of '{step.layer}'"
            )


def _layouts(matches: Matches) -> Iterator[tuple[Step, Array]]:
    """Each computed tensor, with its axes in each order that a flat file may have."""
    rerun = matches.rerun()
    for step in (x for x in matches.source.steps if x.parents):
        x = matches.pairs[step].ours if step in matches.pairs else rerun.value(step)
        for layout in alignments(x.shape, (x.size,)):
            yield step, x.transpose(layout.ours)


def _starts(whole: Array, part: Array) -> bool:
    return whole.size >= part.size and distance(whole.flat[: part.size], part) < _NEAR * spread(
        part
    )


def _is_held(matches: Matches, step: Step) -> bool:
    return step in matches.pairs and matches.pairs[step].fit is not None
