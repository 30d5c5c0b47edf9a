"""Writes a list of layers as ONNX twice: plainly, and as a converter would leave it."""

import random
from dataclasses import replace

import numpy as np
from models import graph, node, value
from onnx import helper, shape_inference

TO_FIRST, TO_LAST = [0, 3, 1, 2], [0, 2, 3, 1]
WINDOWS = {"Conv", "ConvTranspose", "MaxPool", "AveragePool", "GlobalAveragePool", "Resize"}
ANY_LAYOUT = {"Relu", "Relu6", "LeakyRelu", "HardSwish", "SiLU", "Sigmoid", "HardSigmoid"}
ANY_LAYOUT |= {"Identity", "Add", "Mul", "Concat", "Softmax"}


class Source:
    """A layer's last node has the layer's name, and any others are named "<layer>/<operator>"."""

    def __init__(self, net, seed):
        self.net, self.seed = net, seed
        self.nodes, self.constants = [], {}

    def chance(self, layer, choice):
        """A coin toss that does not depend on the other layers, so that faults change no style."""
        return random.Random(f"{type(self).__name__} {self.seed} {layer.name} {choice}").random()

    def name(self, layer, op, last):
        return layer.name if last else f"{layer.name}/{op}"

    def emit(self, layer, op, *operands, last=False, **attributes):
        name, inputs = self.name(layer, op, last), []
        for operand in operands:
            inputs.append(operand if isinstance(operand, str) else f"{name}.{len(inputs)}")
            if not isinstance(operand, str):
                self.constants[inputs[-1]] = np.asarray(operand)
        self.nodes.append(node(op, inputs, name, **attributes))
        return name

    def write(self, layer, inputs):
        """Adds the layer's nodes, and returns the name of its output."""

        def step(op, *operands, **attributes):
            return self.emit(layer, op, *operands, **attributes)

        def finish(op, *operands, **attributes):
            return self.emit(layer, op, *operands, last=True, **attributes)

        x, decomposed = inputs[0], self.chance(layer, "decomposed") < 0.4
        match layer.op:
            case "Relu6" if decomposed:
                return finish("Min", step("Relu", x), np.float32(6))
            case "Relu6":
                return finish("Clip", x, np.float32(0), np.float32(6))
            case "HardSwish" if decomposed:
                return finish("Mul", x, step("HardSigmoid", x, alpha=1 / 6))
            case "SiLU":
                return finish("Mul", x, step("Sigmoid", x))
            case "Gelu" if decomposed and not layer.attributes:
                erf = step("Erf", step("Div", x, np.float32(2**0.5)))
                return finish(
                    "Mul", step("Mul", x, step("Add", erf, np.float32(1))), np.float32(0.5)
                )
            case "Linear" if len(layer.constants) == 1:
                return finish("MatMul", x, *layer.constants)
            case "Linear":
                return finish("Add", step("MatMul", x, layer.constants[0]), layer.constants[1])
            case "Resize":
                return finish("Resize", x, "", *layer.constants, **layer.attributes)
        return finish(layer.op, *inputs, *layer.constants, **layer.attributes)

    def model(self, image, outputs):
        model = helper.make_model(
            graph(self.nodes, [image], [value(name) for name in outputs], self.constants),
            opset_imports=[helper.make_opsetid("", self.net.opset)],
            ir_version=9,
        )
        model = shape_inference.infer_shapes(model, strict_mode=True)
        del model.graph.value_info[:]
        return model


class Port(Source):
    """Other names, channels-last images, folded BatchNorm, explicit Pads and split Gemms."""

    def __init__(self, net, seed):
        super().__init__(net, seed)
        self.tensors = {"x": "image"}
        self.images, self.channels_last = {"x"}, {"x"}
        self.flattened = {}  # the channels of each map that was flattened channels-last

    def name(self, layer, op, last):
        return f"t{len(self.nodes)}"

    def read(self, name, channels_last):
        if channels_last == (name in self.channels_last):
            return self.tensors[name]
        perm = TO_LAST if channels_last else TO_FIRST
        return self.emit(None, "Transpose", self.tensors[name], perm=perm)

    def convert(self, layer, rectified):
        first = layer.inputs[0]
        last = layer.op == "Flatten" or (layer.op in ANY_LAYOUT and first in self.channels_last)
        inputs = [self.read(name, last) for name in layer.inputs]
        if layer.op == "Flatten":
            self.flattened[layer.name] = self.net.channels[first]
        elif last and "axis" in layer.attributes:
            layer = layer.having(axis=TO_LAST.index(layer.attributes["axis"]))
        elif first in self.flattened:
            layer = layer.weighted(rows_channels_last(layer.constants[0], self.flattened[first]))
        if layer.op == "Gemm" and self.chance(layer, "split") < 0.5:
            layer = replace(layer, op="Linear")
        if pads_with_zeros(layer) and self.chance(layer, "pad") < 0.3:
            inputs = [self.emit(layer, "Pad", inputs[0], pad_operand(layer))]
            layer = layer.having(pads=[0] * 4)

        output = inputs[0] if layer.op == "Identity" else self.write(layer, inputs)
        if layer.op in WINDOWS or (layer.op in ANY_LAYOUT and first in self.images):
            self.images.add(layer.name)
            if not last and not rectified and self.chance(layer, "transposed") < 0.4:
                output, last = self.emit(layer, "Transpose", output, perm=TO_LAST), True
            if last:
                self.channels_last.add(layer.name)
        self.tensors[layer.name] = output


def pads_with_zeros(layer):
    counted = layer.op == "Conv" or layer.attributes.get("count_include_pad")
    return counted and any(layer.attributes["pads"])


def pad_operand(layer):
    top, left, bottom, right = layer.attributes["pads"]
    return np.int64([0, 0, top, left, 0, 0, bottom, right])


def rows_channels_last(weights, channels):
    return weights.reshape(channels, -1, weights.shape[1]).swapaxes(0, 1).reshape(weights.shape)


def folded(layers):
    """Each BatchNorm merged into the convolution just before it."""
    kept = []
    for layer in layers:
        if layer.op == "BatchNormalization":
            conv, (scale, bias, mean, variance) = kept.pop(), layer.constants
            gain = scale / np.sqrt(variance + np.float32(layer.attributes["epsilon"]))
            kernel, bias = conv.constants[0] * gain[:, None, None, None], bias - mean * gain
            constants = (kernel, bias) if bias.any() else (kernel,)
            layer = replace(conv, name=layer.name, constants=constants)
        kept.append(layer)
    return kept


def write_source(net, layers, seed, outputs=None):
    source = Source(net, seed)
    for layer in layers:
        source.write(layer, layer.inputs)
    return source.model(value("x", [1, 3, net.size, net.size]), outputs or net.outputs)


def write_port(net, layers, seed):
    port = Port(net, seed)
    # No Transpose goes just before a ReLU. onnxruntime's QOperator quantiser would drop the ReLU
    # yet keep the signed grid from before the Transpose, which is a fault that nobody planted.
    rectified = {layer.inputs[0] for layer in layers if layer.op in ("Relu", "Relu6")}
    for layer in folded(layers):
        port.convert(layer, layer.name in rectified)
    outputs = [port.read(name, name in port.images) for name in net.outputs]
    return port.model(value("image", [1, net.size, net.size, 3]), outputs)
