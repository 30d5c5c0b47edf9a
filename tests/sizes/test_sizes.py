"""A dynamic model is judged at every size."""

import random
from collections import Counter
from itertools import pairwise

import numpy as np
import pytest
from models import kernels, model, net, node, rules, single, value, window
from sweeps import sample

import convcheck
from convcheck import ConvcheckError

DYNAMIC = ["h", "w"]


def chain(count):
    names = ["x", *(f"conv{i}" for i in range(count))]
    return [window("Conv", a, b, 3, 2, 1) for a, b in pairwise(names)]


def test_the_finding_says_when_and_the_summary_which_sizes_are_safe():
    result = convcheck.check(net(chain(5), DYNAMIC))
    assert result.findings[0].when == "when the height or width is even"
    assert "height and width 32n+1: 193, 225, 257" in result.sizes.summary


def test_a_layer_that_is_exact_at_the_usual_size_is_found_and_confirmed_at_another():
    result = convcheck.check(single("Conv", DYNAMIC, 5, 2, [1, 1, 2, 2]), targets=["tensorflow"])
    (finding,) = result.findings
    assert (finding.when, finding.confirmation.operands) == (
        "when the height or width is odd",
        "activations",
    )
    assert finding.confirmation.status == "confirmed"
    assert finding.inputs["x"] != result.inputs["x"] == (1, 2, 224, 224)


def test_it_says_when_no_size_is_safe():
    assert "No size is safe" in convcheck.check(single("Conv", DYNAMIC, 3, 1, 2)).sizes.summary


def test_sizes_at_which_the_model_does_not_fit_are_no_alarm():
    nodes = [
        window("MaxPool", "x", "half", 2, 2),
        window("ConvTranspose", "half", "up", 2, 2),
        node("Add", "x,up", "y"),
    ]
    result = convcheck.check(net(nodes, DYNAMIC), targets=["caffe"])
    assert result.passed
    assert [n in result.sizes.axes[0].valid for n in (64, 65)] == [True, False]


def test_a_range_limits_the_sizes_and_asks_a_fixed_model_too():
    fixed = net(chain(1), 225)
    assert convcheck.check(fixed).sizes is None
    result = convcheck.check(fixed, input_shapes={"x": "1,2,321..640,321"})
    assert result.findings[0].when == "when the height is even"
    assert [result.sizes.is_safe(n) for n in (319, 321, 322, 639, 641)] == [
        False,
        True,
        False,
        True,
        False,
    ]
    assert (
        convcheck.check(net(chain(2), DYNAMIC), input_shapes={"x": "1,2,33..34,33"})
        .findings[0]
        .inputs["x"][2]
        == 34
    )


def test_a_range_for_a_prototxt(tmp_path):
    from caffe_files import conv, header, layer

    text = (
        header(1, 3, 9, 9)
        + conv("c", "x")
        + layer("fc", "InnerProduct", "c", "inner_product_param { num_output: 2 }")
    )
    (tmp_path / "n.prototxt").write_text(text)
    result = convcheck.check(tmp_path / "n.prototxt", input_shapes={"x": "1,3,9..99,9..99"})
    assert (result.findings[0].confirmation.operands, result.sizes.is_safe(51, 99)) == (
        "activations",
        True,
    )


def test_where_there_is_no_period_the_covered_range_is_stated():
    nodes = [
        *chain(2),
        node("Resize", ["conv1", "", "", "sizes"], "fixed"),
        node("Add", "fixed,conv1", "y"),
    ]
    result = convcheck.check(net(nodes, DYNAMIC, constants={"sizes": [1, 2, 50, 50]}))
    assert result.sizes.axes[0].covered[1] is not None
    assert "Judged at every valid size with height and width " in result.sizes.summary
    assert [n for n in range(150, 300) if result.sizes.is_safe(n, n)] == [197]


def test_inputs_that_must_agree_change_together():
    nodes = [node("Add", "x,mask", "sum"), window("Conv", "sum", "y", 5, 2, [1, 1, 2, 2])]
    two = model(
        nodes, [1, 2, None, None], kernels(nodes), more_inputs=[value("mask", [1, 1, None, None])]
    )
    (finding,) = convcheck.check(two).errors
    assert finding.inputs["x"][2:] == finding.inputs["mask"][2:]


def test_a_size_that_only_a_run_shows_is_not_passed_on_one_lucky_size():
    nodes = [
        node("Inverse", "x", "a", domain="com.microsoft"),
        window("Conv", "a", "y", 5, 2, [1, 1, 2, 2]),
    ]
    assert "unchecked" in rules(convcheck.check(net(nodes, DYNAMIC)))


def test_a_long_period_is_covered_whole():
    names = ["frames", *(f"pool{i}" for i in range(4))]
    nodes = [
        window("MaxPool", "x", "frames", 160, 160, rank=1),
        *(window("MaxPool", a, b, 2, 2, rank=1) for a, b in pairwise(names)),
    ]
    audio = net([*nodes, window("Conv", names[-1], "y", 3, 2, 1, rank=1)], ["samples"])
    sizes = convcheck.check(audio, static=True).sizes
    for samples in (158_000, 160_000, 161_300):
        assert (
            sizes.is_safe(samples)
            == convcheck.check(audio, static=True, input_shapes={"x": [1, 2, samples]}).passed
        )


def test_an_axis_that_follows_two_inputs_is_not_judged_on_the_diagonal_alone():
    nodes = [
        node("Concat", "x,b", "joined", axis=2),
        window("MaxPool", "joined", "y", 2, 2, rank=1, ceil_mode=1),
    ]
    result = convcheck.check(net(nodes, ["p"], more_inputs=[value("b", [1, 2, "q"])]))
    assert (rules(result), result.sizes.safe) == (["ceil-mode"], None)


def test_a_size_that_follows_the_data_is_not_passed_on_one_run():
    nodes = [
        node("Compress", "x,keep", "kept", axis=2),
        window("Conv", "kept", "y", 3, 2, 1, rank=1),
    ]
    assert "unchecked" in rules(
        convcheck.check(net(nodes, [9], more_inputs=[value("keep", [9], 9)]))
    )


def test_advice_that_holds_at_one_size_says_so():
    assert (
        convcheck.check(net(chain(1), DYNAMIC), static=True)
        .errors[0]
        .advice.startswith("x = keras.ops.pad")
    )
    assert (
        convcheck.check(single("MaxPool", DYNAMIC, 3, 2, ceil_mode=1), static=True)
        .errors[0]
        .advice.startswith("At this size")
    )


def random_graph(rng):
    nodes, last = [], "x"

    def layer(source, stride):
        op, k = rng.choice(["Conv", "Conv", "MaxPool", "AveragePool"]), rng.randint(stride, 4)
        style = rng.choice(["same", "half", "half", "none", "end"])
        attributes = {
            "same": {"auto_pad": "SAME_UPPER"},
            "half": {"pads": (k - 1) // 2},
            "none": {},
            "end": {"pads": [0, 0, k // 2, k // 2]},
        }[style]
        if op != "Conv" and style != "same":
            attributes["ceil_mode"] = rng.randint(0, 1)
        nodes.append(window(op, source, f"n{len(nodes)}", k, stride, **attributes))
        return nodes[-1].output[0]

    for _ in range(rng.randint(1, 3)):
        form, stride = rng.choice(["chain", "chain", "branch", "skip"]), rng.choice([1, 2, 2, 3])
        if form == "chain":
            last = layer(last, stride)
            continue
        other = layer(last, stride)
        if form == "skip":
            nodes.append(node("Resize", [other, "", f"by{stride}"], f"n{len(nodes)}"))
            pair = [last, nodes[-1].output[0]]
        else:
            pair = [other, layer(last, stride)]
        nodes.append(node("Concat", pair, f"n{len(nodes)}", axis=0))
        last = nodes[-1].output[0]
    return net(nodes, DYNAMIC, constants={f"by{s}": np.float32([1, 1, s, s]) for s in (1, 2, 3)})


@pytest.mark.parametrize("seed", sample(range(4), 4))
def test_the_stated_sizes_are_those_found_by_checking_each_in_turn(seed):
    rng, outcomes = random.Random(seed), Counter()
    for _ in range(15):
        graph, targets = random_graph(rng), [rng.choice(["tensorflow", "caffe", "pytorch"])]
        whole = convcheck.check(graph, static=True, targets=targets)
        if whole.sizes is None:
            continue
        stated, seen = {(f.layer, f.framework) for f in whole.findings}, set()
        for h, w in [(n, n) for n in range(1, 70)] + [
            (rng.randint(1, 700), rng.randint(1, 90)) for _ in range(70)
        ]:
            valid = h in whole.sizes.axes[0].valid and w in whole.sizes.axes[1].valid
            try:
                one = convcheck.check(
                    graph, static=True, targets=targets, input_shapes={"x": [1, 2, h, w]}
                )
            except ConvcheckError:
                assert not valid
                continue
            if not valid:  # the only excuse is a kernel that is larger than its input
                assert min(min(layer.input_shape[2:]) for layer in one.layers) < 4
                continue
            assert whole.sizes.is_safe(h, w) == one.passed, (h, w)
            outcomes[one.passed] += 1
            seen |= {(f.layer, f.framework) for f in one.findings}
        assert seen <= stated
        for finding in whole.findings:
            there = convcheck.check(
                graph, static=True, targets=targets, input_shapes=finding.inputs
            )
            assert (finding.layer, finding.rule) in {(f.layer, f.rule) for f in there.findings}
    assert min(outcomes[True], outcomes[False]) > 50
