"""What users have committed keeps its meaning: configurations, baselines and `geometry` strings.

tests/stored/geometry-1.json holds what release 0.1.0 gives for the layers below. If one of them
changes, every baseline that accepts such a layer stops matching, so mend the code, not the file.
"""

import json
import shutil

import numpy as np
import pytest
from caffe_files import conv, header, layer, pool, write_net
from models import ROOT, SAMPLES, net, node, normal, single, value, window
from tensorflow_files import tensorflow, write_tflite

import convcheck
from convcheck.gate.config import load

STORED = ROOT / "tests/stored"
TARGETS = ["caffe", "tensorflow", "pytorch"]


def zero_padded_max():
    nodes = [node("Pad", "x,pads", "padded"), window("MaxPool", "padded", "y", 3, 2)]
    return net(nodes, 8, constants={"pads": np.array([0, 0, 1, 2, 0, 0, 1, 0])})


def wrongly_declared():
    model = single("MaxPool", 8, 2, 2)
    model.graph.output[0].CopyFrom(value("y", [1, 2, 5, 5]))
    return model


ONNX_LAYERS = {
    "conv": single("Conv", 8, 3, 2, 1),
    "conv, uneven pads": single("Conv", (8, 10), 3, 1, [2, 0, 1, 3]),
    "conv, dilated": single("Conv", 12, 3, 2, 2, dilations=[2, 3]),
    "conv, SAME_UPPER": single("Conv", 8, 3, 2, auto_pad="SAME_UPPER"),
    "conv, SAME_LOWER": single("Conv", 8, 3, 2, auto_pad="SAME_LOWER"),
    "conv, NOTSET": single("Conv", 8, 3, 2, 1, auto_pad="NOTSET"),
    "conv, one axis": single("Conv", [8], 3, 2, 1),
    "conv, three axes": single("Conv", [4, 6, 8], 3, 2, 1),
    "conv, any size": single("Conv", ["h", "w"], 3, 2, 1),
    "deconv": single("ConvTranspose", 8, 3, 2, 1),
    "deconv, output_padding": single("ConvTranspose", 8, 3, 2, 1, output_padding=[1, 0]),
    "deconv, output_shape": single("ConvTranspose", 8, 3, 2, output_shape=[16, 16]),
    "deconv, SAME_UPPER": single("ConvTranspose", 8, 3, 2, auto_pad="SAME_UPPER"),
    "max, VALID": single("MaxPool", 8, 3, 2, auto_pad="VALID"),
    "max, ceil_mode": single("MaxPool", 8, 3, 2, ceil_mode=1),
    "max, dilated": single("MaxPool", 9, 2, 2, dilations=[2, 2]),
    "average": single("AveragePool", 8, 3, 1, 1),
    "average, count_include_pad": single("AveragePool", 8, 3, 1, 1, count_include_pad=1),
    "average, every attribute": single(
        "AveragePool", 9, 3, 2, 1, opset=19, ceil_mode=1, count_include_pad=1, dilations=[2, 2]
    ),
    "norm": single("LpPool", 8, 3, 2, 1, p=2),
    "zero pad before max": zero_padded_max(),
    "declared shape": wrongly_declared(),
    "unknown operator": net([node("FancyPool", "x", "y", domain="vendor")], 8),
}
CAFFE_LAYERS = {
    "conv": conv("y", "x"),
    "conv, dilated": conv("y", "x", "kernel_size: 3 stride: 2 pad: 1 dilation: 2"),
    "conv, by axis": conv(
        "y", "x", "kernel_h: 3 kernel_w: 5 stride_h: 2 stride_w: 1 pad_h: 1 pad_w: 2"
    ),
    "deconv": layer(
        "y",
        "Deconvolution",
        "x",
        "convolution_param { num_output: 2 kernel_size: 3 stride: 2 pad: 1 }",
    ),
    "max": pool("y", "x", "kernel_size: 4 stride: 3"),
    "max, floor": pool("y", "x", "kernel_size: 3 stride: 2 pad: 1 round_mode: FLOOR"),
    "average": pool("y", "x", "pool: AVE kernel_size: 3 stride: 1 pad: 1"),
}
TFLITE_LAYERS = {
    "conv": lambda nn, x: nn.conv2d(x, normal(3, 3, 2, 2), 2, "SAME"),
    "conv, dilated": lambda nn, x: nn.conv2d(x, normal(2, 2, 2, 2), 1, "SAME", dilations=3),
    "depthwise": lambda nn, x: nn.depthwise_conv2d(x, normal(3, 3, 2, 1), [1, 2, 2, 1], "SAME"),
    "deconv": lambda nn, x: nn.conv2d_transpose(x, normal(3, 3, 2, 2), [1, 16, 16, 2], 2, "SAME"),
    "max, VALID": lambda nn, x: nn.max_pool2d(x, 3, 2, "VALID"),
    "average": lambda nn, x: nn.avg_pool2d(x, 3, 1, "SAME"),
}


def assert_geometry_as_released(format, name, model):
    released = json.loads((STORED / "geometry-1.json").read_text())
    findings = convcheck.check(model, targets=TARGETS, static=True).findings
    assert sorted({finding.geometry for finding in findings}) == released[format][name]


@pytest.mark.parametrize("name", ONNX_LAYERS)
def test_the_geometry_of_an_onnx_layer(name):
    assert_geometry_as_released("onnx", name, ONNX_LAYERS[name])


@pytest.mark.parametrize("name", CAFFE_LAYERS)
def test_the_geometry_of_a_caffe_layer(tmp_path, name):
    path = write_net(tmp_path, header(1, 2, 8, 8) + CAFFE_LAYERS[name])
    assert_geometry_as_released("caffe", name, path)


@pytest.mark.parametrize("name", TFLITE_LAYERS)
def test_the_geometry_of_a_tflite_layer(tmp_path, name):
    nn = tensorflow().nn
    path = write_tflite(tmp_path / "m.tflite", lambda x: TFLITE_LAYERS[name](nn, x), [1, 8, 8, 2])
    assert_geometry_as_released("tflite", name, path)


@pytest.fixture
def project(tmp_path, monkeypatch):
    (tmp_path / "models").mkdir()
    for name in ("resnet_stem", "any_size"):
        shutil.copy(SAMPLES / f"{name}.onnx", tmp_path / "models")
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_a_baseline_is_still_written_as_version_1(cli, project):
    assert cli("models", "--write-baseline", "base.json").code == 0
    assert (project / "base.json").read_text() == (STORED / "baseline-1.json").read_text()


@pytest.mark.parametrize("change", [('"subgraph": "", ', ""), ('"rule"', '"extra": "", "rule"')])
def test_a_baseline_entry_with_other_keys_is_refused(cli, project, change):
    (project / "base.json").write_text((STORED / "baseline-1.json").read_text().replace(*change))
    outcome = cli("models", "--baseline", "base.json")
    assert (outcome.code, "not a convcheck baseline" in outcome.err) == (2, True)


def test_a_stored_configuration_of_version_1_still_opens(cli, project):
    shutil.copy(STORED / "config-1.toml", project / "convcheck.toml")
    shutil.copy(STORED / "baseline-1.json", project)
    (project / "models/scratch").mkdir()
    (project / "models/scratch/broken.onnx").touch()
    outcome = cli("models", "--format", "json")
    assert (outcome.code, outcome.json["notes"]) == (0, [])
    any_size, stem = outcome.json["models"]

    assert list(stem["layers"][0]["frameworks"]) == ["tensorflow", "pytorch"]
    assert [finding["layer"] for finding in stem["ignored"]] == ["pool1"]
    assert [finding["confirmation"]["status"] for finding in stem["baselined"]] == ["skipped"]

    assert list(any_size["layers"][0]["frameworks"]) == ["tensorflow"]
    assert [axis["covered"] for axis in any_size["sizes"]["axes"]] == [[32, 64], [32, 64]]
    (ignored,) = any_size["ignored"]
    assert ignored["ignored_because"] == "padded in the port"
    assert ignored["confirmation"]["status"] == "confirmed"

    settings = load(project / "convcheck.toml").settings
    assert (settings.fail_on, list(settings.input_shapes)) == ("warning", ["data"])
