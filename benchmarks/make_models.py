"""Write the benchmarks' models, all with seeded weights: python benchmarks/make_models.py DIR"""

import os
import shutil
import sys
from importlib.util import find_spec
from itertools import pairwise
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
ROOT = Path(__file__).parent.parent
sys.path.insert(0, str(ROOT / "tests/helpers"))
import caffe_files  # noqa: E402

rng = np.random.default_rng(0)


def seeded(*shape):
    if np.prod(shape[1:]) <= 1:
        return rng.uniform(0.25, 0.5, shape).astype("f")
    return rng.standard_normal(shape, "f") * np.float32(2 / np.prod(shape[1:])) ** 0.5


def classifier(name):
    """onnx ships these graphs with a ConstantOfShape in place of each weight."""
    model = onnx.load(Path(onnx.__file__).parent / f"backend/test/data/light/light_{name}.onnx")
    stored = {tensor.name: tensor for tensor in model.graph.initializer}
    nodes = []
    for node in model.graph.node:
        if node.op_type == "ConstantOfShape":
            weights = seeded(*numpy_helper.to_array(stored.pop(node.input[0])))
            stored[node.output[0]] = numpy_helper.from_array(weights, node.output[0])
        else:
            nodes.append(node)
    graph = helper.make_graph(nodes, name, [], model.graph.output, stored.values())
    graph.input.extend(
        v
        for v in model.graph.input
        if len(v.type.tensor_type.shape.dim) == 4 and v.name not in stored
    )
    return helper.make_model(graph, opset_imports=model.opset_import, ir_version=7)


def with_pooled_shortcuts(resnet, count):
    """The last strided shortcuts, each as an average that hangs over the edge and a plain Conv."""
    model = onnx.version_converter.convert_version(resnet, 19)
    nodes = list(model.graph.node)

    def setting(node, name):
        return next((each for each in node.attribute if each.name == name), None)

    convs = (node for node in nodes if node.op_type == "Conv")
    shortcuts = [
        node
        for node in convs
        if setting(node, "kernel_shape").ints == [1, 1] and setting(node, "strides").ints == [2, 2]
    ]
    window = {"kernel_shape": [5, 5], "strides": [2, 2], "pads": [1] * 4}
    window |= {"ceil_mode": 1, "count_include_pad": 1}
    for at, conv in enumerate(shortcuts[-count:]):
        name = f"shortcut_pool{at}"
        nodes.insert(
            nodes.index(conv),
            helper.make_node("AveragePool", conv.input[:1], [name], name, **window),
        )
        conv.input[0], setting(conv, "strides").ints[:] = name, [1, 1]
    graph = model.graph
    graph = helper.make_graph(nodes, graph.name, graph.input, graph.output, graph.initializer)
    return helper.make_model(graph, opset_imports=model.opset_import, ir_version=9)


def chain(nodes, channels=4, kernel=3, weights=seeded, drifting=False):
    """Convolutions and activations in turn; with `drifting`, every other node is a finding."""
    layers, tensors = [], []
    for i in range(nodes // 2):
        window = {"kernel_shape": [kernel] * 2, "pads": [kernel // 2] * 4}
        layers.append(helper.make_node("Conv", [f"t{i}", f"w{i}"], [f"c{i}"], f"conv{i}", **window))
        after = (
            {"op_type": "AveragePool", "count_include_pad": 1, **window}
            if drifting
            else {"op_type": "Tanh"}
        )
        layers.append(helper.make_node(inputs=[f"c{i}"], outputs=[f"t{i + 1}"], **after))
        tensor = weights(channels, channels, kernel, kernel)
        tensors.append(
            numpy_helper.from_array(tensor) if isinstance(tensor, np.ndarray) else tensor
        )
        tensors[-1].name = f"w{i}"
    ends = (
        [helper.make_tensor_value_info(f"t{i}", 1, [1, channels, 8, 8])] for i in (0, nodes // 2)
    )
    graph = helper.make_graph(layers, "chain", *ends, tensors)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=7)


def three_gigabytes(folder):
    with (folder / "huge.data").open("wb") as file:
        block = seeded(290, 290, 3, 3).tobytes()

        def external(*shape):
            where = {"location": "huge.data", "offset": file.tell(), "length": file.write(block)}
            entries = [onnx.StringStringEntryProto(key=k, value=str(v)) for k, v in where.items()]
            return onnx.TensorProto(dims=shape, data_type=1, data_location=1, external_data=entries)

        onnx.save(chain(2000, 290, weights=external), folder / "huge.onnx")


def caffe_net(folder):
    """500 MB, nearly all in one InnerProduct, as in VGG."""
    text = caffe_files.header(1, 3, 224, 224) + caffe_files.conv("conv1", "x")
    text += caffe_files.layer(
        "fc", "InnerProduct", "conv1", "inner_product_param { num_output: 5000 }"
    )
    weights = {"conv1": [seeded(2, 3, 3, 3), seeded(2)], "fc": [seeded(5000, 25088), seeded(5000)]}
    (folder / "large.prototxt").write_text(text)
    (folder / "large.caffemodel").write_bytes(caffe_files.caffemodel(weights))


def every_tensor(model):
    """Of one run in onnxruntime, the input first, under names that tell nothing."""
    import onnxruntime

    shown = onnx.ModelProto()
    shown.CopyFrom(model)
    names = [node.output[0] for node in model.graph.node]
    shown.graph.ClearField("output")
    shown.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    (given,) = model.graph.input
    x = rng.standard_normal([dim.dim_value for dim in given.type.tensor_type.shape.dim], "f")
    tensors = onnxruntime.InferenceSession(shown.SerializeToString()).run(names, {given.name: x})
    return {given.name: x} | {f"t{at}": y for at, y in enumerate(tensors)}


def copies_of_the_samples(folder, count):
    folder.mkdir(exist_ok=True)
    samples = sorted((ROOT / "samples").glob("*.onnx"))
    for at in range(count):
        shutil.copy(samples[at % len(samples)], folder / f"{at}.onnx")


def mobilenet(folder):
    """As a Keras file, and as TFLite in float32 and in int8."""
    import keras
    import tensorflow as tf

    net = keras.applications.MobileNetV2(weights=None, classifier_activation=None)
    images = rng.standard_normal((4, 1, 224, 224, 3), "f")
    for layer in net.layers:  # one run then sets statistics that keep the signal alive
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.momentum = 0.0
    net(images[:, 0], training=True)
    net.save(folder / "mobilenet.keras")
    converter = tf.lite.TFLiteConverter.from_keras_model(net)
    (folder / "mobilenet.tflite").write_bytes(converter.convert())
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.representative_dataset = lambda: ([x] for x in images)
    (folder / "mobilenet_int8.tflite").write_bytes(converter.convert())


def torch_net(folder):
    """Sixteen wide convolutions, as an exported program and as its ONNX export."""
    import torch
    from torch import nn

    widths = [3, *(width for width in (64, 128, 256, 512) for _ in range(4))]
    layers = []
    for before, after in pairwise(widths):
        conv = nn.Conv2d(before, after, 3, stride=1 + (before != after), padding=1)
        layers += [conv, nn.BatchNorm2d(after), nn.ReLU()]
        nn.init.kaiming_normal_(conv.weight)
    program = torch.export.export(nn.Sequential(*layers).eval(), (torch.zeros(1, 3, 224, 224),))
    torch.export.save(program, folder / "torch_net.pt2")
    torch.onnx.export(program, f=folder / "torch_net.onnx", external_data=False)


def main(folder):
    folder.mkdir(parents=True, exist_ok=True)
    for name in ("squeezenet", "vgg19", "densenet121", "inception_v1", "inception_v2", "resnet50"):
        model = classifier(name)
        onnx.save(model, folder / f"{name}.onnx")
    np.savez(folder / "resnet50_dump.npz", **every_tensor(model))
    onnx.save(with_pooled_shortcuts(model, 1), folder / "resnet50_one_average.onnx")
    pads = [
        a
        for node in model.graph.node
        for a in node.attribute
        if a.name == "pads" and a.ints[0] == 1
    ]
    pads[2].ints[:] = [0, 0, 2, 2]
    kernels = [each for each in model.graph.initializer if each.dims[2:] == [3, 3]]
    for kernel, change in (
        (kernels[7], lambda w: w[..., ::-1, ::-1]),
        (kernels[14], lambda w: 1.15 * w),
    ):
        kernel.CopyFrom(numpy_helper.from_array(change(numpy_helper.to_array(kernel)), kernel.name))
    onnx.save(model, folder / "resnet50_three_faults.onnx")
    onnx.save(chain(2000), folder / "nodes2000.onnx")
    shutil.copyfile(ROOT / "samples/resnet_stem.onnx", folder / "stem.onnx")
    copies_of_the_samples(folder / "zoo200", 200)
    three_gigabytes(folder)
    caffe_net(folder)
    if find_spec("tensorflow"):
        mobilenet(folder)
    if find_spec("torch"):
        torch_net(folder)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
