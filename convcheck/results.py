"""What the commands find. Every report is written from these types."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

from convcheck.geometry import Ints, Windows
from convcheck.layers import Precision, Shape

if TYPE_CHECKING:
    from onnx import ModelProto

Severity = Literal["error", "warning"]
Status = Literal["confirmed", "not-reproduced", "skipped"]
Fate = Literal["right", "wrong", "refused", "crashed", "timed-out"]  # of a model in a toolchain
Layout = Literal["same", "nchw-to-nhwc", "nhwc-to-nchw"]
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


@dataclass(frozen=True)
class Edit:
    """One layer that `fix` rewrites."""

    layer: str
    op: str
    rules: tuple[str, ...]  # what it was flagged for
    ops: tuple[str, ...]  # the operators that take its place
    form: str  # in a few words
    added_nodes: int


@dataclass(frozen=True)
class Unfixed:
    """A finding that `fix` could not remove, and why."""

    layer: str
    op: str
    rule: str
    reason: str


@dataclass(frozen=True)
class Proof:
    """The fixed model against the original. No inputs: edited layers alone, on seeded operands."""

    inputs: Mapping[str, Shape] | None
    max_abs_error: float
    relative_error: float


@dataclass(frozen=True)
class ToolchainProof:
    """The fixed model, whole in one toolchain, against the original in onnxruntime."""

    name: str
    title: str  # with its version
    precision: str
    status_before: Fate
    status: Fate
    is_worse: bool  # than the input, so that nothing is written
    sizes: tuple[Mapping[str, Shape], ...]  # all the input shapes that were run
    seconds_before: float | None  # for one run at the first of them; None if there was none
    seconds: float | None
    max_abs_error: float | None = None  # if it is right
    relative_error: float | None = None


@dataclass(frozen=True)
class FixResult:
    """What `fix` did to one model, or would do in a dry run."""

    path: str
    target: str  # the titles of all of them
    edits: tuple[Edit, ...]
    unfixed: tuple[Unfixed, ...]
    proofs: tuple[Proof, ...] = ()
    toolchains: tuple[ToolchainProof, ...] = ()
    notes: tuple[str, ...] = ()
    output: str | None = None  # the file that was written
    model: ModelProto | None = field(default=None, repr=False)  # if there is no output file

    @property
    def withheld(self) -> bool:
        """Whether there is neither file nor model, as some toolchain would fare worse on it."""
        return any(proof.is_worse for proof in self.toolchains)

    @property
    def passed(self) -> bool:
        return not self.unfixed and all(proof.status == "right" for proof in self.toolchains)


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
