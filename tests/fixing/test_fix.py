"""`fix`: the same function, in a form that passes the gate."""

import json
import random
from importlib.metadata import version

import numpy as np
import onnx
import pytest
from caffe_files import caffemodel, conv, header, layer, pool
from models import (
    SAMPLES,
    assert_close,
    from_line,
    graph,
    kernels,
    model,
    net,
    node,
    normal,
    rules,
    run,
    shared,
    single,
    truth,
    value,
    window,
)
from onnx import TensorProto, helper
from packaging.version import Version
from sweeps import sample

import convcheck
from convcheck import limits
from convcheck.onnx_graph.rewrite import layer as rewriting
from convcheck.running.inputs import seeded

TARGETS = ["tensorflow", "caffe", "pytorch"]
# Earlier ones divide some averages otherwise than the ONNX text, so they are no oracle there.
RECENT_RUNTIME = Version(version("onnxruntime")) >= Version("1.32")
GEOMETRY = {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1] * 4}


def fixed(original, target="tensorflow", **options):
    result = convcheck.fix(original, target=target, **options)
    assert not result.unfixed
    assert convcheck.check(result.model, targets=[target], static=True).passed
    return result.model


def runtime_dependent(original, x):
    there = convcheck.check(original, static=True, input_shapes={"x": x.shape})
    return "runtime-dependent" in rules(there)


def ops(proto):
    return [n.op_type for n in proto.graph.node if n.op_type != "Constant"]


@pytest.mark.parametrize("target", TARGETS)
def test_every_recorded_layer(target):
    for line in sample(truth("verdicts.jsonl"), 11, start=TARGETS.index(target)):
        original, x = from_line(line), normal(1, 1, *line["input"])
        result = run(fixed(original, target), x)[0]
        if RECENT_RUNTIME or not runtime_dependent(original, x):
            assert_close(result, run(original, x)[0])


@pytest.mark.parametrize("target", TARGETS)
def test_recorded_layers_with_dynamic_sizes(target):
    rng, compared = random.Random(1), 0
    lines = sample(truth("verdicts.jsonl")[::6], 11, start=TARGETS.index(target))
    for line in lines:
        original = from_line(line, ["n", 1, "h", "w"])
        result = fixed(original, target)
        assert result.graph.input == original.graph.input
        for _ in range(4):
            x = normal(2, 1, rng.randint(13, 30), rng.randint(13, 30))
            trusted = RECENT_RUNTIME and "SAME" not in line["auto_pad"]
            if trusted or not runtime_dependent(original, x):
                assert_close(run(result, x)[0], run(original, x)[0])
                compared += 1
    assert compared > 2.88 * len(lines)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("op", ["Conv", "MaxPool", "AveragePool"])
def test_same_padding_that_changes_with_the_size(op, target):
    original = single(op, ["h", "w"], 5, 3, auto_pad="SAME_LOWER")
    result = fixed(original, target)
    for size in range(1, 12):
        x = normal(1, 2, size, size + 1)
        assert_close(run(result, x)[0], run(original, x)[0])


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("size", [[9, 10], ["h", "w"]])
@pytest.mark.parametrize("op", ["MaxPool", "AveragePool", "ConvTranspose"])
def test_dilated_layers(op, size, target):
    original, x = single(op, size, 3, 2, [1, 2, 0, 1], 19, dilations=[2, 3]), normal(1, 2, 9, 10)
    assert_close(run(fixed(original, target), x)[0], run(original, x)[0])


def test_a_layer_that_onnxruntime_refuses_gets_the_meaning_of_the_text():
    x = normal(1, 2, 8, 8)
    refused = single("Conv", 8, 3, auto_pad="SAME_UPPER", dilations=[2, 2])
    assert "onnxruntime refuses y" in convcheck.fix(refused).notes[0]
    result = fixed(refused)
    assert_close(run(result, x)[0], run(single("Conv", 8, 3, 1, 2, dilations=[2, 2]), x)[0])


def test_nan_is_no_proof():
    behind_a_log = net([node("Log", "x", "log"), window("Conv", "log", "y", 3, 2, 1)], 8)
    assert convcheck.fix(behind_a_log).proofs[-1].inputs is None


def test_the_forms_that_real_converters_keep():
    pooled = fixed(single("MaxPool", 8, 3, 2, ceil_mode=1))
    stored = {tensor.name: tensor for tensor in pooled.graph.initializer}
    pads, fill = (stored[name] for name in pooled.graph.node[0].input[1:])
    assert ops(pooled) == ["Pad", "MaxPool"]
    assert list(pads.int64_data) == [0, 0, 0, 0, 0, 0, 1, 1]  # RKNN cannot read raw ones
    assert (list(fill.dims), onnx.numpy_helper.to_array(fill)) == ([], np.finfo("f").min)
    assert ops(fixed(single("AveragePool", 8, 3, 2, 1))) == ["Pad", "AveragePool", "Mul"]
    assert ops(fixed(single("Conv", 8, 3, 2, [0, 0, 1, 1]), "caffe")) == ["Conv", "Slice"]


def test_all_else_is_kept_and_a_second_fix_changes_nothing(save, tmp_path, cli):
    original = net([window("Conv", "x", "a", 3, 1, 1), window("Conv", "a", "b", 3, 2, 1)], 8, 9)
    helper.set_model_props(original, {"licence": "mine"})
    once, twice = tmp_path / "once.onnx", tmp_path / "twice.onnx"
    outcome = cli("fix", save(original), "-o", once)
    assert (outcome.code, "Proved at x 1x2x8x8: max error" in outcome.out) == (0, True)
    result = onnx.load(once)
    assert [n.name for n in result.graph.node] == ["a", "b_pad", "b"]
    del result.graph.node[1:], original.graph.node[1:]
    assert result == original
    assert "0 layers rewritten" in cli("fix", once, "-o", twice).out
    assert twice.read_bytes() == once.read_bytes()


def test_half_precision_stays_half():
    nodes = [window("MaxPool", "x", "a", 3, 2, 1), window("AveragePool", "a", "b", 3, 2, 1)]
    original, x = (
        model(nodes, [1, 2, 16, 16], dtype=TensorProto.FLOAT16),
        normal(1, 2, 16, 16, dtype="e"),
    )
    result = fixed(original)
    onnx.checker.check_model(onnx.shape_inference.infer_shapes(result, strict_mode=True))
    assert_close(run(result, x)[0], run(original, x)[0], 2e-3)


def halves_with_a_discrete_head(first):
    nodes = [window(first, "x", "a", 3, 2, 1), node("Sigmoid", "a", "s")]
    nodes += [window("MaxPool", "s", "p", 3, 1, 1), node("Equal", "p,s", "peak")]
    nodes += [node("Cast", "peak", "mask", to=TensorProto.FLOAT16), node("Mul", "mask,s", "m")]
    nodes += [window("Conv", "m", "c", 3, 2, 1), node("ArgMax", "c", "y", axis=1)]
    weights = kernels(nodes, channels=8, dtype="e")
    return model(nodes, [1, 8, 128, 128], weights, dtype=TensorProto.FLOAT16, out=TensorProto.INT64)


@pytest.mark.parametrize("nodes_in_a_piece", [3, 500])
@pytest.mark.parametrize("first", ["Conv", "AveragePool"])
def test_half_precision_with_a_discrete_head(monkeypatch, tmp_path, first, nodes_in_a_piece):
    monkeypatch.setattr(limits, "PIECE_NODES", nodes_in_a_piece)
    original, x = halves_with_a_discrete_head(first), seeded((1, 8, 128, 128), "float16")
    (proof,) = convcheck.fix(original, tmp_path / "m.onnx").proofs
    assert proof.max_abs_error == np.abs(run(tmp_path / "m.onnx", x)[0] - run(original, x)[0]).max()
    assert convcheck.fix(original).proofs == (proof,)


def test_half_precision_excuses_no_wrong_edit(monkeypatch):
    monkeypatch.setattr(rewriting._Writer, "_fill", lambda *args, **options: 1)
    with pytest.raises(convcheck.ConvcheckError, match=r"gives other values .* in 'a'"):
        convcheck.fix(halves_with_a_discrete_head("Conv"))


def test_a_window_of_nothing_but_minus_infinity_is_named_as_the_cause():
    nodes = [node("Greater", "x,one", "keep"), node("Where", "keep,x,least", "masked")]
    constants = {"one": np.float32(1), "least": np.float32(-np.inf)}
    original = net([*nodes, window("MaxPool", "masked", "y", 3, 2, 1)], 16, constants=constants)
    if not np.isneginf(run(original, seeded((1, 2, 16, 16), "float32"))[0]).any():
        pytest.skip("this onnxruntime gives the lowest finite value itself")
    with pytest.raises(convcheck.ConvcheckError, match=r"in 'y' .a window holds only -inf"):
        convcheck.fix(original)


@pytest.mark.parametrize("listed", [[], ["b"], ["scales"], ["b", "w3", "scales"]])
def test_a_size_that_callers_may_override_is_named(listed):
    nodes = [node("Resize", "x,,scales", "r"), node("Conv", "r,w3,b", "y", **GEOMETRY)]
    constants = {"scales": np.float32([1, 1, 2, 2]), "b": normal(2)}
    original = net(nodes, 8, constants=constants, more_inputs=map(value, listed))
    for result in (convcheck.fix(original), convcheck.check(original, static=True)):
        named = [note.partition(",")[0] for note in result.notes]
        assert named == (["Sizes depend on 'scales'"] if "scales" in listed else [])
    original.ir_version = 3
    assert not convcheck.check(original, static=True).notes


QUANTISED = {
    "w": (normal(2, 2, 3, 3) * 20 + 128).astype("B"),
    "s": np.float32(0.02),
    "z": np.uint8(120),
}


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("pads", [[1, 1, 1, 1], [0, 0, 1, 2]])
@pytest.mark.parametrize(
    ("op", "inputs", "opset"),
    [
        ("QLinearConv", "x,s,z,w,s,z,s,z", 10),
        ("QLinearAveragePool", "x,s,z,s,z", 13),
        ("MaxPool", "x", 13),
    ],
)
def test_integer_layers(op, inputs, opset, pads, target):
    domain = "com.microsoft" if "Average" in op else None
    layers = [node(op, inputs, "y", domain=domain, **GEOMETRY | {"pads": pads})]
    original, x = (
        model(layers, [1, 2, 8, 8], QUANTISED, opset, TensorProto.UINT8),
        seeded((1, 2, 8, 8), "uint8"),
    )
    assert np.abs(run(fixed(original, target), x)[0].astype(int) - run(original, x)[0]).max() <= 1


@pytest.mark.parametrize("op", ["Conv", "MaxPool"])
def test_a_qdq_layer_stays_between_its_quantisers(op):
    nodes = [
        node("QuantizeLinear", "x,s,z", "q"),
        node("DequantizeLinear", "q,s,z", "d"),
        window(op, "d", "c", 3, 2, 1),
    ]
    nodes += [node("QuantizeLinear", "c,s,z", "q2"), node("DequantizeLinear", "q2,s,z", "y")]
    original, x = net(nodes, 8, constants={k: QUANTISED[k] for k in "sz"}), normal(1, 2, 8, 8) - 1
    assert convcheck.check(original, targets=["caffe", "tensorflow"]).drift[-1].status == "measured"
    result = fixed(original)
    assert ops(result) == [
        "QuantizeLinear",
        "Pad",
        "DequantizeLinear",
        op,
        "QuantizeLinear",
        "DequantizeLinear",
    ]
    assert_close(run(result, x)[0], run(original, x)[0], 0)


@pytest.mark.parametrize("op", ["Conv", "MaxPool"])
def test_a_quantiser_that_states_its_type_and_has_no_zero_point(op):
    nodes = [
        node("QuantizeLinear", "x,s", "q", output_dtype=TensorProto.INT8),
        node("DequantizeLinear", "q,s", "d"),
        window(op, "d", "y", 3, 2, 1),
    ]
    original, x = net(nodes, 8, 21, {"s": QUANTISED["s"]}), normal(1, 2, 8, 8) - 1
    assert_close(run(fixed(original), x)[0], run(original, x)[0], 0)


@pytest.mark.parametrize("target", TARGETS)
def test_averages_between_quantisers_may_differ_by_a_step(target, tmp_path):
    nodes = []
    for i, geometry in enumerate([(3, 2, 1), (4, 1, 2), (4, 1, [0, 1, 2, 2]), None]):
        nodes += [node("QuantizeLinear", f"{f'a{i - 1}' if i else 'x'},s,z", f"q{i}")]
        nodes += [node("DequantizeLinear", f"q{i},s,z", f"d{i}")]
        nodes += [window("AveragePool", f"d{i}", f"a{i}", *geometry)] if geometry else []
    original = net(nodes, 64, constants={"s": np.float32(0.05), "z": np.uint8(128)})
    result, x = convcheck.fix(original, tmp_path / "m.onnx", target=target), normal(1, 2, 64, 64)
    assert result.edits
    assert np.abs(run(tmp_path / "m.onnx", x)[0] - run(original, x)[0]).max() < 0.051
    assert result.proofs[0].max_abs_error < 0.051


def test_a_quantised_average_has_its_note_though_the_seeded_input_shows_no_step():
    nodes = [node("QuantizeLinear", "x,s,z", "q"), node("DequantizeLinear", "q,s,z", "d")]
    nodes += [window("AveragePool", "d", "a", 3, 2, 1), node("QuantizeLinear", "a,s,z", "y")]
    constants = {k: QUANTISED[k] for k in "sz"}
    result = convcheck.fix(net(nodes, 4, constants=constants, out=TensorProto.UINT8))
    assert ["quantisation step" in note for note in result.notes] == [True]


def test_quantisation_excuses_no_wrong_edit(monkeypatch):
    nodes = [node("QuantizeLinear", "x,s,z", "q"), node("DequantizeLinear", "q,s,z", "d")]
    nodes += [window("AveragePool", "d", "y", 9, 2, [1, 0, 0, 0])]
    right = rewriting.rescaled_runs
    monkeypatch.setattr(
        rewriting, "rescaled_runs", lambda *a: [(i, j, n + 0.1) for i, j, n in right(*a)]
    )
    with pytest.raises(convcheck.ConvcheckError, match="gives other values"):
        convcheck.fix(net(nodes, 32, constants={k: QUANTISED[k] for k in "sz"}))


def test_a_layer_in_a_branch():
    inner = window("Conv", "x", "y", 3, 2, 1)
    branches = {
        "then_branch": graph([window("MaxPool", "x", "p", 2, 2)]),
        "else_branch": graph([inner]),
    }
    original = net(
        [node("If", "c", "out", **branches)],
        8,
        constants=kernels([inner]),
        more_inputs=[value("c", [], TensorProto.BOOL)],
    )
    feeds = {"x": normal(1, 2, 8, 8), "c": np.array(False)}
    assert_close(run(fixed(original), feeds)[0], run(original, feeds)[0])


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect"])
def test_a_pad_is_rewritten_for_caffe(mode):
    original = net(
        [node("Pad", "x,pads", "y", mode=mode)], 5, constants={"pads": [0, 0, 2, 1, 0, 0, 0, 3]}
    )
    x = normal(1, 2, 5, 5)
    assert_close(run(fixed(original, "caffe"), x)[0], run(original, x)[0], 0)


def test_pads_that_change_with_the_size_are_not_frozen():
    nodes = [
        node("Shape", "x", "size"),
        node("Mod", "size,moduli", "odd"),
        node("Concat", "odd,odd", "pads", axis=0),
    ]
    original = net(
        [*nodes, node("Pad", "x,pads", "y")], ["h", "w"], constants={"moduli": [1, 1, 2, 2]}
    )
    assert [layer.layer for layer in convcheck.fix(original, target="caffe").unfixed] == ["y"]


def test_a_range_bakes_no_size_into_a_model_that_stays_dynamic():
    nodes = [window("MaxPool", "x", "p", 16, 16), window("ConvTranspose", "p", "y", 3, 2, 1)]
    original, x = net(nodes, ["h", "w"]), normal(1, 2, 300, 300)
    result = fixed(original, input_shapes={"x": "1,2,116..125,116..125"})
    assert_close(run(result, x)[0], run(original, x)[0])


def test_an_old_opset_is_raised_and_the_input_stays_dynamic():
    original, x = single("AveragePool", ["h", "w"], 3, 2, 1, opset=6), normal(1, 2, 9, 12)
    assert_close(run(fixed(original), x)[0], run(single("AveragePool", ["h", "w"], 3, 2, 1), x)[0])


def test_a_size_given_for_a_dynamic_model_becomes_its_size():
    result = fixed(single("AveragePool", ["h", "w"], 3, 2, 1), input_shapes={"x": [1, 2, 8, 8]})
    assert [dim.dim_value for dim in result.graph.input[0].type.tensor_type.shape.dim] == [
        1,
        2,
        8,
        8,
    ]


@pytest.mark.parametrize("external", [False, True])
def test_large_weights_reach_the_output_and_never_the_input(save, tmp_path, cli, external):
    original = model(
        [node("Conv", "x,w", "y", **GEOMETRY)], [1, 32, 8, 8], {"w": normal(32, 32, 3, 3)}
    )
    x = normal(1, 32, 8, 8)
    (expected,) = run(original, x)
    path = save(original, "in/m.onnx", save_as_external_data=external, location="w.bin")
    before = {file: file.read_bytes() for file in path.parent.iterdir()}
    for file in before:
        assert cli("fix", path, "-o", file).code == 2
    assert cli("fix", path, "-o", tmp_path / "out/m.onnx").code == 0
    assert before == {file: file.read_bytes() for file in path.parent.iterdir()}
    path.parent.rename(tmp_path / "gone")
    assert len(list((tmp_path / "out").iterdir())) == 1 + external
    assert_close(run(onnx.load(tmp_path / "out/m.onnx"), x)[0], expected)


def test_what_cannot_be_fixed_is_named_and_the_rest_is_fixed(save, tmp_path, cli):
    indexed = helper.make_node("MaxPool", ["a"], ["b", "indices"], "indexed", **GEOMETRY)
    nodes = [
        window("Conv", "x", "a", 3, 2, 1),
        indexed,
        node("FancyPool", "b", "fancy", domain="vendor"),
    ]
    original = net(nodes, 16)
    original.graph.output.append(value("indices", None, TensorProto.INT64))
    outcome = cli("fix", save(original), "-o", tmp_path / "out.onnx")
    assert outcome.code == 1
    assert "indexed (MaxPool): moving its padding would change the indices" in outcome.out
    assert "cannot fix[unchecked] fancy" in outcome.out
    assert "Proved layer by layer" in outcome.out
    assert ops(onnx.load(tmp_path / "out.onnx"))[0] == "Pad"


def test_a_dry_run_lists_the_edits_and_writes_nothing(cli, tmp_path):
    outcome = cli("fix", SAMPLES / "resnet_stem.onnx", "-o", tmp_path / "out.onnx", "--dry-run")
    assert "Pad + MaxPool" in outcome.out
    assert (outcome.code, list(tmp_path.iterdir())) == (0, [])


def test_a_wrong_edit_is_caught_before_it_is_written(cli, tmp_path, save, monkeypatch):
    monkeypatch.setattr(rewriting, "lowest", lambda dtype: 0)
    outcome = cli("fix", save(single("MaxPool", 32, 3, 2, 1)), "-o", tmp_path / "out.onnx")
    assert (outcome.code, "nothing was written" in outcome.err) == (2, True)
    assert not (tmp_path / "out.onnx").exists()


@pytest.mark.parametrize("target", TARGETS)
def test_a_prototxt_with_weights_is_converted(tmp_path, target):
    path, x = tmp_path / "net.prototxt", normal(1, 3, 32, 32)
    within = layer("norm", "LRN", "conv1", "lrn_param { norm_region: WITHIN_CHANNEL }")
    path.write_text(
        header(*x.shape)
        + conv("conv1", "x")
        + within
        + pool("pool1", "norm", "pool: AVE kernel_size: 3 stride: 2 pad: 1")
    )
    with pytest.raises(convcheck.ConvcheckError, match="no weights"):
        convcheck.fix(path)
    path.with_suffix(".caffemodel").write_bytes(
        caffemodel({"conv1": [normal(2, 3, 3, 3), normal(2)]})
    )
    assert_close(run(fixed(path, target), x)[0], run(convcheck.load(path), x)[0])


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("path", sample(shared("corpus/**/*.onnx"), 3, start=2))
def test_corpus_model(path, target, tmp_path):
    recorded = json.loads(path.with_name(f"{path.name}.truth.json").read_text())
    result = convcheck.fix(path, tmp_path / "out.onnx", target=target)
    assert [layer.rule for layer in result.unfixed] == ["no-equivalent"] * len(result.unfixed)
    assert target == "caffe" or not result.unfixed
    assert len(convcheck.check(tmp_path / "out.onnx", targets=[target], static=True).errors) == len(
        result.unfixed
    )
    if recorded["loads"] and result.edits:
        types = {
            v.name: helper.tensor_dtype_to_np_dtype(v.type.tensor_type.elem_type)
            for v in onnx.load(path).graph.input
        }
        feeds = {
            name: np.array(16000) if name == "sr" else normal(*shape, dtype=types[name])
            for name, shape in recorded["inputs"].items()
        }
        for actual, expected in zip(
            run(tmp_path / "out.onnx", feeds), run(path, feeds), strict=True
        ):
            assert_close(actual, expected)
