"""Installs fake_adapter.py as plugins, and tells it how to misbehave. Use the `fake` fixture.

    fake.does(wrong="Sigmoid", refuse="Elu")     # fake_adapter.py lists the faults
    result = fake.check(chain("Conv", "Sigmoid"))

`convcheck.check`, the `cli` fixture and subprocesses all know its targets.
"""

import json
import os
from contextlib import contextmanager
from pathlib import Path

import pytest
from models import net, node, window

import convcheck

# Each target, with the constants in which it differs. None leaves one out.
TARGETS = {
    "fake": {},
    "fake-other": {"TITLE": "Other"},
    "fake-unstated": {"PRECISION": None},
    "fake-loader": {"CONVERTS": False},
    "fake-nhwc": {"MOVES_CHANNELS": True, "DYNAMIC": False},
}


def chain(*ops, size=8, **options):
    """One layer after another, named "conv0", "relu1" and so on. Windows are 3x3 and padded."""
    nodes, last = [], "x"
    for at, op in enumerate(ops):
        name = f"{op.lower()}{at}"
        is_window = op.endswith(("Conv", "Pool"))
        nodes.append(window(op, last, name, 3, 1, 1) if is_window else node(op, last, name))
        last = name
    return net(nodes, size, **options)


def write_plugin(folder, name, source):
    """As pip would install it into a folder."""
    module = f"convcheck_{name.replace('-', '_')}"
    info = folder / f"{module}-1.0.dist-info"
    info.mkdir(parents=True, exist_ok=True)
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {module}\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(f"[convcheck.toolchains]\n{name} = {module}\n")
    (folder / f"{module}.py").write_text(source)


def _source(constants):
    lines = []
    for line in Path(__file__).with_name("fake_adapter.py").read_text().splitlines():
        name = line.partition(" = ")[0]
        if name not in constants:
            lines.append(line)
        elif constants[name] is not None:
            lines.append(f"{name} = {constants[name]!r}")
    return "\n".join(lines) + "\n"


class _KeptWorkers(convcheck.Workers):
    """They outlast a command's `with` block, since starting one costs more than most tests."""

    def __exit__(self, *error):
        pass


class Fake:
    def __init__(self, home):
        self.home, self.workers = home, _KeptWorkers()
        self.reset()

    def reset(self):
        for target in TARGETS:
            self.does(target)
        for log in self.home.glob("*.jsonl"):
            log.unlink()

    def does(self, target="fake", **faults):
        """These faults, and no others, from the next job on."""
        (self.home / f"{target}.json").write_text(json.dumps(faults))

    def check(self, model, *targets, **options):
        return convcheck.check(model, targets=targets or ["fake"], workers=self.workers, **options)

    def serve(self, monkeypatch, command="check"):
        """Have a command use these workers, whatever its --python and --timeout."""
        module = {"check": "gate.checker", "fix": "cli.fix"}[command]
        monkeypatch.setattr(f"convcheck.{module}.Workers", lambda *options: self.workers)

    def log(self, name="jobs"):
        """What the adapters have noted in this test: "jobs", "started" or "hung"."""
        file = self.home / f"{name}.jsonl"
        lines = file.read_text().split("\n")[:-1] if file.exists() else []
        return [json.loads(line) for line in lines]


@contextmanager
def installed(home):
    """`home` must be the same throughout a process, as convcheck remembers where an adapter is."""
    for target, constants in TARGETS.items():
        write_plugin(home, target, _source({"NAME": target, **constants}))
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(home)
        patch.setenv("PYTHONPATH", str(home), prepend=os.pathsep)
        patch.setenv("FAKE_TOOLCHAIN_HOME", str(home))
        fake = Fake(home)
        try:
            yield fake
        finally:
            fake.workers.close()
