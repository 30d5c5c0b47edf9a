"""Writes the sample models beside this file: python samples/make_samples.py"""

import os
import sys
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper
from PIL import Image


class Net:
    """A chain of layers with seeded weights, ending in ten class scores."""

    def __init__(self, size):
        self.size, self.channels, self.last = size, 3, "data"
        self.nodes, self.weights = [], []
        self.rng = np.random.default_rng(0)

    def add(self, op, name, *weights, **attributes):
        names = [f"{name}_w{i}" for i in range(len(weights))]
        for weight, shape in zip(names, weights, strict=True):
            values = self.rng.standard_normal(shape) * (2 / np.prod(shape[1:])) ** 0.5
            self.weights.append(numpy_helper.from_array(values.astype("f"), weight))
        self.nodes.append(helper.make_node(op, [self.last, *names], [name], name, **attributes))
        self.last = name
        return self

    def conv(self, name, channels, kernel, stride=1, **attributes):
        shape, self.channels = (channels, self.channels, kernel, kernel), channels
        self.add("Conv", name, shape, kernel_shape=[kernel] * 2, strides=[stride] * 2, **attributes)
        return self.add("Relu", f"{name}_relu")

    def pool(self, op, name, kernel, stride, **attributes):
        return self.add(op, name, kernel_shape=[kernel] * 2, strides=[stride] * 2, **attributes)

    def model(self):
        self.add("GlobalAveragePool", "gap").add("Flatten", "flatten")
        self.add("Gemm", "scores", (10, self.channels), transB=1)
        data = helper.make_tensor_value_info("data", 1, [1, 3, *self.size])
        scores = helper.make_tensor_value_info("scores", 1, [1, 10])
        graph = helper.make_graph(self.nodes, "sample", [data], [scores], self.weights)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=7)


ONE, THREE = [1] * 4, [3] * 4
SAMPLES = {
    "resnet_stem": Net((224, 224))
    .conv("conv1", 8, 7, 2, pads=THREE)
    .pool("MaxPool", "pool1", 3, 2, ceil_mode=1)
    .conv("conv2", 8, 3, pads=ONE),
    # The same weights, as a direct port to TensorFlow would use them.
    "resnet_stem_ported": Net((224, 224))
    .conv("conv2d", 8, 7, 2, auto_pad="SAME_UPPER")
    .pool("MaxPool", "max_pool", 3, 2, auto_pad="SAME_UPPER")
    .conv("conv2d_1", 8, 3, auto_pad="SAME_UPPER"),
    "ceil_pool": Net((56, 56)).conv("conv1", 8, 3).pool("MaxPool", "pool1", 3, 2, ceil_mode=1),
    "average_divisor": Net((16, 16))
    .conv("conv1", 8, 3, pads=ONE)
    .pool("AveragePool", "pool1", 3, 1, pads=ONE, count_include_pad=1),
    # Its last window hangs over the edge, where OpenVINO divides by other cells than ONNX does.
    "overhang": Net((16, 16))
    .conv("conv1", 8, 3, pads=ONE)
    .pool("AveragePool", "pool1", 5, 2, pads=ONE, ceil_mode=1, count_include_pad=1)
    .conv("conv2", 8, 3, pads=ONE),
    "tensorflow_style": Net((96, 96))
    .conv("conv1", 8, 3, 2, auto_pad="SAME_UPPER")
    .conv("conv2", 8, 3, auto_pad="SAME_UPPER"),
    "clean": Net((32, 32))
    .conv("conv1", 8, 3, pads=ONE)
    .pool("MaxPool", "pool1", 2, 2)
    .conv("conv2", 8, 3),
    "any_size": Net(("height", "width"))
    .conv("conv1", 8, 3, 2, pads=ONE)
    .conv("conv2", 8, 3, 2, pads=ONE)
    .conv("conv3", 8, 3, 2, pads=ONE),
}


def write_images(folder):
    """Blurred patches of colour, which stand in for photographs."""
    folder.mkdir(exist_ok=True)
    rng = np.random.default_rng(1)
    for number in range(8):
        patches = Image.fromarray(rng.integers(0, 256, (4, 4, 3), np.uint8))
        patches.resize((32, 32)).save(folder / f"{number}.png")


def quantise(source, target, folder):
    """To int8, by onnxruntime's own quantiser, calibrated on the images in a folder."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    from onnxruntime.quantization import CalibrationDataReader, quantize_static

    opened = (Image.open(path) for path in sorted(folder.iterdir()))
    resized = (image.resize((224, 224), Image.Resampling.BILINEAR) for image in opened)
    images = (np.asarray(image, "f").transpose(2, 0, 1)[None] / 255 for image in resized)

    class Images(CalibrationDataReader):
        def get_next(self):
            return next(({"data": image} for image in images), None)

    quantize_static(source, target, Images())


if __name__ == "__main__":
    folder = Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parent
    for name, net in SAMPLES.items():
        onnx.save(net.model(), folder / f"{name}.onnx")
    write_images(folder / "images")
    quantise(folder / "resnet_stem.onnx", folder / "resnet_stem_int8.onnx", folder / "images")
