"""How a Caffe net is connected, fed and loaded: each is exact, cut by name, or refused."""

from functools import partial

import numpy as np
import pytest
from caffe_files import caffemodel, conv, header, layer, pool, write_net
from models import ROOT, assert_close, found, normal, rules, run, shared

import convcheck
from convcheck import ConvcheckError

NETS = ROOT / "tests/truth/caffe_nets"
EXACT = [path.stem for path in sorted(NETS.glob("*.npz")) if path.stem != "pool_mask"]
X = header(1, 2, 8, 8)
KERNEL = [normal(2, 2, 3, 3), normal(2)]
SAME = "kernel_size: 3 pad: 1"
MASKED = """layer { name: "p" type: "Pooling" bottom: "x" top: "p" top: "m"
    pooling_param { kernel_size: 2 stride: 2 } }"""


@pytest.fixture
def write(tmp_path):
    return partial(write_net, tmp_path)


def outputs(model):
    return [value.name for value in model.graph.output]


def assert_gives_recorded(model, name):
    recorded = np.load(NETS / f"{name}.npz")
    assert_close(run(model, {"data": recorded["x"]})[outputs(model).index("y")], recorded["y"])


def dummy(settings="", shape="1, 2, 8, 8"):
    return f"""layer {{ name: "d" type: "DummyData" top: "d"
        dummy_data_param {{ shape {{ dim: [{shape}] }} {settings} }} }}"""


def data(settings, kind="Data"):
    return f'layer {{ name: "d" type: "{kind}" top: "x" top: "label" {settings} }}'


@pytest.mark.parametrize("name", EXACT)
def test_load_and_fix_give_caffes_values(name):
    path = NETS / f"{name}.prototxt"
    assert_gives_recorded(convcheck.load(path), name)
    fixed = convcheck.fix(path)
    assert_gives_recorded(fixed.model, name)
    assert not fixed.unfixed
    assert convcheck.diff(path, fixed.model).equal


def test_the_old_syntax_shares_weights_too(write):
    text = 'input: "data" input_dim: [2, 4, 9, 9]' + "".join(
        f"""layers {{ name: "{name}" type: CONVOLUTION bottom: "{bottom}" top: "{name}"
            param: ["w", "b"] blobs_lr: 1 convolution_param {{ num_output: 4 {SAME} }} }}"""
        for bottom, name in (("data", "a"), ("a", "y"))
    )
    path = write(text, (NETS / "shared_params.caffemodel").read_bytes())
    assert_gives_recorded(convcheck.load(path), "shared_params")


def test_a_filler_that_is_used_is_noted():
    (note,) = convcheck.check(NETS / "filler_weights.prototxt").notes
    assert "'y' (Deconvolution)" in note
    assert "filler" in note


@pytest.mark.parametrize(
    ("name", "cut", "last"),
    [
        ("pool_mask", "'e' (Eltwise), as convcheck does not compute the pool mask 'm'", "p"),
        ("unpooling", "'e' (Upsample), as convcheck does not know", "p"),
        ("fork_field", "'r' (ReLU), as convcheck does not know its field 'relu6'", "y"),
    ],
)
def test_the_model_ends_at_a_named_cut(name, cut, last):
    path = NETS / f"{name}.prototxt"
    lowered = convcheck.load(path)
    assert cut in lowered.doc_string
    assert outputs(lowered) == [last]
    assert [each.layer for each in convcheck.fix(path, dry_run=True).unfixed] == [cut[1]]


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (layer("r", "ReLU", "x", "fused_param { bits: 8 }"), "its field 'fused_param'"),
        (layer("r", "ReLU", "x", "relu_param # why\n { clip # too\n : 6 }"), "its field 'clip'"),
        (layer("r", "Reshape", "x", "reshape_param { shape { dim: -1 by: 2 } }"), "field 'by'"),
        (layer("r", "Dropout", "x", "dropout_param { sample_weights_test: true }"), "its field"),
        (layer("r", "Dropout", "x", "phase: TRAIN"), "at random"),
        (layer("r", "DummyData", "x"), "type of layer"),
        (layer("r", "LRN", "x", top="x"), "in place"),
        (layer("s", "TanH", "x") + layer("r", "Flatten", "s", top="s"), "in place"),
        (dummy('data_filler { type: "gaussian" }') + layer("r", "Eltwise", "x,d"), "random"),
        (dummy() + layer("r", "Sigmoid", "d", top="d"), "each run of Caffe"),
        (layer("r", "EuclideanLoss", "x,x") + layer("t", "TanH", "r"), "type of layer"),
        (MASKED.replace('name: "p"', 'name: "r"'), "mask 'm'"),
        (
            layer("b", "BatchNorm", "x", 'param { name: "mean" } phase: TRAIN')
            + layer("r", "BatchNorm", "x", 'param { name: "mean" }'),
            "changes them on each run",
        ),
    ],
)
def test_cuts(write, text, reason):
    note = convcheck.check(write(X + text), static=True).notes[0]
    assert note.startswith("The net is cut at 'r'")
    assert reason in note


def test_an_unknown_field_is_found_in_a_list_of_layers(write):
    first, second = (
        layer(name, "ReLU", "x", fields).removeprefix("layer")
        for name, fields in (("a", "relu_param { }"), ("b", "relu_param { relu6: true }"))
    )
    assert outputs(convcheck.load(write(f"{X} layer: [{first}, {second}]"))) == ["a"]


def test_an_unknown_layer_in_place_cuts_every_view_of_its_blob(write):
    text = X + layer("t", "TanH", "x") + layer("f", "Flatten", "t")
    lowered = convcheck.load(write(text + layer("u", "Mystery", "f", top="f") + pool("y", "t")))
    assert not {"t", "f", "y"} & {name for node in lowered.graph.node for name in node.output}


def test_fields_that_cannot_matter_raise_no_alarm(write):
    fields = f'{SAME} engine: CUDNN force_nd_im2col: true weight_filler {{ type: "my" gain: 2 }}'
    training = "param { lr_mult: 1 decay_mult: 0 } propagate_down: false loss_weight: 0"
    text = X + conv("c", "x", fields).replace("convolution_param", f"{training} convolution_param")
    text += layer("r", "ReLU", "c", "pooling_param { hole: 1 }") + "force_backward: true"
    result = convcheck.check(write(text, {"c": KERNEL}))
    assert (result.passed, result.notes) == (True, ())


def test_an_unknown_field_beside_a_window_leaves_it_unchecked(write):
    text = conv("c", "x", SAME).replace("convolution_param", "same_padding: true convolution_param")
    assert rules(convcheck.check(write(X + text))) == ["unchecked"]


@pytest.mark.parametrize(
    ("text", "weights", "cause"),
    [
        (pool("p", "x") + layer("r", "ReLU", "x", top="x"), None, "in place on 'x', which 'p'"),
        (pool("p", "x") + layer("r", "ReLU", "x", top="p"), None, "made its top 'p' already"),
        (pool("p", "x") + layer("e", "Eltwise", "x,p"), None, "bottoms do not fit"),
        (layer("e", "Eltwise", "x"), None, "number of bottoms"),
        (layer("e", "Eltwise", "x,x", "eltwise_param { coeff: 2 }"), None, "coeff"),
        (layer("r", "ReLU", "x", "include { } exclude { }"), None, "both"),
        (layer("r", "ReLU", "x", "exclude { phse: TRAIN }"), None, "did you mean 'phase'"),
        (pool("p", "x") + pool("q", "p").replace("layer", "layr"), None, "did you mean 'layer'"),
        (pool("p", "x", "global_pooling: true kernel_size: 2"), None, "global_pooling"),
        (pool("p", "x"), {"p": KERNEL}, "it takes 0"),
        (
            conv("a", "x") + conv("b", "a", f'{SAME} weight_filler {{ type: "xavier" }}'),
            {"a": KERNEL},
            "'b'.*'xavier' draws random numbers",
        ),
        (
            conv("a", "x") + conv("b", "a") + conv("c", "b"),
            {"a": KERNEL, "fc6": KERNEL, "fc7": KERNEL},
            "another net's",
        ),
        (
            conv("a", "x") + layer("a", "ReLU", "a", top="a"),
            caffemodel({"a": KERNEL}) + caffemodel({"a": []}),
            "every layer of this name",
        ),
        (
            layer("a", "PReLU", "x", 'param { name: "w" }')
            + layer("b", "Bias", "a", 'param { name: "w" } bias_param { axis: 0 num_axes: 2 }'),
            {"a": [normal(2)]},
            "shares a `param` of 2 with 'a'",
        ),
    ],
    ids=lambda value: value[:24] if isinstance(value, str) else "",
)
def test_refusals(write, text, weights, cause):
    with pytest.raises(ConvcheckError, match=cause):
        convcheck.check(write(X + text, weights))


def test_blobs_in_the_prototxt_need_no_caffemodel(write):
    path = write(X + layer("y", "Bias", "x", "blobs { shape { dim: 2 } data: [3, 4] }"))
    (y,) = run(convcheck.fix(path).model, np.zeros((1, 2, 8, 8), "f"))
    assert y[0, :, 0, 0].tolist() == [3, 4]


def test_dummy_data_is_a_constant_unless_the_net_needs_an_input(write):
    path = write(X + dummy() + layer("y", "Eltwise", "x,d"))
    assert list(convcheck.check(path).inputs) == ["x"]
    assert list(convcheck.check(path, input_shapes={"d": [1, 2, 8, 8]}).inputs) == ["x", "d"]
    alone = convcheck.check(write(dummy() + pool("p", "d")))
    assert alone.inputs == {"d": (1, 2, 8, 8)}
    assert "DummyData" in alone.notes[0]


@pytest.mark.parametrize(
    ("source", "shape"),
    [
        (data("transform_param { resize_param { height: 9 width: 7 } }"), (1, 3, 9, 7)),
        (data("transform_param { crop_size: 5 force_gray: true }"), (1, 1, 5, 5)),
        (data("include { phase: TRAIN } transform_param { crop_size: 5 }"), (1, 3, 5, 5)),
        (data("image_data_param { new_height: 9 new_width: 7 }", "ImageData"), (1, 3, 9, 7)),
        (
            data(
                """memory_data_param { batch_size: 2 channels: 1 height: 9 width: 7 }
                transform_param { crop_size: 5 }""",
                "MemoryData",
            ),
            (2, 1, 9, 7),
        ),
    ],
)
def test_the_size_that_a_data_layer_states(write, source, shape):
    assert convcheck.check(write(source + pool("p", "x")), static=True).inputs == {"x": shape}


def test_a_resize_that_keeps_proportions_states_no_size(write):
    resize = "transform_param { resize_param { resize_mode: FIT_SMALL_SIZE height: 9 width: 9 } }"
    with pytest.raises(ConvcheckError, match="--input-shape x="):
        convcheck.check(write(data(resize) + pool("p", "x")))


def test_a_data_layers_second_top_is_a_cut_until_it_has_a_size(write):
    path = write(
        data("transform_param { crop_size: 8 scale: 0.5 }") + pool("p", "x") + pool("q", "label")
    )
    cut, scaled = convcheck.check(path, static=True).notes
    assert "'q' (Pooling), as the net does not state the size of 'label'" in cut
    assert "mean and scale" in scaled
    assert outputs(convcheck.load(path, input_shapes={"label": [1, 1, 8, 8]})) == ["p", "q"]


@pytest.mark.parametrize("path", shared("faults/public/mobilenet_ssd_train.prototxt"))
@pytest.mark.parametrize("given", [None, {"data": [1, 3, 300, 300]}])
def test_a_net_that_is_fed_only_in_training(path, given):
    result = convcheck.check(path, static=True, input_shapes=given)
    assert result.inputs == {"data": (1, 3, 300, 300)}
    assert set(rules(result)) == {"asymmetric-padding"}


@pytest.mark.parametrize(
    ("upsample", "sizes"),
    [
        ("", (8, 8)),
        ("upsample_param { scale: 2 pad_out_h: true }", (7, 8)),
        ("upsample_param { scale_h: 2 scale_w: 3 }", (8, 12)),
        ("upsample_param { upsample_h: 7 upsample_w: 6 }", (7, 6)),
    ],
)
def test_windows_are_judged_past_segnets_layers(write, upsample, sizes):
    text = X + MASKED + layer("bn", "BN", "p", "bn_param { bn_mode: INFERENCE }", top="p")
    text += layer("drop", "Python", "p", 'python_param { layer: "SpatialDropoutLayer" }')
    text += conv("a", "drop", SAME) + layer("up", "Upsample", "a,m", upsample) + conv("b", "up")
    path = write(text, {"a": KERNEL, "b": KERNEL})
    result = convcheck.check(path)
    assert result.layers[-1].input_shape == (1, 2, *sizes)
    assert found(result) == [("asymmetric-padding", "tensorflow", "b")]
    assert result.findings[0].confirmation.operands == "seeded"
    fixed = convcheck.fix(path)
    assert [each.layer for each in fixed.unfixed] == ["bn"]
    assert [node.op_type for node in fixed.model.graph.node] == ["MaxPool"]
    with pytest.raises(ConvcheckError, match="'a' could not be compared"):
        convcheck.diff(path, fixed.model)


@pytest.mark.parametrize(
    "between",
    [
        layer("m", "Upsample", "x", "upsample_param { scale: 2 }"),
        layer("m", "Interp", "x", "interp_param { zoom_factor: 3 }"),
        layer("m", "ShuffleChannel", "x", "shuffle_channel_param { group: 2 }"),
        layer("m", "Crop", "x,x"),
    ],
)
def test_a_range_of_sizes_keeps_the_channels(write, between):
    path = write(X + between + conv("c", "m"))
    result = convcheck.check(path, static=True, input_shapes={"x": "1,2,8..20,8..20"})
    assert found(result) == [("asymmetric-padding", "tensorflow", "c")]


def test_an_upsample_of_another_fork_gives_no_size(write):
    text = X + layer("up", "Upsample", "x", "upsample_param { stride: 3 }") + conv("c", "up")
    assert rules(convcheck.check(write(text))) == ["unchecked"]
