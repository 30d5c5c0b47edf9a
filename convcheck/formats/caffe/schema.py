"""The few fields of Caffe's formats that convcheck reads, as protobuf messages."""

from __future__ import annotations

import re
from collections.abc import Mapping
from functools import cache
from typing import Any

from google.protobuf import descriptor_pool, message_factory
from google.protobuf.descriptor_pb2 import FieldDescriptorProto, FileDescriptorProto

# Each field is name:type, with * if it repeats, =default if it has one, and #number where the
# binary format needs it.
_FIELD = re.compile(r"(\w+):(\w+)(\*)?(?:=([^\s#]+))?(?:#(\d+))?")
_SIDES = "pad_h:uint32 pad_w:uint32 kernel_h:uint32 kernel_w:uint32 stride_h:uint32 stride_w:uint32"
_FILLERS = "weight_filler:Filler bias_filler:Filler"
_BLOB = """num:int32#1 channels:int32#2 height:int32#3 width:int32#4 data:float*#5 shape:Shape#7
    double_data:double*#8"""
_LAYER = """name:string bottom:string* top:string* include:Rule* exclude:Rule* phase:Phase=TEST
    loss_weight:float* blobs:Blob* input_param:Input dummy_data_param:Dummy
    transform_param:Transform data_param:Source image_data_param:Source window_data_param:Source
    dense_image_data_param:Source memory_data_param:Memory convolution_param:Convolution
    pooling_param:Pooling inner_product_param:InnerProduct relu_param:ReLU prelu_param:PReLU
    elu_param:ELU power_param:Power batch_norm_param:BatchNorm scale_param:Scale bias_param:Bias
    lrn_param:LRN eltwise_param:Eltwise concat_param:Concat slice_param:Slice crop_param:Crop
    flatten_param:Flatten reshape_param:Reshape softmax_param:Softmax dropout_param:Dropout
    sigmoid_param:Plain tanh_param:Plain python_param:Python permute_param:Permute
    norm_param:Normalize shuffle_channel_param:Shuffle interp_param:Interp
    upsample_param:Upsample"""
_TEXT = {
    "Net": "input:string* input_shape:Shape* input_dim:int64* state:State layer:Layer* layers:Old*",
    "Layer": f"type:string param:Param* {_LAYER}",
    "Old": f"type:OldType layer:Plain param:string* blob_share_mode:Sharing* {_LAYER}",
    "Plain": "",
    "Shape": "dim:int64*",
    "Blob": _BLOB,
    "Param": "name:string share_mode:Sharing",
    "Filler": "type:string=constant value:float",
    "State": "stage:string*",
    "Rule": "phase:Phase min_level:int32 max_level:int32 stage:string* not_stage:string*",
    "Input": "shape:Shape*",
    "Dummy": """shape:Shape* num:uint32* channels:uint32* height:uint32* width:uint32*
        data_filler:Filler*""",
    "Transform": """crop_size:uint32 crop_h:uint32 crop_w:uint32 force_gray:bool force_color:bool
        scale:float=1 mean_value:float* mean_file:string resize_param:Resize""",
    "Resize": "resize_mode:Resizing height:uint32 width:uint32",
    "Source": """new_height:uint32 new_width:uint32 is_color:bool=true crop_size:uint32
        crop_height:uint32 crop_width:uint32 scale:float=1 mean_file:string""",
    "Memory": "batch_size:uint32 channels:uint32 height:uint32 width:uint32",
    "Convolution": f"""num_output:uint32 bias_term:bool=true pad:uint32* kernel_size:uint32*
        stride:uint32* dilation:uint32* group:uint32=1 axis:int32=1 {_SIDES} {_FILLERS}""",
    "Pooling": f"""pool:Pool pad:uint32 kernel_size:uint32 stride:uint32=1 global_pooling:bool
        round_mode:Rounding ceil_mode:bool=true {_SIDES}""",
    "InnerProduct": f"num_output:uint32 bias_term:bool=true axis:int32=1 transpose:bool {_FILLERS}",
    "ReLU": "negative_slope:float",
    "PReLU": "channel_shared:bool filler:Filler",
    "ELU": "alpha:float=1",
    "Power": "power:float=1 scale:float=1 shift:float",
    "BatchNorm": "use_global_stats:bool=true eps:float=1e-5",
    "Scale": "axis:int32=1 num_axes:int32=1 bias_term:bool filler:Filler bias_filler:Filler",
    "Bias": "axis:int32=1 num_axes:int32=1 filler:Filler",
    "LRN": "local_size:uint32=5 alpha:float=1 beta:float=0.75 k:float=1 norm_region:Region",
    "Eltwise": "operation:Operation=SUM coeff:float*",
    "Concat": "axis:int32=1 concat_dim:uint32",
    "Slice": "axis:int32=1 slice_dim:uint32 slice_point:uint32*",
    "Crop": "axis:int32=2 offset:uint32*",
    "Flatten": "axis:int32=1 end_axis:int32=-1",
    "Reshape": "shape:Shape axis:int32 num_axes:int32=-1",
    "Softmax": "axis:int32=1",
    "Dropout": "dropout_ratio:float=0.5 scale_train:bool=true",
    "Python": "layer:string",
    "Permute": "order:uint32*",
    "Normalize": """across_spatial:bool=true channel_shared:bool=true eps:float=1e-10
        scale_filler:Filler""",
    "Shuffle": "group:uint32=1",
    "Interp": """height:int32 width:int32 zoom_factor:int32=1 shrink_factor:int32=1 pad_beg:int32
        pad_end:int32""",
    "Upsample": """scale:float=2 scale_h:float scale_w:float pad_out_h:bool pad_out_w:bool
        upsample_h:uint32 upsample_w:uint32""",
}
# Fields that cannot change a forward pass at test time. Some steer training, some choose a library
# (Intel's and NVIDIA's forks add several), and some belong to layers that are not computed here.
_UNREAD_IN_LAYERS = """propagate_down engine backward_type backward_math debug loss_param
    accuracy_param argmax_param contrastive_loss_param embed_param exp_param hdf5_data_param
    hdf5_output_param hinge_loss_param infogain_loss_param log_param mvn_param parameter_param
    recurrent_param reduction_param spp_param threshold_param tile_param bn_param"""
_UNREAD = {
    "Net": """name force_backward debug_info engine mem_param default_backward_type
        default_backward_math""",
    "Layer": _UNREAD_IN_LAYERS,
    "Old": f"blobs_lr weight_decay {_UNREAD_IN_LAYERS}",
    "Plain": "engine",
    "Blob": "diff double_diff",
    "Param": "lr_mult decay_mult",
    "Filler": "min max mean std sparse variance_norm",
    "State": "phase level",  # Caffe overwrites both when it opens a net
    "Convolution": "engine force_nd_im2col cudnn_convolution_algo_seeker conv_algos_override",
    "Pooling": "engine",
    "ReLU": "engine",
    "BatchNorm": "engine moving_average_fraction",
    "LRN": "engine",
    "Eltwise": "engine stable_prod_grad",
    "Concat": "engine",
    "Softmax": "engine",
    "Dropout": "engine",
}
OLD_TYPES_FROM = 10_000  # above any fork's own numbers
_ENUMS = {
    "Phase": ("TRAIN", "TEST"),
    "Pool": ("MAX", "AVE", "STOCHASTIC"),
    "Rounding": ("CEIL", "FLOOR"),
    "Region": ("ACROSS_CHANNELS", "WITHIN_CHANNEL"),
    "Operation": ("PROD", "SUM", "MAX"),
    "Sharing": ("STRICT", "PERMISSIVE"),
    "Resizing": ("NONE", "WARP", "FIT_SMALL_SIZE", "FIT_LARGE_SIZE_AND_PAD"),
}
TRAIN, TEST = range(2)
AVERAGE, STOCHASTIC = 1, 2
FLOOR = 1
WITHIN_CHANNEL = 1
PRODUCT, SUM, MAXIMUM = range(3)
PERMISSIVE = 1
FIT_SMALL_SIZE = 2
_BINARY = {
    "Net": "layers:Old*#2 layer:Layer*#100",
    "Layer": "name:bytes#1 blobs:Blob*#7",
    "Old": "layer:Shape#1 name:bytes#4 blobs:Blob*#6",
    "Shape": "dim:int64*#1",
    # `start` and `end` are ours: where in the file the data was left.
    "Blob": f"{_BLOB} start:uint64#90001 end:uint64#90002",
}


@cache
def fields_of(message: str) -> dict[str, str | None]:
    """A text message's known fields, each with its own message if its content is read."""
    read = {m[1]: m[2] if m[2] in _TEXT else None for m in _FIELD.finditer(_TEXT[message])}
    return read | dict.fromkeys(_UNREAD.get(message, "").split())


def _build(messages: Mapping[str, str], enums: Mapping[str, tuple[str, ...]]) -> dict[str, Any]:
    """A protobuf class for each message."""
    file = FileDescriptorProto(name="caffe.proto", syntax="proto2")
    for name, values in enums.items():
        # Each enum sits in a message of its own, because two of them have a MAX.
        enum = file.message_type.add(name=name).enum_type.add(name="Value")
        # Forks number their layer types differently, so none is taken by its number.
        for number, value in enumerate(values, OLD_TYPES_FROM if name == "OldType" else 0):
            enum.value.add(name=value, number=number)
    for name, fields in messages.items():
        message = file.message_type.add(name=name)
        for position, match in enumerate(_FIELD.finditer(fields), 1):
            label = (
                FieldDescriptorProto.LABEL_REPEATED
                if match[3]
                else FieldDescriptorProto.LABEL_OPTIONAL
            )
            field = message.field.add(
                name=match[1], number=int(match[5] or position), label=label, default_value=match[4]
            )
            kind = match[2]
            if kind in enums:
                field.type, field.type_name = FieldDescriptorProto.TYPE_ENUM, f".{kind}.Value"
            elif kind in messages:
                field.type, field.type_name = FieldDescriptorProto.TYPE_MESSAGE, f".{kind}"
            else:
                field.type = FieldDescriptorProto.Type.Value(f"TYPE_{kind.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return {
        name: message_factory.GetMessageClass(pool.FindMessageTypeByName(name)) for name in messages
    }


@cache
def text_net(old_types: tuple[str, ...]) -> Any:
    """`old_types` are the bare layer types that the file uses, since every fork has its own."""
    return _build(_TEXT, _ENUMS | {"OldType": old_types})["Net"]


@cache
def binary() -> dict[str, Any]:
    """The classes of a caffemodel's messages, by name."""
    return _build(_BINARY, {})
