"""The readings, the order of the rules, and their severities."""

import numpy as np
import pytest
from models import found, net, node, normal, rules, single, value, window

import convcheck

AVERAGE = {"count_include_pad": 1}


@pytest.mark.parametrize(
    ("layer", "caffe", "tensorflow", "pytorch"),
    [
        (single("Conv", 224, 7, 2, 3), None, "asymmetric-padding", None),
        (single("Conv", 225, 7, 2, 3), None, None, None),
        (single("Conv", 224, 11, 4, 2), None, "output-size", None),
        (single("Conv", 8, 3, 1, 2), None, "output-size", None),
        (single("Conv", 8, 3, 2, [0, 0, 1, 1]), "asymmetric-padding", None, "asymmetric-padding"),
        (
            single("Conv", 8, 4, 1, auto_pad="SAME_UPPER"),
            "asymmetric-padding",
            None,
            "asymmetric-padding",
        ),
        (single("Conv", 9, 3, 2, [0, 0, 1, 1]), None, None, None),
        (single("MaxPool", 112, 3, 2, ceil_mode=1), None, "ceil-mode", None),
        (single("MaxPool", 113, 3, 2, ceil_mode=1), None, None, None),
        (single("MaxPool", 112, 3, 2, 1), "ceil-mode", "asymmetric-padding", None),
        (single("MaxPool", 9, 2, 2), "ceil-mode", None, None),
        (single("MaxPool", 8, 3, 2, [0, 0, 1, 1]), None, None, None),
        (single("MaxPool", 8, 3, 1, 2), None, "output-size", "no-equivalent"),
        (single("MaxPool", 9, 2, 2, dilations=[2, 2]), "no-equivalent", "no-equivalent", None),
        (single("MaxPool", 9, 2, 1, dilations=[2, 2]), "no-equivalent", None, None),
        (single("MaxPool", [4, 4, 4], 2, 2), "no-equivalent", None, None),
        (single("AveragePool", 8, 3, 1, 1, **AVERAGE), None, "average-divisor", None),
        (single("AveragePool", 8, 3, 1, 1), "average-divisor", None, None),
        (single("AveragePool", 8, 3, 2, 1, **AVERAGE), "ceil-mode", "asymmetric-padding", None),
        (single("LpPool", 8, 3, 2, 1), "ceil-mode", "asymmetric-padding", None),
        (
            single("ConvTranspose", 4, 3, 2, 1, output_padding=[1, 1]),
            "deconv-crop",
            "deconv-crop",
            None,
        ),
        (single("ConvTranspose", 4, 4, 2, 1), None, None, None),
        (
            single("ConvTranspose", 4, 3, 2, output_shape=[8, 8], auto_pad="SAME_UPPER"),
            "deconv-crop",
            None,
            "deconv-crop",
        ),
        (single("Conv", [16], 3, 2, 1), None, "asymmetric-padding", None),
        (single("Conv", [5, 5, 6], 3, 2, 1), None, "asymmetric-padding", None),
    ],
)
def test_each_framework_names_the_first_rule_that_matches(layer, caffe, tensorflow, pytorch):
    expected = {"caffe": caffe, "tensorflow": tensorflow, "pytorch": pytorch}
    result = convcheck.check(layer, targets=list(expected))
    assert {f.framework: f.rule for f in result.findings} == {
        k: v for k, v in expected.items() if v
    }
    for finding in result.findings:
        assert finding.severity == "error"
        assert finding.confirmation.status == (
            "skipped" if finding.rule == "no-equivalent" else "confirmed"
        )


def test_by_default_tensorflow_is_an_error_and_caffe_a_warning():
    result = convcheck.check(single("MaxPool", 112, 3, 2, 1))
    assert {f.framework: f.severity for f in result.findings} == {
        "caffe": "warning",
        "tensorflow": "error",
    }
    assert convcheck.check(single("MaxPool", 9, 2, 2)).passed


def test_tensorflow_reads_valid_without_declared_pads_and_the_advice_leads_with_same():
    result = convcheck.check(single("MaxPool", 112, 3, 2, ceil_mode=1))
    reading = result.layers[0].frameworks["tensorflow"]
    assert (reading.settings["padding"], reading.output_shape) == ("VALID", (1, 2, 55, 55))
    assert result.findings[0].advice.startswith('padding="same" is exact')


def test_caffe_takes_the_trailing_pad_where_only_that_keeps_the_size():
    (layer,) = convcheck.check(single("Conv", 224, 7, 2, [2, 2, 3, 3]), static=True).layers
    assert layer.frameworks["caffe"].settings["pad"] == (3, 3)
    assert layer.frameworks["caffe"].output_shape == layer.output_shape


def test_advice_crops_a_transposed_convolution():
    (finding,) = convcheck.check(single("ConvTranspose", 4, 3, 2, 1), static=True).findings
    assert "y = y[:, 1:8, 1:8, :]" in finding.advice


def test_what_caffe_lacks_is_reported_only_when_it_is_a_target():
    nodes = [node("Pad", "x,pads", "pad"), window("MaxPool", "pad", "pool", 2, dilations=[2, 2])]
    padded = net([node("Relu", "x", "r"), *nodes], 8, constants={"pads": [0, 0, 1, 1] * 2})
    padded.graph.node[1].input[0] = "r"
    assert not convcheck.check(padded).findings
    assert sorted(found(convcheck.check(padded, targets=["caffe"]))) == [
        ("no-equivalent", "caffe", "pad"),
        ("no-equivalent", "caffe", "pool"),
    ]


@pytest.mark.parametrize(
    "layer",
    [
        single("MaxPool", 5, 2, 2, 1, ceil_mode=1),
        single("Conv", 8, 3, auto_pad="SAME_UPPER", dilations=[2, 2]),
        single("Conv", 4, 1, 4, auto_pad="SAME_UPPER"),
        single("MaxPool", 2, 3, 2),
        single("Conv", 2, 5),
    ],
)
def test_runtime_dependent_layers_are_errors_and_are_confirmed(layer):
    finding = convcheck.check(layer).findings[0]
    assert (finding.rule, finding.severity, finding.framework) == (
        "runtime-dependent",
        "error",
        None,
    )
    assert finding.confirmation.status == "confirmed"


def test_a_last_window_in_the_padding_is_settled_from_opset_22():
    assert "runtime-dependent" not in rules(
        convcheck.check(single("MaxPool", 5, 2, 2, 1, 22, ceil_mode=1))
    )


@pytest.mark.parametrize(
    ("before", "fill", "flagged"),
    [
        ("Identity", 0, True),
        ("LeakyRelu", 0, True),
        ("Relu", 0, False),
        ("Sigmoid", 0, False),
        ("Identity", -1e30, False),
    ],
)
def test_zero_pad_before_a_max_pool(before, fill, flagged):
    nodes = [
        node(before, "x", "a"),
        node("Pad", "a,pads,fill", "pad"),
        window("MaxPool", "pad", "pool", 3),
    ]
    result = convcheck.check(
        net(nodes, 8, constants={"pads": [0, 0, 1, 1] * 2, "fill": np.float32(fill)})
    )
    assert found(result) == [("zero-pad-max", None, "pool")] * flagged
    assert result.passed
    assert all(finding.confirmation.status == "confirmed" for finding in result.findings)


def test_a_zero_pad_that_no_window_touches_is_no_finding():
    nodes = [node("Pad", "x,pads", "pad"), window("MaxPool", "pad", "pool", 2, 2)]
    padded = net(nodes, 8, constants={"pads": [0, 0, 0, 0, 0, 0, 1, 1]})
    assert not convcheck.check(padded, targets=["tensorflow"]).findings


def test_a_stale_shape_is_a_warning_and_is_not_believed():
    stale = net([window("Conv", "x", "a", 3), window("Conv", "a", "b", 3, 2, 1)], 10)
    stale.graph.value_info.append(value("a", [1, 2, 9, 9]))
    result = convcheck.check(stale)
    assert [(f.rule, f.severity, f.layer) for f in result.findings] == [
        ("asymmetric-padding", "error", "b"),
        ("declared-shape", "warning", "a"),
    ]


def test_after_a_custom_op_only_layers_that_need_a_size_are_unchecked():
    nodes = [
        node("Mystery", "x", "a", domain="vendor"),
        window("Conv", "a", "same", 3, 1, 1),
        window("AveragePool", "same", "always", 3, 1, 1, **AVERAGE),
        window("Conv", "always", "depends", 3, 2, 1),
    ]
    result = convcheck.check(net(nodes, 8))
    assert found(result) == [
        ("average-divisor", "tensorflow", "always"),
        ("unchecked", None, "depends"),
    ]
    assert result.findings[0].confirmation.status == "confirmed"
    assert "vendor.Mystery 'a'" in result.findings[1].message
    assert result.findings[1].severity == "error"


@pytest.mark.parametrize(
    "unknown",
    [
        node("FancyPool", "x", "y", domain="vendor"),
        node("Slide", "x", "y", domain="vendor", kernel_shape=[3, 3]),
        node("Conv", "x,w3", "y", domain="com.microsoft.nchwc"),
        node("DeformConv", "x,w3,x", "y"),
        node("MaxUnpool", "x,x", "y", kernel_shape=[2, 2]),
    ],
)
def test_an_unknown_window_op_is_never_passed(unknown):
    assert rules(convcheck.check(net([unknown], 8, 19))) == ["unchecked"]


def test_a_lucky_input_does_not_clear_a_finding():
    layer = single("Conv", 8, 3, 2, 1)
    (finding,) = convcheck.check(layer, data={"x": 0 * normal(1, 2, 8, 8)}).errors
    assert finding.confirmation.status == "not-reproduced"
