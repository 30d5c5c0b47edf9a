"""TFLite files. The seeds are written with LiteRT's schema, so they need no TensorFlow."""

from functools import cache, partial
from unittest import mock

import numpy as np
from models import normal

from convcheck import limits
from convcheck.sizes import sweep
from fuzz_targets import mutations
from fuzz_targets.target import Target, check, diff_either_way


def built(kind, **fields):
    from convcheck.runtimes.litert import schema

    made = getattr(schema, f"{kind}T")()
    vars(made).update(fields)
    return made


def small_model(dtype="float32", dynamic=False):
    """A `schema.ModelT`, with one of each kind of layer."""
    from convcheck.runtimes.litert import schema

    buffers, tensors, codes, operators = [built("Buffer")], [], [], []

    def tensor(name, shape, value=None, dtype=dtype):
        if value is not None:
            buffers.append(built("Buffer", data=np.frombuffer(value.astype(dtype).tobytes(), "B")))
        grid = built("QuantizationParameters", scale=[0.125], zeroPoint=[0])
        described = built(
            "Tensor",
            name=name,
            shape=shape,
            shapeSignature=[1, -1, -1, 2] if dynamic and name == "x" else None,
            type=getattr(schema.TensorType, dtype.upper()),
            buffer=0 if value is None else len(buffers) - 1,
            quantization=grid if dtype == "int8" else None,
        )
        tensors.append(described)
        return len(tensors) - 1

    def weights(name, *shape):
        return tensor(name, list(shape), 3 * normal(*shape))

    def integers(name, values):
        return tensor(name, list(np.shape(values)), np.array(values), "int32")

    def layer(op, inputs, size, kind, **options):
        number = getattr(schema.BuiltinOperator, op)
        codes.append(built("OperatorCode", builtinCode=number, deprecatedBuiltinCode=number))
        operator = built(
            "Operator",
            opcodeIndex=len(codes) - 1,
            inputs=inputs,
            outputs=[tensor(op.lower(), [1, size, size, 2])],
            builtinOptionsType=getattr(schema.BuiltinOptions, f"{kind}Options"),
            builtinOptions=built(f"{kind}Options", **options),
        )
        operators.append(operator)
        return len(tensors) - 1

    halving, same = {"strideH": 2, "strideW": 2}, {"strideH": 1, "strideW": 1}
    x = tensor("x", [1, 6, 6, 2])
    bias = weights("bias", 2) if dtype == "float32" else integers("bias", [1, 2])
    y = layer("PAD", [x, integers("pads", [[0, 0], [1, 1], [1, 1], [0, 0]])], 8, "Pad")
    y = layer("CONV_2D", [y, weights("w", 2, 3, 3, 2), bias], 4, "Conv2D", **halving)
    z = layer(
        "DEPTHWISE_CONV_2D", [y, weights("d", 1, 3, 3, 2), bias], 4, "DepthwiseConv2D", **same
    )
    y = layer("ADD", [y, z], 4, "Add", fusedActivationFunction=1)
    y = layer("AVERAGE_POOL_2D", [y], 2, "Pool2D", filterHeight=3, filterWidth=3, **halving)
    if not dynamic:
        operands = [integers("size", [1, 4, 4, 2]), weights("t", 2, 3, 3, 2), y]
        y = layer("TRANSPOSE_CONV", operands, 4, "TransposeConv", **halving)
    graph = built("SubGraph", tensors=tensors, operators=operators, inputs=[x], outputs=[y])
    signature = built(
        "SignatureDef",
        signatureKey="serving_default",
        inputs=[built("TensorMap", name="x", tensorIndex=x)],
        outputs=[built("TensorMap", name="y", tensorIndex=y)],
    )
    return built(
        "Model",
        version=3,
        operatorCodes=codes,
        subgraphs=[graph],
        buffers=buffers,
        signatureDefs=[signature],
    )


@cache
def seeds(_):
    from convcheck.runtimes.litert import pack

    return [pack(x) for x in (small_model(), small_model("int8"), small_model(dynamic=True))]


def tflite(data, folder):
    # A file that LiteRT has mapped must not be written over.
    (path := folder / "m.tflite").unlink(missing_ok=True)
    path.write_bytes(data)
    if not (sound := folder / "sound.tflite").exists():
        sound.write_bytes(seeds(folder)[0])
    # Each size of a dynamic model is a call to LiteRT, so only a few are tried.
    with mock.patch.object(limits, "PROBES", 0), mock.patch.object(sweep, "_REACH", 16):
        check(path, static=False, targets=["caffe"])
    diff_either_way(data, path, sound)


def flatbuffer(data, rng):
    from convcheck.runtimes.litert import pack, schema

    def with_lists(x):
        for key, field in vars(x).items():
            if isinstance(field, np.ndarray):
                setattr(x, key, field.tolist() if key != "data" else field.copy())
            for part in field if isinstance(field, list) else [field]:
                if hasattr(part, "Pack"):
                    with_lists(part)
        return x

    return pack(mutations.tree(with_lists(schema.ModelT.InitFromPackedBuf(data)), rng))


TARGETS = [
    Target(
        tflite,
        seeds,
        partial(mutations.by_structure, flatbuffer),
        extra="convcheck.formats.tflite",
        rounds=20,
    )
]
