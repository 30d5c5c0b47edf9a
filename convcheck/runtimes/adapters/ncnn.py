"""ncnn on the CPU, converted by pnnx."""

from __future__ import annotations

import os
import re
import shutil
import signal
import subprocess
from collections.abc import Callable
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

TITLE = "ncnn"
INSTALL = "pip install ncnn && pip install --no-deps pnnx"  # pnnx would bring PyTorch
PRECISION = "float32"


def _pnnx() -> str:
    """The program in the package, which is not imported because that needs PyTorch."""
    spec = find_spec("pnnx")
    program = spec and spec.origin and shutil.which("pnnx", path=Path(spec.origin).parent)
    if not program:
        raise ImportError("No module named 'pnnx'")
    return program


def version() -> str:
    import ncnn

    _pnnx()
    # Releases are known by their date, and the two packages need not have the same.
    runtime, converter = str(ncnn.__version__).rpartition(".")[2], metadata.version("pnnx")
    return runtime if runtime == converter else f"{runtime} with pnnx {converter}"


def load(
    path: str, inputs: dict[str, Any], outputs: list[str]
) -> Callable[[dict[str, Any]], list[Any]]:
    import ncnn

    source = Path(path)
    _convert(source)
    net, layers = ncnn.Net(), source.with_suffix(".ncnn.param")
    for option in ("fp16_packed", "fp16_storage", "fp16_arithmetic", "bf16_storage"):
        setattr(net.opt, f"use_{option}", False)
    # pnnx succeeds even if it leaves a layer as it was. Loading then prints which.
    if net.load_param(str(layers)) or net.load_model(str(source.with_suffix(".ncnn.bin"))):
        raise RuntimeError("ncnn cannot load what pnnx wrote")
    # pnnx numbers inputs and outputs in the graph's order, and guesses the batch axis of each.
    sources = {f"in{at}": name for at, name in enumerate(inputs)}
    results = {f"out{at}": name for at, name in enumerate(outputs)}
    batch = _batch_axes(source.with_name(f"{source.stem}_ncnn.py"))
    if set(batch) != {*sources, *results}:
        raise RuntimeError("pnnx changed the number of inputs or outputs")
    indices = _indices(layers)

    def run(inputs: dict[str, Any]) -> list[Any]:
        with net.create_extractor() as extractor:
            for blob, name in sources.items():
                x = np.ascontiguousarray(inputs[name], np.int32 if blob in indices else np.float32)
                # A Mat borrows the array's memory, which a layer may overwrite.
                if extractor.input(blob, ncnn.Mat(x, batch_index=batch[blob]).clone()):
                    raise RuntimeError(f"the converted model lacks the input '{name}'")
            return [extract(extractor, blob, name) for blob, name in results.items()]

    def extract(extractor: Any, blob: str, name: str) -> Any:
        code, y = extractor.extract(blob)
        if code or y.empty():
            raise RuntimeError(f"ncnn cannot compute '{name}' (code {code})")
        return np.array(y.numpy(batch_index=batch[blob]))

    return run


def _convert(source: Path) -> None:
    # It finds external weights only if it is given the bare file name. It embeds onnxruntime.
    command = [_pnnx(), source.name, "fp16=0"]
    environment = {**os.environ, "ORT_DISABLE_TELEMETRY": "1"}
    code = subprocess.run(command, cwd=source.parent, env=environment, check=False).returncode
    if code < 0:
        raise RuntimeError(f"pnnx crashed ({signal.strsignal(-code)})")
    if code:
        raise RuntimeError(f"pnnx exited with {code}")


def _batch_axes(script: Path) -> dict[str, int]:
    """Only the example script that pnnx writes has them. 233 means that there is none."""
    text = script.read_text("utf-8", "replace")
    found = re.findall(r"\b((?:in|out)\d+)\.numpy\(.*batch_index=(\d+)", text)
    if not found:
        raise RuntimeError("this pnnx is too old to state batch axes: upgrade pnnx and ncnn")
    return {blob: int(axis) for blob, axis in found}


def _indices(layers: Path) -> set[str]:
    """The blobs that lead to an Embed, which reads int32. Any other layer reads float32."""
    blobs: set[str] = set()
    for line in reversed(layers.read_text("utf-8", "replace").splitlines()[2:]):
        kind, _, reads, writes, *rest = line.split()
        if kind == "Embed" or blobs.intersection(rest[int(reads) :][: int(writes)]):
            blobs.update(rest[: int(reads)])
    return blobs
