"""Small nets with seeded weights, as lists of layers that can be edited and then written out."""

from dataclasses import dataclass, field, replace

import numpy as np


@dataclass(frozen=True)
class Layer:
    """An ONNX operator, or Relu6, SiLU or Linear. Its output has its name."""

    name: str
    op: str
    inputs: tuple
    constants: tuple = ()
    attributes: dict = field(default_factory=dict)

    def having(self, **attributes):
        return replace(self, attributes=self.attributes | attributes)

    def weighted(self, weights):
        return replace(self, constants=(weights, *self.constants[1:]))


class Net:
    def __init__(self, seed, size=32):
        self.rng = np.random.default_rng(seed)
        self.size, self.opset = size, 17 + seed % 4
        self.layers, self.outputs, self.channels = [], [], {"x": 3}

    def normal(self, *shape, scale=1.0):
        return (self.rng.standard_normal(shape) * scale).astype("f")

    def gains(self, channels):
        return self.rng.uniform(0.7, 1.3, channels).astype("f")

    def add(self, op, inputs, *constants, channels=None, **attributes):
        inputs = (inputs,) if isinstance(inputs, str) else tuple(inputs)
        name = f"{op.lower()}_{len(self.layers)}"
        self.layers.append(Layer(name, op, inputs, tuple(map(np.asarray, constants)), attributes))
        self.channels[name] = channels or self.channels[inputs[0]]
        return name

    def conv(self, x, out, k=3, stride=1, act="Relu", norm=True, group=1, gain=1.0, pad=None):
        depth = self.channels[x] // group
        he = ((2 if act else 1) / (depth * k * k)) ** 0.5
        kernel = self.normal(out, depth, k, k, scale=gain * he)
        pads = [k // 2 if pad is None else pad] * 4
        window = {"kernel_shape": [k, k], "strides": [stride] * 2, "pads": pads, "group": group}
        bias = self.normal(out, scale=0.3 * gain)
        if norm:
            # Variances reach down to where epsilon matters, and the kernel shrinks to match.
            spread = (10 ** self.rng.uniform(-1.2, 0.2, out)).astype("f")
            x = self.add("Conv", x, kernel * spread[:, None, None, None], channels=out, **window)
            mean = self.normal(out, scale=0.2 * gain) * spread
            x = self.add(
                "BatchNormalization", x, self.gains(out), bias, mean, spread**2, epsilon=1e-5
            )
        else:
            x = self.add("Conv", x, kernel, bias, channels=out, **window)
        return self.add(act, x) if act else x

    def pool(self, op, x, k, stride, **attributes):
        pads = [(k - 1) // 2] * 4
        return self.add(op, x, kernel_shape=[k, k], strides=[stride] * 2, pads=pads, **attributes)

    def average(self, x, stride):
        return self.pool("AveragePool", x, 3, stride, count_include_pad=int(self.rng.integers(2)))

    def upsample(self, x, mode):
        return self.add("Resize", x, np.float32([1, 1, 2, 2]), mode=mode)

    def concat(self, *parts):
        return self.add("Concat", parts, channels=sum(self.channels[p] for p in parts), axis=1)

    def flatten(self, x, cells=1):
        return self.add("Flatten", x, channels=self.channels[x] * cells)

    def dense(self, x, out, op="Gemm"):
        depth = self.channels[x]
        weights = self.normal(depth, out, scale=depth**-0.5)
        return self.add(op, x, weights, self.normal(out, scale=0.3), channels=out)

    def layer_norm(self, x):
        width = self.channels[x]
        return self.add("LayerNormalization", x, self.gains(width), self.normal(width, scale=0.2))

    def classify(self, x):
        return self.ending(self.dense(self.flatten(self.add("GlobalAveragePool", x)), 10))

    def ending(self, *outputs):
        self.outputs = list(outputs)
        return self


def vgg(seed):
    net, x = Net(seed, size=24), "x"
    for width in (8, 16):
        x = net.conv(net.conv(x, width, norm=False), width)
        x = net.pool("MaxPool", x, 2, 2)
    x = net.average(net.conv(x, 16, norm=False), stride=2)
    x = net.add("Relu", net.dense(net.flatten(x, cells=9), 32))
    x = net.add("Relu", net.dense(x, 32))
    return net.ending(net.dense(x, 10))


def bottleneck(net, x, out, stride=1, gain=0.7):
    y = net.conv(net.conv(x, 8, k=1), 8, stride=stride)
    y = net.conv(y, out, k=1, act=None, gain=gain)
    if stride > 1 or net.channels[x] != out:
        x = net.conv(x, out, k=1, stride=stride, act=None)
    return net.add("Relu", net.add("Add", [y, x]))


def resnet(seed):
    net = Net(seed)
    x = net.pool("MaxPool", net.conv("x", 8, k=5), 3, 2)
    for out, stride in ((16, 1), (16, 1), (32, 2), (32, 1)):
        x = bottleneck(net, x, out, stride)
    return net.classify(x)


def squeeze_excite(net, x):
    y = net.conv(net.add("GlobalAveragePool", x), 8, k=1, norm=False)
    y = net.conv(y, net.channels[x], k=1, norm=False, act="Sigmoid")
    return net.add("Mul", [x, y])


def mobilenet(seed):
    net = Net(seed)
    x = net.conv("x", 8, stride=2, act="HardSwish")
    for out, stride, act in ((8, 1, "Relu6"), (16, 2, "Relu6"), (16, 1, "HardSwish")):
        y = net.conv(x, 32, k=1, act=act, gain=1.5)
        y = net.conv(y, 32, stride=stride, act=act, group=32)
        y = net.conv(squeeze_excite(net, y) if out == 16 else y, out, k=1, act=None)
        x = net.add("Add", [y, x]) if stride == 1 else y
    return net.classify(net.conv(x, 32, k=1, act="HardSwish"))


def inception(seed):
    net = Net(seed, size=24)
    x = net.conv("x", 16, stride=2, act=None)
    for first in (True, False):
        pooled = net.pool("MaxPool", x, 3, 1) if first else net.average(x, stride=1)
        x = net.concat(
            net.conv(x, 8, k=1),
            net.conv(net.conv(x, 8, k=1), 8),
            net.conv(net.conv(x, 8, k=1), 8, k=5),
            net.conv(pooled, 8, k=1),
        )
    return net.classify(x)


def unet(seed):
    net = Net(seed, size=24)
    top = net.conv(net.conv("x", 8), 8)
    middle = net.conv(net.pool("MaxPool", top, 2, 2), 16)
    x = net.conv(net.conv(net.pool("MaxPool", middle, 2, 2), 16), 16)
    x = net.conv(net.concat(net.upsample(x, "linear"), middle), 16)
    kernel, bias = net.normal(16, 8, 2, 2, scale=0.25), net.normal(8, scale=0.3)
    x = net.add("ConvTranspose", x, kernel, bias, channels=8, kernel_shape=[2, 2], strides=[2, 2])
    x = net.conv(net.concat(x, top), 8)
    return net.ending(net.conv(x, 4, k=1, act=None, norm=False))


def detector(seed):
    net = Net(seed)
    fine = net.conv(net.conv("x", 8, stride=2, act="SiLU"), 16, act="SiLU")
    x = net.conv(net.conv(fine, 16, stride=2, act="SiLU"), 16, k=1, act=None)
    x = net.conv(net.concat(x, net.pool("MaxPool", x, 3, 1)), 16, k=1, act="SiLU")
    x = net.conv(net.concat(net.upsample(x, "nearest"), fine), 16, act="SiLU")
    boxes, scores = (
        net.conv(net.conv(x, 8, act="SiLU"), out, k=1, act=None, norm=False) for out in (4, 6)
    )
    return net.ending(net.add("Mul", boxes, np.float32(32)), net.add("Softmax", scores, axis=1))


def attention(net, x):
    """Two heads of 12 channels, over 16 tokens."""

    def heads(perm):
        split = net.add("Reshape", net.dense(x, 24, "Linear"), [1, 16, 2, 12])
        return net.add("Transpose", split, perm=perm)

    scores = net.add("MatMul", [heads([0, 2, 1, 3]), heads([0, 2, 3, 1])])
    shares = net.add("Softmax", net.add("Mul", scores, np.float32(12**-0.5)), axis=3)
    y = net.add("Transpose", net.add("MatMul", [shares, heads([0, 2, 1, 3])]), perm=[0, 2, 1, 3])
    return net.dense(net.add("Reshape", y, [1, 16, 24]), 24, "Linear")


def transformer(seed):
    net = Net(seed)
    net.opset = 20  # the first with Gelu
    x = net.conv("x", 24, k=8, stride=8, pad=0, act=None, norm=False)
    x = net.add("Transpose", net.add("Reshape", x, [1, 24, 16]), perm=[0, 2, 1])
    x = net.add("Add", x, net.normal(1, 16, 24, scale=0.3))
    for _ in range(2):
        x = net.add("Add", [x, attention(net, net.layer_norm(x))])
        y = net.add("Gelu", net.dense(net.layer_norm(x), 32, "Linear"))
        x = net.add("Add", [x, net.dense(y, 24, "Linear")])
    return net.ending(net.dense(net.add("ReduceMean", net.layer_norm(x), [1], keepdims=0), 10))


def deep_chain(seed):
    net, x = Net(seed, size=24), "x"
    for i in range(104):
        x = net.conv(x, 16, stride=2 if i == 1 else 1)
    return net.classify(x)


def deep_residual(seed):
    net = Net(seed, size=24)
    x = net.conv("x", 16, stride=2)
    for _ in range(34):
        x = bottleneck(net, x, 16, gain=0.4)
    return net.classify(x)


SHALLOW = {f.__name__: f for f in (vgg, resnet, mobilenet, inception, unet, detector, transformer)}
ARCHITECTURES = SHALLOW | {f.__name__: f for f in (deep_chain, deep_residual)}
