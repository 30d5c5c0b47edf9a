import gc
import json
import os
import pickle
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
# OpenBLAS's threads spin between the tests' small products, which multiplies their CPU time.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# Without bytecode, every subprocess compiles convcheck afresh.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

import fake_toolchain
import onnx
import pytest
from click.testing import CliRunner
from models import SAMPLES
from sweeps import EVERY_CASE

from convcheck.cli.app import app
from convcheck.isolation.children import Children

if EVERY_CASE:  # numpy has read it, and subprocesses then fork and allocate as a user's would
    del os.environ["OPENBLAS_NUM_THREADS"]


def pytest_collection_finish():
    """`diff` collects garbage between samples, and would walk all of pytest's objects each time."""
    gc.collect()
    gc.freeze()


class Outcome(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out, parse_constant=pytest.fail)

    @property
    def model(self):
        return self.json["models"][0]


def map_in_this_process(children, items, listener, patience=None):
    """In place of `Children.map`. A fork of this process would inherit TensorFlow's and PyTorch's
    locks without their threads. tests/isolation/ and every subprocess use the real one."""
    with children._service() as do:
        return [copied(do(copied(item))) for item in items]


def copied(value):
    return pickle.loads(pickle.dumps(value))


@pytest.fixture
def cli():
    def invoke(*args):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(Children, "map", map_in_this_process)
            result = CliRunner().invoke(app, list(map(str, args)), catch_exceptions=False)
        return Outcome(result.exit_code, result.stdout, result.stderr)

    return invoke


@pytest.fixture
def save(tmp_path):
    def write(model, name="model.onnx", **options):
        path = Path(tmp_path, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        onnx.save(model, path, **options)
        return path

    return write


@pytest.fixture(scope="module")
def installed_fake(tmp_path_factory):
    with fake_toolchain.installed(tmp_path_factory.getbasetemp() / "fake-toolchain") as installed:
        yield installed


@pytest.fixture
def fake(installed_fake):
    """A toolchain with no faults yet, whose workers serve all of a file's tests."""
    installed_fake.reset()
    return installed_fake


@pytest.fixture
def tract_plugin(tmp_path_factory, monkeypatch):
    """samples/toolchain_plugin, as pip installs it. tract itself is not installed."""
    folder = tmp_path_factory.getbasetemp() / "tract-plugin"
    if not folder.exists():
        install = ["pip", "install", "-q", "--target", folder, SAMPLES / "toolchain_plugin"]
        subprocess.run([sys.executable, "-m", *install], check=True, capture_output=True)
    monkeypatch.syspath_prepend(folder)
