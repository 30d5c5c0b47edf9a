"""Every rule and cause, described once for `explain`, the docs and SARIF."""

from __future__ import annotations

from typing import NamedTuple

from convcheck.geometry import Kernel, Kind, Windows
from convcheck.geometry.onnx import OnnxPadding


class Rule(NamedTuple):
    """A kind of finding or a cause of drift, in the words that users read."""

    name: str
    summary: str
    explanation: str
    remedy: str
    example: Windows | None = None  # a layer that the rule flags for TensorFlow


def _example(kind: Kind, size: int, kernel: int, stride: int, padding: OnnxPadding) -> Windows:
    """A layer over one axis, to be drawn."""
    return padding.windows(Kernel(kind, (kernel,), (stride,), (1,)), (size,))


def _by_name(*rules: Rule) -> dict[str, Rule]:
    return {rule.name: rule for rule in rules}


RULES = _by_name(
    Rule(
        "no-equivalent",
        "The target has no such layer.",
        "Caffe has no Pad layer, no dilated pooling and no pooling over three axes. TensorFlow"
        " dilates a pool only with stride 1 and no padding. PyTorch has no dilated average, and"
        " refuses a pool's pad above half its kernel. Caffe's gaps are reported only under"
        " `--target caffe`.",
        "Build the layer from ones that the target has, as `convcheck fix` does.",
    ),
    Rule(
        "deconv-crop",
        "A transposed convolution is cropped otherwise.",
        "A transposed convolution spreads each input cell over a window, then crops the result."
        " TensorFlow's SAME crops the odd cell at the end, and Caffe and PyTorch crop both sides"
        " alike, so the output is shifted or has another size.",
        "Run it uncropped, on a padded input if need be, and slice the result.",
        _example(Kind.DECONV, 4, 3, 2, OnnxPadding((1, 1), output_padding=(1,))),
    ),
    Rule(
        "ceil-mode",
        "A pool's output size is rounded the other way.",
        "Where the stride does not divide what is left of the input, Caffe and `ceil_mode` add a"
        " last, partial window, and the others drop those cells. The output gains or loses a row"
        " and a column, and a global pool further on hides that.",
        "Pad the end of the input to keep the last window, or crop the output to drop it.",
        _example(Kind.MAX, 112, 3, 2, OnnxPadding(ceil_mode=True)),
    ),
    Rule(
        "asymmetric-padding",
        "The padding is split otherwise, so the windows read other cells.",
        "TensorFlow's SAME pads as little as it can and puts the odd cell last. Caffe and PyTorch"
        " pad both sides alike. With a stride, the output often keeps its size while every window"
        " moves by a cell, so no shape check notices.",
        "Pad explicitly, and run the layer with no padding of its own.",
        _example(Kind.CONV, 224, 7, 2, OnnxPadding((3, 3))),
    ),
    Rule(
        "average-divisor",
        "An average reads the same cells and divides by another count.",
        "Caffe counts padding in the divisor, though not a ceil-mode overhang. TensorFlow counts"
        " only cells of the input. ONNX and PyTorch have a switch, with opposite defaults. Only the"
        " outputs on the border change.",
        "Pad with zeros explicitly to count the padding; otherwise rescale the border.",
        _example(Kind.AVERAGE, 8, 3, 1, OnnxPadding((1, 1), count_include_pad=True)),
    ),
    Rule(
        "output-size",
        "The layer gives an output of another size.",
        "The layer's padding is neither none nor what keeps ceil(input / stride) cells: for"
        " example AlexNet's first convolution, or full padding.",
        "Pad explicitly, and run the layer with no padding of its own.",
        _example(Kind.CONV, 224, 11, 4, OnnxPadding((2, 2))),
    ),
    Rule(
        "runtime-dependent",
        "ONNX runtimes do not agree on what the layer computes.",
        "The ONNX text, onnx's shape inference, and onnxruntime 1.23 and 1.32 do not all give the"
        " same result: a last window that starts in the padding, below opset 22; an average that"
        " counts its padding over a ceil overhang, below opset 19, or with unequal pads from opset"
        " 19; SAME with dilation, or with a negative pad; a kernel larger than its padded input.",
        "Write the padding out, with no auto_pad and no ceil_mode, as `convcheck fix` does.",
    ),
    Rule(
        "zero-pad-max",
        "A max pool reads zeros from a Pad, and its input may be negative.",
        "A pool's own padding never wins the maximum, and a zero from a Pad does wherever the"
        " window's cells are all negative. A port that moved the padding out of the pool has"
        " changed the border; an optimiser that folds it back in changes it again.",
        "If the zeros are not meant, pad with the lowest finite value or repeat the edge.",
    ),
    Rule(
        "declared-shape",
        "A shape stored in the file contradicts the computed one.",
        "Stored shapes go stale when a model is edited or resized, and onnx's inference stores"
        " wrong ones after some ceil-mode pools. Converters trust them.",
        "Remove the stored shape, or correct it.",
    ),
    Rule(
        "toolchain-drift",
        "The installed toolchain computes other values.",
        "The layer was converted and run in the toolchain, on the input that it really gets, and"
        " its output differs from onnxruntime's by more than rounding. Some layers are wrong only"
        " together, as when a Pad is folded into a max pool.",
        "Have `convcheck fix --target TOOLCHAIN` rewrite it, or report it with `--reproducer DIR`.",
    ),
    Rule(
        "toolchain-refusal",
        "The installed toolchain refuses the layer, crashes or hangs.",
        "The toolchain gave no outputs for the model, and gives none for this layer by itself"
        " either. The finding quotes its own words.",
        "Have `convcheck fix --target TOOLCHAIN` rewrite it, or report it with `--reproducer DIR`.",
    ),
    Rule(
        "unchecked",
        "A layer could not be judged.",
        "Its operator is unknown, or its verdict depends on a size that is unknown. This is an"
        " error because passing it in silence could be a false pass.",
        "Check it yourself, and ignore it. If only its size is unknown, --input-shape may help.",
    ),
)

# What only `diff` can name. The rules about windows are causes too.
CAUSES = _by_name(
    Rule(
        "dilation-ignored",
        "The kernel's taps lie side by side, not spread out.",
        "Several converters read a pool's kernel, stride and pads, and drop its dilation. The"
        " windows are then narrower, and there are often more of them.",
        "Give the converted layer its dilation, or build a pool from one slice for each tap.",
    ),
    Rule(
        "kernel-flip",
        "The kernel is flipped.",
        "What deep learning calls convolution is correlation: the kernel is not flipped. Theano"
        " does flip it, and a transposed convolution rewritten as a convolution must. Shapes and"
        " statistics stay plausible either way.",
        "Flip the converted layer's weights along their spatial axes.",
    ),
    Rule(
        "merge-border",
        "Two convolutions in a row were merged, which is wrong at the border.",
        "The second convolution pads the first one's output with zeros. A merged kernel sees there"
        " what the first would have computed, its bias included. Inside, the two are equal.",
        "Keep the two layers, or do all the padding before the first one in the source as well.",
    ),
    Rule(
        "merge-kernel",
        "Convolutions were merged into the wrong kernel.",
        "Correlating with b and then with a is correlating with the true convolution of a and b, so"
        " one of them must be flipped to compose them. Parallel branches add up only if their"
        " kernels share a centre. Either slip is wrong everywhere.",
        "Flip one kernel when composing, and pad smaller kernels evenly before summing.",
    ),
    Rule(
        "weight-layout",
        "The weights' axes are swapped.",
        "Caffe, PyTorch and ONNX store a kernel as output, input, height, width; TensorFlow as"
        " height, width, input, output. A reshape in place of a transpose keeps the shape right,"
        " and so does a swap of two axes that have one size.",
        "Transpose the weights into the converted layer's order; do not reshape them.",
    ),
    Rule(
        "flatten-order",
        "A feature map is flattened in another order.",
        "Channels-first and channels-last flatten to different vectors. The dense layer that"
        " follows needs its weights permuted to match.",
        "Transpose the feature map before the flatten, or permute the dense layer's weights.",
    ),
    Rule(
        "channel-order",
        "The input channels are reversed.",
        "Caffe and OpenCV use BGR, and most others RGB. A port may reverse the first layer's"
        " weights on purpose; it then needs its images reversed too.",
        "Reverse the layer's input channels, or feed the two models their own orders.",
    ),
    Rule(
        "lrn-alpha",
        "Local response normalisation has another alpha.",
        "Caffe and ONNX apply alpha to the mean of the squares, and TensorFlow to their sum.",
        "In TensorFlow, use alpha divided by the number of channels in the window.",
    ),
    Rule(
        "batchnorm-epsilon",
        "A normalisation has another epsilon.",
        "The default is 1e-5 in Caffe, PyTorch and ONNX, and 1e-3 in Keras. It matters most in"
        " channels with little variance.",
        "Give the converted layer the source's epsilon, and fold it again if it was folded.",
    ),
    Rule(
        "resize-mode",
        "A resize samples at other places.",
        "Frameworks differ on whether cells are points or areas (align_corners, half_pixel,"
        " asymmetric), on how the nearest cell is chosen, and on the default interpolation.",
        "Give the converted layer the source's interpolation and coordinate mode.",
    ),
    Rule(
        "input-scaling",
        "The port expects its input on another scale.",
        "One model divides by 255 or subtracts a mean, and the other leaves that to its caller, or"
        " was calibrated on another range. The message gives the fitted scale and offset.",
        "Move the scaling into the port, or feed and calibrate it in the range that it expects.",
    ),
    Rule(
        "activation",
        "The activation is another, or is missing, or is extra.",
        "A converter that lacks an activation may put a near one in its place. GELU has two forms,"
        " and HardSigmoid two slopes. A quantiser drops a ReLU and lets the grid do its work, so a"
        " grid that starts at 0 is a ReLU too.",
        "Give the converted layer the source's activation, with the same settings.",
    ),
    Rule(
        "missing-bias",
        "The bias is left out.",
        "A layer that is declared without one drops it in silence, as does a BatchNorm that is"
        " folded into such a layer.",
        "Give the converted layer a bias, and copy the source's into it.",
    ),
    Rule(
        "softmax-axis",
        "A softmax runs over another axis.",
        "The channels are axis 1 in one layout and the last in the other. ONNX's default also"
        " changed at opset 13, from axis 1 and all after it to the last alone.",
        "Set the converted layer's axis to the one that holds the classes in its layout.",
    ),
    Rule(
        "training-mode",
        "A model was exported in training mode.",
        "Its BatchNorm then uses each batch's own statistics, and its Dropout still drops.",
        "Export that model again in inference mode: `model.eval()`, or `training=False`.",
    ),
    Rule(
        "overflow",
        "A value is too large for the port's number type.",
        "Half precision ends at 65,504, which the squares in a normalisation soon pass. An Exp is"
        " infinite from 88 even in float32, and infinity times 0 is NaN.",
        "Keep this layer in float32, or bound its input before the step that overflows.",
    ),
    Rule(
        "collapsed-range",
        "A branch is lost in a grid that it shares with larger values.",
        "Boxes in pixels and scores from 0 to 1 get one scale when they are joined and then"
        " quantised. All that the scores could ever be then spans under four steps.",
        "Make the branches separate outputs, bring them to one range, or keep the join in float.",
    ),
    Rule(
        "rounding",
        "Every layer is right, and rounding still spoils an output on your data.",
        "The output's cosine is under --min-cosine. The layer named is the first that its own"
        " rounding ruins, or else the one that loses most. The report ranks the others.",
        "Calibrate again on data like this, or keep the worst layers in float.",
    ),
    Rule(
        "fixed-size",
        "The port declares a dynamic input, and has one size baked in.",
        "Tracing turns a size that the source computes into a constant, most often in a Reshape or"
        " a Resize. At another batch or size, the port then fails or gives another shape.",
        "Export with that axis dynamic throughout, or declare the port's input at its one size.",
    ),
    Rule(
        "missing-output",
        "The port lacks an output of the source.",
        "No output of the converted model has its values, its name or its place.",
        "Export it too. If the port need not have it, name it with --skip-output.",
    ),
    Rule(
        "crossed-outputs",
        "Outputs have changed names.",
        "The values are right, but a caller who asks for one by name gets another.",
        "Give the outputs their own names. If this is meant, say so with --pair.",
    ),
    Rule(
        "weights",
        "The weights simply differ.",
        "The source layer reproduces the converted tensor once it has the converted layer's"
        " weights, and no reordering explains them. They come from another checkpoint, or a"
        " BatchNorm was folded in wrongly.",
        "Convert again from the same checkpoint.",
    ),
    Rule(
        "unknown",
        "The models part here, and no known cause reproduces the difference.",
        "It differs on the very input that the port gave it. The fault lies in it, or in a layer"
        " that the converter fused with it.",
        "Compare the two layers' attributes, weights and activations.",
    ),
)
CAUSES_AND_RULES = RULES | CAUSES
