"""What `check` finds."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from convcheck.geometry import Ints, Windows
from convcheck.layers import Shape

Severity = Literal["error", "warning"]
Status = Literal["confirmed", "not-reproduced", "skipped"]
Fate = Literal["right", "wrong", "refused", "crashed", "timed-out"]  # of a model in a toolchain
HeatMap = tuple[tuple[float, ...], ...]  # the largest error at each place, over all channels


@dataclass(frozen=True)
class Confirmation:
    """One layer run both ways. Errors are None where the two outputs differ in shape."""

    status: Status
    note: str | None = None
    operands: Literal["activations", "seeded"] | None = None  # the model's own, or random
    max_abs_error: float | None = None
    relative_error: float | None = None  # to the largest value as written
    changed_share: float | None = None  # of the output's values, from 0 to 1
    heat_map: HeatMap | None = field(default=None, repr=False)  # only with `pictures`


@dataclass(frozen=True)
class Finding:
    """One layer that breaks one rule, in one framework or in the file itself."""

    rule: str
    severity: Severity
    layer: str
    op: str
    output: str  # the name of the layer's output
    subgraph: str  # "" in the main graph
    framework: str | None  # None for a rule about the file itself
    message: str
    advice: str  # how to port the layer exactly
    confirmation: Confirmation = Confirmation("skipped", "the check was static")
    when: str | None = None  # at which input sizes, if more than one was judged
    inputs: Mapping[str, Shape] = field(default_factory=dict)  # where it was seen
    written: Windows | None = field(default=None, repr=False)  # its windows in the file
    ported: Windows | None = field(default=None, repr=False)  # and in the framework
    geometry: str = ""  # the layer in a few words; a baseline entry holds only while it does
    ignored_because: str | None = None  # the `reason` of the ignore that covers it
    module: str | None = None  # the path of the PyTorch module that the layer came from
    # In a toolchain:
    version: str | None = None  # the toolchain's
    cause: str | None = None  # of a drift, as `diff` names it; "unknown" unless it is proved
    together_with: tuple[str, ...] = ()  # the other layers, if it fails only in a group
    reproducer: str | None = None  # the folder that was written for it


@dataclass(frozen=True)
class Reading:
    """A layer as one framework would compute it. `exact` is None if it was not judged."""

    output_shape: Shape | None
    exact: bool | None
    settings: Mapping[str, object] = field(default_factory=dict)  # such as TensorFlow's padding


@dataclass(frozen=True)
class LayerResult:
    """One Conv or Pool layer, with its sizes as written and in each target."""

    name: str
    op: str
    output: str  # the name of the layer's output
    subgraph: str  # "" in the main graph
    input_shape: Shape | None
    output_shape: Shape | None
    frameworks: Mapping[str, Reading]  # by the target's name


@dataclass(frozen=True)
class WorstSample:
    """The one of the user's samples on which two outputs agree least."""

    name: str  # its file's, or its index
    cosine: float | None  # with its mean removed
    relative_error: float | None  # None for another shape, or NaN


@dataclass(frozen=True)
class Drift:
    """The whole model, run as one framework would read it."""

    framework: str
    status: Literal["measured", "does-not-fit", "skipped"]
    note: str | None = None
    stops_at: str | None = None  # the node where shapes stop fitting
    max_abs_error: float | None = None
    relative_error: float | None = None
    cosine: float | None = None  # similarity of the outputs; 1 is the same direction
    top1_agreement: float | None = None  # None unless every input is the user's own
    by_depth: tuple[tuple[str, float | None], ...] = ()  # relative error after each layer
    # With several of the user's, `cosine` is as in OutputPair, of the output where it is lowest.
    samples: int = 1
    worst_sample: WorstSample | None = None


@dataclass(frozen=True)
class ToolchainRun:
    """The whole model in one toolchain, at the size where it fared worst."""

    name: str
    version: str
    precision: str  # that it computed in, such as "float32"
    status: Fate
    max_abs_error: float | None  # None without outputs, or for another shape or NaN
    relative_error: float | None
    sizes: tuple[Mapping[str, Shape], ...]  # all the input shapes that were run
    layers: int  # how many the model has, of any operator
    unmeasured: tuple[str, ...]  # the outputs of those that it could not run by themselves


@dataclass(frozen=True)
class SizeSet:
    """Sizes from `start` to `stop` that leave one of `residues` modulo `period`, and `also`."""

    period: int = 1
    residues: Ints = ()
    start: int = 1
    stop: int | None = None  # included; None is without end
    also: Ints = ()

    def __contains__(self, size: int) -> bool:
        inside = self.start <= size and (self.stop is None or size <= self.stop)
        return size in self.also or (inside and size % self.period in self.residues)


@dataclass(frozen=True)
class SizeAxis:
    """One way in which the input size can vary."""

    name: str  # such as "height"
    dims: tuple[tuple[str, int], ...]  # the inputs and axes that it sets
    valid: SizeSet  # the judged sizes at which the model fits together
    covered: tuple[int, int | None]  # None: without end


@dataclass(frozen=True)
class Sizes:
    """The verdict over all input sizes. A size is safe if it lies in one row of `safe`."""

    axes: tuple[SizeAxis, ...]
    safe: tuple[tuple[SizeSet, ...], ...] | None  # None where some layer could not be followed
    summary: str

    def is_safe(self, *sizes: int) -> bool:
        """Whether an input size, given as one number for each of `axes`, is known to be safe."""
        return any(
            all(size in safe for size, safe in zip(sizes, row, strict=True))
            for row in self.safe or ()
        )


@dataclass(frozen=True)
class ModelResult:
    """What `check` found in one model."""

    path: str
    error: str | None = None  # why the model could not be checked
    inputs: Mapping[str, Shape] = field(default_factory=dict)  # the size that `layers` is at
    targets: Mapping[str, str] = field(default_factory=dict)  # each name's title
    targets_named: bool = False  # by the user; otherwise they are the default
    layers: tuple[LayerResult, ...] = ()
    findings: tuple[Finding, ...] = ()  # without those in `ignored` and `baselined`
    drift: tuple[Drift, ...] = ()
    toolchains: tuple[ToolchainRun, ...] = ()
    sizes: Sizes | None = None  # if more than one input size was judged
    notes: tuple[str, ...] = ()
    ignored: tuple[Finding, ...] = ()
    baselined: tuple[Finding, ...] = ()  # accepted by the baseline
    fail_on: Severity = "error"  # the least severity that fails

    @property
    def errors(self) -> tuple[Finding, ...]:
        return tuple(finding for finding in self.findings if finding.severity == "error")

    @property
    def warnings(self) -> tuple[Finding, ...]:
        return tuple(finding for finding in self.findings if finding.severity == "warning")

    @property
    def failing(self) -> tuple[Finding, ...]:
        """The findings that are severe enough to fail the model."""
        return self.errors if self.fail_on == "error" else self.findings

    @property
    def passed(self) -> bool:
        return self.error is None and not self.failing


@dataclass(frozen=True)
class Run:
    """One call of `check`, over any number of models."""

    models: tuple[ModelResult, ...]
    notes: tuple[str, ...] = ()

    @property
    def exit_code(self) -> int:
        """0 if all passed, 1 for findings, and 2 if a model could not be checked."""
        if any(model.error is not None for model in self.models):
            return 2
        return 0 if all(model.passed for model in self.models) else 1


@dataclass(frozen=True)
class TargetStatus:
    """One line of `convcheck targets`."""

    name: str
    kind: Literal["framework", "toolchain"]
    version: str | None = None  # of a toolchain that is installed
    python: str | None = None  # under which a toolchain was looked for
    install: str | None = None  # the command for one that is missing
    problem: str | None = None  # why one that is there cannot be used
