"""The frameworks that a model is checked for."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from convcheck.frameworks import framework
from convcheck.geometry import Framework
from convcheck.results import Severity

_DEFAULT = ("caffe", "tensorflow")


@dataclass(frozen=True)
class Targets:
    """The frameworks that read each layer, and how much a finding in each of them weighs."""

    frameworks: tuple[Framework, ...]
    named: bool  # by the user; otherwise they are the default
    native: str | None = None  # the framework whose own file this is, and which cannot misread it

    @classmethod
    def from_names(cls, names: Sequence[str], native: str | None = None) -> Targets:
        """With no names, the default: from Caffe to TensorFlow."""
        frameworks = tuple(map(framework, dict.fromkeys(names or _DEFAULT)))
        return cls(frameworks, named=bool(names), native=native)

    def severity(self, reader: Framework | None) -> Severity:
        """Unless it was named, Caffe is only where the model may have come from."""
        return "warning" if reader and reader.name == "caffe" and not self.named else "error"
