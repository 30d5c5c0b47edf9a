"""The JSON of `polygraphy run --save-outputs`, in which each array is a .npy file in base64."""

from __future__ import annotations

import base64
import io
import json
import re
from pathlib import Path
from typing import Any

from numpy.lib import format as npy

from convcheck.errors import ConvcheckError
from convcheck.formats.dump import tensors
from convcheck.formats.dump.tensors import Dump, Tensor

_WHAT = "what Polygraphy's --save-outputs writes"
_REFERENCE = "onnxrt"  # the runner beside which the port is most often run


def wrote(path: Path) -> bool:
    """Whether a .json file starts as Polygraphy's do, or ends before that could show."""
    try:
        with path.open("rb") as file:
            head = re.sub(rb"\s", b"", file.read(64))
    except OSError:
        return False
    return b'{"lst":'.startswith(head[:7]) or head.startswith(b"[{")


def read(path: Path) -> Dump:
    with tensors.reading(path, _WHAT):
        tensors.require_parsable(path)
        try:
            runners = dict(json.loads(path.read_bytes())["lst"])
            runner = min(runners, key=lambda name: name.startswith(_REFERENCE))
            iterations = runners[runner]
            outputs = dict(iterations[0]["outputs"])
        except (LookupError, AttributeError):
            raise ValueError from None
    chose = len(runners) > 1 or len(iterations) > 1
    notes = (f"Of Polygraphy's results, the first of '{runner}' was read.",) if chose else ()
    return Dump([_tensor(name, x, f"{path}: '{name}'") for name, x in outputs.items()], notes)


def _tensor(name: str, stored: Any, place: str) -> Tensor:
    with tensors.reading(place, _WHAT):
        stored = dict(dict(stored).get("values", stored))
        if "array" not in stored:
            raise ConvcheckError("no numpy array (PyTorch's are pickles, which are never loaded)")
        content = base64.b64decode(stored["array"], validate=True)
        shape = tensors.stated_shape(io.BytesIO(content), len(content))
    return Tensor(
        name, place, shape, lambda: npy.read_array(io.BytesIO(content), allow_pickle=False)
    )
