"""What gives a converted layer the source's windows, in the terms of its own framework."""

from __future__ import annotations

from convcheck.differences import pads
from convcheck.frameworks import BUILT_IN
from convcheck.geometry import Kind, Windows
from convcheck.geometry.framework import first_exact
from convcheck.geometry.onnx import OnnxPadding
from convcheck.geometry.settings import settings
from convcheck.onnx_graph.rewrite import Goal, forms
from convcheck.running.operation import Operation

_DILATED_AVERAGE_OPSET = 19  # from here on, attributes can say all that a window layer does
_SAME = ("SAME_UPPER", "SAME_LOWER")
_NO_FIXED_PAD = "No fixed pad is right at every size."


def mend(operation: Operation, framework: str | None, dynamic: bool) -> str | None:
    """If the input is `dynamic`, the advice holds at every size."""
    assert operation.windows
    cases = [operation.windows]
    if dynamic and operation.padding:
        kernel, sizes = operation.windows.kernel, operation.windows.sizes
        larger = (tuple(n + more for n in sizes) for more in range(1, max(kernel.stride) + 1))
        cases += [operation.padding.windows(kernel, each) for each in larger]
    return _in_framework(cases, framework) if framework else _in_onnx(cases)


def _in_framework(cases: list[Windows], framework: str) -> str | None:
    reader, layer = BUILT_IN[framework], cases[0]
    own = reader.read(layer)
    if all(reader.reproduces(each) and reader.read(each) == own for each in cases):
        stated = ", ".join(f"{name}={value}" for name, value in settings(own).items())
        return f"Use the layer with {stated} and nothing around it."
    advice = {reader.advise(each) for each in cases}
    if len(advice) == 1:
        return advice.pop()
    plain = not (layer.kind is Kind.DECONV or layer.kind is Kind.AVERAGE)
    if plain and len({pads(each) for each in cases}) == 1 and all(map(_rounds_down, cases)):
        fill = " with the lowest value" if layer.kind is Kind.MAX else ""
        return f"Pad by {pads(layer)}{fill}, and give the layer no padding of its own."
    fix = f"`convcheck fix --target {framework}`"
    return f"{_NO_FIXED_PAD} Fix the input's size, or convert what {fix} writes."


def _rounds_down(layer: Windows) -> bool:
    return all(axis.floored().output == axis.output for axis in layer.axes)


def _in_onnx(cases: list[Windows]) -> str:
    layer = cases[0]
    form = next(forms(Goal((layer,), opset=_DILATED_AVERAGE_OPSET)), None)
    plain = form and not (form.pad or form.cut or form.crop or form.rescale)
    leading = tuple(max(axis.before, 0) for axis in layer.axes)
    counts = layer.counts_padding
    options = [
        *([form.padding] if form and plain else []),
        OnnxPadding(pads=leading * 2, count_include_pad=counts),
        OnnxPadding(pads=leading * 2, count_include_pad=counts, ceil_mode=layer.kind.pools),
        # onnxruntime refuses these together with a dilation.
        *(OnnxPadding(auto_pad=x, count_include_pad=counts) for x in _SAME if not layer.dilated),
    ]
    padding = next((x for x in options if all(first_exact(each, [x]) for each in cases)), None)
    varies = len({pads(each) for each in cases}) > 1
    lead = f"{_NO_FIXED_PAD} " if varies else ""
    if padding is None:
        return f"{lead}No ONNX attributes give these windows; `convcheck fix` writes nodes that do."
    attributes = [f"auto_pad={padding.auto_pad}" if padding.same else f"pads={list(padding.pads)}"]
    if padding.ceil_mode:
        attributes.append("ceil_mode=1")
    if layer.kind is Kind.AVERAGE:
        attributes.append(f"count_include_pad={int(padding.count_include_pad)}")
    if any(padding.output_padding):
        attributes.append(f"output_padding={list(padding.output_padding)}")
    return f"{lead}Set {', '.join(attributes)}, and no other padding."
