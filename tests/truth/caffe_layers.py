"""One small net for each form of each stock Caffe layer. Real Caffe reads this too: Python 3.6."""

SHAPES = {
    "x": (2, 4, 7, 6),
    "z": (2, 4, 7, 6),
    "s": (2, 4),
    "r": (2, 3, 4, 3),
    "v": (1, 2, 4, 5, 6),
}

# name: (type, bottoms, number of tops, parameters)
CASES = {
    "conv": (
        "Convolution",
        "x",
        1,
        "convolution_param { num_output: 6 group: 2 kernel_size: 3 pad: 1 stride: 2 }",
    ),
    "conv_hw": (
        "Convolution",
        "x",
        1,
        "convolution_param { num_output: 2 kernel_h: 1 kernel_w: 3 pad_w: 1 bias_term: false }",
    ),
    "conv_repeated": (
        "Convolution",
        "x",
        1,
        "convolution_param { num_output: 2 kernel_size: [3, 2] stride: [1, 2] dilation: 2 }",
    ),
    "conv_3d": (
        "Convolution",
        "v",
        1,
        "convolution_param { num_output: 2 kernel_size: 3 pad: 1 stride: 2 }",
    ),
    "conv_shared": ("Convolution", "xz", 2, "convolution_param { num_output: 2 kernel_size: 3 }"),
    "deconv": (
        "Deconvolution",
        "x",
        1,
        "convolution_param { num_output: 6 group: 2 kernel_size: 4 pad: 1 stride: 2 }",
    ),
    "max_pool": ("Pooling", "x", 1, "pooling_param { kernel_size: 3 stride: 2 }"),
    "average_pool": (
        "Pooling",
        "x",
        1,
        "pooling_param { pool: AVE kernel_size: 3 stride: 2 pad: 1 }",
    ),
    "global_max": ("Pooling", "x", 1, "pooling_param { global_pooling: true }"),
    "global_average": ("Pooling", "x", 1, "pooling_param { pool: AVE global_pooling: true }"),
    "inner_product": ("InnerProduct", "x", 1, "inner_product_param { num_output: 3 }"),
    "inner_product_axis": (
        "InnerProduct",
        "x",
        1,
        "inner_product_param { num_output: 3 axis: -2 transpose: true bias_term: false }",
    ),
    "relu": ("ReLU", "x", 1, ""),
    "leaky_relu": ("ReLU", "x", 1, "relu_param { negative_slope: 0.2 }"),
    "prelu": ("PReLU", "x", 1, ""),
    "prelu_flat": ("PReLU", "s", 1, ""),
    "prelu_shared": ("PReLU", "x", 1, "prelu_param { channel_shared: true }"),
    "elu": ("ELU", "x", 1, "elu_param { alpha: 0.5 }"),
    "sigmoid": ("Sigmoid", "x", 1, ""),
    "tanh": ("TanH", "x", 1, ""),
    "abs": ("AbsVal", "x", 1, ""),
    "power": ("Power", "x", 1, "power_param { power: 2 scale: 0.5 shift: -1 }"),
    "batch_norm": ("BatchNorm", "x", 1, "batch_norm_param { eps: 0.01 }"),
    "batch_norm_flat": ("BatchNorm", "s", 1, ""),
    "batch_statistics": ("BatchNorm", "x", 1, "batch_norm_param { use_global_stats: false }"),
    "scale": ("Scale", "x", 1, "scale_param { bias_term: true }"),
    "scale_axes": ("Scale", "x", 1, "scale_param { axis: 2 num_axes: -1 }"),
    "scale_scalar": ("Scale", "x", 1, "scale_param { num_axes: 0 }"),
    "scale_bottom": ("Scale", "xs", 1, "scale_param { axis: 0 bias_term: true }"),
    "bias": ("Bias", "x", 1, "bias_param { axis: 1 num_axes: 2 }"),
    "bias_bottom": ("Bias", "xs", 1, "bias_param { axis: 0 }"),
    "lrn": ("LRN", "x", 1, "lrn_param { local_size: 3 alpha: 0.7 k: 2 }"),
    "lrn_within": (
        "LRN",
        "x",
        1,
        "lrn_param { local_size: 3 alpha: 0.7 k: 2 norm_region: WITHIN_CHANNEL }",
    ),
    "sum": ("Eltwise", "xz", 1, "eltwise_param { coeff: 1 coeff: -2 }"),
    "product": ("Eltwise", "xz", 1, "eltwise_param { operation: PROD }"),
    "maximum": ("Eltwise", "xz", 1, "eltwise_param { operation: MAX }"),
    "concat": ("Concat", "xz", 1, ""),
    "concat_dim": ("Concat", "xz", 1, "concat_param { concat_dim: 0 }"),
    "slice": ("Slice", "x", 3, "slice_param { axis: -1 slice_point: 1 slice_point: 4 }"),
    "slice_even": ("Slice", "x", 2, ""),
    "split": ("Split", "x", 2, ""),
    "crop": ("Crop", "xr", 1, "crop_param { offset: 2 }"),
    "crop_axis": ("Crop", "xr", 1, "crop_param { axis: 1 offset: 1 offset: 0 offset: 3 }"),
    "flatten": ("Flatten", "x", 1, ""),
    "flatten_part": ("Flatten", "x", 1, "flatten_param { axis: 1 end_axis: 2 }"),
    "reshape": ("Reshape", "x", 1, "reshape_param { shape { dim: 0 dim: -1 dim: 2 } }"),
    "reshape_part": (
        "Reshape",
        "x",
        1,
        "reshape_param { shape { dim: 2 dim: 2 } axis: 1 num_axes: 1 }",
    ),
    "reshape_insert": (
        "Reshape",
        "x",
        1,
        "reshape_param { shape { dim: 1 } axis: -2 num_axes: 0 }",
    ),
    "softmax": ("Softmax", "x", 1, ""),
    "softmax_axis": ("Softmax", "x", 1, "softmax_param { axis: 2 }"),
    "dropout": ("Dropout", "x", 1, ""),
}


def prototxt(kind, bottoms, tops, parameters):
    lines = [f'input: "{name}" input_shape {{ dim: {list(SHAPES[name])} }}' for name in bottoms]
    ends = [f'bottom: "{name}"' for name in bottoms] + [f'top: "y{i}"' for i in range(tops)]
    lines.append(f'layer {{ name: "layer" type: "{kind}" {" ".join(ends)} {parameters} }}')
    return "\n".join(lines)
