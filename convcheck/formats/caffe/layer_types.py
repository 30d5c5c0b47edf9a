"""The layers without windows that convcheck computes, and what Caffe allows each."""

from __future__ import annotations

import sys
from typing import NamedTuple

from convcheck.formats.caffe import arithmetic_layers as arithmetic
from convcheck.formats.caffe import fork_layers as fork
from convcheck.formats.caffe import layout_layers as layout
from convcheck.formats.caffe.lowering import Lower, Lowering

_ONE, _TWO, _ONE_OR_TWO = range(1, 2), range(2, 3), range(1, 3)
_ANY, _SEVERAL = range(1, sys.maxsize), range(2, sys.maxsize)


class LayerType(NamedTuple):
    """How one type of layer is lowered."""

    lower: Lower
    block: str | None  # the field that holds its settings
    bottoms: range = _ONE  # how many it may have
    tops: range = _ONE
    in_place: bool = False  # Caffe gives the same numbers if its top is its bottom

    def apply(self, graph: Lowering, bottoms: list[str]) -> list[str]:
        """Add the nodes of the graph's current layer, and return a tensor for each top."""
        proto = graph.layer.proto
        if len(bottoms) not in self.bottoms or len(proto.top) not in self.tops:
            raise graph.layer.error(
                f"it cannot have {len(bottoms)} as its number of bottoms"
                f" and {len(proto.top)} as its number of tops"
            )
        tops = self.lower(graph, getattr(proto, self.block) if self.block else None, bottoms)
        return [tops] if isinstance(tops, str) else tops


LAYER_TYPES = {
    "innerproduct": LayerType(arithmetic.inner_product, "inner_product_param"),
    "relu": LayerType(arithmetic.relu, "relu_param", in_place=True),
    "prelu": LayerType(arithmetic.prelu, "prelu_param", in_place=True),
    "elu": LayerType(arithmetic.elu, "elu_param", in_place=True),
    "sigmoid": LayerType(arithmetic.plain("Sigmoid"), "sigmoid_param", in_place=True),
    "tanh": LayerType(arithmetic.plain("Tanh"), "tanh_param", in_place=True),
    "absval": LayerType(arithmetic.plain("Abs"), None),
    "power": LayerType(arithmetic.power, "power_param", in_place=True),
    "batchnorm": LayerType(arithmetic.batch_norm, "batch_norm_param", in_place=True),
    "scale": LayerType(arithmetic.scale, "scale_param", bottoms=_ONE_OR_TWO, in_place=True),
    "bias": LayerType(arithmetic.bias, "bias_param", bottoms=_ONE_OR_TWO, in_place=True),
    "lrn": LayerType(arithmetic.lrn, "lrn_param"),
    "eltwise": LayerType(arithmetic.eltwise, "eltwise_param", bottoms=_SEVERAL),
    "softmax": LayerType(arithmetic.softmax, "softmax_param", in_place=True),
    "dropout": LayerType(arithmetic.dropout, "dropout_param", in_place=True),
    "concat": LayerType(layout.concat, "concat_param", bottoms=_ANY),
    "slice": LayerType(layout.slice_, "slice_param", tops=_ANY),
    "split": LayerType(layout.split, None, tops=_ANY),
    "crop": LayerType(layout.crop, "crop_param", bottoms=_TWO),
    "flatten": LayerType(layout.flatten, "flatten_param"),
    "reshape": LayerType(layout.reshape, "reshape_param"),
    "permute": LayerType(fork.permute, "permute_param"),
    "normalize": LayerType(fork.normalize, "norm_param", in_place=True),
    "shufflechannel": LayerType(fork.shuffle_channel, "shuffle_channel_param"),
    "interp": LayerType(fork.interp, "interp_param", bottoms=_ONE_OR_TWO),
}
