"""A worker's program: `python serve.py ADAPTER [OPTION]`. It needs Python 3.8, and no convcheck.

Each line of its input is a job, and it answers each with a line of JSON. A job's folder holds
model.onnx and in0.npy, in1.npy and so on, and gets out0.npy and the others. The outputs for each
further sample go into a folder within it, named 0, 1 and so on, and each is announced by a line.
"""

from __future__ import annotations

import json
import os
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
    requests, answers = os.dup(0), os.dup(1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    jobs, replies = os.fdopen(_watched(requests, answers)), os.fdopen(answers, "w", buffering=1)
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
    for line in jobs:
        job, home = json.loads(line), Path.cwd()
        os.chdir(job["folder"])
        try:
            reply = {"seconds": _do(job, adapter, option, replies)}
        except (Exception, SystemExit) as error:  # some converters give up by exiting
            reply = {"error": _words(error)}  # type: ignore[dict-item]
        os.chdir(home)
        _flush()
        print(json.dumps(reply), file=replies)


def _watched(requests: int, answers: int) -> int:
    """A pipe with the same requests. They end only if convcheck was killed outright.

    Nothing must outlive it then. A process keeps that watch where it can, as a toolchain that
    hangs in C may never let a thread run.
    """
    reader, writer = os.pipe()
    worker, scratch = os.getpid(), Path.cwd()

    def watch() -> None:
        try:
            with os.fdopen(writer, "wb", closefd=False) as pipe:
                while chunk := os.read(requests, 2**16):
                    pipe.write(chunk)
                    pipe.flush()
            if os.getppid() == worker:
                os.kill(worker, signal.SIGKILL)  # first, or it might write more files
            shutil.rmtree(scratch, ignore_errors=True)
            if hasattr(os, "killpg"):
                os.killpg(0, signal.SIGKILL)
        finally:
            os._exit(1)

    if not hasattr(os, "fork"):
        threading.Thread(target=watch, daemon=True).start()
    elif os.fork() == 0:
        os.close(answers)  # whose end tells convcheck of a crash
        watch()  # it keeps `reader` open, so that no write fails if the worker has crashed
    return reader


def _do(
    job: dict[str, Any], adapter: dict[str, Any], option: tuple[str, ...], replies: TextIO
) -> float | None:
    """Convert and run the model. Gives the least time that a run took, if the job asks for it."""
    folder = Path.cwd()
    inputs = _inputs_in(folder, job["inputs"])
    run = adapter["load"](str(Path("model.onnx").resolve()), inputs, job["outputs"], *option)
    _save(list(run(inputs)), len(job["outputs"]), folder)
    for turn, sample in enumerate(job["samples"]):
        unfinished = folder / "unfinished"
        unfinished.mkdir()
        _save(list(run(_inputs_in(Path(sample), job["inputs"]))), len(job["outputs"]), unfinished)
        unfinished.rename(folder / str(turn))
        print(json.dumps({"sample": turn}), file=replies)
    times: list[float] = []
    while job["timed"] and len(times) < _MOST_TIMED:
        if len(times) >= _FEWEST_TIMED and sum(times) > _TIMED_SECONDS:
            break
        start = time.perf_counter()
        run(inputs)
        times.append(time.perf_counter() - start)
    return min(times, default=None)


def _inputs_in(folder: Path, names: list[str]) -> dict[str, Any]:
    import numpy as np

    return {name: np.load(folder / f"in{at}.npy") for at, name in enumerate(names)}


def _save(outputs: list[Any], count: int, folder: Path) -> None:
    import numpy as np

    if len(outputs) != count:
        raise RuntimeError(f"it gives {len(outputs)} outputs of {count}")
    for at, y in enumerate(outputs):
        # What numpy could only pickle, such as a sequence, is not compared.
        numbers = isinstance(y, (np.ndarray, np.generic)) and y.dtype.kind in "biuf"
        np.save(folder / f"out{at}.npy", y if numbers else np.zeros(0))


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
