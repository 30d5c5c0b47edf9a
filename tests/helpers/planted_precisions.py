"""Lowers a float32 model to fp16 or int8, in a way that the seed chooses."""

import random
import tempfile
from pathlib import Path

import onnx
from models import node, normal
from onnx import TensorProto, numpy_helper
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType


class NormalImages(quantization.CalibrationDataReader):
    def __init__(self, model, count=8):
        (image,) = model.graph.input
        shape = [dim.dim_value for dim in image.type.tensor_type.shape.dim]
        self.feeds = ({image.name: normal(*shape, seed=1000 + i)} for i in range(count))

    def get_next(self):
        return next(self.feeds, None)


def float32(model, seed):
    return model


def fp16(model, seed):
    graph = model.graph
    scales = {n.input[2] for n in graph.node if n.op_type == "Resize"}  # always float32 in ONNX
    for tensor in graph.initializer:
        if tensor.data_type == TensorProto.FLOAT and tensor.name not in scales:
            halved = numpy_helper.to_array(tensor).astype("float16")
            tensor.CopyFrom(numpy_helper.from_array(halved, tensor.name))
    if random.Random(f"fp16 {seed}").random() < 0.5:
        for end in (*graph.input, *graph.output):
            end.type.tensor_type.elem_type = TensorProto.FLOAT16
        return model
    for end in graph.input:
        inner, end.name = end.name, f"{end.name}_float"
        graph.node.insert(0, node("Cast", [end.name], inner, to=TensorProto.FLOAT16))
    for end in graph.output:
        inner, end.name = end.name, f"{end.name}_float"
        graph.node.append(node("Cast", [inner], end.name, to=TensorProto.FLOAT))
    return model


def int8(model, seed):
    rng = random.Random(f"int8 {seed}")
    form = rng.choice([QuantFormat.QDQ, QuantFormat.QOperator])
    # Unsigned activations times signed weights saturate on x86 processors that lack VNNI.
    integers = QuantType.QInt8 if form == QuantFormat.QDQ else QuantType.QUInt8
    return quantised(
        quantization.quantize_static,
        model,
        calibration_data_reader=NormalImages(model),
        quant_format=form,
        per_channel=rng.random() < 0.5,
        activation_type=integers,
        weight_type=integers,
        extra_options={"WeightSymmetric": True},
    )


def dynamic(model, seed):
    return quantised(quantization.quantize_dynamic, model, weight_type=QuantType.QUInt8)


def quantised(quantise, model, **options):
    with tempfile.TemporaryDirectory() as folder:
        before, after = Path(folder, "float.onnx"), Path(folder, "quantised.onnx")
        onnx.save(model, before)
        quantise(before, after, **options)
        return onnx.load(after)


PRECISIONS = {f.__name__: f for f in (float32, fp16, int8, dynamic)}
