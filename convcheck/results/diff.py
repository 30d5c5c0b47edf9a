"""What `diff` finds."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from convcheck.geometry import Ints, Windows
from convcheck.layers import Precision
from convcheck.results.check import HeatMap, WorstSample

Layout = Literal["same", "nchw-to-nhwc", "nhwc-to-nchw"]


@dataclass(frozen=True)
class InputPair:
    """An input of the source, and the port's input that was fed the same values."""

    source: str
    converted: str
    source_shape: Ints
    converted_shape: Ints
    layout: Layout  # how the source's array becomes the port's


@dataclass(frozen=True)
class OutputPair:
    """An output of the source against the port's. Errors are None if their shapes do not agree."""

    source: str
    converted: str
    source_shape: Ints
    converted_shape: Ints
    equal: bool
    max_abs_error: float | None
    relative_error: float | None
    cosine: float | None = None  # the median over the samples, each with its mean removed
    top1_agreement: float | None = None  # the share of samples whose best class is the same
    worst_sample: WorstSample | None = None  # if the user gave several


@dataclass(frozen=True)
class FedInput:
    """What one of the source's inputs held in one run."""

    name: str
    shape: Ints
    low: float
    high: float
    seeded: bool  # false if it is the user's data


@dataclass(frozen=True)
class Preprocessed:
    """How an input got values of its own from the user's files."""

    model: Literal["source", "converted"]
    input: str
    steps: str  # such as "resized to 224x224, RGB, mean 0, std 255"


@dataclass(frozen=True)
class LayerError:
    """A source layer against the port's, both on the input that the port really gave it."""

    source_layer: str
    converted_layer: str
    own_error: float | None  # over the tensor's largest value; None is another shape, or NaN
    equal: bool


@dataclass(frozen=True)
class LayerNoise:
    """What one tensor loses to its own rounding, with nothing inherited."""

    source_layer: str  # the node that makes the rounded tensor
    sqnr_db: float  # the ratio of signal to noise; higher is better
    clipped: float  # the share of its values that lie beyond the port's grid


@dataclass(frozen=True)
class Divergence:
    """One layer at which a port drifts from its source, and why."""

    source_layer: str  # the node at fault; an output's name if it is missing or crossed
    converted_layer: str | None  # None if no layer of the port could be named
    cause: str  # "unknown" unless it is proved
    proved: bool  # the source layer, rerun with the cause applied, matches the port
    message: str
    advice: str
    max_abs_error: float | None = None
    relative_error: float | None = None
    proof_error: float | None = None  # what is left, relatively, once the cause is applied
    written: Windows | None = field(default=None, repr=False)  # its windows in the source
    ported: Windows | None = field(default=None, repr=False)  # and in the port
    heat_map: HeatMap | None = field(default=None, repr=False)
    # The paths of the PyTorch modules that the two layers came from, where their files record it.
    source_module: str | None = None
    converted_module: str | None = None


@dataclass(frozen=True)
class Coverage:
    """How much of the source a dump let us judge."""

    tensors: int  # in the dump
    matched: int  # of those, to a tensor of the source
    layers: int  # in the source
    judged: int  # of those, by a tensor no more than one fused block after them


@dataclass(frozen=True)
class DiffResult:
    """What `diff` found between a source and its port."""

    source: str
    converted: str
    precision: Precision  # the coarser model's
    inputs: tuple[InputPair, ...]
    outputs: tuple[OutputPair, ...]
    unpaired: Mapping[str, tuple[str, ...]]  # outputs with no partner, by "source" and "converted"
    divergences: tuple[Divergence, ...]  # in the source's running order
    runs: tuple[tuple[FedInput, ...], ...]  # every run that was made, the main one first
    samples: int  # the user's, or else those in the main run's batch
    layers: tuple[LayerError, ...]  # in the source's running order
    noise: tuple[LayerNoise, ...]  # the worst first; empty unless a model rounds
    matched_tensors: int  # how many of the source's tensors have an equal in the port
    # Accumulated, with each model left to itself. Relative; None is another shape.
    error_by_depth: tuple[tuple[str, float | None], ...]
    notes: tuple[str, ...]
    tolerance: float | None  # the user's own, if one was given
    coverage: Coverage | None = None  # if the port is a dump
    preprocessing: tuple[Preprocessed, ...] = ()

    @property
    def equal(self) -> bool:
        return not self.divergences

    @property
    def divergence(self) -> Divergence | None:
        """The first of them."""
        return self.divergences[0] if self.divergences else None
