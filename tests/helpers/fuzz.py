"""Fuzzes one reader with atheris, on Linux: python tests/helpers/fuzz.py TARGET -max_total_time=60

It goes on past each failure, and starts again after a native crash. FOLDER/TARGET keeps the corpus,
and in found/ one input and traceback for each place that failed. --replay runs those once more.
"""

import argparse
import faulthandler
import hashlib
import mmap
import multiprocessing
import os
import random
import resource
import signal
import sys
import tempfile
import time
import traceback
from importlib import import_module
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import atheris

SLOW_SECONDS = 10  # of CPU for one input, so that a busy machine finds nothing false
HANG_SECONDS = 90  # by the clock, for native code that no signal handler interrupts
LIBFUZZER = ["-max_len=100000", "-len_control=0", f"-timeout={HANG_SECONDS}", "-rss_limit_mb=3000"]


class TooSlow(BaseException):
    """No `except Exception` may swallow it."""


def too_slow(*_):
    raise TooSlow


def failure(target, data, scratch):
    """The exception's type and innermost line of convcheck, and its traceback; or None."""
    signal.signal(signal.SIGPROF, too_slow)
    try:
        try:
            signal.setitimer(signal.ITIMER_PROF, SLOW_SECONDS)
            target.run(data, scratch)
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)
    except (Exception, TooSlow) as error:
        frames = traceback.extract_tb(error.__traceback__)
        last = ([x for x in frames if "/convcheck/" in x.filename] or frames)[-1]
        place = f"{type(error).__name__}-{Path(last.filename).stem}-{last.lineno}"
        return place, traceback.format_exc()
    return None


def fuzz(target, folder, count, options):
    """Never returns. `count` is shared with the parent, which outlives a crash."""
    for seed in () if any((folder / "corpus").iterdir()) else target.seeds(folder / "scratch"):
        (folder / "corpus" / hashlib.sha1(seed).hexdigest()).write_bytes(seed)

    def one(data):
        count[0] += 1
        if found := failure(target, data, folder / "scratch"):
            path = folder / "found" / found[0]
            if not path.exists():
                path.write_bytes(data)
                path.with_suffix(".txt").write_text(found[1], errors="replace")

    def mutate(data, most, seed):
        rng = random.Random(seed)
        if data and rng.random() < 0.9:
            return target.mutate(data, rng)[:most]
        return atheris.Mutate(data, min(most, len(data) + 64))

    paths = [str(folder / "corpus"), f"-artifact_prefix={folder}/found/"]
    atheris.Setup([sys.argv[0], *paths, *LIBFUZZER, *options], one, custom_mutator=mutate)
    atheris.Fuzz()


def in_a_child(seconds, function, *args):
    """Its exit code. A fork saves importing and instrumenting everything again."""
    child = multiprocessing.get_context("fork").Process(target=function, args=args)
    child.start()
    child.join(seconds + 2 * HANG_SECONDS)
    child.kill()  # on a corrupt heap, libFuzzer's own report can hang
    child.join()
    return child.exitcode


def fuzz_for(seconds, target, folder, options):
    count, end = memoryview(mmap.mmap(-1, 8)).cast("q"), time.monotonic() + seconds
    while (left := int(end - time.monotonic())) > 0:
        before = count[0]
        code = in_a_child(left, fuzz, target, folder, count, [f"-max_total_time={left}", *options])
        if not code or count[0] == before:
            break
    cpu = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    print(f"{count[0]} executions in {cpu:.0f} s of CPU")


def replay(target, folder):
    def run(paths):
        faulthandler.enable()
        for path in paths:
            if found := failure(target, path.read_bytes(), folder / "scratch"):
                print(path, found[0], found[1].splitlines()[-1][:200], flush=True)

    found = sorted(x for x in (folder / "found").iterdir() if not x.suffix)
    native = [x for x in found if x.name.startswith(("crash-", "oom-", "timeout-"))]
    for path in native:
        if code := in_a_child(0, run, [path]):
            print(path, f"exit code {code}", flush=True)
    run([x for x in found if x not in native] + sorted((folder / "corpus").iterdir()))


def main():
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other options go to libFuzzer.")
    parser.add_argument("target")
    parser.add_argument("-max_total_time", type=int, default=60)
    parser.add_argument("--folder", type=Path, default=Path(tempfile.gettempdir(), "fuzz"))
    parser.add_argument("--replay", action="store_true")
    asked, options = parser.parse_known_args()
    with atheris.instrument_imports(include=["nothing" if asked.replay else "convcheck"]):
        from fuzz_targets import TARGETS

        if not (target := TARGETS.get(asked.target)):
            parser.error(f"choose a target from {', '.join(TARGETS)}")
        for module in ("convcheck.checking.command", "convcheck.diffing.command", target.extra):
            import_module(module or "convcheck")
        folder = asked.folder / asked.target
        for name in ("corpus", "found", "scratch"):
            (folder / name).mkdir(parents=True, exist_ok=True)
        if asked.replay:
            return replay(target, folder)
        fuzz_for(asked.max_total_time, target, folder, options)
    print(*sorted(x for x in (folder / "found").iterdir() if not x.suffix), sep="\n")
    return None


if __name__ == "__main__":
    main()
