"""Writes one input for growth.py: python growing_inputs.py KIND COUNT STEM

Each kind is a function of how many nodes, findings, faults, samples or files it has.
"""

import sys
from pathlib import Path

import numpy as np
import onnx
from make_models import (
    caffe_files,
    chain,
    classifier,
    copies_of_the_samples,
    every_tensor,
    rng,
    seeded,
)
from onnx import helper, numpy_helper
from PIL import Image

WINDOW = {"kernel_shape": [3, 3], "pads": [1] * 4}


def model(nodes, weights, outputs, size=(8, 8), opset=13):
    x = helper.make_tensor_value_info("x", 1, [1, 4, *size])
    ends = [helper.make_tensor_value_info(name, 1, [1, None, None, None]) for name in outputs]
    tensors = [numpy_helper.from_array(w, name) for name, w in weights.items()]
    graph = helper.make_graph(nodes, "g", [x], ends, tensors)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=8)


def node(op, inputs, name, **attributes):
    return helper.make_node(op, inputs, [name], name, **attributes)


def residual(count, last=("Tanh", {}), size=(8, 8), flipped=()):
    """Blocks of four nodes, each of which also reads the input, as a transformer's read their mask.

    Those in `flipped` have their kernel upside down.
    """
    nodes, weights, x, own = [], {}, "x", np.random.default_rng(1)
    for i in range(count // 4):
        kernel = own.standard_normal((4, 4, 3, 3), "f") / 6
        weights[f"w{i}"] = kernel[:, :, ::-1, ::-1].copy() if i in flipped else kernel
        nodes += [
            node("Conv", [x, f"w{i}"], f"conv{i}", **WINDOW),
            node(last[0], [f"conv{i}"], f"last{i}", **last[1]),
            node("Add", [f"last{i}", "x"], f"add{i}"),
            node("Sin", [f"add{i}"], x := f"sin{i}"),
        ]
    return model(nodes, weights, [x], size)


def blocks(count, stem):
    onnx.save(residual(count), f"{stem}.onnx")


def findings(count, stem):
    onnx.save(chain(count, drifting=True), f"{stem}.onnx")


def dynamic(count, stem):
    average = "AveragePool", {"count_include_pad": 1, **WINDOW}
    onnx.save(residual(count, average, size=("h", "w")), f"{stem}.onnx")


def heads(count, stem):
    """Branches side by side, each with an output of its own and a finding."""
    nodes, weights = [], {f"w{i}": seeded(4, 4, 3, 3) for i in range(count // 2)}
    for i, name in enumerate(weights):
        nodes.append(node("Conv", ["x", name], f"conv{i}", strides=[2, 2], **WINDOW))
        nodes.append(node("Tanh", [f"conv{i}"], f"y{i}"))
    onnx.save(model(nodes, weights, [f"y{i}" for i in range(count // 2)]), f"{stem}.onnx")


def faults(count, stem):
    """A source, and a port with a fault in every third block."""
    onnx.save(residual(12 * count), f"{stem}.onnx")
    onnx.save(residual(12 * count, flipped=range(0, 3 * count, 3)), f"{stem}_port.onnx")


def dilated(count, stem):
    """MNN ignores the dilation of each of these pools."""
    pool = "MaxPool", {"kernel_shape": [2, 2], "dilations": [2, 2], "pads": [1] * 4}
    onnx.save(residual(4 * count, pool), f"{stem}.onnx")


def _dump(source, port, stem):
    onnx.save(source, f"{stem}.onnx")
    np.savez(f"{stem}.npz", **every_tensor(port))


def dump(count, stem):
    _dump(residual(count), residual(count), stem)


def dump_faults(count, stem):
    _dump(residual(12 * count), residual(12 * count, flipped=range(0, 3 * count, 3)), stem)


def caffe(count, stem):
    text, weights, x = caffe_files.header(1, 2, 9, 9), {}, "x"
    for i in range(count // 3):
        text += caffe_files.conv(f"conv{i}", x, "kernel_size: 3 pad: 1")
        text += caffe_files.layer(f"tanh{i}", "TanH", f"conv{i}", top=f"conv{i}")
        text += caffe_files.pool(x := f"pool{i}", f"conv{i}", "pool: AVE kernel_size: 3 pad: 1")
        weights[f"conv{i}"] = [4 * seeded(2, 2, 3, 3), seeded(2)]
    Path(f"{stem}.prototxt").write_text(text)
    Path(f"{stem}.caffemodel").write_bytes(caffe_files.caffemodel(weights))


def tensorflow(count, stem):
    """One net as a Keras file, a frozen graph and a TFLite file."""
    import keras
    import tensorflow as tf
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

    sys.setrecursionlimit(10**5)
    y = x = keras.Input((8, 8, 4), batch_size=1)
    keras.utils.set_random_seed(0)
    for _ in range(count // 3):  # each block reads the input, or a long chain would lose it
        y = keras.layers.Conv2D(4, 2, padding="same", use_bias=False)(y)
        y = keras.layers.Add()([keras.layers.Activation("tanh")(y), x])
    net = keras.Model(x, y)
    net.save(f"{stem}.keras")
    called = tf.function(net, autograph=False).get_concrete_function(tf.TensorSpec(x.shape))
    frozen = convert_variables_to_constants_v2(called)
    Path(f"{stem}.pb").write_bytes(frozen.graph.as_graph_def().SerializeToString())
    converter = tf.lite.TFLiteConverter.from_concrete_functions([frozen])
    Path(f"{stem}.tflite").write_bytes(converter.convert())


def pytorch(count, stem):
    """An exported program, and the same net written as ONNX."""
    import torch

    port, layers = chain(count), []
    for stored in port.graph.initializer:
        layers += [conv := torch.nn.Conv2d(4, 4, 3, padding=1, bias=False), torch.nn.Tanh()]
        conv.weight.data = torch.tensor(numpy_helper.to_array(stored))
    program = torch.export.export(torch.nn.Sequential(*layers), (torch.zeros(1, 4, 8, 8),))
    torch.export.save(program, f"{stem}.pt2")
    onnx.save(port, f"{stem}.onnx")


def photos(count, stem):
    onnx.save(classifier("squeezenet"), f"{stem}.onnx")
    Path(stem).mkdir(exist_ok=True)
    for at in range(count):
        small = Image.fromarray(rng.integers(0, 256, (48, 64, 3), np.uint8))
        small.resize((500, 375)).save(f"{stem}/{at:05}.jpg", quality=90)


def files(count, stem):
    copies_of_the_samples(Path(stem), count)


if __name__ == "__main__":
    kind, count, stem = sys.argv[1:]
    globals()[kind](int(count), stem)
