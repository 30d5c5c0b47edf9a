"""How much may run at once: on this machine, or in one child's share of it."""

from __future__ import annotations

import math
import os
from contextlib import suppress
from functools import cache
from pathlib import Path

from convcheck import limits

# Idle threads would spin on the cores that other processes need: numpy's from its import on, and
# OpenMP's after each layer, which makes two runs of ncnn at once four times as slow as one.
NO_SPINNING = {"OPENBLAS_THREAD_TIMEOUT": "4", "OMP_WAIT_POLICY": "PASSIVE"}

_CONTAINER = Path("/sys/fs/cgroup")
_share: int | None = None


def at_once() -> int:
    """How many models, or jobs in toolchains, this process may work on."""
    return _share or _capacity()


def threads() -> int:
    """For one run of a model; 0 leaves it to the runtime.

    Twice the share, so that the last model of a scan can use the cores that fall idle.
    """
    return 2 * _share if _share and 2 * _share < _capacity() else 0


def take_share(share: int) -> None:
    """For a child, which has siblings."""
    global _share
    _share = share


@cache
def _capacity() -> int:
    """One for each core, as far as the memory goes. A container sees its host's of both."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    bounds = [cores or 1]
    with suppress(AttributeError, ValueError):  # Windows has no sysconf
        memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        bounds.append(memory // limits.MEMORY_PER_JOB)
    with suppress(OSError, ValueError):  # either file says "max" where there is no limit
        bounds.append(int((_CONTAINER / "memory.max").read_text()) // limits.MEMORY_PER_JOB)
    with suppress(OSError, ValueError):
        quota, period = map(int, (_CONTAINER / "cpu.max").read_text().split())
        bounds.append(math.ceil(quota / period))
    return max(min(bounds), 1)
