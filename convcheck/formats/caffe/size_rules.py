"""Sizes past layers whose numbers are not computed, so that later windows can still be judged."""

from __future__ import annotations

from convcheck.formats.caffe.lowering import Lowering
from convcheck.formats.caffe.net import NetLayer

# Each gives its first top the shape of its first bottom, in Caffe and in every fork that has it.
_SIZE_KEEPING = frozenset(
    """absval batchnorm bias bn bnll clip dropout elu exp log lrn mish mvn normalize power prelu
    relu relu6 scale sigmoid softmax swish tanh threshold""".split()
)


def sized_like_top(graph: Lowering, bottoms: list[str]) -> str | None:
    """A tensor with the shape of the layer's first top, if that is known. Its numbers are not."""
    layer = graph.layer
    if bottoms and (layer.kind in _SIZE_KEEPING or _is_python_dropout(layer)):
        return bottoms[0]
    if layer.kind == "eltwise" and len(set(map(graph.shape, bottoms))) == 1:
        return bottoms[0]
    if layer.kind == "upsample" and not layer.unknown_fields:
        return _upsample(graph, bottoms)
    return None


def _is_python_dropout(layer: NetLayer) -> bool:
    """Whether it is the spatial dropout that ENet has in every block."""
    return layer.kind == "python" and layer.proto.python_param.layer == "SpatialDropoutLayer"


def _upsample(graph: Lowering, bottoms: list[str]) -> str | None:
    """SegNet's and ENet's, which reads a pool's mask; or YOLO's, which has only a scale."""
    settings = graph.layer.proto.upsample_param
    # Forks with no mask disagree on the default scale.
    has_rule = len(bottoms) == 2 or (len(bottoms) == 1 and settings.HasField("scale"))
    if not has_rule or len(graph.shape(bottoms[0])) != 4:
        return None
    x = bottoms[0]
    if bottoms[1:]:
        graph.require_alike(graph.shape(x), graph.shape(bottoms[1]))
        x = graph.op("Add", *bottoms)  # so that other input sizes must fit the mask too
    if settings.upsample_h and settings.upsample_w:
        sizes = graph.constant([settings.upsample_h, settings.upsample_w])
    else:
        scales = [settings.scale, settings.scale]
        if settings.HasField("scale_h"):
            scales = [settings.scale_h, settings.scale_w]
        if not all(1 <= scale < 2**31 and scale.is_integer() for scale in scales):
            return None
        sizes = graph.op("Mul", graph.dims(x, 2), graph.constant(scales))
        sizes = graph.op("Sub", sizes, graph.constant([settings.pad_out_h, settings.pad_out_w]))
    return graph.resize(x, sizes)
