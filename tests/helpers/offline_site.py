"""A sitecustomize that notes every use of the network, which it refuses, and every program."""

import json
import os
import sys

NETWORK = (
    "socket.connect",
    "socket.getaddrinfo",
    "socket.gethostby",
    "socket.getnameinfo",
    "socket.send",
    "urllib.Request",
)
PROGRAMS = ("subprocess.Popen", "os.system", "os.exec", "os.posix_spawn", "os.spawn")
LOG = os.environ["OFFLINE_LOG"]


def note(kind, words):
    with open(LOG, "a") as log:  # noqa: PTH123  # nothing may be imported in an audit hook
        log.write(json.dumps([kind, words]) + "\n")


def audit(event, arguments):
    if event.startswith(NETWORK):
        note("network", f"{event} {arguments}")
        raise OSError("no network in this test")
    if event.startswith(PROGRAMS):
        note("program", str(arguments[:2]))
    elif event == "import" and arguments[0].partition(".")[0] in ("pip", "ensurepip"):
        note("program", "import pip")


note("started", sys.executable)
sys.addaudithook(audit)
