"""The port that a finding advises, carried out in the real Keras and TensorFlow."""

import itertools
import re

import numpy as np
import pytest
from models import assert_close, from_line, normal, run, truth
from onnx import numpy_helper
from tensorflow_files import tensorflow

import convcheck

LAYERS = {
    "conv": "Conv{}D",
    "deconv": "Conv{}DTranspose",
    "maxpool": "MaxPooling{}D",
    "avgpool": "AveragePooling{}D",
}


def keras_layer(line, padding, weights):
    keras = tensorflow().keras
    kind = getattr(keras.layers, LAYERS[line["op"]].format(len(line["kernel"])))
    if weights is None:
        return kind(line["kernel"], line["stride"], padding)
    dilation = line.get("dilation", 1)
    layer = kind(1, line["kernel"], line["stride"], padding, dilation_rate=dilation, use_bias=False)
    layer.build((1, *[None] * len(line["kernel"]), 1))
    layer.set_weights([np.moveaxis(weights, (0, 1), (-2, -1))])
    return layer


def follow(advice, line, x, weights):
    """Runs the advice's code as it is written, around the layer that it names."""
    keras = tensorflow().keras
    if "strides=1" in advice:
        line = line | {"stride": 1}
    layer = keras_layer(line, re.search(r'padding="(\w+)"', advice)[1], weights)
    pad = re.match(r"(x = .*?\)), then", advice)
    names = {"keras": keras, "x": x}
    exec(pad[1] if pad else "", names)
    names["y"] = layer(names["x"])
    if crop := re.search(r"crop: (y = .*)\.", advice):
        exec(crop[1], names)
    if "mask" not in advice:
        return names["y"]
    mask, rank = keras.ops.ones_like(x), len(line["kernel"])
    margins = np.array(eval(re.search(r"\[\[.*\]\]", advice)[0]))
    if "over the padded input" in advice:
        declared = np.array([[0, 0], *np.reshape(line["pads"], (2, rank)).T, [0, 0]])
        ones = np.minimum(declared, margins)
        mask, margins = keras.ops.pad(mask, ones.tolist(), constant_values=1), margins - ones
    return names["y"] / layer(keras.ops.pad(mask, margins.tolist()))


def advised(lines):
    """Each piece of advice, with its layer, an input, its weights and onnxruntime's output."""
    for line in lines:
        original, x = from_line(line), normal(1, 1, *line["input"])
        weights = next(map(numpy_helper.to_array, original.graph.initializer), None)
        for finding in convcheck.check(original, static=True, targets=["tensorflow"]).findings:
            if finding.framework:
                x_last, y_last = (np.moveaxis(a, 1, -1) for a in (x, run(original, x)[0]))
                yield finding.advice, line, x_last, weights, y_last


def test_the_advice_gives_the_layers_own_values():
    tf, followed = tensorflow(), 0
    for advice, line, x, weights, expected in advised(truth("verdicts.jsonl")):
        assert_close(np.asarray(follow(advice, line, tf.constant(x), weights)), expected)
        followed += 1
    assert followed > 300


KINDS_OF_ADVICE = [
    ("conv", (1, 1), {}, "keras.ops.pad"),
    ("conv", (2, 2), {"dilation": 2}, "strides=1"),
    ("maxpool", (1, 1), {}, "-inf"),
    ("maxpool", (0, 0), {"ceil_mode": 1}, '"same" is exact'),
    ("avgpool", (1, 1), {"count_include_pad": 1}, "keras.ops.pad"),
    ("avgpool", (1, 1), {}, "mask"),
    ("deconv", (1, 1), {}, "crop"),
    ("deconv", (1, 0), {}, "crop"),
    ("deconv", (1, 0), {"output_padding": 1}, "keras.ops.pad"),
]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("rank", "kind"), list(itertools.product([1, 2, 3], KINDS_OF_ADVICE)))
def test_the_advice_builds_a_keras_model_that_saves_and_loads(tmp_path, rank, kind):
    tf, (op, (before, after), more, words) = tensorflow(), kind
    line = {"op": op, "opset": 13, "input": [6] * rank, "kernel": [3] * rank, "stride": [2] * rank}
    line |= {k: [v] * rank if k in ("output_padding", "dilation") else v for k, v in more.items()}
    line["pads"] = [before] * rank + [after] * rank
    ((advice, _, x, weights, expected),) = advised([line])
    assert words in advice
    assert_close(np.asarray(follow(advice, line, tf.constant(x), weights)), expected)
    symbolic = tf.keras.Input(x.shape[1:])
    tf.keras.Model(symbolic, follow(advice, line, symbolic, weights)).save(tmp_path / "m.keras")
    assert_close(np.asarray(tf.keras.models.load_model(tmp_path / "m.keras")(x)), expected)
