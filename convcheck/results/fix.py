"""What `fix` does."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from convcheck.layers import Shape
from convcheck.results.check import Fate

if TYPE_CHECKING:
    from onnx import ModelProto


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
