"""Watches other processes."""

import time
from pathlib import Path

import pytest

PATIENCE = 120  # seconds, for what takes a moment unless it is broken
needs_proc = pytest.mark.skipif(not Path("/proc/self/stat").exists(), reason="needs Linux")


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] not in "ZX"
    except OSError:
        return False


def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.02)
    return condition()
