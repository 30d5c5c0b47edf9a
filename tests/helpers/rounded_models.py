"""Half-precision and quantised copies of a model."""

from onnx import TensorProto, numpy_helper
from onnxruntime import quantization


def halved(proto):
    for tensor in proto.graph.initializer:
        tensor.CopyFrom(
            numpy_helper.from_array(numpy_helper.to_array(tensor).astype("e"), tensor.name)
        )
    for end in (*proto.graph.input, *proto.graph.output):
        end.type.tensor_type.elem_type = TensorProto.FLOAT16
    return proto


def quantised(path, name, samples, form, **options):
    class Samples(quantization.CalibrationDataReader):
        batches = iter([{name: x} for x in samples])

        def get_next(self):
            return next(self.batches, None)

    output = path.with_name("quantised.onnx")
    quantization.quantize_static(path, output, Samples(), quantization.QuantFormat[form], **options)
    return output
