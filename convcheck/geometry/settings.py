"""A padding's settings by name, as baselines and JSON reports store them.

The names are spelt out here, so that renaming or adding a field changes no stored file.
"""

from __future__ import annotations

from convcheck.geometry.caffe import CaffePadding
from convcheck.geometry.onnx import OnnxPadding
from convcheck.geometry.pytorch import PyTorchPadding
from convcheck.geometry.tensorflow import MediaPipePadding, TensorFlowPadding
from convcheck.geometry.windows import Padding


def settings(padding: Padding) -> dict[str, object]:
    """Those that apply to the layer. A plugin's settings are its dataclass's own fields."""
    named: dict[str, object]
    match padding:
        case OnnxPadding():
            named = {
                "pads": padding.pads,
                "auto_pad": padding.auto_pad,
                "ceil_mode": padding.ceil_mode,
                "count_include_pad": padding.count_include_pad,
                "output_padding": padding.output_padding,
                "output_shape": padding.output_shape,
            }
        case CaffePadding():
            named = {"pad": padding.pad, "round_mode": padding.round_mode}
        case TensorFlowPadding():
            named = {"padding": padding.padding, "output_size": padding.output_size}
        case MediaPipePadding():
            named = {"padding": padding.padding}
        case PyTorchPadding():
            named = {
                "padding": padding.padding,
                "ceil_mode": padding.ceil_mode,
                "count_include_pad": padding.count_include_pad,
                "output_padding": padding.output_padding,
            }
        case _:
            named = vars(padding)
    return {name: value for name, value in named.items() if value is not None}
