"""The port that a finding advises, carried out in the real TensorFlow."""

import re

import numpy as np
from models import assert_close, from_line, normal, run, truth
from onnx import numpy_helper
from tensorflow_files import tensorflow

import convcheck


def follow(advice, line, x, w):
    tf = tensorflow()
    scope = {"tf": tf, "x": tf.constant(np.moveaxis(x, 1, -1)), "N": 1, "C": 1}
    if pad := re.match(r"x = (tf\.pad\(.*?\)), then", advice):
        scope["x"] = eval(pad[1], scope)
    x, padding, stride = scope["x"], re.search(r'padding="(\w+)"', advice)[1], line["stride"]
    if line["op"] == "conv":
        y = tf.nn.conv2d(x, w, stride, padding, dilations=line.get("dilation", 1))
    elif line["op"] != "deconv":
        y = (tf.nn.max_pool2d if line["op"] == "maxpool" else tf.nn.avg_pool2d)(
            x, line["kernel"], stride, padding
        )
    elif shape := re.search(r"output_shape=(\[.*?\])", advice):
        y = tf.nn.conv_transpose(x, w, eval(shape[1], scope), stride, padding)
    else:
        layer = tf.keras.layers.Conv2DTranspose(1, line["kernel"], stride, padding, use_bias=False)
        layer.build(x.shape)
        layer.set_weights([w])
        y = eval(re.search(r"y = (y\[.*\])", advice)[1], {"y": layer(x)})
    return np.moveaxis(y, -1, 1)


def test_the_advice_gives_the_layers_own_values():
    followed = 0
    for line in truth("verdicts.jsonl"):
        original, x = from_line(line), normal(1, 1, *line["input"])
        w = next(
            (numpy_helper.to_array(t).transpose(2, 3, 0, 1) for t in original.graph.initializer),
            None,
        )
        for finding in convcheck.check(original, static=True, targets=["tensorflow"]).findings:
            if finding.framework and "mask" not in finding.advice:
                assert_close(follow(finding.advice, line, x, w), run(original, x)[0])
                followed += 1
    assert followed > 300
