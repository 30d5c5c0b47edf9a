"""TFLite models, on the way back to Caffe or PyTorch."""

import json
import subprocess
import sys

import pytest
from models import normal, rules, shared
from tensorflow_files import tensorflow, write_tflite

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
    assert (done.returncode, "pip install 'convcheck[tflite]'" in done.stderr) == (2, True)


@pytest.mark.parametrize("path", shared("corpus/**/*.tflite"))
def test_corpus_model(path):
    pytest.importorskip("ai_edge_litert", reason="needs the tflite extra")
    recorded = json.loads(path.with_name(f"{path.name}.truth.json").read_text())
    result = convcheck.check(path, targets=["caffe", "pytorch"])
    shapes = [[n.output, list(n.input_shape), list(n.output_shape)] for n in result.layers]
    assert shapes == [[n["output"], n["input_shape"], n["output_shape"]] for n in recorded["nodes"]]
    assert all(f.confirmation.status == "confirmed" for f in result.findings if f.ported)
