"""`python -m mishaps ARGUMENTS` is convcheck, except that a model's name says what befalls it.

The mishap comes just before onnxruntime runs something.
"""

import ctypes
import multiprocessing
import os
import signal
import sys
from pathlib import Path

from convcheck import cli, formats
from convcheck.isolation import child
from convcheck.runtimes.onnxruntime import Session

read, run, models = formats.read, Session.run, []


def remembering(source, options):
    models.append(Path(source))
    return read(source, options)


def with_mishap(*arguments):
    model = models[-1]
    marker = model.with_suffix(".pid")
    is_first_time = not marker.exists()
    marker.write_text(str(os.getpid()))
    if model.stem == "truncated" and str(model) in Path("/proc/self/maps").read_text():
        os.truncate(model, 100)
    elif model.stem == "touched":
        os.utime(model, (1, 1))
    elif model.stem == "segfault":
        ctypes.string_at(0)
    elif model.stem == "exits":
        os._exit(0)
    elif model.stem == "killed_once" and is_first_time:
        os.kill(os.getpid(), signal.SIGKILL)
    elif model.stem == "hangs":
        ctypes.CDLL(None).sleep(1000)
    return run(*arguments)


formats.read, Session.run = remembering, with_mishap
if __name__ == "__main__":
    child._PROCESSES = multiprocessing.get_context(os.environ.get("START_METHOD", "fork"))
    sys.exit(cli.main())
