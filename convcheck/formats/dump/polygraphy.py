"""The JSON of `polygraphy run --save-outputs`, in which each array is a .npy file in base64."""

from __future__ import annotations

import base64
import io
import json
import re
from pathlib import Path
from typing import Any

from convcheck import limits
from convcheck.errors import ConvcheckError
from convcheck.formats.dump import tensors
from convcheck.formats.dump.tensors import Dump, Tensor
from convcheck.running import array_files

_WHAT = "what Polygraphy's --save-outputs writes"
_REFERENCE = "onnxrt"  # the runner beside which the port is most often run


def wrote(path: Path) -> bool:
    """Whether a .json file starts as Polygraphy's do, or ends before that could show."""
    try:
        if not path.is_file():  # to open a pipe is to wait for its writer
            return False
        with path.open("rb") as file:
            head = re.sub(rb"\s", b"", file.read(64))
    except OSError:
        return False
    return b'{"lst":'.startswith(head[:7]) or head.startswith(b"[{")


def read(path: Path) -> Dump:
    with tensors.reading(path, _WHAT):
        tensors.require_parsable([path])
        try:
            runners = dict(_parsed(path.read_bytes())["lst"])
            runner = min(runners, key=lambda name: name.startswith(_REFERENCE))
            iterations = runners[runner]
            outputs = {**iterations[0]["outputs"]}
        except AttributeError:
            raise ValueError from None
        tensors.require_few(len(outputs))
    chose = len(runners) > 1 or len(iterations) > 1
    notes = (f"Of Polygraphy's results, the first of '{runner}' was read.",) if chose else ()
    return Dump([_tensor(name, x, f"{path}: '{name}'") for name, x in outputs.items()], notes)


def _parsed(text: bytes) -> Any:
    if sum(map(text.count, b"[{,")) > limits.DUMP_JSON_VALUES:
        raise ConvcheckError(f"over {limits.DUMP_JSON_VALUES:,} values of JSON; save one iteration")
    return json.loads(text)


def _tensor(name: str, stored: Any, place: str) -> Tensor:
    with tensors.reading(place, _WHAT):
        stored = dict(dict(stored).get("values", stored))
        if "array" not in stored:
            raise ConvcheckError("no numpy array (PyTorch's are pickles, which are never loaded)")
        content = base64.b64decode(stored["array"], validate=True)
        stated = tensors.header(io.BytesIO(content), len(content))
    return Tensor(name, place, stated.shape, lambda: array_files.read(io.BytesIO(content), stated))
