"""Finds a framework by name, among the built-in ones and the plugins."""

from __future__ import annotations

from functools import cache

from convcheck.errors import ConvcheckError
from convcheck.geometry import Framework
from convcheck.geometry.caffe import Caffe
from convcheck.geometry.pytorch import PyTorch
from convcheck.geometry.tensorflow import TensorFlow

ENTRY_POINTS = "convcheck.frameworks"
BUILT_IN: dict[str, Framework] = {kind.name: kind() for kind in (Caffe, TensorFlow, PyTorch)}


def names() -> list[str]:
    from importlib.metadata import entry_points  # slow, and most runs need no plugin

    return [*BUILT_IN, *sorted(entry_points(group=ENTRY_POINTS).names.difference(BUILT_IN))]


@cache
def framework(name: str) -> Framework:
    """The framework that `--target NAME` means, given that it is one."""
    if name in BUILT_IN:
        return BUILT_IN[name]
    from importlib.metadata import entry_points

    try:
        found = entry_points(group=ENTRY_POINTS)[name].load()()
    except Exception as error:
        raise ConvcheckError(f"the plugin for target '{name}' failed to load: {error!r}") from error
    if not isinstance(found, Framework):
        raise ConvcheckError(f"the plugin for target '{name}' is not a Framework subclass")
    # The name that the user types is the entry point's, whatever the class calls itself.
    found.name, found.title = name, getattr(found, "title", name)
    return found
