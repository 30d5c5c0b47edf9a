"""Finds a toolchain by name, among the built-in ones and the plugins."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from importlib import import_module
from pathlib import Path
from types import ModuleType

from convcheck.errors import ConvcheckError

ENTRY_POINTS = "convcheck.toolchains"
BUILT_IN = ("onnxruntime", "openvino", "opencv", "mnn", "ncnn", "onnx2tf", "rknn", "tvm")
PRECISIONS = ("float32", "float16", "bfloat16")  # the finest first


@dataclass(frozen=True)
class Toolchain:
    """A converter or runtime, as its adapter describes it."""

    name: str  # as in --target, with the option after a colon if there is one
    title: str  # as in a sentence
    adapter: Path
    install: str  # the command that installs it
    precision: str | None  # one of PRECISIONS; None if that has to be measured
    dynamic: bool  # it takes a model whose input sizes are not fixed
    converts: bool  # in a step of its own, at which its user can fix open sizes
    moves_channels: bool  # its outputs may have their channels last

    @property
    def family(self) -> str:
        return self.name.partition(":")[0]

    @property
    def option(self) -> str:
        return self.name.partition(":")[2]


def names() -> list[str]:
    """Every toolchain that `--target` knows, whether or not it is installed."""
    from importlib.metadata import entry_points  # slow, and most runs need no plugin

    return [*BUILT_IN, *sorted(entry_points(group=ENTRY_POINTS).names.difference(BUILT_IN))]


def is_toolchain(name: str) -> bool:
    family = name.partition(":")[0]
    return family in BUILT_IN or family in names()


@cache
def toolchain(name: str) -> Toolchain:
    """The toolchain that `--target NAME` means, given that it is one."""
    family, colon, option = name.partition(":")
    adapter = _adapter(family)
    if colon and not hasattr(adapter, "OPTION"):
        raise ConvcheckError(f"the target '{family}' takes nothing after a colon")
    if colon and not option:
        raise ConvcheckError(f"the target '{name}' lacks its {adapter.OPTION} after the colon")
    title = getattr(adapter, "TITLE", family)
    return Toolchain(
        name=name,
        title=f"{title} ({option})" if option else title,
        adapter=Path(adapter.__file__ or ""),
        install=adapter.INSTALL,
        precision=None if option else getattr(adapter, "PRECISION", None),
        dynamic=getattr(adapter, "DYNAMIC", False),
        converts=getattr(adapter, "CONVERTS", True),
        moves_channels=getattr(adapter, "MOVES_CHANNELS", False),
    )


def _adapter(family: str) -> ModuleType:
    if family in BUILT_IN:
        return import_module(f"convcheck.runtimes.adapters.{family}")
    from importlib.metadata import entry_points

    plugin = f"the plugin for target '{family}'"
    try:
        adapter = entry_points(group=ENTRY_POINTS)[family].load()
    except Exception as error:
        raise ConvcheckError(f"{plugin} failed to load: {error!r}") from error
    needed = ("INSTALL", "version", "load")
    if not (isinstance(adapter, ModuleType) and all(hasattr(adapter, name) for name in needed)):
        raise ConvcheckError(f"{plugin} is not a module with {', '.join(needed)}")
    if getattr(adapter, "PRECISION", None) not in (None, *PRECISIONS):
        raise ConvcheckError(f"{plugin} has a PRECISION that is none of {', '.join(PRECISIONS)}")
    return adapter
