"""Caffe nets, against values recorded from real Caffe."""

import json
from functools import partial

import numpy as np
import onnx
import pytest
from caffe_files import caffemodel, conv, header, layer, pool, write_net
from caffe_layers import CASES, prototxt
from models import ROOT, assert_close, found, normal, rules, run, shared, truth
from sweeps import sample
from windows_oracle import recorded_operands, recorded_values

import convcheck
from convcheck import ConvcheckError

RECORDED = np.load(ROOT / "tests/truth/caffe_layers.npz")
STEM = (
    header(1, 3, 16, 16)
    + conv("conv1", "x")
    + layer("relu1", "ReLU", "conv1", top="conv1")
    + pool("pool1", "conv1")
)
STEM_FINDINGS = [
    ("asymmetric-padding", "tensorflow", "conv1"),
    ("ceil-mode", "tensorflow", "pool1"),
]
STEM_WEIGHTS = {"conv1": [normal(2, 3, 3, 3), normal(2)]}


@pytest.fixture
def write(tmp_path):
    return partial(write_net, tmp_path)


@pytest.mark.parametrize("name", CASES)
def test_stock_layer(write, name):
    _, bottoms, tops, _ = CASES[name]
    lowered = convcheck.load(
        write(prototxt(*CASES[name]), RECORDED[f"{name}/caffemodel"].tobytes())
    )
    onnx.checker.check_model(lowered, full_check=True)
    assert [output.name for output in lowered.graph.output] == [f"y{i}" for i in range(tops)]
    for i, actual in enumerate(run(lowered, {bottom: RECORDED[bottom] for bottom in bottoms})):
        assert_close(actual, RECORDED[f"{name}/y{i}"])


def test_every_recorded_window_layer(write):
    for line in sample((line for line in truth("caffe.jsonl") if not line.get("rejected")), 7):
        x, w = recorded_operands(line)
        fields = " ".join(
            f"{n}_h: {line[n][0]} {n}_w: {line[n][1]}" for n in ("kernel", "stride", "pad")
        )
        if line["op"].endswith("pool"):
            body = pool("y", "x", f"pool: {'MAX' if line['op'] == 'maxpool' else 'AVE'} {fields}")
        else:
            fields += " num_output: 1 bias_term: false dilation: {} dilation: {}".format(
                *line["dilation"]
            )
            body = layer(
                "y", line["op"].title() + "olution", "x", f"convolution_param {{ {fields} }}"
            )
        weights = {"y": [] if line["op"].endswith("pool") else [w[None, None]]}
        lowered = convcheck.load(write(header(1, 1, *x.shape) + body, weights))
        (actual,) = run(lowered, x[None, None])
        np.testing.assert_allclose(
            actual[0, 0], recorded_values(line), 2e-5, 2e-5, err_msg=str(line)
        )


def test_fork_layers_follow_their_published_definitions(write):
    x, scale = normal(1, 4, 3, 3), normal(4)

    def through(kind, parameters, *weights):
        return run(
            convcheck.load(
                write(header(*x.shape) + layer("y", kind, "x", parameters), {"y": weights})
            ),
            x,
        )[0]

    assert_close(through("Permute", "permute_param { order: 0 order: 2 }"), x.transpose(0, 2, 1, 3))
    assert_close(
        through("ShuffleChannel", "shuffle_channel_param { group: 2 }"), x[:, [0, 2, 1, 3]]
    )
    normalised = through(
        "Normalize", "norm_param { across_spatial: false channel_shared: false }", scale
    )
    assert_close(normalised, x / np.linalg.norm(x, axis=1, keepdims=True) * scale[:, None, None])
    zoomed = through("Interp", "interp_param { zoom_factor: 2 }")
    assert_close(zoomed[..., ::2, ::2], x)
    assert_close(zoomed[..., ::2, 1::2], (x[..., 1:] + x[..., :-1]) / 2)
    assert_close(through("Interp", "interp_param { shrink_factor: 2 }"), x[..., ::2, ::2])
    depthwise = "convolution_param { num_output: 4 kernel_size: 1 bias_term: false }"
    assert_close(through("ConvolutionDepthwise", depthwise, scale), x * scale[:, None, None])


def test_findings_come_under_caffes_names_and_are_confirmed(write):
    result = convcheck.check(write(STEM, STEM_WEIGHTS))
    assert found(result) == STEM_FINDINGS
    assert [(n.op, n.output) for n in result.layers] == [
        ("Convolution", "conv1"),
        ("Pooling", "pool1"),
    ]
    assert {f.confirmation.operands for f in result.findings} == {"activations"}
    assert not result.notes


def test_with_no_weights_it_is_confirmed_on_seeded_ones(write):
    result = convcheck.check(write(STEM))
    assert {f.confirmation.status for f in result.findings} == {"confirmed"}
    assert "seeded" in result.notes[0]


def test_the_old_syntax_in_text_and_weights(write):
    old = STEM.replace("layer {", "layers {").replace(
        header(1, 3, 16, 16), 'input: "x" input_dim: [1, 3, 16, 16]\n'
    )
    for kind in ("Convolution", "ReLU", "Pooling"):
        old = old.replace(f'"{kind}"', kind.upper())
    x = normal(1, 3, 16, 16)
    (expected,) = run(convcheck.load(write(STEM, STEM_WEIGHTS)), x)
    assert_close(
        run(convcheck.load(write(old, caffemodel(STEM_WEIGHTS, old=True))), x)[0], expected, 0
    )


def test_a_file_from_a_windows_editor_gives_the_same_report(write, cli):
    expected = cli(write(STEM))
    saved = b"\xef\xbb\xbf" + "# réseau { net: \n".encode("cp1252") + STEM.encode()
    assert cli(write(saved.replace(b"\n", b"\r\n"))) == expected


def test_a_train_val_file_is_read_in_its_test_phase(write):
    data = """layer {{ name: "d" type: "Data" top: "x" top: "label"
        include {{ phase: {} }} transform_param {{ {} }} }}"""
    rest = (
        conv("conv1", "x")
        + layer("loss", "SoftmaxWithLoss", "conv1,label")
        + layer("top1", "Accuracy", "conv1,label")
    )
    text = data.format("TRAIN", "crop_size: 9") + data.format("TEST", "crop_size: 16") + rest
    assert convcheck.check(write(text)).inputs == {"x": (1, 3, 16, 16)}
    with pytest.raises(ConvcheckError, match="--input-shape x="):
        convcheck.check(write(data.format("TEST", "") + rest))
    assert convcheck.check(
        write(data.format("TEST", "") + rest), input_shapes={"x": [1, 1, 9, 9]}
    ).passed


@pytest.mark.parametrize(
    ("field", "size"), [("", 4), ("round_mode: FLOOR", 3), ("ceil_mode: false", 3)]
)
def test_rounding(write, field, size):
    result = convcheck.check(
        write(header(1, 1, 8, 8) + pool("p", "x", f"kernel_size: 3 stride: 2 {field}"))
    )
    assert result.layers[0].output_shape == (1, 1, size, size)
    assert rules(result) == ["ceil-mode"] * (size == 4)


def test_an_unknown_layer_costs_only_what_depends_on_it(write):
    text = STEM + layer("py", "Python", "pool1", 'python_param { module: "m" }')
    result = convcheck.check(
        write(text + conv("same", "py", "kernel_size: 1") + conv("depends", "same"))
    )
    assert found(result) == [*STEM_FINDINGS, ("unchecked", None, "depends")]
    assert result.findings[0].confirmation.operands == "activations"
    assert "cut at 'py' (Python)" in result.notes[0]


def test_a_forks_window_field_is_not_dropped(write):
    result = convcheck.check(write(header(1, 1, 8, 8) + conv("c", "x", "kernel_size: 3 hole: 2")))
    assert rules(result) == ["unchecked"]
    assert "'hole'" in result.findings[0].message


@pytest.mark.parametrize(
    ("text", "weights", "cause"),
    [
        ('net: "train.prototxt"\nbase_lr: 0.01', None, "solver"),
        ('layers { layer { name: "a" type: "conv" } }', None, "2013"),
        ("name: 'nothing'", None, "no layers"),
        (STEM[:-9], None, "not a valid prototxt"),
        (STEM.encode("utf-16"), None, "UTF-16"),
        (
            STEM.replace("stride", "strid"),
            None,
            "line 3: convolution_param has no field 'strid'; did you mean 'stride'",
        ),
        (STEM.replace("stride: 2", "stride: 0"), None, "'conv1'.*stride"),
        (STEM.replace('bottom: "x"', 'bottom: "y"'), None, "bottom 'y'"),
        (STEM, {"conv1": [normal(2, 3, 5, 5), normal(2)]}, "do not fit.*takes 2x3x3x3"),
        (STEM, {"conv1": [normal(2, 3, 3, 3)]}, "do not fit"),
        (STEM, {"other": [normal(2)]}, "do not fit"),
        (STEM, caffemodel(STEM_WEIGHTS)[:-20], "truncated"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_bad_input(write, text, weights, cause):
    with pytest.raises(ConvcheckError, match=cause):
        convcheck.check(write(text, weights))


def test_a_folder_scan_passes_over_solvers(write, cli):
    path = write(STEM)
    path.with_name("solver.prototxt").write_text('net: "net.prototxt"')
    assert [model["path"] for model in cli(path.parent, "--format", "json").json["models"]] == [
        str(path)
    ]


def test_large_blobs_are_used_from_the_file(write):
    weights, x = normal(64, 48), normal(1, 3, 4, 4)
    text = header(*x.shape) + layer(
        "fc", "InnerProduct", "x", "inner_product_param { num_output: 64 bias_term: false }"
    )
    assert_close(
        run(convcheck.load(write(text, {"fc": [weights]})), x)[0], x.reshape(1, -1) @ weights.T
    )


@pytest.mark.parametrize("path", sample(shared("corpus/**/*.prototxt"), 3))
def test_corpus_shapes(path):
    recorded = json.loads(path.with_name(f"{path.name}.truth.json").read_text())
    if path.stem in ("imagenet_v0", "lenet_solver"):
        with pytest.raises(ConvcheckError, match=r"2013|solver"):
            convcheck.check(path)
        return
    recorded = recorded.get("trunk", recorded)
    given = recorded["inputs"] if path.stem == "cifar10_m4" else None
    result = convcheck.check(path, static=True, input_shapes=given)
    shapes = {
        n.name: [list(n.input_shape or ()), list(n.output_shape or ())] for n in result.layers
    }
    for each in recorded["layers"]:
        assert shapes[each["name"]] == [each["input_shape"], each["output_shape"]]


@pytest.mark.parametrize("path", shared("corpus/**/*.io.npz"))
def test_corpus_values(path):
    recorded = np.load(path)
    feeds = {key[3:]: recorded[key] for key in recorded if key.startswith("in:")}
    net = path.with_name(path.name.split(".")[0] + ".prototxt")
    lowered = convcheck.load(net, input_shapes={name: x.shape for name, x in feeds.items()})
    outputs = [key for key in recorded if key.startswith("out:")]
    del lowered.graph.output[:]
    lowered.graph.output.extend(onnx.ValueInfoProto(name=key[4:]) for key in outputs)
    for key, actual in zip(outputs, run(lowered, feeds), strict=True):
        assert_close(actual, recorded[key], 1e-4)
