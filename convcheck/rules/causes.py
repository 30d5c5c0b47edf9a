"""The causes that only `diff` can name. The geometry rules are causes too."""

from convcheck.rules.registry import RULES, Rule, by_name

CAUSES = by_name(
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
        "Everything before this layer is equal. The fault lies in it, or in a layer that the"
        " converter fused with it.",
        "Compare the two layers' attributes, weights and activations.",
    ),
)
CAUSES_AND_RULES = RULES | CAUSES
