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
_LAYER = """name:string bottom:string* top:string* include:Rule* exclude:Rule* input_param:Input
    dummy_data_param:Input transform_param:Transform image_data_param:Images
    memory_data_param:Memory data_param:Transform convolution_param:Convolution
    pooling_param:Pooling inner_product_param:InnerProduct relu_param:ReLU prelu_param:PReLU
    elu_param:ELU power_param:Power batch_norm_param:BatchNorm scale_param:Scale bias_param:Scale
    lrn_param:LRN eltwise_param:Eltwise concat_param:Concat slice_param:Slice crop_param:Crop
    flatten_param:Flatten reshape_param:Reshape softmax_param:Softmax dropout_param:Dropout
    permute_param:Permute norm_param:Normalize shuffle_channel_param:Shuffle
    interp_param:Interp"""
TEXT = {
    "Net": "input:string* input_shape:Shape* input_dim:int64* state:State layer:Layer* layers:Old*",
    "Layer": f"type:string phase:Phase=TEST {_LAYER}",
    "Old": f"type:OldType layer:Empty {_LAYER}",
    "Empty": "",
    "Shape": "dim:int64*",
    "State": "level:int32 stage:string*",
    "Rule": "phase:Phase min_level:int32 max_level:int32 stage:string* not_stage:string*",
    "Input": "shape:Shape* num:uint32* channels:uint32* height:uint32* width:uint32*",
    "Transform": "crop_size:uint32 force_gray:bool mean_value:float*",
    "Images": "new_height:uint32 new_width:uint32 is_color:bool=true",
    "Memory": "batch_size:uint32 channels:uint32 height:uint32 width:uint32",
    "Convolution": f"""num_output:uint32 bias_term:bool=true pad:uint32* kernel_size:uint32*
        stride:uint32* dilation:uint32* group:uint32=1 axis:int32=1 {_SIDES}""",
    "Pooling": f"""pool:Pool pad:uint32 kernel_size:uint32 stride:uint32=1 global_pooling:bool
        round_mode:Rounding ceil_mode:bool=true {_SIDES}""",
    "InnerProduct": "num_output:uint32 bias_term:bool=true axis:int32=1 transpose:bool",
    "ReLU": "negative_slope:float",
    "PReLU": "channel_shared:bool",
    "ELU": "alpha:float=1",
    "Power": "power:float=1 scale:float=1 shift:float",
    "BatchNorm": "use_global_stats:bool=true eps:float=1e-5",
    "Scale": "axis:int32=1 num_axes:int32=1 bias_term:bool",
    "LRN": "local_size:uint32=5 alpha:float=1 beta:float=0.75 k:float=1 norm_region:Region",
    "Eltwise": "operation:Operation=SUM coeff:float*",
    "Concat": "axis:int32=1 concat_dim:uint32",
    "Slice": "axis:int32=1 slice_dim:uint32 slice_point:uint32*",
    "Crop": "axis:int32=2 offset:uint32*",
    "Flatten": "axis:int32=1 end_axis:int32=-1",
    "Reshape": "shape:Shape axis:int32 num_axes:int32=-1",
    "Softmax": "axis:int32=1",
    "Dropout": "dropout_ratio:float=0.5 scale_train:bool=true",
    "Permute": "order:uint32*",
    "Normalize": "across_spatial:bool=true channel_shared:bool=true eps:float=1e-10",
    "Shuffle": "group:uint32=1",
    "Interp": """height:int32 width:int32 zoom_factor:int32=1 shrink_factor:int32=1 pad_beg:int32
        pad_end:int32""",
}
OLD_TYPES_FROM = 10_000
_ENUMS = {
    "Phase": ("TRAIN", "TEST"),
    "Pool": ("MAX", "AVE", "STOCHASTIC"),
    "Rounding": ("CEIL", "FLOOR"),
    "Region": ("ACROSS_CHANNELS", "WITHIN_CHANNEL"),
    "Operation": ("PROD", "SUM", "MAX"),
}
_BINARY = {
    "Net": "layers:Old*#2 layer:Layer*#100",
    "Layer": "name:bytes#1 blobs:Blob*#7",
    "Old": "layer:Shape#1 name:bytes#4 blobs:Blob*#6",
    "Shape": "dim:int64*#1",
    # `start` and `end` are ours: where in the file the data was left.
    "Blob": """num:int32#1 channels:int32#2 height:int32#3 width:int32#4 data:float*#5 shape:Shape#7
        double_data:double*#8 start:uint64#90001 end:uint64#90002""",
}


def field_names(message: str) -> list[str]:
    return [match[1] for match in _FIELD.finditer(TEXT[message])]


def _build(messages: Mapping[str, str], enums: Mapping[str, tuple[str, ...]]) -> dict[str, Any]:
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
    return _build(TEXT, _ENUMS | {"OldType": old_types})["Net"]


@cache
def binary() -> dict[str, Any]:
    return _build(_BINARY, {})
