"""Writes Caffe's files byte by byte, with none of convcheck's code."""

import numpy as np


def varint(number):
    return bytes([number & 0x7F | 0x80]) + varint(number >> 7) if number > 0x7F else bytes([number])


def field(number, payload):
    return varint(number << 3 | 2) + varint(len(payload)) + payload


def caffemodel(layers, old=False):
    """`layers` maps a name to its arrays. The old format has four axes in every blob."""

    def blob(array):
        data = field(5, np.asarray(array, "<f4").tobytes())
        if not old:
            return data + field(7, field(1, b"".join(map(varint, array.shape))))
        dims = [1] * (4 - array.ndim) + list(array.shape)
        return b"".join(varint(number << 3) + varint(n) for number, n in enumerate(dims, 1)) + data

    layer, name_field, blobs = (2, 4, 6) if old else (100, 1, 7)
    return b"".join(
        field(
            layer,
            field(name_field, name.encode()) + b"".join(field(blobs, blob(a)) for a in arrays),
        )
        for name, arrays in layers.items()
    )


def write_net(folder, text, weights=None):
    """A prototxt, and beside it a caffemodel if there are weights. Either may be given as bytes."""
    path = folder / "net.prototxt"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    if weights is not None:
        content = weights if isinstance(weights, bytes) else caffemodel(weights)
        path.with_suffix(".caffemodel").write_bytes(content)
    return path


def layer(name, kind, bottom, parameters="", top=None):
    bottoms = " ".join(f'bottom: "{each}"' for each in bottom.split(","))
    return (
        f'layer {{ name: "{name}" type: "{kind}" {bottoms} top: "{top or name}" {parameters} }}\n'
    )


def header(*shape):
    return f'input: "x"\ninput_shape {{ {" ".join(f"dim: {n}" for n in shape)} }}\n'


def conv(name, bottom, fields="kernel_size: 3 stride: 2 pad: 1"):
    return layer(name, "Convolution", bottom, f"convolution_param {{ num_output: 2 {fields} }}")


def pool(name, bottom, fields="kernel_size: 3 stride: 2"):
    return layer(name, "Pooling", bottom, f"pooling_param {{ {fields} }}")
