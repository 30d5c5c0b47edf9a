"""Windows, and each framework's rule for placing them. Plain integers only."""

from convcheck.geometry.framework import Framework, first_exact, keeping_size
from convcheck.geometry.windows import Axis, Ints, Kernel, Kind, Padding, Windows, exact

__all__ = [
    "Axis",
    "Framework",
    "Ints",
    "Kernel",
    "Kind",
    "Padding",
    "Windows",
    "exact",
    "first_exact",
    "keeping_size",
]
