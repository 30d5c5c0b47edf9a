"""TFLite models, on the way back to Caffe or PyTorch."""

import json
import struct
import subprocess
import sys

import numpy as np
import pytest
from models import assert_close, model, node, normal, rules, run, shared
from tensorflow_files import tensorflow, write_signatures, write_tflite

import convcheck


def four_layers(x):
    tf = tensorflow()
    x = tf.nn.conv2d(x, normal(3, 3, 2, 4), 2, "SAME")
    x = tf.nn.depthwise_conv2d(x, normal(3, 3, 4, 1), [1, 2, 2, 1], "SAME")
    x = tf.nn.conv2d_transpose(x, normal(3, 3, 2, 4), [1, 8, 8, 2], 2, "SAME")
    return tf.nn.avg_pool2d(x, 3, 1, "SAME")


@pytest.mark.parametrize("calibration", [None, normal(8, 1, 16, 16, 2)], ids=["float", "int8"])
def test_each_operator_is_judged_and_confirmed(tmp_path, calibration):
    path = write_tflite(tmp_path / "m.tflite", four_layers, [1, 16, 16, 2], calibration)
    result = convcheck.check(path, targets=["caffe"])
    assert rules(result) == [
        "asymmetric-padding",
        "asymmetric-padding",
        "deconv-crop",
        "average-divisor",
    ]
    assert {
        (f.severity, f.confirmation.status, f.confirmation.operands) for f in result.findings
    } == {("error", "confirmed", "activations")}
    assert result.layers[2].frameworks["caffe"].output_shape == (1, 9, 9, 2)
    untargeted = convcheck.check(path)
    assert untargeted.passed
    assert "only get warnings" in untargeted.notes[0]


def test_three_axes_and_a_pad(tmp_path):
    tf = tensorflow()

    def net(x):
        return tf.nn.conv3d(
            tf.pad(x, [[0, 0], [2, 0], [0, 0], [0, 0], [0, 0]]),
            normal(3, 3, 3, 1, 2),
            [1, 2, 2, 2, 1],
            "SAME",
        )

    path = write_tflite(tmp_path / "m.tflite", net, [1, 4, 6, 6, 1])
    assert rules(convcheck.check(path, targets=["caffe"])) == [
        "asymmetric-padding",
        "no-equivalent",
    ]
    assert (
        convcheck.check(path, targets=["pytorch"]).findings[0].confirmation.operands
        == "activations"
    )


def test_a_dynamic_model_is_judged_at_every_size(tmp_path):
    tf = tensorflow()
    path = write_tflite(
        tmp_path / "m.tflite",
        lambda x: tf.nn.conv2d(x, normal(3, 3, 1, 1), 2, "SAME"),
        [1, None, None, 1],
    )
    result = convcheck.check(path, targets=["pytorch"])
    assert "even" in result.findings[0].when
    assert [result.sizes.is_safe(n, n) for n in (224, 225)] == [False, True]


@pytest.mark.parametrize("drifting", ["a", "b"])
@pytest.mark.parametrize("size", [8, None])
def test_every_signature_is_judged_and_confirmed(tmp_path, drifting, size):
    tf = tensorflow()
    functions = dict.fromkeys("ab", lambda x: tf.nn.conv2d(x, normal(3, 3, 1, 1), 1, "SAME"))
    functions[drifting] = lambda x: tf.nn.conv2d(x, normal(3, 3, 1, 1), 2, "SAME")
    _, path = write_signatures(tmp_path / "m", [1, size, size, 1], **functions)
    result = convcheck.check(path, targets=["pytorch"])
    (finding,) = result.findings
    assert (len(result.layers), finding.rule) == (2, "asymmetric-padding")
    assert finding.confirmation.status == "confirmed"
    assert finding.confirmation.operands == "activations"
    assert size or "even" in finding.when


def write_mediapipe(path, x_shape, weights, y_shape, options):
    """One Convolution2DTransposeBias, whose bias is 1."""
    pytest.importorskip("ai_edge_litert", reason="needs the tflite extra")
    from convcheck.runtimes.litert import pack, schema

    def made(kind, **fields):
        vars(result := getattr(schema, kind + "T")()).update(fields)
        return result

    constants = [weights, np.ones(len(weights), "f")]
    shapes = [(x_shape, 0), (weights.shape, 1), (weights.shape[:1], 2), (y_shape, 0)]
    graph = made(
        "SubGraph",
        tensors=[
            made("Tensor", name=n, shape=s, buffer=b)
            for n, (s, b) in zip("xwby", shapes, strict=True)
        ],
        operators=[made("Operator", inputs=[0, 1, 2], outputs=[3], customOptions=list(options))],
        inputs=[0],
        outputs=[3],
    )
    name = "Convolution2DTransposeBias"
    code = made("OperatorCode", builtinCode=32, deprecatedBuiltinCode=32, customCode=name)
    buffers = [made("Buffer"), *(made("Buffer", data=x.ravel().view("B")) for x in constants)]
    path.write_bytes(
        pack(made("Model", version=3, operatorCodes=[code], subgraphs=[graph], buffers=buffers))
    )
    return path


@pytest.mark.parametrize(
    ("padding", "size", "kernel", "stride", "output", "pads"),
    [
        (1, (4, 6), (2, 2), (2, 2), (8, 12), [0, 0, 0, 0]),
        (1, (4, 6), (3, 4), (2, 3), (8, 18), [0, 0, 1, 1]),
        (1, (5, 4), (3, 4), (2, 2), (9, 8), [1, 1, 1, 1]),
        (2, (5, 4), (3, 2), (2, 1), (11, 5), [0, 0, 0, 0]),
    ],
)
def test_mediapipes_transposed_convolution(tmp_path, padding, size, kernel, stride, output, pads):
    weights, x = normal(3, *kernel, 2), normal(1, *size, 2)
    options = struct.pack("<3i", padding, *stride[::-1])
    path = write_mediapipe(tmp_path / "m.tflite", x.shape, weights, (1, *output, 3), options)
    twin = model(
        [node("ConvTranspose", "x,w,b", "y", strides=stride, pads=pads)],
        [1, 2, *size],
        {"w": weights.transpose(3, 0, 1, 2), "b": np.ones(3, "f")},
    )
    from ai_edge_litert.interpreter import Interpreter

    xnnpack = Interpreter(str(path))
    xnnpack.allocate_tensors()
    xnnpack.set_tensor(0, x)
    xnnpack.invoke()
    assert_close(np.moveaxis(xnnpack.get_tensor(3), -1, 1), run(twin, np.moveaxis(x, -1, 1))[0])
    assert convcheck.diff(twin, path).equal
    result = convcheck.check(path, targets=["caffe"])
    assert rules(result) == ([] if pads[:2] == pads[2:] else ["deconv-crop"])
    for finding in result.findings:
        assert finding.confirmation.operands == "activations"
        assert [axis.before for axis in finding.written.axes] == pads[:2]


@pytest.mark.parametrize(
    ("options", "words"),
    [(struct.pack("<3i", 1, 2, 2), "depend on the runtime"), (b"\1\0", "its options")],
)
def test_a_mediapipe_layer_that_is_unclear_does_not_pass(tmp_path, options, words):
    shapes = (1, 5, 5, 1), normal(1, 2, 2, 1), (1, 10, 10, 1)
    result = convcheck.check(write_mediapipe(tmp_path / "m.tflite", *shapes, options))
    assert rules(result) == ["unchecked"]
    assert words in result.findings[0].message


@pytest.mark.parametrize("path", shared("faults/public/selfie_seg.tflite"))
def test_mediapipes_selfie_segmentation(path):
    pytest.importorskip("ai_edge_litert", reason="needs the tflite extra")
    result = convcheck.check(path, targets=["pytorch"])
    assert set(rules(result)) == {"asymmetric-padding"}
    assert {f.confirmation.status for f in result.findings} == {"confirmed"}
    assert result.layers[-1].frameworks["pytorch"].output_shape == (1, 256, 256, 1)


def test_a_truncated_file(tmp_path, cli):
    path = write_tflite(tmp_path / "m.tflite", four_layers, [1, 16, 16, 2])
    path.write_bytes(path.read_bytes()[:900])
    outcome = cli(path)
    assert (outcome.code, "truncated" in outcome.err) == (2, True)


def test_without_the_extra_the_message_gives_the_install_command(tmp_path):
    (tmp_path / "m.tflite").write_bytes(b"\x1c\0\0\0TFL3")
    script = (
        "import sys; sys.modules['ai_edge_litert'] = None; from convcheck.cli import main; main()"
    )
    done = subprocess.run(
        [sys.executable, "-c", script, tmp_path / "m.tflite"], capture_output=True, text=True
    )
    assert (done.returncode, "pip install ai-edge-litert" in done.stderr) == (2, True)


@pytest.mark.parametrize("path", shared("corpus/**/*.tflite"))
def test_corpus_model(path):
    pytest.importorskip("ai_edge_litert", reason="needs the tflite extra")
    recorded = json.loads(path.with_name(f"{path.name}.truth.json").read_text())
    result = convcheck.check(path, targets=["caffe", "pytorch"])
    shapes = [[n.output, list(n.input_shape), list(n.output_shape)] for n in result.layers]
    assert shapes == [[n["output"], n["input_shape"], n["output_shape"]] for n in recorded["nodes"]]
    assert all(f.confirmation.status == "confirmed" for f in result.findings if f.ported)


def looping(path, turns):
    """A convolution after a loop, which never ends if `turns` is negative."""
    tf = tensorflow()

    def net(x):
        _, y = tf.while_loop(lambda i, _: i != turns, lambda i, y: ((i + 1) % 100, -y), (0, x))
        return tf.nn.conv2d(y, normal(3, 3, 2, 4), 2, "SAME")

    return write_tflite(path, net, [1, 8, 8, 2])


def test_a_loop_that_ends_is_run(tmp_path):
    twice, thrice = (looping(tmp_path / f"{turns}.tflite", turns) for turns in (2, 3))
    (finding,) = convcheck.check(twice, targets=["caffe"]).findings
    assert finding.confirmation.operands == "activations"
    assert convcheck.diff(twice, twice).equal and not convcheck.diff(twice, thrice).equal


def test_an_endless_loop_is_stopped(tmp_path, cli):
    endless = looping(tmp_path / "endless.tflite", -1)
    with pytest.raises(convcheck.ConvcheckError, match=r"still running after 0\.5 s"):
        convcheck.diff(endless, endless, timeout=0.5)
    command = [sys.executable, "-m", "convcheck", endless, "--target=caffe", "--timeout=2"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.returncode == 1 and "its loop was still running" in done.stdout
