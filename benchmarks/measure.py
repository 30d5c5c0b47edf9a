"""Times whole processes, and measures their memory with that of all their children."""

import os
import statistics
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

RUNS = int(os.environ.get("RUNS", 3))
BIN = Path(sys.executable).parent
ENVIRONMENT = os.environ | {"ORT_DISABLE_TELEMETRY": "1", "POLYGRAPHY_AUTOINSTALL_DEPS": "0"}
_SECONDS_BETWEEN_LOOKS = 0.01


class Cost(NamedTuple):
    seconds: float
    megabytes: float

    def __str__(self):
        return f"{self.seconds:.2f} s, {self.megabytes:,.0f} MB"


def convcheck(*args):
    return [BIN / "convcheck", *args]


def python(code):
    return [sys.executable, "-c", code]


def _start(command, errors=subprocess.DEVNULL):
    return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=errors, env=ENVIRONMENT)


def seconds(command):
    start = time.perf_counter()
    process = _start(command, errors=subprocess.PIPE)
    errors = process.communicate()[1].decode(errors="replace")
    # Exit code 1 is a finding, but it is also how Python ends on an exception.
    if process.returncode not in (0, 1) or "Traceback" in errors:
        last_words = errors.strip().rpartition("\n")[2]
        raise RuntimeError(f"{' '.join(map(str, command))} failed: {last_words}")
    return time.perf_counter() - start


def megabytes(command):
    """The peak of its largest process, and the most that the others hold on their own."""
    process, looks = _start(command), []
    first = psutil.Process(process.pid)
    while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
        with suppress(psutil.Error):
            family = (first, *first.children(recursive=True))
            looks.append({each.pid: each.memory_full_info() for each in family})
        time.sleep(_SECONDS_BETWEEN_LOOKS)
    _, largest = max((held.rss, pid) for look in looks for pid, held in look.items())
    others = max(sum(held.uss for pid, held in look.items() if pid != largest) for look in looks)
    return ended[2].ru_maxrss / 2**10 + others / 2**20


def in_turns(*commands):
    """Each one's cost. Watching memory takes time, so it has a run of its own, which also warms
    the disk's cache."""
    peaks = [megabytes(command) for command in commands]
    turns = [[seconds(command) for command in commands] for _ in range(RUNS)]
    medians = map(statistics.median, zip(*turns, strict=True))
    return [Cost(*each) for each in zip(medians, peaks, strict=True)]
