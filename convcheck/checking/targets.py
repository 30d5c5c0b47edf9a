"""The frameworks and toolchains that a model is checked for."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

from convcheck import frameworks
from convcheck.errors import ConvcheckError, unknown
from convcheck.geometry import Framework
from convcheck.geometry.framework import all_of
from convcheck.results.check import Severity
from convcheck.runtimes import toolchains
from convcheck.runtimes.toolchains import Toolchain

_DEFAULT = ("caffe", "tensorflow")
_BY_DIFF = "convert the model yourself, and compare the two with `convcheck diff`"
_BY_DUMP = "save the tensors that it computes, and give that dump to `convcheck diff`"
# Runtimes that people ask for, and whose nearest name by spelling would mislead.
_OTHER_WAYS = {
    **dict.fromkeys(("tflite", "litert"), f"use --target onnx2tf, or {_BY_DIFF}"),
    "tensorrt": f"use --target onnxruntime:tensorrt, or {_BY_DUMP}",
    **dict.fromkeys(("coreml", "qnn", "snpe"), _BY_DUMP),
}


@dataclass(frozen=True)
class Targets:
    """What reads each layer, and how much a finding in each framework weighs."""

    frameworks: tuple[Framework, ...]
    named: bool  # by the user; otherwise they are the default
    native: str | None = None  # the framework whose own file this is, and which cannot misread it
    toolchains: tuple[Toolchain, ...] = ()

    @classmethod
    def from_names(cls, names: Sequence[str], native: str | None = None) -> Targets:
        """With no names, the default: from Caffe to TensorFlow. Refuses an unknown name."""
        found = [_target(name) for name in dict.fromkeys(names or _DEFAULT)]
        return cls(
            frameworks=tuple(each for each in found if isinstance(each, Framework)),
            named=bool(names),
            native=native,
            toolchains=tuple(each for each in found if isinstance(each, Toolchain)),
        )

    @property
    def titles(self) -> dict[str, str]:
        """By name."""
        return {x.name: x.title for x in self.frameworks} | {
            x.name: x.title for x in self.toolchains
        }

    @property
    def reader(self) -> Framework | None:
        """All the frameworks as one, whom a rewritten layer must suit."""
        return all_of(self.frameworks)

    def refuse_unsuited(self, *, static: bool, reproducer: bool = False) -> None:
        """Raises ConvcheckError for an option that these targets cannot honour."""
        if static and self.toolchains:
            raise ConvcheckError(
                f"a static check runs nothing, and {self.toolchains[0].name} is a toolchain,"
                " which is measured by running the model in it; drop --static, or give --confirm"
            )
        if reproducer and not self.toolchains:
            raise ConvcheckError("--reproducer needs a toolchain as a --target")

    def severity(self, reader: Framework | None) -> Severity:
        """Unless it was named, Caffe is only where the model may have come from."""
        return "warning" if reader and reader.name == "caffe" and not self.named else "error"


@cache
def _target(name: str) -> Framework | Toolchain:
    # A framework that was plugged in under a toolchain's name is the one that its users mean.
    if name in frameworks.BUILT_IN or name in frameworks.names():
        return frameworks.framework(name)
    if toolchains.is_toolchain(name):
        return toolchains.toolchain(name)
    if name.lower() in _OTHER_WAYS:
        raise ConvcheckError(f"unknown target '{name}'; {_OTHER_WAYS[name.lower()]}")
    raise unknown("target", name, [*frameworks.names(), *toolchains.names()])
