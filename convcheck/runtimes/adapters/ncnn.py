"""ncnn on the CPU, converted by pnnx."""

from __future__ import annotations

import re
import subprocess
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import Any

TITLE = "ncnn"
INSTALL = "pip install ncnn && pip install --no-deps pnnx"
PRECISION = "float32"


def _pnnx() -> Path:
    """The program in the package, which is not imported because that needs PyTorch."""
    spec = find_spec("pnnx")
    if spec is None or spec.origin is None:
        raise ImportError("No module named 'pnnx'")
    return Path(spec.origin).with_name("pnnx")


def version() -> str:
    import ncnn

    _pnnx()
    return str(ncnn.__version__)


def load(
    path: str, inputs: dict[str, Any], outputs: list[str]
) -> Callable[[dict[str, Any]], list[Any]]:
    import ncnn

    subprocess.run([_pnnx(), path, "fp16=0"], check=True)
    net = ncnn.Net()
    for option in ("fp16_packed", "fp16_storage", "fp16_arithmetic", "bf16_storage"):
        setattr(net.opt, f"use_{option}", False)
    if net.load_param("model.ncnn.param") or net.load_model("model.ncnn.bin"):
        raise RuntimeError("ncnn cannot load what pnnx wrote")
    script = Path("model_ncnn.py").read_text()
    axes = {k: int(n) for k, n in re.findall(r"(\w+)\.numpy\(\)?,? ?batch_index=(\d+)", script)}

    def run(inputs: dict[str, Any]) -> list[Any]:
        with net.create_extractor() as extractor:
            for at, x in enumerate(inputs.values()):
                extractor.input(f"in{at}", ncnn.Mat(x, batch_index=axes[f"in{at}"]).clone())
            results = []
            for at in range(len(outputs)):
                code, y = extractor.extract(f"out{at}")
                if code:
                    raise RuntimeError(f"extract returned {code}")
                results.append(y.numpy(batch_index=axes[f"out{at}"]).copy())
            return results

    return run
