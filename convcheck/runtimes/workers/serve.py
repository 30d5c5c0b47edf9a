"""A worker's program: `python serve.py ADAPTER [OPTION]`. It needs Python 3.8, and no convcheck.

Each line of its input is a job, and it answers each with a line of JSON. A job's folder holds
model.onnx and in0.npy, in1.npy and so on, and gets out0.npy and the others.
"""

from __future__ import annotations

import json
import os
import queue
import runpy
import shutil
import signal
import sys
import threading
import time
from pathlib import Path
from typing import Any, TextIO

_TIMED_SECONDS = 1.0  # spent on repeating a run, if its time is asked for
_FEWEST_TIMED, _MOST_TIMED = 3, 100  # runs


def main(adapter_file: str, *option: str) -> None:
    # Toolchains print from C, and some read their input, so the protocol moves out of their way.
    requests, replies = os.fdopen(os.dup(0)), os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    jobs: queue.SimpleQueue[str] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(requests, jobs, Path.cwd()), daemon=True).start()
    try:
        adapter = runpy.run_path(adapter_file)
        version = str(adapter["version"](*option))
    except Exception as error:
        print(
            json.dumps({"error": _words(error), "missing": isinstance(error, ImportError)}),
            file=replies,
        )
        return
    print(json.dumps({"version": version}), file=replies)
    while True:
        job, home = json.loads(jobs.get()), Path.cwd()
        os.chdir(job["folder"])
        try:
            reply = {"seconds": _do(job, adapter, option)}
        except (Exception, SystemExit) as error:  # some converters give up by exiting
            reply = {"error": _words(error)}  # type: ignore[dict-item]
        os.chdir(home)
        _flush()
        print(json.dumps(reply), file=replies)


def _listen(requests: TextIO, jobs: queue.SimpleQueue[str], scratch: Path) -> None:
    """The input ends only if convcheck was killed outright. Nothing must outlive it then."""
    for line in requests:
        jobs.put(line)
    shutil.rmtree(scratch, ignore_errors=True)
    if hasattr(os, "killpg"):
        os.killpg(0, signal.SIGKILL)
    os._exit(1)


def _do(job: dict[str, Any], adapter: dict[str, Any], option: tuple[str, ...]) -> float | None:
    """Convert and run the model. Gives the least time that a run took, if the job asks for it."""
    import numpy as np

    inputs = {name: np.load(f"in{at}.npy") for at, name in enumerate(job["inputs"])}
    run = adapter["load"](str(Path("model.onnx").resolve()), inputs, job["outputs"], *option)
    outputs = list(run(inputs))
    if len(outputs) != len(job["outputs"]):
        raise RuntimeError(f"it gives {len(outputs)} outputs of {len(job['outputs'])}")
    for at, y in enumerate(outputs):
        # What numpy could only pickle, such as a sequence, is not compared.
        numbers = isinstance(y, (np.ndarray, np.generic)) and y.dtype.kind in "biuf"
        np.save(f"out{at}.npy", y if numbers else np.zeros(0))
    times: list[float] = []
    while job["timed"] and len(times) < _MOST_TIMED:
        if len(times) >= _FEWEST_TIMED and sum(times) > _TIMED_SECONDS:
            break
        start = time.perf_counter()
        run(inputs)
        times.append(time.perf_counter() - start)
    return min(times, default=None)


def _words(error: BaseException) -> str:
    if isinstance(error, SystemExit):
        return f"it exited with {error.code}"
    # Such an exception's text is often only a key or an index.
    bare = isinstance(error, (LookupError, AssertionError)) or not str(error)
    return f"{type(error).__name__}: {error}".rstrip(": ") if bare else str(error)


def _flush() -> None:
    """So that the log holds all of this job's words, and the next job's log none of them."""
    import ctypes

    sys.stdout.flush()
    sys.stderr.flush()
    if os.name == "posix":
        ctypes.CDLL(None).fflush(None)


if __name__ == "__main__":
    main(*sys.argv[1:])
