"""Each function here gives the hypotheses for a cause, or for a family of causes.

Causes that need no rerun, such as a missing output, are found in diffing/.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import chain

from convcheck.replay.causes import (
    activations,
    inputs,
    merges,
    operands,
    precision,
    settings,
    training,
    weights,
    windows,
)
from convcheck.replay.suspect import Hypothesis, Proof, Suspect

_SLIGHT = 3e-5  # a relative error, below which another epsilon is no drift

# The most specific first.
_GENERATORS: tuple[Callable[[Suspect], Iterator[Hypothesis]], ...] = (
    precision.overflow,
    settings.lrn_alpha,
    settings.batchnorm_epsilon,
    settings.resize_mode,
    settings.softmax_axis,
    training.batch_statistics,
    training.dropout,
    merges.off_centre_sum,
    windows.empty_last_window,
    windows.other_windows,
    windows.pad_folded_in,
    windows.no_dilation,
    operands.flatten_order,
    merges.composition,
    operands.missing_bias,
    operands.kernel_flip,
    operands.channel_order,
    inputs.input_range,
    inputs.input_scaling,
    activations.other_activation,
    operands.weight_layout,
)


def prove(suspect: Suspect) -> Proof | None:
    """The port's own weights reproduce all that any reordering would, so they come last."""
    return prove_specific(suspect) or suspect.prove(weights.other_weights(suspect))


def prove_specific(suspect: Suspect) -> Proof | None:
    return suspect.prove(hypothesis for cause in _GENERATORS for hypothesis in cause(suspect))


def prove_slight(suspect: Suspect) -> Proof | None:
    """A cause whose whole effect can be less than two runtimes may differ by."""
    assert suspect.pair and suspect.pair.fit
    matters = suspect.pair.fit.relative > _SLIGHT
    epsilons = settings.batchnorm_epsilon(suspect) if matters else ()
    return suspect.prove(chain(activations.other_gelu(suspect), epsilons))
