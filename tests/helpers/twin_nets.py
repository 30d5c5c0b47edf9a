"""A random net, written twice: as a source, and as a port with one fault planted in it.

The port has other names, takes channels-last input, wraps its layers in transposes, folds
BatchNorm, merges convolutions and pads explicitly, as converters do.
"""

import random

import numpy as np
from models import model, node, normal

C, SIZE = 4, 16
FAULTS = {
    "asymmetric-padding": "strided",
    "output-size": "conv",
    "kernel-flip": "conv",
    "weight-layout": "conv",
    "channel-order": "conv",
    "weights": "conv",
    "batchnorm-epsilon": "conv",
    "ceil-mode": "max",
    "zero-pad-max": "max",
    "average-divisor": "average",
    "deconv-crop": "deconv",
    "lrn-alpha": "lrn",
    "resize-mode": "resize",
    "merge-border": "composed",
    "merge-kernel": "composed",
    "merge-kernel:off-centre": "branches",
    "flatten-order": "dense",
}
BLOCKS = sorted(set(FAULTS.values()) - {"dense"})
K3 = {"kernel_shape": [3, 3]}


class Writer:
    def __init__(self, port):
        self.port, self.nodes, self.constants, self.last = port, [], {}, "x"

    def add(self, name, op, *operands, source=None, **attributes):
        name = f"t{len(self.nodes)}" if self.port else name
        inputs = [source or self.last]
        for operand in operands:
            inputs.append(operand if isinstance(operand, str) else f"c{len(self.constants)}")
            if not isinstance(operand, str):
                self.constants[inputs[-1]] = np.asarray(operand)
        self.nodes.append(node(op, inputs, name, **attributes))
        self.last = name
        return name


def composed(a, b):
    """The kernel of correlating with b, then with a: their true convolution."""
    whole = np.zeros((C, C, 5, 5), "f")
    for i, j in np.ndindex(3, 3):
        whole[:, :, i : i + 3, j : j + 3] += np.einsum("om,mixy->oixy", a[:, :, i, j], b)
    return whole


def conv(w, name, seed, fault):
    kernel, bias = (
        normal(C, C, 3, 3, seed=seed + 1000 * (fault == "weights")) / 5,
        normal(C, seed=seed) / 5,
    )
    variance, ones = np.float32([0.01, 0.5, 1, 0.05]), np.ones(C, "f")
    if not w.port:
        w.add(name, "Conv", kernel, bias, pads=[1] * 4)
        w.add(f"{name}_bn", "BatchNormalization", variance**0.5, 0.1 * ones, 0 * ones, variance)
    else:
        gain = (variance / (variance + (1e-3 if fault == "batchnorm-epsilon" else 1e-5))) ** 0.5
        kernel = {
            "kernel-flip": kernel[..., ::-1, ::-1],
            "weight-layout": kernel.swapaxes(0, 1),
            "channel-order": kernel[:, ::-1],
        }.get(fault, kernel)
        w.add(
            name,
            "Conv",
            kernel * gain[:, None, None, None],
            bias * gain + 0.1,
            pads=[1 + (fault == "output-size")] * 4,
        )
    w.add(f"{name}_act", "LeakyRelu", alpha=0.5)


def strided(w, name, seed, fault):
    if w.port and not fault:
        w.add(name, "Pad", [0, 0, 1, 1] * 2)
    padding = {"auto_pad": "SAME_UPPER"} if fault else {"pads": [int(not w.port)] * 4}
    w.add(name, "Conv", normal(C, C, 3, 3, seed=seed) / 5, strides=[2, 2], **padding)
    w.add(f"{name}_up", "Resize", "", np.float32([1, 1, 2, 2]))


def max_pool(w, name, seed, fault):
    w.add(f"{name}_shift", "Sub", np.float32(1))
    if fault == "zero-pad-max":
        w.add(name, "Pad", [0, 0, 0, 0, 0, 0, 1, 1])
    w.add(name, "MaxPool", **K3, strides=[2, 2], ceil_mode=int(not fault))
    w.add(f"{name}_up", "Resize", "", np.float32([1, 1, 2, 2]))


def average(w, name, seed, fault):
    w.add(name, "AveragePool", **K3, pads=[1] * 4, count_include_pad=int(not fault))


def deconv(w, name, seed, fault):
    w.add(f"{name}_down", "AveragePool", kernel_shape=[2, 2], strides=[2, 2])
    crop = {"pads": [0, 0, 1, 1]} if fault else {"pads": [1] * 4, "output_padding": [1, 1]}
    w.add(name, "ConvTranspose", normal(C, C, 3, 3, seed=seed) / 3, strides=[2, 2], **crop)


def lrn(w, name, seed, fault):
    w.add(name, "LRN", size=3, alpha=0.03 if fault else 0.01)


def resize(w, name, seed, fault):
    w.add(f"{name}_down", "AveragePool", kernel_shape=[2, 2], strides=[2, 2])
    centres = "align_corners" if fault else "half_pixel"
    w.add(
        name,
        "Resize",
        "",
        np.float32([1, 1, 2, 2]),
        mode="linear",
        coordinate_transformation_mode=centres,
    )


def two_in_a_row(w, name, seed, fault, border):
    a, b = (normal(C, C, 3, 3, seed=seed + i) / 5 for i in (0, 500))
    if w.port:
        w.add(
            name,
            "Conv",
            composed(a[..., ::-1, ::-1] if fault == "merge-kernel" else a, b),
            pads=[2] * 4,
        )
    else:
        w.add(name, "Conv", b, pads=[1 if border else 2] * 4)
        w.add(f"{name}_second", "Conv", a, pads=[int(border)] * 4)
    w.add(f"{name}_act", "LeakyRelu", alpha=0.5)


def branches(w, name, seed, fault):
    wide, narrow, x = (
        normal(C, C, 3, 3, seed=seed) / 7,
        normal(C, C, 1, 1, seed=seed + 500) / 3,
        w.last,
    )
    if w.port:
        at = 0 if fault else 1
        wide[:, :, at, at] += narrow[:, :, 0, 0]
        wide[:, :, 1, 1] += np.eye(C, dtype="f")
        w.add(name, "Conv", wide, pads=[1] * 4)
    else:
        first = w.add(name, "Conv", wide, pads=[1] * 4)
        w.add(f"{name}_narrow", "Conv", narrow, source=x)
        w.add(f"{name}_sum", "Add", first)
        w.add(f"{name}_skip", "Add", x)
    w.add(f"{name}_act", "LeakyRelu", alpha=0.5)


def dense(w, name, seed, fault):
    w.add(f"{name}_size", "Resize", "", "", [1, C, 20, 20], mode="linear")
    weights = normal(C, 20, 20, 10, seed=seed) / 40
    if w.port:
        w.add(name, "Transpose", perm=[0, 2, 3, 1])
        weights = weights if fault else weights.transpose(1, 2, 0, 3)
    w.add(f"{name}_flat", "Flatten")
    w.add(name, "MatMul", weights.reshape(-1, 10))
    w.add("prob", "Softmax")


WRITERS = {"conv": conv, "strided": strided, "max": max_pool, "average": average, "deconv": deconv}
WRITERS |= {"lrn": lrn, "resize": resize, "branches": branches, "dense": dense}


def twins(seed, fault=None):
    """The source, the port, and the source layer at fault."""
    rng = random.Random(seed)
    blocks = [*rng.choices(BLOCKS, k=5), "dense"]
    at = 5 if fault == "flatten-order" else rng.randrange(5)
    blocks[at] = FAULTS.get(fault, blocks[at])
    models = []
    for w in (Writer(port=False), Writer(port=True)):
        for i, block in enumerate(blocks):
            if w.port:
                if i:
                    w.add("", "Transpose", perm=[0, 2, 3, 1])
                w.add("", "Transpose", perm=[0, 3, 1, 2])
            arguments = (w, f"layer{i}", seed * 10 + i, fault if w.port and i == at else None)
            if block == "composed":
                two_in_a_row(*arguments, border=(i, fault) == (at, "merge-border"))
            else:
                WRITERS[block](*arguments)
        models.append(
            model(w.nodes, [1, SIZE, SIZE, C] if w.port else [1, C, SIZE, SIZE], w.constants)
        )
    return *models, f"layer{at}" + "_bn" * (fault == "batchnorm-epsilon")
