"""What each of TensorFlow's formats is read into."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Program:
    """One signature of a model: a graph whose operators have been checked, and how to call it."""

    graph_def: Any
    inputs: Mapping[str, str]  # tensors, by the names that the user knows
    outputs: Mapping[str, str] | None  # None where the file does not say
    setup: Sequence[str] = ()  # nodes to run first, in this order
    setup_feeds: Mapping[str, str] = field(default_factory=dict)
    layer_names: frozenset[str] = frozenset()  # of a Keras model
