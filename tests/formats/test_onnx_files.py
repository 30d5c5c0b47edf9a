"""ONNX files as they really come."""

import gzip
import json

import numpy as np
import onnx
import onnxruntime
import pytest
from models import (
    SAMPLES,
    SHARED,
    assert_close,
    found,
    graph,
    kernels,
    model,
    needs_shared,
    net,
    node,
    normal,
    rules,
    run,
    shared,
    single,
    value,
    window,
)
from onnx import TensorProto, helper, numpy_helper
from sweeps import sample

import convcheck

DRIFT = [("asymmetric-padding", "tensorflow", "y")]


def strided(source="x", output="y"):
    return window("Conv", source, output, 3, 2, 1)


def assert_confirmed(result, operands="activations"):
    assert found(result) == DRIFT
    confirmation = result.findings[0].confirmation
    assert (confirmation.status, confirmation.operands) == ("confirmed", operands)


@pytest.mark.parametrize("opset", [1, 6, 7, 11, 18, 22, onnx.defs.onnx_opset_version()])
def test_any_opset(opset):
    assert_confirmed(convcheck.check(net([strided()], 8, opset)))


def test_no_opset_unnamed_nodes_and_initializers_as_inputs():
    old = net([strided()], 8)
    old.ir_version = 3
    old.ClearField("opset_import")
    old.graph.node[0].name = ""
    old.graph.input.append(value("w3", [2, 2, 3, 3]))
    result = convcheck.check(old)
    assert_confirmed(result)
    assert list(result.inputs) == ["x"]


def test_kernel_left_to_weights_from_a_constant_or_a_dequantiser():
    conv = node("Conv", "x,w", "y", strides=[2, 2], pads=[1] * 4)
    constant = node("Constant", [], "w", value=numpy_helper.from_array(normal(2, 2, 3, 3)))
    assert_confirmed(convcheck.check(net([constant, conv], 8)))
    stored = {"q": (normal(2, 2, 3, 3) * 30).astype("b"), "scale": np.float32(0.1)}
    assert_confirmed(
        convcheck.check(net([node("DequantizeLinear", "q,scale", "w"), conv], 8, 13, stored))
    )


def test_nodes_out_of_order():
    unsorted = net([node("Relu", "x", "a"), strided("a")], 8)
    unsorted.graph.node.reverse()
    assert_confirmed(convcheck.check(unsorted))


def test_half_precision():
    nodes = [strided()]
    assert_confirmed(
        convcheck.check(
            model(nodes, [1, 2, 8, 8], kernels(nodes, dtype="e"), dtype=TensorProto.FLOAT16)
        )
    )


GEOMETRY = {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1] * 4}
QUANTISED = {
    "w": (normal(2, 2, 3, 3) * 20 + 128).astype("B"),
    "s": np.float32(0.02),
    "z": np.uint8(128),
}


@pytest.mark.parametrize(
    ("layer", "out"),
    [
        (node("ConvInteger", "x,w,z,z", "y", **GEOMETRY), TensorProto.INT32),
        (node("QLinearConv", "x,s,z,w,s,z,s,z", "y", **GEOMETRY), None),
        (node("QLinearAveragePool", "x,s,z,s,z", "y", domain="com.microsoft", **GEOMETRY), None),
        (node("MaxPool", "x", "y", **GEOMETRY), None),
    ],
)
def test_integer_layers(layer, out):
    quantised = model([layer], [1, 2, 8, 8], QUANTISED, dtype=TensorProto.UINT8, out=out)
    assert_confirmed(convcheck.check(quantised, targets=["tensorflow"]))


def test_fused_conv():
    fused = node("FusedConv", "x,w3", "y", domain="com.microsoft", activation="Relu", **GEOMETRY)
    assert_confirmed(convcheck.check(net([fused], 8)))


@pytest.mark.parametrize(
    "shape",
    [[-1, "?", "?", 2], ["N", "H", "W", 2], [None, None, None, None], None, ["None"] * 3 + [2]],
)
def test_dynamic_channels_last_input(shape):
    nodes = [node("Transpose", "x", "t", perm=[0, 3, 1, 2]), strided("t")]
    result = convcheck.check(model(nodes, shape, kernels(nodes)))
    assert_confirmed(result)
    assert result.inputs == {"x": (1, 224, 224, 2)}


def test_a_size_is_found_at_which_a_dynamic_model_runs():
    nodes = [strided(), node("Flatten", "y", "f"), node("Gemm", "f,fc", "out")]
    result = convcheck.check(net(nodes, ["h", "w"], constants={"fc": normal(2 * 14 * 14, 3)}))
    assert_confirmed(result)
    assert result.inputs == {"x": (1, 2, 28, 28)}


def test_sizes_after_a_ceil_pool_are_the_real_ones():
    nodes = [
        window("MaxPool", "x", "p", 2, 2, 1, ceil_mode=1),
        node("Relu", "p", "r"),
        strided("r"),
    ]
    chain = net(nodes, 5)
    assert (
        convcheck.check(chain, static=True).layers[1].output_shape
        == run(chain, normal(1, 2, 5, 5))[0].shape
    )


def test_sizes_computed_in_the_graph_are_followed_statically():
    nodes = [
        node("Shape", "x", "shape"),
        node("Cast", "shape", "real", to=1),
        node("Mul", "real,scales", "scaled"),
        node("Floor", "scaled", "floored"),
        node("Cast", "floored", "sizes", to=7),
        node("Resize", ["x", "", "", "sizes"], "big"),
        strided("big"),
    ]
    result = convcheck.check(
        net(nodes, 7, constants={"scales": np.float32([1, 1, 1.5, 1.5])}), static=True
    )
    assert result.layers[0].input_shape == (1, 2, 10, 10)


def test_a_run_finds_a_size_that_static_cannot():
    nodes = [node("Inverse", "x", "a", domain="com.microsoft"), strided("a")]
    assert rules(convcheck.check(net(nodes, 8), static=True)) == ["unchecked"]
    assert_confirmed(convcheck.check(net(nodes, 8)))


def in_branch(layer):
    branches = {
        "then_branch": graph([layer]),
        "else_branch": graph([window("Conv", "x", "other", 2, 2)]),
    }
    return net(
        [node("If", "c", "out", **branches)],
        8,
        constants=kernels([layer]) | {"w2": normal(2, 2, 2, 2)},
        more_inputs=[value("c", [], TensorProto.BOOL)],
    )


def in_loop(layer, carried):
    """The layer reads "v": the carried tensor, or the same input each time."""
    inputs = [value("i", [], TensorProto.INT64), value("go", [], TensorProto.BOOL), value("v")]
    outputs = [
        value("again", [], TensorProto.BOOL),
        value("y" if carried else "kept"),
        value("each"),
    ]
    nodes = [
        node("Identity", "go", "again"),
        layer,
        node("Identity", "v", "kept"),
        node("ReduceMean", "y", "each"),
    ]
    loop = helper.make_node(
        "Loop", ["n", "", "x"], ["last", "all"], body=graph(nodes, inputs, outputs)
    )
    return net([loop], 8, constants=kernels([layer]) | {"n": np.int64(2)})


def test_layers_in_a_branch_a_loop_and_a_scan():
    scan = node("Scan", "x", "out", num_scan_inputs=1, body=graph([strided("v")], [value("v")]))
    scanned = model([scan], [3, 1, 2, 8, 8], kernels([strided()]))
    for outer in (in_branch(strided()), in_loop(strided("v"), carried=False), scanned):
        result = convcheck.check(outer)
        assert_confirmed(result, "seeded")
        assert result.findings[0].subgraph
        assert result.drift[0].status == "measured"


def test_a_size_that_changes_from_one_iteration_to_the_next_is_not_taken_for_the_first():
    shrinking = in_loop(strided("v"), carried=True)
    assert rules(convcheck.check(shrinking, input_shapes={"x": [1, 2, 11, 11]})) == ["unchecked"]


@pytest.mark.parametrize("function_opset", [13, 12])
def test_a_local_function_is_judged_for_each_call(function_opset):
    pool = helper.make_node("MaxPool", ["a"], ["b"], kernel_shape=[3, 3], pads=[1] * 4)
    pool.attribute.add(name="strides", ref_attr_name="strides", type=onnx.AttributeProto.INTS)
    function = helper.make_function(
        "local", "Block", ["a"], ["b"], [pool], [helper.make_opsetid("", function_opset)],
        attribute_protos=[helper.make_attribute("strides", [2, 2])],
    )  # fmt: skip
    calls = [
        node("Block", "x", "first", domain="local", strides=[1, 1]),
        node("Block", "first", "second", domain="local"),
    ]
    modular = net(calls, 8)
    modular.functions.append(function)
    (finding,) = convcheck.check(modular).errors
    assert (finding.output, finding.confirmation.status) == ("second", "confirmed")


def wide():
    return model([node("Conv", "x,w", "y", **GEOMETRY)], [1, 32, 8, 8], {"w": normal(32, 32, 3, 3)})


EXTERNAL = {"save_as_external_data": True, "location": "weights.bin"}


def test_every_way_to_store_weights_gives_the_same_measurement(save):
    as_floats = wide()
    as_floats.graph.initializer[0].CopyFrom(
        helper.make_tensor("w", 1, [32, 32, 3, 3], normal(32, 32, 3, 3))
    )
    sources = [
        wide(),
        save(wide()),
        save(as_floats, "floats.onnx"),
        save(wide(), "a/m.onnx", **EXTERNAL),
    ]
    results = [convcheck.check(source) for source in sources]
    assert_confirmed(results[0])
    assert len({(r.findings[0].confirmation, r.drift) for r in results}) == 1


def test_absent_external_data_costs_only_the_real_activations(save):
    path = save(wide(), **EXTERNAL)
    path.with_name("weights.bin").unlink()
    result = convcheck.check(path)
    assert_confirmed(result, "seeded")
    assert "'weights.bin' is missing" in result.notes[0]


def test_external_data_behind_symlinks_as_in_a_hub_cache(save, tmp_path):
    save(wide(), "blobs/m.onnx", **EXTERNAL)
    snapshot = tmp_path / "snapshots/main"
    snapshot.mkdir(parents=True)
    for name, blob in {"m.onnx": "1f3a", "weights.bin": "9c2e"}.items():
        (tmp_path / "blobs" / name).rename(tmp_path / "blobs" / blob)
        (snapshot / name).symlink_to(f"../../blobs/{blob}")
    assert_confirmed(convcheck.check(snapshot / "m.onnx"))


def test_weights_over_two_gigabytes_are_not_read(tmp_path):
    huge = single("Conv", 8, 3, 2, 1)
    spare = huge.graph.initializer.add(name="spare", data_type=1, dims=[3, 2**28], data_location=1)
    spare.external_data.add(key="location", value="huge.bin")
    (tmp_path / "m.onnx").write_bytes(huge.SerializeToString())
    with (tmp_path / "huge.bin").open("wb") as file:
        file.truncate(3 * 2**30)
    assert_confirmed(convcheck.check(tmp_path / "m.onnx"))


def test_a_model_proto_and_a_file_are_left_as_they_were(save):
    proto, path = wide(), save(wide())
    convcheck.check(proto)
    convcheck.check(path)
    assert proto == wide()
    assert path.read_bytes() == wide().SerializeToString()


def test_past_the_memory_budget_layers_are_confirmed_alone():
    result = convcheck.check(single("Conv", 100_000, 3, 2, 1))
    assert_confirmed(result, "seeded")
    assert "budget" in result.notes[0]


def test_the_measured_errors_are_those_of_the_two_real_layers():
    x, ours, theirs = (
        normal(1, 2, 8, 8),
        single("Conv", 8, 3, 2, 1),
        single("Conv", 8, 3, 2, [0, 0, 1, 1]),
    )
    error = np.abs(run(ours, x)[0] - run(theirs, x)[0]).max()
    result = convcheck.check(ours, data={"x": x})
    assert result.findings[0].confirmation.max_abs_error == pytest.approx(error)
    assert result.drift[0].max_abs_error == pytest.approx(error)


def test_the_whole_model_names_the_node_where_shapes_stop_fitting():
    nodes = [
        window("MaxPool", "x", "p", 3, 2, ceil_mode=1),
        window("MaxPool", "x", "q", 2, 2),
        node("Add", "p,q", "join"),
    ]
    (drift,) = convcheck.check(net(nodes, 8)).drift
    assert (drift.status, drift.stops_at) == ("does-not-fit", "join")


def test_the_samples_are_what_their_script_writes(tmp_path):
    import runpy

    for name, written in runpy.run_path(str(SAMPLES / "make_samples.py"))["SAMPLES"].items():
        assert onnx.load(SAMPLES / f"{name}.onnx") == written.model()


@pytest.mark.parametrize("path", sample(shared("corpus/**/*.onnx"), 3, start=2))
def test_corpus_model(path):
    recorded = json.loads(path.with_name(f"{path.name}.truth.json").read_text())
    for each in recorded.get("subgraph_runs") or [recorded]:
        result = convcheck.check(path, input_shapes=each["inputs"])
        shapes = {
            key: (list(n.input_shape or ()), list(n.output_shape or ()))
            for n in result.layers
            for key in (n.name, n.output)
        }
        for layer in each.get("nodes", []):
            assert shapes[layer.get("output", layer["name"])] == (
                layer["input_shape"],
                layer["output_shape"],
            )
        assert "unchecked" not in rules(result)
        assert all(f.confirmation.status == "confirmed" for f in result.findings if f.framework)


@needs_shared
@pytest.mark.parametrize("name", ["pnet", "rnet", "onet"])
def test_the_published_mtcnn_ports_have_no_error(name):
    assert convcheck.check(SHARED / f"corpus/pairs/mtcnn/{name}.onnx").passed


def stored_outside(tensor, file, with_length=True):
    """Move a tensor's data to the end of an open file."""
    where = {"location": "data.bin", "offset": file.tell(), "length": file.write(tensor.raw_data)}
    tensor.ClearField("raw_data")
    tensor.data_location = TensorProto.EXTERNAL
    for key in where if with_length else ("location", "offset"):
        tensor.external_data.add(key=key, value=str(where[key]))


def with_functions(calls, *functions):
    modular = net(calls, 8, 21)
    modular.ir_version = 10
    modular.functions.extend(functions)
    return modular


def function(name, nodes, **options):
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("local", 1)]
    return helper.make_function("local", name, ["a"], ["b"], nodes, opsets, **options)


@pytest.mark.parametrize("with_length", [True, False])
@pytest.mark.parametrize("stride_in_function", [1, 2])
def test_external_data_in_a_function_or_with_no_length(tmp_path, with_length, stride_in_function):
    constant = node("Constant", [], "w", value=numpy_helper.from_array(normal(2, 2, 3, 3)))
    inner = node("Conv", "a,w", "b", strides=[stride_in_function] * 2, pads=[1] * 4)
    calls = [strided(), node("Block", "y", "out", domain="local")]
    original, x = with_functions(calls, function("Block", [constant, inner])), normal(1, 2, 8, 8)
    (expected,) = run(original, x)
    with (tmp_path / "data.bin").open("wb") as file:
        stored_outside(original.functions[0].node[0].attribute[0].t, file, with_length)
        stored_outside(original.graph.initializer[0], file, with_length)
    (tmp_path / "m.onnx").write_bytes(original.SerializeToString())
    findings = convcheck.check(tmp_path / "m.onnx").findings
    assert [f.confirmation.operands for f in findings] == ["activations"] * stride_in_function
    convcheck.fix(tmp_path / "m.onnx", tmp_path / "out/m.onnx")
    assert_close(run(convcheck.fix(tmp_path / "m.onnx").model, x)[0], expected)
    assert_close(run(tmp_path / "out/m.onnx", x)[0], expected)


def handing_on(name, attribute, **attributes):
    op, domain = ("AveragePool", None) if attributes else ("Pool", "local")
    inner = helper.make_node(op, ["a"], ["b"], domain=domain, **attributes)
    inner.attribute.add(name="pads", ref_attr_name=attribute, type=onnx.AttributeProto.INTS)
    return [name, [inner]]


def pool_function(default, **options):
    pool = handing_on("Pool", "pads", kernel_shape=[3, 3], strides=[2, 2])
    return function(*pool, attribute_protos=[helper.make_attribute("pads", default)], **options)


@pytest.mark.parametrize(
    "modular",
    [
        with_functions(
            [node("Pool", "x", "y", domain="local", overload="padded")],
            pool_function([1] * 4, overload="padded"),
            pool_function([0] * 4, overload="bare"),
        ),
        with_functions(
            [node("Outer", "x", "y", domain="local")],
            function(*handing_on("Outer", "optional"), attributes=["optional"]),
            pool_function([1] * 4),
        ),
    ],
    ids=["overloads", "an unset attribute handed on"],
)
def test_each_call_gets_the_defaults_of_the_function_that_it_runs(modular):
    overloaded = any(each.overload for each in modular.functions)
    if overloaded and onnxruntime.__version__.startswith("1.23."):
        pytest.skip("this onnxruntime gives another shape for overloads, so it is no oracle")
    x, result = normal(1, 2, 8, 8), convcheck.check(modular, static=True, targets=["tensorflow"])
    (expected,) = run(modular, x)
    assert (found(result), result.layers[0].output_shape) == (DRIFT, expected.shape)
    assert_close(run(convcheck.fix(modular).model, x)[0], expected)


def test_a_pointer_in_place_of_external_data_is_named(save):
    path = save(wide(), **EXTERNAL)
    path.with_name("weights.bin").write_text("version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(convcheck.ConvcheckError, match=r"'weights\.bin' is a Git LFS pointer"):
        convcheck.check(path)


def test_other_kinds_of_file_are_named(tmp_path):
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = str(tmp_path / "m.ort"), 4
    onnxruntime.InferenceSession(wide().SerializeToString(), options)
    (tmp_path / "m.onnx").write_bytes(gzip.compress(wide().SerializeToString()))
    (tmp_path / "m.xml").write_text('<?xml version="1.0"?>\n<net name="m" version="11">')
    (tmp_path / "m.bin").write_bytes(normal(99).tobytes())
    kinds = {"m.ort": r"\.ort model", "m.onnx": "gzip", "m.xml": "OpenVINO", "m.bin": "OpenVINO"}
    for name, kind in kinds.items():
        with pytest.raises(convcheck.ConvcheckError, match=kind):
            convcheck.check(tmp_path / name)


def test_where_nothing_changed_the_relative_error_is_zero():
    sevens = {"x": np.full((1, 2, 8, 8), 7, "f")}
    (finding,) = convcheck.check(single("MaxPool", 8, 3, 2, 1), data=sevens).errors
    measured = finding.confirmation
    assert (measured.status, measured.relative_error) == ("not-reproduced", 0)


def test_top1_agreement_is_given_only_for_the_users_data():
    def classifier(pads):
        nodes = [window("Conv", "x", "c", 3, 2, pads), node("GlobalAveragePool", "c", "y")]
        return model(nodes, [16, 2, 8, 8], kernels(nodes))

    x = normal(16, 2, 8, 8)
    ours, theirs = (run(classifier(pads), x)[0].argmax(1) for pads in (1, [0, 0, 1, 1]))
    (on_data,), (on_noise,) = (convcheck.check(classifier(1), data=d).drift for d in ({"x": x}, ()))
    assert (on_data.top1_agreement, on_noise.top1_agreement) == ((ours == theirs).mean(), None)
