"""Where onnx's shape inference and onnxruntime 1.23 and 1.32 depart from the ONNX text.

The answer is arithmetic, so it never depends on the onnxruntime that is installed.
"""

from __future__ import annotations

from convcheck.geometry.onnx import OnnxPadding
from convcheck.geometry.windows import Axis, Kind, Windows, exact, trunc_div

TOO_LARGE = "the kernel is larger than its padded input"
MOVED = "SAME needs a negative pad here, and onnxruntime moves the windows by it"


def disagreement(layer: Windows, written: OnnxPadding, opset: int) -> str | None:
    """Why runtimes do not all compute `layer` from these attributes; None if they do."""
    if layer.kind is Kind.DECONV:
        return _transposed(layer, written)
    rounds_up = written.ceil_mode and written.auto_pad == "NOTSET"
    if not layer.fits and not (rounds_up and min(layer.outputs) > 0):
        return TOO_LARGE
    if layer.kind is Kind.CONV:
        return _convolution(layer, written)
    return (
        _refused_pool(layer, written, opset)
        or _run_pool(layer, written)
        or _inferred_pool(layer, written, opset)
        or _divisor(layer, opset)
    )


def depends_on_version(layer: Windows, written: OnnxPadding, opset: int) -> bool:
    """Whether onnxruntime 1.32 follows the text where 1.23 silently computes something else."""
    average = layer.kind is Kind.AVERAGE and layer.fits
    return average and not _run_pool(layer, written) and bool(_divisor(layer, opset))


def _signed_split(axis: Axis, total: int, written: OnnxPadding) -> Axis:
    """onnxruntime does not clamp SAME's padding at zero."""
    before = trunc_div(total + 1 if written.auto_pad == "SAME_LOWER" else total, 2)
    return axis.padded(before, total - before)


def _convolution(layer: Windows, written: OnnxPadding) -> str | None:
    if written.pads and written.auto_pad != "NOTSET":
        return "onnxruntime refuses a convolution that sets both auto_pad and pads"
    if written.same and max(layer.kernel.dilation) > 1:
        return "onnxruntime refuses SAME padding with dilation"
    if written.same and any(
        _signed_split(axis, axis.same_total() + 1, written).before < 0 for axis in layer.axes
    ):
        return MOVED
    return None


def _transposed(layer: Windows, written: OnnxPadding) -> str | None:
    if not layer.fits:
        return "its pads crop the whole output away"
    if written.pads and written.auto_pad != "NOTSET":
        return "onnxruntime refuses a convolution that sets both auto_pad and pads"
    for axis, extra in zip(
        layer.axes, written.output_padding or (0,) * len(layer.axes), strict=True
    ):
        if extra >= axis.stride:
            return "onnxruntime 1.32 refuses an output_padding as large as the stride"
        if written.output_shape:
            if axis.output - axis.uncropped >= axis.stride:
                return "onnxruntime 1.32 refuses an output_shape that the windows cannot reach"
        elif written.same and min(axis.extent, axis.stride) + extra != axis.stride:
            return "with SAME, onnx's inference or onnxruntime does not give input x stride cells"
    return None


def _refused_pool(layer: Windows, written: OnnxPadding, opset: int) -> str | None:
    if any(pad >= k for pad, k in zip(written.pads, layer.kernel.size * 2, strict=False)):
        return "onnxruntime refuses a pad as large as the kernel"
    fast_path = {
        Kind.MAX: max(layer.kernel.dilation) == 1,
        Kind.AVERAGE: opset < 19 and not (written.ceil_mode and written.count_include_pad),
    }
    if written.same and fast_path.get(layer.kind) and any(a.same_total() < 0 for a in layer.axes):
        return "SAME needs a negative pad here, which onnxruntime 1.32 refuses"
    return None


def as_onnxruntime_runs(layer: Windows, written: OnnxPadding, opset: int) -> Windows:
    """The text's windows, unless it is a pool that onnxruntime takes and places otherwise."""
    runs = layer.kind.pools and layer.fits and not _refused_pool(layer, written, opset)
    return _placed_pool(layer, written) if runs and _run_pool(layer, written) else layer


def _placed_pool(layer: Windows, written: OnnxPadding) -> Windows:
    axes = []
    for axis in layer.axes:
        if written.same:
            total = axis._replace(dilation=1).same_total()
            axis = _signed_split(axis, total, written)
        axes.append(axis.ceiled(clip=True) if written.ceil_mode else axis.truncated())
    return layer._replace(axes=tuple(axes))


def _run_pool(layer: Windows, written: OnnxPadding) -> str | None:
    ran = _placed_pool(layer, written)
    axes = ran.axes
    # A negative pad moves the windows, or hides the last cells from an average.
    hides = layer.kind is Kind.AVERAGE and any(a.after < min(0, a.overhang) for a in axes)
    if not hides and all(a.before >= 0 for a in axes) and exact(layer, ran):
        return None
    if not written.same:
        return "onnxruntime honours ceil_mode beside auto_pad, and the ONNX text does not"
    return (
        "onnxruntime pads a dilated SAME pool as if it were not dilated" if layer.dilated else MOVED
    )


def _inferred_pool(layer: Windows, written: OnnxPadding, opset: int) -> str | None:
    rank = len(layer.axes)
    for i, axis in enumerate(layer.axes):
        padded = axis.padded(*written.pads[i::rank]) if written.pads else axis
        inferred = padded.ceiled(clip=opset >= 22) if written.ceil_mode else padded.truncated()
        if inferred.output == axis.output:
            continue
        if padded[:6] != axis[:6]:
            return (
                "it sets both auto_pad and pads: onnx's inference reads one, onnxruntime the other"
            )
        return (
            "onnx's inference keeps a last window that starts in the padding; onnxruntime drops it"
        )
    return None


def _divisor(layer: Windows, opset: int) -> str | None:
    if not layer.counts_padding:
        return None
    if opset < 19:
        if any(axis.overhang > axis.after for axis in layer.axes):
            return "onnxruntime 1.23 counts the ceil-mode overhang in the divisor; 1.32 does not"
        return None
    # 1.23 reads the list of pads as if each axis's pair stood together.
    pads = [axis.before for axis in layer.axes] + [axis.after for axis in layer.axes]
    misread = (axis._replace(after=pad) for axis, pad in zip(layer.axes, pads[1::2], strict=True))
    if not exact(layer, layer._replace(axes=tuple(misread))):
        return "onnxruntime 1.23 counts another axis's pad in the divisor; 1.32 does not"
    return None
