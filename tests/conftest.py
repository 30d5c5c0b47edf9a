import json
import os
from pathlib import Path
from typing import NamedTuple

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import onnx
import pytest
from typer.testing import CliRunner

from convcheck.cli.app import app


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


@pytest.fixture
def cli():
    def invoke(*args):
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
