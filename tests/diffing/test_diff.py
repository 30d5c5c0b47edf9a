"""`diff`: the layers that drift, and why."""

import json

import numpy as np
import onnx
import pytest
from caffe_files import caffemodel, header, layer, pool
from models import (
    SAMPLES,
    SHARED,
    model,
    needs_shared,
    net,
    node,
    normal,
    shared,
    single,
    value,
    window,
)
from onnx import numpy_helper
from rounded_models import halved, quantised
from sweeps import sample
from tensorflow_files import tensorflow, write_tflite
from twin_nets import FAULTS, twins

import convcheck
from convcheck import ConvcheckError
from convcheck.testing import assert_equivalent

STEM = SAMPLES / "resnet_stem.onnx"


def named(result):
    found = result.divergence
    assert result.equal == (found is None)
    assert not found or found.proved == (found.cause != "unknown")
    return found and (found.source_layer, found.cause)


def shifted_stem():
    stem = onnx.load(STEM)
    next(a for a in stem.graph.node[0].attribute if a.name == "pads").ints[:] = [2, 2, 3, 3]
    return stem


@pytest.mark.parametrize("seed", range(20))
def test_a_faithful_port_is_equal_either_way_round(seed):
    source, port, _ = twins(seed)
    assert convcheck.diff(source, port).equal
    assert convcheck.diff(port, source).equal


@pytest.mark.parametrize("seed", sample(range(6), 6))
@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_cause_is_found_at_its_layer(fault, seed):
    source, port, layer = twins(seed, fault)
    found = convcheck.diff(source, port).divergences
    assert [(each.source_layer, each.cause) for each in found] == [(layer, fault.partition(":")[0])]


def strided(pads, before=(), after=(), **constants):
    nodes = [*before, window("Conv", before[-1].name if before else "x", "c", 3, 2, pads), *after]
    return net(nodes, 16, constants={k: np.float32(v) for k, v in constants.items()})


@pytest.mark.parametrize(
    "around",
    [
        {"before": [node("Log", "x", "log")]},
        {"before": [node("Sub", "x,mean", "s"), node("Relu", "s", "r")], "mean": 100},
        {"after": [node("Add", "c,mask", "y")], "mask": [[[-1e9]], [[0]]]},
    ],
    ids=["NaN", "zeros", "mask"],
)
def test_drift_that_a_signed_input_does_not_show(around):
    source = strided(1, **around)
    assert convcheck.diff(source, source).equal
    ported = strided([0, 0, 1, 1], **around)
    assert named(convcheck.diff(source, ported)) == ("c", "asymmetric-padding")


def test_a_bound_that_a_signed_input_does_not_reach():
    halved = node("Mul", "c,small", "m")
    plain = strided(1, after=[halved, node("Relu", "m", "y")], small=0.1)
    bounded = strided(1, after=[halved, node("Clip", "m,lo,hi", "y")], small=0.1, lo=0, hi=6)
    assert not convcheck.diff(plain, bounded).equal


def test_nan_in_both_models_is_not_agreement():
    source = strided(1, [node("Log", "x", "log")])
    with pytest.raises(ConvcheckError, match="'c' on, which gives NaN"):
        convcheck.diff(source, source, data={"x": normal(1, 2, 16, 16)})


def test_an_unused_half_tensor_does_not_loosen_the_tolerance():
    scaled = strided(1, after=[node("Mul", "c,k", "y")], k=1.003)
    scaled.graph.initializer.append(numpy_helper.from_array(np.zeros(3, "e"), "unused"))
    assert not convcheck.diff(strided(1), scaled).equal


def test_quantised_weights_excuse_only_what_follows_them():
    codes = np.rint(20 * normal(2, 2, 1, 1)).astype("b")
    stored = {"w1": codes.astype("f") / 64, "codes": codes, "scale": np.float32(1 / 64)}

    def ending(activation, *weights):
        last = node("Conv", ["act", weights[0].name if weights else "w1"], "y")
        return net([window("Conv", "x", "c", 3), activation, *weights, last], 16, constants=stored)

    leaky, decode = (
        node("LeakyRelu", "c", "act", alpha=0.1),
        node("DequantizeLinear", "codes,scale", "decoded"),
    )
    assert convcheck.diff(ending(leaky), ending(leaky, decode)).equal
    assert (
        named(convcheck.diff(ending(leaky), ending(node("Relu", "c", "act"), decode)))[0] == "act"
    )


def test_windows_beyond_a_cut_are_not_called_equal(tmp_path):
    text = header(1, 2, 16, 16) + layer("r", "ReLU", "x") + layer("u", "Mystery", "r")
    (tmp_path / "net.prototxt").write_text(text + pool("p", "u"))
    (tmp_path / "net.caffemodel").write_bytes(caffemodel({"r": []}))
    port = net([node("Relu", "x", "r"), window("MaxPool", "r", "p", 3, 2)], 16)
    with pytest.raises(ConvcheckError, match="'p' could not be compared"):
        convcheck.diff(tmp_path / "net.prototxt", port)


def test_a_merged_border_says_how_wide():
    assert "border 1 cell wide" in convcheck.diff(*twins(0, "merge-border")[:2]).divergence.message


def test_what_no_cause_explains_is_unknown():
    a, b = (
        net([window("Conv", "x", "c", 3), node(op, "c", "act"), window("Conv", "act", "y", 3)], 8)
        for op in ("Relu", "Sin")
    )
    assert named(convcheck.diff(a, b)) == ("act", "unknown")


def test_a_saturated_softmax_hides_nothing():
    def saturated(pads):
        nodes = [
            window("Conv", "x", "c", 3, 2, pads),
            node("Add", "c,bias", "logits"),
            node("Softmax", "logits", "y", axis=1),
        ]
        return net(nodes, 8, constants={"bias": np.float32([100, 0]).reshape(2, 1, 1)})

    result = convcheck.diff(saturated(1), saturated([0, 0, 1, 1]))
    assert result.outputs[0].equal
    assert named(result) == ("c", "asymmetric-padding")


@pytest.mark.parametrize("last", [node("Neg", "c", "y"), window("MaxPool", "c", "y", 2, 2)])
def test_one_more_layer_at_the_end_is_a_drift(last):
    short, long = (net([window("Conv", "x", "c", 3), *rest], 8) for rest in ([], [last]))
    assert not convcheck.diff(short, long).equal
    assert not convcheck.diff(long, short).equal


@pytest.mark.parametrize(
    ("scores", "cause"),
    [
        ([node("HardSigmoid", "c", "s")], "activation"),
        ([node("Sigmoid", "c", "t"), node("Sqrt", "t", "s")], "unknown"),
    ],
)
def test_large_values_beside_small_ones_hide_nothing(scores, cause):
    def detector(head):
        nodes = [window("Conv", "x", "c", 3), node("Mul", "c,size", "boxes"), *head]
        return net(
            [*nodes, node("Concat", "boxes,s", "y", axis=1)], 8, constants={"size": np.float32(1e5)}
        )

    assert named(convcheck.diff(detector([node("Sigmoid", "c", "s")]), detector(scores))) == (
        "s",
        cause,
    )


def test_a_dead_relu_hides_nothing():
    def dead(pads):
        nodes = [
            window("Conv", "x", "c", 3, 2, pads),
            node("Sub", "c,big", "low"),
            node("Relu", "low", "r"),
        ]
        return net(
            [*nodes, node("Add", "r,map", "y")],
            8,
            constants={"big": np.float32(99), "map": normal(4, 4)},
        )

    assert named(convcheck.diff(dead(1), dead([0, 0, 1, 1]))) == ("c", "asymmetric-padding")


@pytest.mark.parametrize(
    ("op", "cause"), [("MaxPool", "zero-pad-max"), ("AveragePool", "average-divisor")]
)
def test_a_pad_that_was_folded_into_a_pool(op, cause):
    source = net(
        [node("Pad", "x,pads", "p"), window(op, "p", "y", 3)],
        8,
        constants={"pads": [0, 0, 1, 1] * 2},
    )
    assert named(
        convcheck.diff(source, single(op, 8, 3, 1, 1), data={"x": normal(1, 2, 8, 8) - 2})
    ) == ("y", cause)


def test_a_tolerance_is_all_that_is_allowed():
    assert not convcheck.diff(STEM, halved(onnx.load(STEM)), tolerance=0).equal
    assert convcheck.diff(STEM, shifted_stem(), tolerance=9).equal


def test_a_dynamic_port_is_tried_at_an_odd_size_too():
    frozen, same = (
        single("Conv", "hw", 3, 2, [0, 0, 1, 1]),
        single("Conv", "hw", 3, 2, auto_pad="SAME_UPPER"),
    )
    assert convcheck.diff(same, frozen, input_shapes={"x": [1, 2, 8, 8]}).equal
    assert not convcheck.diff(same, frozen).equal


def test_a_fixed_model_equals_its_source():
    for target in ("tensorflow", "caffe"):
        source = single("AveragePool", 12, 3, 2, [0, 0, 1, 1], count_include_pad=1)
        result = convcheck.fix(source, target=target).model
        assert convcheck.diff(source, result).equal
        assert convcheck.diff(result, source).equal


def test_batches_inputs_and_outputs_are_paired_whatever_their_order():
    def two_way(names, batch, flip):
        nodes = [
            node("Sub", names, "d"),
            node("Relu", "d", names[0] + "1"),
            node("Tanh", "d", names[0] + "2"),
        ]
        result = model(nodes, [])
        del result.graph.input[:], result.graph.output[:]
        result.graph.input.extend([value(name, [batch, 2, 5, 5]) for name in names][::flip])
        result.graph.output.extend([value(names[0] + n) for n in "12"][::flip])
        return result

    source, port = two_way(["a", "b"], 4, 1), two_way(["p", "q"], 1, -1)
    result = convcheck.diff(source, port)
    assert result.equal
    assert [(p.source, p.converted) for p in (*result.inputs, *result.outputs)] == [
        ("a", "p"),
        ("b", "q"),
        ("a1", "p1"),
        ("a2", "p2"),
    ]
    assert not convcheck.diff(source, port, pairs={"a": "q"}).equal


def test_an_output_with_no_partner_fails_unless_it_is_skipped():
    source = onnx.load(STEM)
    source.graph.output.append(value("pool1"))
    result = convcheck.diff(source, STEM)
    assert (named(result), result.unpaired["source"]) == (("pool1", "missing-output"), ("pool1",))
    assert convcheck.diff(source, STEM, skip_outputs=["pool1"]).equal
    assert convcheck.diff(STEM, source).equal
    with pytest.raises(ConvcheckError, match=r"--skip-output.*pool9"):
        convcheck.diff(source, STEM, skip_outputs=["pool9"])


def test_if_nothing_can_be_compared_it_exits_2(cli, save):
    unrelated = model([node("ReduceSum", "x", "y")], [1, 3, 224, 224])
    for other in (SAMPLES / "clean.onnx", save(unrelated)):
        outcome = cli("diff", STEM, other)
        assert (outcome.code, "nothing could be compared" in outcome.err) == (2, True)


def test_half_precision_is_noise_and_hides_no_drift():
    assert convcheck.diff(STEM, halved(onnx.load(STEM))).equal
    assert named(convcheck.diff(STEM, halved(shifted_stem()))) == ("conv1", "asymmetric-padding")


@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
def test_quantisation_is_noise_and_hides_no_drift(save, form):
    samples = normal(4, 1, 3, 224, 224)
    result = convcheck.diff(STEM, quantised(save(onnx.load(STEM)), "data", samples, form))
    assert (result.equal, result.precision) == (True, "integer")
    drifted = quantised(save(shifted_stem()), "data", samples, form)
    assert named(convcheck.diff(STEM, drifted)) == ("conv1", "asymmetric-padding")


def test_a_wrong_border_is_found_under_quantisation_noise(save):
    def averaged(counts):
        nodes = [window("Conv", "x", "c", 3), node("Relu", "c", "r")]
        return net(
            [*nodes, window("AveragePool", "r", "y", 3, 1, 1, count_include_pad=counts)], 200
        )

    port = quantised(save(averaged(0)), "x", normal(4, 1, 2, 200, 200), "QDQ")
    assert convcheck.diff(averaged(0), port).equal
    assert named(convcheck.diff(averaged(1), port)) == ("y", "average-divisor")


def test_a_gross_fault_is_not_averaged_into_quantisation_noise(save):
    def joined(order):
        nodes = [
            window("Conv", "x", "a", 3),
            window("MaxPool", "x", "b", 3),
            node("Concat", order, "join", axis=1),
        ]
        nodes += [
            node("Conv", "join,mix", "c"),
            node("Relu", "c", "r"),
            node("GlobalAveragePool", "r", "y"),
        ]
        return net(nodes, 32, constants={"mix": normal(8, 4, 3, 3)})

    port = quantised(save(joined("b,a")), "x", normal(4, 1, 2, 32, 32), "QDQ")
    assert named(convcheck.diff(joined("a,b"), port)) == ("join", "unknown")


def test_the_report_in_each_format(cli, save):
    port = save(shifted_stem())
    text, as_json, html = (cli("diff", STEM, port, "--format", f) for f in ("text", "json", "html"))
    assert text.code == as_json.code == html.code == 1
    assert all(
        words in text.out
        for words in (
            "drift[asymmetric-padding] conv1 -> conv1",
            "Set pads=[3, 3, 3, 3]",
            "own error",
        )
    )
    assert (
        as_json.json["divergence"].items()
        >= {"source_layer": "conv1", "cause": "asymmetric-padding", "proved": True}.items()
    )
    assert as_json.json["outputs"][0]["max_abs_error"] > 0.01
    assert all(f'<svg class="{figure}"' in html.out for figure in ("windows", "heat", "depth"))
    assert cli("diff", STEM, STEM, "--format", "json").json["divergence"] is None


def test_assert_equivalent():
    assert assert_equivalent(STEM, STEM).equal
    with pytest.raises(AssertionError, match="asymmetric-padding"):
        assert_equivalent(STEM, shifted_stem())


KERNEL, DENSE = normal(4, 3, 3, 3) / 4, normal(4, 5)
SMALL = model(
    [
        node("Conv", "x,k", "conv", strides=[2, 2], pads=[1] * 4),
        node("Relu", "conv", "relu"),
        node("ReduceMean", "relu", "gap", axes=[2, 3], keepdims=0),
        node("MatMul", "gap,d", "y"),
    ],
    [1, 3, 16, 16],
    {"k": KERNEL, "d": DENSE},
)


def in_keras(faithful):
    layers = tensorflow().keras.layers
    port = tensorflow().keras.Sequential(
        [
            layers.Input((16, 16, 3)),
            layers.ZeroPadding2D(int(faithful)),
            layers.Conv2D(
                4,
                3,
                2,
                "valid" if faithful else "same",
                activation="relu",
                use_bias=False,
                name="stem",
            ),
            layers.GlobalAveragePooling2D(),
            layers.Dense(5, use_bias=False),
        ]
    )
    port.set_weights([KERNEL.transpose(2, 3, 1, 0), DENSE])
    return port


def frozen(port):
    weights = [np.asarray(w) for w in port.weights]
    return lambda x: port.stateless_call(weights, [], x)[0]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "form", ["m.keras", "m.h5", "saved", "m.tflite", "half.tflite", "int8.tflite"]
)
def test_tensorflows_formats_on_either_side(tmp_path, form):
    for faithful in (True, False):
        port, path = in_keras(faithful), tmp_path / f"{faithful}{form}"
        if form.endswith("tflite"):
            calibration = normal(8, 1, 16, 16, 3) if "int8" in form else None
            write_tflite(
                path,
                frozen(port),
                [1, 16, 16, 3],
                calibration,
                "half" in form,
            )
        elif form == "saved":
            port.export(str(path), verbose=False)
        else:
            port.save(path)
        there, back = convcheck.diff(SMALL, path), convcheck.diff(path, SMALL)
        assert named(there) == (None if faithful else ("conv", "asymmetric-padding"))
        assert faithful == back.equal
        assert faithful or back.divergence.cause == "asymmetric-padding"
        assert (
            faithful
            or form not in ("m.keras", "m.h5")
            or there.divergence.converted_layer == "stem"
        )


@pytest.mark.filterwarnings("ignore")
def test_keras_as_the_source_of_an_epsilon(tmp_path):
    keras = tensorflow().keras
    operands = {
        "gamma": normal(3),
        "beta": normal(3, seed=1),
        "mean": normal(3, seed=2),
        "variance": np.float32([0.01, 1, 2]),
    }
    source = keras.Sequential(
        [keras.Input((8, 8, 3)), keras.layers.BatchNormalization(name="norm")]
    )
    source.set_weights(list(operands.values()))
    source.save(tmp_path / "m.keras")
    for epsilon, expected in ((1e-3, None), (1e-5, ("norm", "batchnorm-epsilon"))):
        port = model(
            [node("BatchNormalization", ["x", *operands], "y", epsilon=epsilon)],
            [1, 3, 8, 8],
            operands,
        )
        assert named(convcheck.diff(tmp_path / "m.keras", port)) == expected


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["m.keras", "m.h5"])
def test_a_lambda_layer_is_refused(tmp_path, name):
    keras = tensorflow().keras
    keras.Sequential([keras.Input((16, 16, 3)), keras.layers.Lambda(lambda x: x * 2)]).save(
        tmp_path / name
    )
    with pytest.raises(ConvcheckError, match="Lambda"):
        convcheck.diff(SMALL, tmp_path / name)


def test_a_graph_that_writes_files_is_refused(tmp_path):
    tf = tensorflow()
    with (
        tf.Graph().as_default() as graph,
        tf.control_dependencies([tf.io.write_file(str(tmp_path / "written"), "")]),
    ):
        tf.identity(tf.compat.v1.placeholder("float32", [1, 16, 16, 3]))
    (tmp_path / "m.pb").write_bytes(graph.as_graph_def().SerializeToString())
    with pytest.raises(ConvcheckError, match="WriteFile"):
        convcheck.diff(SMALL, tmp_path / "m.pb")
    assert not (tmp_path / "written").exists()


def needs_runtime(path):
    if path.suffix == ".tflite":
        pytest.importorskip("ai_edge_litert", reason="needs the tflite extra")
    elif path.suffix not in (".onnx", ".prototxt"):
        tensorflow()


@pytest.mark.parametrize("path", shared("pairs/*/truth.json"))
def test_a_real_conversion(path):
    recorded = json.loads(path.read_text())
    source, *weights = (path.parent / name for name in recorded["source"])
    needs_runtime(converted := path.parent / recorded["converted"])
    result = convcheck.diff(source, converted, weights=next(iter(weights), None))
    assert named(result) == (
        (recorded["first_layer"], recorded["cause"]) if recorded["drifts"] else None
    )
    assert not recorded["drifts"] or all(found.proved for found in result.divergences)


@needs_shared
@pytest.mark.parametrize(
    ("source", "port"),
    [
        *(
            (f"pairs/mtcnn/det{i}.prototxt", f"pairs/mtcnn/{n}net.{e}")
            for i, n in enumerate("pro", 1)
            for e in ("onnx", "tflite")
        ),
        *(
            (f"pairs/ultraface/{n}.prototxt", f"pairs/ultraface/{n}.{e}")
            for n in ("slim", "rfb")
            for e in ("onnx", "tflite")
        ),
        ("pairs/basic_pitch/nmp.tflite", "pairs/basic_pitch/nmp.onnx"),
        ("onnx/kws_fp32.onnx", "onnx/kws_qdq.onnx"),
        ("onnx/kws_fp32.onnx", "onnx/kws_qoperator.onnx"),
        ("tflite/resnet8_float.tflite", "tflite/resnet8_int8.tflite"),
    ],
)
def test_a_published_port_is_equal(source, port):
    paths = [SHARED / "corpus" / name for name in (source, port)]
    for path in paths:
        needs_runtime(path)
    assert convcheck.diff(*paths).equal


def test_a_net_that_is_cut_before_its_output_gets_no_verdict(tmp_path):
    text = header(1, 2, 8, 8) + pool("p", "x", "kernel_size: 2 stride: 2")
    (tmp_path / "net.prototxt").write_text(text + layer("r", "ReLU", "p", "relu_param { six: 1 }"))
    port = net([window("MaxPool", "x", "p", 2, 2), node("Relu", "p", "r")], 8)
    with pytest.raises(ConvcheckError, match=r"no output could be compared.*cut at 'r'"):
        convcheck.diff(tmp_path / "net.prototxt", port)
