"""Each function here gives the hypotheses for a cause, or for a family of causes."""

from collections.abc import Callable, Iterator

from convcheck.replay.causes import merges, operands, parameters, windows
from convcheck.replay.suspect import Hypothesis, Suspect

# The most specific first: `weights` would also reproduce a flipped or a transposed kernel.
CAUSES: tuple[Callable[[Suspect], Iterator[Hypothesis]], ...] = (
    parameters.lrn_alpha,
    parameters.batchnorm_epsilon,
    parameters.resize_mode,
    merges.off_centre_sum,
    windows.other_windows,
    windows.pad_folded_in,
    operands.flatten_order,
    merges.composition,
    operands.kernel_flip,
    operands.channel_order,
    operands.weight_layout,
    operands.other_weights,
)
