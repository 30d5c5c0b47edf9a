"""One worker: a process that has imported a toolchain, and takes its jobs one after another."""

from __future__ import annotations

import json
import os
import re
import signal
import subprocess
import tempfile
import threading
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple

from convcheck import limits
from convcheck.errors import NotInstalled, condensed, reason
from convcheck.isolation import machine, progress
from convcheck.runtimes.toolchains import Toolchain

_SERVE = Path(__file__).with_name("serve.py")
_NO_TELEMETRY = {"ORT_DISABLE_TELEMETRY": "1", "OPENVINO_TELEMETRY_OPTOUT": "1"}
_COMPLAINT = re.compile(r"(?i)error|fail|support|fatal|abort|assert|panic|not exist|can.?(?:no)?t")
_TRACEBACK = re.compile(r'\W*(?:E )?\s*(?:File "|raise |Traceback)')
_LOG_PREFIX = re.compile(
    r"^(?:\[.*?\] ?|global |\S*:\d+:? |[EW] \w+: )+"
)  # a time, a level, a place
# Where in its own source a library gave up, which would push its reason out of the message.
_SOURCE_PLACE = re.compile(
    r"(?:Exception from |Check '[^']*' failed at |OpenCV\(\S+\) )\S+\.[ch](?:pp)?:\d+: ?"
)
_MOST_COMPLAINTS = 2  # lines of a log
_LOG_BYTES = 2**20  # of a log's end, in which they are looked for


class Job(NamedTuple):
    """A model to convert and run. See serve.py for what its folder holds."""

    folder: Path
    inputs: Sequence[str]
    outputs: Sequence[str]
    seconds: float  # after which it counts as hung, anew for each sample
    timed: bool = False
    samples: Sequence[str] = ()  # folders with further inputs


class Ending(NamedTuple):
    """How a job ended."""

    status: Literal["outputs", "refused", "crashed", "timed-out"]
    words: str = ""  # the toolchain's own, unless there are outputs
    seconds: float | None = None  # for one run, if the job was timed


class Worker:
    """Starts at once, so that its toolchain is imported while convcheck does other things."""

    def __init__(self, toolchain: Toolchain, python: str, scratch: Path) -> None:
        self.toolchain, self._python, self._scratch = toolchain, python, scratch
        self.jobs_done = 0
        self._timed_out = False
        home = tempfile.mkdtemp(prefix="worker-", dir=scratch)
        self._log = Path(home, "log.txt")
        command = [python, str(_SERVE), str(toolchain.adapter), *filter(None, [toolchain.option])]
        # Whatever a toolchain leaves in a temporary folder then goes with the scratch folder.
        temporary = dict.fromkeys(("TMPDIR", "TEMP", "TMP"), home)
        environment = {**machine.NO_SPINNING, **os.environ, **_NO_TELEMETRY, **temporary}
        with self._log.open("ab") as log:
            try:
                self._process = subprocess.Popen(
                    command,
                    cwd=scratch,
                    env=environment,
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=log,
                    bufsize=0,
                    start_new_session=True,  # so that it can be ended with all that it started
                )
            except OSError as error:
                raise NotInstalled(f"{python} cannot be run: {reason(error)}") from None

    @property
    def alive(self) -> bool:
        return self._process.returncode is None

    @cached_property
    def version(self) -> str:
        """The toolchain's, once it is imported. Raises NotInstalled."""
        reply = self._reply(limits.TOOLCHAIN_START_SECONDS)
        if reply and "version" in reply:
            return condensed(reply["version"])
        self.stop()
        title, install = self.toolchain.title, self.toolchain.install
        words = condensed(reply["error"]) if reply else self._last_words().words
        if not (reply and reply["missing"]):
            raise NotInstalled(f"{title} cannot be used under {self._python}: {words}")
        raise NotInstalled(
            f"{title} is not installed for {self._python} ({words}). Install it with `{install}`,"
            f" or name a Python that has it with --python {self.toolchain.family}=INTERPRETER",
            install,
        )

    def do(self, job: Job) -> Ending:
        """After a crash or a hang, the worker is no longer `alive`. Raises NotInstalled."""
        assert self.version is not None and self._process.stdin
        os.truncate(self._log, 0)
        with suppress(OSError):  # if it has died, there will be no reply either
            request = {**job._asdict(), "folder": str(job.folder)}
            self._process.stdin.write(json.dumps(request).encode() + b"\n")
        reply = self._reply(job.seconds)
        while reply and "sample" in reply:
            reply = self._reply(job.seconds)
        self.jobs_done += 1
        if reply is None:
            self.stop()
            return self._last_words(job.seconds)
        if "error" in reply:
            return Ending("refused", self._with_complaints(reply["error"]))
        return Ending("outputs", seconds=reply["seconds"])

    def kill(self) -> None:
        """End the process and all that it started. Any thread may call this."""
        with suppress(OSError):
            if hasattr(os, "killpg"):
                os.killpg(self._process.pid, signal.SIGKILL)
            else:
                self._process.kill()

    def stop(self) -> None:
        if self.alive:
            self.kill()
            self._process.wait()
        for pipe in filter(None, (self._process.stdin, self._process.stdout)):
            pipe.close()

    def _reply(self, seconds: float) -> dict[str, Any] | None:
        """None if the worker died first, or was killed for taking longer."""
        assert self._process.stdout
        progress.alive(busy_for=seconds)
        timer = threading.Timer(min(seconds, threading.TIMEOUT_MAX), self._time_out)
        timer.daemon = True
        timer.start()
        try:
            # A wrapper script, or a sitecustomize, may print before the worker has started.
            for line in self._process.stdout:
                with suppress(ValueError):
                    if isinstance(reply := json.loads(line), dict):
                        return reply
            return None
        finally:
            timer.cancel()

    def _time_out(self) -> None:
        self._timed_out = True
        self.kill()

    def _last_words(self, seconds: float = limits.TOOLCHAIN_START_SECONDS) -> Ending:
        if self._timed_out:
            return Ending("timed-out", f"it was still running after {seconds:.3g} s")
        code = self._process.returncode
        how = signal.strsignal(-code) if code < 0 else f"exit code {code}"
        return Ending("crashed", self._with_complaints(how or f"signal {-code}"))

    def _with_complaints(self, words: str) -> str:
        """Many toolchains print their reason, and raise little or nothing."""
        with self._log.open("rb") as log:
            log.seek(max(0, self._log.stat().st_size - _LOG_BYTES))
            lines = log.read().decode(errors="replace").splitlines()
        said = " ".join(_SOURCE_PLACE.sub("", words).split())
        picked = (x for x in lines if _COMPLAINT.search(x) and not _TRACEBACK.match(x))
        complaints = dict.fromkeys(_LOG_PREFIX.sub("", condensed(line)) for line in picked)
        new = [line for line in complaints if line not in said and said not in line]
        text = "; ".join([said.rstrip("."), *new[:_MOST_COMPLAINTS]])
        return condensed(re.sub(re.escape(f"{self._scratch}{os.sep}") + r"[\w-]+[/\\]?", "", text))
