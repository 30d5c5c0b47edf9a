"""Every fault that can be planted in a net, each as an edit to its list of layers."""

from dataclasses import dataclass, replace

import numpy as np
from planted_architectures import Layer
from planted_porting import pad_operand, rows_channels_last

GAIN = np.float32(1.15)
FLOAT32_ONLY = {"batchnorm-epsilon", "gelu-tanh"}
WRONG_ACTIVATIONS = {
    "Relu": ["Identity", "LeakyRelu", "Relu6"],
    "Relu6": ["Identity", "Relu", "HardSwish"],
    "HardSwish": ["Relu", "Relu6", "SiLU"],
    "SiLU": ["Identity", "Relu", "HardSwish"],
    "Sigmoid": ["HardSigmoid"],
    "Gelu": ["Relu", "SiLU"],
}


@dataclass(frozen=True)
class Fault:
    kind: str
    layers: tuple  # the right answers, the main one first
    causes: tuple
    edits: dict  # a layer's name, and the layers that take its place
    shows_at: str  # the first tensor that differs and that a port keeps


def edited(layers, faults):
    edits = {name: new for fault in faults for name, new in fault.edits.items()}
    return [new for layer in layers for new in edits.get(layer.name, [layer])]


def possible_faults(net):
    for layer in net.layers:
        readers = [other for other in net.layers if layer.name in other.inputs]
        norm = next((other for other in readers if other.op == "BatchNormalization"), None)
        end = norm or layer
        for kind, causes, *new in layer_faults(net, layer):
            yield Fault(kind, (layer.name,), causes, {layer.name: new}, end.name)
        if layer.op in ("Conv", "ConvTranspose", "Gemm", "Linear"):
            yield from block_faults(net, layer, norm)


def layer_faults(net, layer):
    """The kind, the true causes and the new layers, for faults that only this layer can answer."""
    if layer.op in ("Conv", "ConvTranspose", "Gemm", "Linear"):
        yield from weight_faults(net, layer)
    if any(layer.attributes.get("pads", [])):
        yield from padding_faults(layer)
    for op in WRONG_ACTIVATIONS.get(layer.op, []):
        slope = {"alpha": 0.2} if op == "LeakyRelu" else {}
        yield "activation", ("activation",), replace(layer, op=op, attributes=slope)
    match layer.op:
        case "Gelu":
            yield "gelu-tanh", ("activation",), layer.having(approximate="tanh")
        case "Softmax":
            yield "softmax-axis", ("softmax-axis",), layer.having(axis=2)
        case "Concat":
            yield "concat-order", (), replace(layer, inputs=layer.inputs[::-1])
        case "Resize" if layer.attributes["mode"] == "nearest":
            yield "resize-mode", ("resize-mode",), layer.having(mode="linear")
        case "Resize":
            corners = layer.having(coordinate_transformation_mode="align_corners")
            yield "resize-mode", ("resize-mode",), corners
            yield "resize-mode", ("resize-mode",), layer.having(mode="nearest")


def weight_faults(net, layer):
    weights = layer.constants[0]
    sizes = weights.std(axis=tuple(range(1, weights.ndim)), keepdims=True)
    yield "other-weights", ("weights",), layer.weighted(net.normal(*weights.shape) * sizes)
    if weights.ndim == 4 and weights.shape[2] > 1:
        yield "kernel-flip", ("kernel-flip",), layer.weighted(weights[..., ::-1, ::-1])
        yield "swapped-height-width", ("weight-layout",), layer.weighted(weights.swapaxes(2, 3))
    if weights.shape[0] == weights.shape[1]:
        yield "swapped-in-out", ("weight-layout",), layer.weighted(weights.swapaxes(0, 1))


def padding_faults(layer):
    pad, stride = layer.attributes["pads"][0], layer.attributes["strides"][0]
    shifted = layer.having(pads=[pad - 1] * 2 + [pad + (stride == 1)] * 2)
    yield "asymmetric-padding", ("asymmetric-padding",), shifted
    if layer.op == "AveragePool":
        other = layer.having(count_include_pad=1 - layer.attributes["count_include_pad"])
        yield "average-divisor", ("average-divisor",), other
    if layer.op == "MaxPool":
        zeros = Layer(f"{layer.name}_zeros", "Pad", layer.inputs, (pad_operand(layer),))
        pool = replace(layer.having(pads=[0] * 4), inputs=(zeros.name,))
        yield "zero-pad-max", ("zero-pad-max",), zeros, pool


def block_faults(net, layer, norm):
    """Faults of a weighted layer for which a neighbour, such as its BatchNorm, is as right."""
    end = norm or layer
    block = (layer.name, norm.name) if norm else (layer.name,)
    weights, first = layer.constants[0], layer.inputs == ("x",)

    def fault(kind, layers, causes, old, *new):
        return Fault(kind, layers, causes, {old.name: new}, end.name)

    # A gain in the first layer's weights computes the same as a gain on the image.
    gain_causes = ("weights", "input-scaling") if first else ("weights",)
    yield fault("weight-gain", block, gain_causes, layer, layer.weighted(weights * GAIN))

    # An extra Mul stands between two layers, and belongs to one as much as to the other.
    readers = tuple(other.name for other in net.layers if end.name in other.inputs)
    unscaled = replace(end, name=f"{end.name}_unscaled")
    scaled = Layer(end.name, "Mul", (unscaled.name,), (GAIN,))
    yield fault("extra-mul", block + readers, ("weights",), end, unscaled, scaled)

    if norm:
        scale, bias, mean, variance = norm.constants
        unbiased = replace(norm, constants=(scale, 0 * bias, 0 * mean, variance))
        loose = norm.having(epsilon=1e-3)
        yield fault("batchnorm-epsilon", block[::-1], ("batchnorm-epsilon",), norm, loose)
    else:
        unbiased = replace(layer, constants=(weights,))
    yield fault("missing-bias", block, ("missing-bias",), end, unbiased)

    if first:
        doubled = Layer("doubled", "Mul", ("x",), (np.float32(2),))
        centred = Layer("centred", "Add", ("doubled",), (np.float32(-1),))
        for steps, causes in (([doubled], gain_causes), ([doubled, centred], ("input-scaling",))):
            reader = replace(layer, inputs=(steps[-1].name,))
            yield fault("input-scaling", (layer.name, "x"), causes, layer, *steps, reader)

    for flatten in net.layers:
        if flatten.op == "Flatten" and layer.inputs == (flatten.name,):
            # The port reorders the rows, so undoing that here leaves it with the source's order.
            cells = len(weights) // net.channels[flatten.inputs[0]]
            stale = layer.weighted(rows_channels_last(weights, cells))
            if cells > 1:
                layers = (layer.name, flatten.name)
                yield fault("flatten-order", layers, ("flatten-order",), layer, stale)
