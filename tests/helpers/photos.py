"""Folders of images, and a small classifier to run them through."""

import numpy as np
from models import model, node, normal
from onnx import TensorProto
from PIL import Image

MEAN, STD = np.float32([124, 116, 104]), np.float32([58, 57, 59])


def photo(seed, size=(40, 30)):
    """Smooth patches of colour."""
    coarse = np.random.default_rng(seed).integers(0, 256, (4, 4, 3), np.uint8)
    return Image.fromarray(coarse).resize(size, Image.Resampling.BICUBIC)


def write_photos(folder, count, suffix="png"):
    folder.mkdir(parents=True, exist_ok=True)
    for at in range(count):
        photo(at).save(folder / f"{at:03}.{suffix}")
    return folder


def classifier(before=(), after=(), shape=(1, 3, 16, 16), dtype=TensorProto.FLOAT, **changed):
    """`before` leads from "x" to the first layer, and `after` from "relu" to the second."""
    pads = changed.pop("pads", [0] * 4)
    constants = {
        "w": normal(8, 3, 3, 3) / 4,
        "b": normal(8, seed=1) / 4,
        "w2": normal(8, 8, 3, 3, seed=2) / 6,
        "fc": normal(8, 10, seed=3),
    }
    nodes = [
        *before,
        node("Conv", [before[-1].output[0] if before else "x", "w", "b"], "conv", pads=pads),
        node("Relu", "conv", "relu"),
        *after,
        node("Conv", [after[-1].output[0] if after else "relu", "w2"], "conv2"),
        node("GlobalMaxPool", "conv2", "pool"),
        node("Flatten", "pool", "flat"),
        node("MatMul", "flat,fc", "y"),
    ]
    return model(nodes, shape, constants | changed, dtype=dtype, out=TensorProto.FLOAT)
