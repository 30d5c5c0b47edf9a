"""Each form of dump, as the converted side of a small model."""

import base64
import io
import json
import zipfile
from functools import partial

import numpy as np
from models import model, node, normal, run, window

from fuzz_targets import archives, mutations
from fuzz_targets.target import Target, diff, either_way

X = normal(1, 2, 6, 6)
NODES = [
    node("Conv", "x,w", "conv", pads=[1] * 4),
    node("Relu", "conv", "relu"),
    window("MaxPool", "relu", "pool", 3, 2),
    node("Flatten", "pool", "flat"),
    node("MatMul", "flat,fc", "y"),
]


def first_layers(count):
    return model(NODES[:count], X.shape, {"w": normal(4, 2, 3, 3), "fc": normal(16, 5)})


MODEL = first_layers(len(NODES))


def tensors():
    return {"x": X} | {x.name: run(first_layers(at + 1), X)[0] for at, x in enumerate(NODES)}


def compare(data, path):
    diff(MODEL, path, data={"x": X} if either_way(data) else ())


def dump_file(data, folder):
    path = folder / ("y.npy" if data.startswith(b"\x93") else "dump.npz")
    path.write_bytes(data)
    compare(data, path)


def file_seeds(_):
    whole = tensors()
    half = {name: x.astype("f2") for name, x in whole.items()}
    return [archives.npz(whole), archives.npz(half, zipfile.ZIP_DEFLATED), archives.npy(whole["y"])]


def dump_folder(data, folder):
    compare(data, archives.as_folder(data, folder / "dump"))


def folder_seeds(_):
    def text(x):
        np.savetxt(file := io.BytesIO(), x.ravel(), "%.7g")
        return file.getvalue()

    forms = {
        "Result_0/{}.raw": np.ndarray.tobytes,
        "{}.bin": lambda x: x.astype("f2").tobytes(),
        "simulator/{}.txt": text,
        "runtime/npy/{}.npy": archives.npy,
    }
    return [
        archives.packed({name.format(key): write(x) for key, x in tensors().items()})
        for name, write in forms.items()
    ]


def folder_member(data, rng):
    def flat(data, rng):
        return mutations.values(np.frombuffer(data, "f4"), rng).tobytes()

    if data.startswith(b"\x93") or data.isascii():
        return mutations.any_file(data, rng)
    return mutations.by_structure(flat, data, rng)


def polygraphy(data, folder):
    (folder / "dump.json").write_bytes(data)
    compare(data, folder / "dump.json")


def polygraphy_seeds(_):
    encoded = {name: base64.b64encode(archives.npy(x)).decode() for name, x in tensors().items()}
    outputs = {name: {"values": {"array": x}} for name, x in encoded.items()}
    return [json.dumps({"lst": [["trt-runner", [{"outputs": outputs}]]]}).encode()]


TARGETS = [
    Target(dump_file, file_seeds, rounds=30),
    Target(
        dump_folder,
        folder_seeds,
        partial(mutations.by_structure, partial(mutations.archive, mutate=folder_member)),
        rounds=10,
    ),
    Target(polygraphy, polygraphy_seeds, rounds=30),
]
