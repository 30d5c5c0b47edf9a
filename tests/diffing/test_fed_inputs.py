"""The inputs are ones that can show a fault."""

import numpy as np
import pytest
from models import model, net, node, normal, run, single, value, window
from onnx import TensorProto
from small_ports import around, faults

import convcheck


@pytest.mark.parametrize("depth", range(5))
def test_a_lost_ceil_mode_is_found_at_any_depth(depth):
    def pools(lost):
        names = ["x", *(f"p{at}" for at in range(5))]
        ceil = (int(at == depth and not lost) for at in range(5))
        layers = zip(names, names[1:], ceil, strict=False)
        return net([window("MaxPool", a, b, 2, 2, ceil_mode=c) for a, b, c in layers], "hw")

    assert faults(pools(False), pools(True)) == [(f"p{depth}", "ceil-mode")]


def test_the_further_runs_are_few_and_small():
    dynamic = around(shape=("n", 3, "h", "w"))
    first, *further = (fed.shape for (fed,) in convcheck.diff(dynamic, dynamic).runs)
    assert 1 <= len(further) <= 3
    assert any(shape[0] == 2 and shape[2] != shape[3] for shape in further)
    assert all(np.prod(shape) < np.prod(first) for shape in further)


@pytest.mark.parametrize("baked", [(1, 8, 1, 1), (1, -1, 1, 1)])
def test_a_batch_that_is_baked_in(baked):
    def pooled(shape):
        nodes = node("GlobalAveragePool", "stem", "mean"), node("Reshape", "mean,s", "flat")
        return around(*nodes, shape=("n", 3, 8, 8), s=np.array(shape))

    assert faults(pooled((-1, 8, 1, 1)), pooled(baked)) == [("flat", "fixed-size")]


def test_a_boolean_input_takes_both_values():
    def masked(last):
        mask = value("mask", [1, 8], TensorProto.BOOL)
        return model([last], [1, 8], {"zero": np.float32(0)}, more_inputs=[mask])

    source = masked(node("Where", "mask,x,zero", "y"))
    assert faults(source, source) == []
    assert faults(source, masked(node("Identity", "x", "y")))


def test_indices_span_their_table():
    def embedding(table):
        nodes = [node("Gather", "table,x", "y")]
        return model(
            nodes, [1, 8], {"table": table}, dtype=TensorProto.INT64, out=TensorProto.FLOAT
        )

    table = normal(1000, 4)
    spoiled = np.concatenate([table[:-1], table[:1]])
    assert faults(embedding(table), embedding(table)) == []
    assert faults(embedding(table), embedding(spoiled)) == [("y", "weights")]


def test_advice_for_a_dynamic_model_is_right_at_every_size():
    same, fixed = (
        single("Conv", "hw", 3, 2, **x) for x in ({"auto_pad": "SAME_UPPER"}, {"pads": 1})
    )
    advice = convcheck.diff(same, fixed).divergence.advice
    assert advice.startswith("No fixed pad is right at every size. Set auto_pad=SAME_UPPER")
    assert convcheck.diff(fixed, same).divergence.advice.startswith("Set pads=[1, 1, 1, 1]")


def test_advised_pads_give_the_sources_output_at_other_sizes():
    source, port = (single("MaxPool", "hw", 3, 2, ceil_mode=mode) for mode in (1, 0))
    assert convcheck.diff(source, port).divergence.advice.startswith("Set pads=[0, 0, 1, 1],")
    mended = single("MaxPool", "hw", 3, 2, [0, 0, 1, 1])
    for size in range(5, 10):
        x = {"x": normal(1, 2, size, size)}
        np.testing.assert_array_equal(run(mended, x)[0], run(source, x)[0])


def test_a_length_that_sizes_no_window_is_not_left_at_one():
    source, port = (model([node("Softmax", "x", "y", axis=axis)], ["n", "t", 4]) for axis in (1, 0))
    assert faults(source, source) == []
    assert faults(source, port) == [("y", "softmax-axis")]


@pytest.mark.parametrize("name", ["attention_mask", "count"])
def test_a_small_integer_input_is_not_all_ones(name):
    def times(last):
        given = value(name, [1, 8], TensorProto.INT64)
        return model([node("Cast", name, "f", to=1), last], [1, 8], more_inputs=[given])

    assert faults(times(node("Mul", "x,f", "y")), times(node("Identity", "x", "y")))


def test_flags_are_also_turned_on_one_at_a_time():
    def choosing(op):
        flags = [value(name, [], TensorProto.BOOL) for name in "ab"]
        nodes = [node(op, "a,b", "on"), node("Neg", "x", "n"), node("Where", "on,x,n", "y")]
        return model(nodes, [1, 8], more_inputs=flags)

    assert faults(choosing("And"), choosing("Or"))


def test_a_lower_bound_that_small_values_never_meet():
    source, port = (around(node("Clip", "stem,low", "act"), low=low) for low in (-30, -20))
    assert faults(source, port) == [("act", "activation")]


def test_another_batch_on_a_later_input():
    def scaled(batch):
        return model([node("Mul", "x,rows", "y")], [1], more_inputs=[value("rows", [batch, 8])])

    assert faults(scaled(1), scaled(4)) == faults(scaled(4), scaled(1)) == []


def test_data_that_names_no_input_is_reported():
    data = {"x": normal(1, 3, 12, 12), "z": normal(1)}
    assert "'z' is no input" in convcheck.diff(around(), around(), data=data).notes[0]
