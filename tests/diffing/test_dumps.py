"""`diff` with a dump as the converted side. The dumps come from devices and from onnxruntime."""

import json
import shutil
from functools import cache
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import planted_dumps
import planted_nets
import pytest
from models import normal
from sweeps import sample

import convcheck
from convcheck import ConvcheckError, limits
from convcheck.formats.dump import is_dump
from convcheck.reports import diff as diff_report

TESTS = Path(__file__).parents[1]
DUMPS = next((x for p in TESTS.parents if (x := p / "shared" / "dumps").is_dir()), TESTS / "none")
shared = pytest.mark.skipif(not DUMPS.is_dir(), reason="../shared/dumps is absent")
GPU = sorted(DUMPS.glob("gpu/*/*.npz"))
# Written by Polygraphy 0.53.6: run tiny.onnx --onnxrt --onnx-outputs mark all --save-outputs FILE,
# with the model of `tiny` below and a --data-loader-script that yields `RAMP`.
POLYGRAPHY = TESTS / "truth" / "polygraphy_outputs.json"
RAMP = np.sin(np.arange(72, dtype="f")).reshape(1, 2, 6, 6)


def tiny(pads="1, 1, 1, 1", ceil=0):
    weights = ", ".join(f"{x:.2f}" for x in np.cos(np.arange(36) ** 2))
    model = onnx.parser.parse_model(f"""<ir_version: 8, opset_import: ["": 13]>
        tiny (float[1, 2, 6, 6] x) => (float[1, 2, h, w] y) <float[2, 2, 3, 3] k = {{{weights}}}> {{
            conv = Conv<pads = [{pads}]>(x, k)
            pool = MaxPool<kernel_shape = [3, 3], strides = [2, 2], ceil_mode = {ceil}>(conv)
            y = Relu(pool)
        }}""")
    for node in model.graph.node:
        node.name = node.output[0]
    return model


@cache
def vgg(precision="fp32", *faults):
    return planted_dumps.case("vgg", precision, 0, list(faults))


def causes(result):
    return [(found.source_layer, found.cause) for found in result.divergences]


def write_raw(folder, tensors):
    for name, y in tensors.items():
        path = folder / f"{name}.raw"
        path.parent.mkdir(parents=True, exist_ok=True)
        y.tofile(path)
    return folder


@shared
@pytest.mark.parametrize("path", sample(GPU, 3), ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_gpu_dumps_get_their_faults_and_precision(path):
    truth = json.loads(path.with_name("truth.json").read_text())[path.name]
    result = convcheck.diff(path.with_name("source.onnx"), path, data=[path.with_name("input.npy")])
    assert causes(result) == [(x["layer"], x["cause"]) for x in truth["faults"]]
    assert any(f"taken to be {truth['precision']}" in note for note in result.notes)
    assert result.coverage.judged == result.coverage.layers


@shared
@pytest.mark.parametrize(
    "name", sample(["tf32", "fp16", "bf16", "fp32", "fp32-faulty"], 3, start=1)
)
def test_outputs_alone_get_a_verdict(name):
    folder = DUMPS / "gpu" / "mobile"
    *_, output = np.load(folder / f"{name}.npz").values()
    result = convcheck.diff(folder / "source.onnx", {"o": output}, data=[folder / "input.npy"])
    assert result.equal == ("faulty" not in name)
    assert result.coverage.judged == 0


@shared
def test_rknn_snapshots(tmp_path):
    folder = DUMPS / "rknn" / "faithful"
    assert convcheck.diff(folder / "source.onnx", folder / "snapshot").equal
    folder = DUMPS / "rknn" / "drifting"
    text = shutil.copytree(
        folder / "snapshot", tmp_path / "s", ignore=shutil.ignore_patterns("npy")
    )
    for dump in (folder / "snapshot", folder / "snapshot" / "simulator", text):
        result = convcheck.diff(folder / "source.onnx", dump)
        assert causes(result) == [("/stem/pool/MaxPool", "zero-pad-max")]


def test_of_many_samples_a_dump_is_held_to_the_first():
    result = convcheck.diff(tiny(), POLYGRAPHY, data={"x": np.concatenate([RAMP, -RAMP, 2 * RAMP])})
    assert result.equal
    assert any("on the first one of 3 samples" in note for note in result.notes)


def test_polygraphy_json():
    assert convcheck.diff(tiny(), POLYGRAPHY, data={"x": RAMP}).coverage.matched == 3
    result = convcheck.diff(tiny(pads="0, 0, 2, 2"), POLYGRAPHY, data={"x": RAMP})
    assert causes(result) == [("conv", "asymmetric-padding")]


@pytest.mark.parametrize("flat", [False, True])
def test_a_fault_that_changes_a_size(flat):
    dump = planted_dumps.disguised(planted_dumps.run(tiny(ceil=1), RAMP), 0, flat)
    assert causes(convcheck.diff(tiny(), dump, data={"x": RAMP})) == [("pool", "ceil-mode")]


@pytest.mark.parametrize("precision", sample(["fp32", "tf32", "fp16", "bf16"], 2))
def test_planted_faults_in_flat_shuffled_files(precision, tmp_path):
    for faults in ((), ("kernel-flip", "average-divisor")):
        source, x, tensors, planted = vgg(precision, *faults)
        folder = tmp_path / str(len(faults))
        write_raw(folder / "Result_0" / "a", planted_dumps.disguised(tensors, 0))
        result = convcheck.diff(source, folder, data={"x": x})
        assert causes(result) == [(each.layers[0], each.kind) for each in planted]
        assert any(f"taken to be {precision}" in note for note in result.notes)


def test_other_weights_are_placed_and_not_proved():
    source, x, tensors, (planted,) = vgg("fp16", "other-weights")
    assert causes(convcheck.diff(source, tensors, data={"x": x})) == [
        (planted.layers[0], "unknown")
    ]


def test_precision_overrides():
    source, x, tensors = tiny(), RAMP, planted_dumps.run(tiny(), RAMP, bits=16)
    assert convcheck.diff(source, tensors, data={"x": x}).equal
    assert not convcheck.diff(source, tensors, data={"x": x}, precision="fp32").equal
    with pytest.raises(ConvcheckError, match="unknown precision"):
        convcheck.diff(source, tensors, data={"x": x}, precision="fp8")
    with pytest.raises(ConvcheckError, match="goes with a dump"):
        convcheck.diff(source, source, precision="fp16")


def test_the_input_is_found_in_a_flat_file_of_either_layout():
    source, x, tensors, _ = vgg()
    for stored in (x, np.moveaxis(x, 1, -1)):
        assert convcheck.diff(source, {**tensors, "z": stored.ravel()}).equal
    with pytest.raises(ConvcheckError, match="give it as --data"):
        convcheck.diff(tiny(), {"y": np.ones(8)})


def test_a_dump_that_stops_early_is_not_equal():
    source, x, tensors, _ = vgg()
    output, dump = source.graph.output[0].name, dict([*tensors.items()][:3])
    assert causes(convcheck.diff(source, dump, data={"x": x})) == [(output, "missing-output")]
    result = convcheck.diff(source, dump, data={"x": x}, skip_outputs=[output])
    assert result.equal
    assert 0 < result.coverage.judged < result.coverage.layers
    assert "of the source&#39;s" in diff_report.render(result, "html")


def test_mixed_up_dumps_are_refused(tmp_path):
    source, x, _, _ = vgg()
    other = normal(*x.shape, seed=7)
    ours, theirs = (planted_dumps.run(source, each) for each in (x, other))
    names = list(ours)
    dumps = {
        "another input": theirs,
        "another input than --data": {"x": other, names[-1]: theirs[names[-1]]},
        "another model": planted_dumps.case("unet", "fp32", 0, [])[2],
        "another run": {**theirs, **{name: ours[name] for name in names[:3]}},
        "from another run": {**ours, names[3]: theirs[names[3]]},
    }
    for at, (words, dump) in enumerate(dumps.items()):
        np.savez(path := tmp_path / f"{at}.npz", **dump)
        with pytest.raises(ConvcheckError, match=f"{at}.npz: .*{words}"):
            convcheck.diff(source, path, data={"x": x})


def test_damaged_files_get_one_line(tmp_path):
    np.savez(tmp_path / "whole.npz", a=RAMP)
    np.save(tmp_path / "whole.npy", RAMP)
    np.savez(tmp_path / "objects.npz", a=np.array([{}], object))
    np.savez(tmp_path / "none.npz")
    (tmp_path / "bare").mkdir()
    contents = {
        "empty.npz": b"",
        "empty.json": b"",
        "cut.npz": (tmp_path / "whole.npz").read_bytes()[:200],
        "cut.json": POLYGRAPHY.read_bytes()[:300],
        "inputs.json": b'[{"x": 1}]',
        "a/cut.npy": (tmp_path / "whole.npy").read_bytes()[:200],
        "b/odd.raw": bytes(7),
        "c/empty.bin": b"",
        "d/words.txt": b"1\nx\n",
    }
    for name, content in contents.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(content)
    for name in (*contents, "objects.npz", "none.npz", "bare", "absent.npz"):
        with pytest.raises(ConvcheckError) as caught:
            convcheck.diff(tiny(), tmp_path / name.split("/")[0], data={"x": RAMP})
        assert str(caught.value).startswith(f"{tmp_path / name}: ")
        assert "\n" not in str(caught.value)


def test_limits_are_enforced(monkeypatch):
    monkeypatch.setattr(limits, "DUMP_TENSORS", 2)
    with pytest.raises(ConvcheckError, match="more than 2 tensors"):
        convcheck.diff(tiny(), POLYGRAPHY, data={"x": RAMP})


def test_models_are_no_dumps(tmp_path):
    (tmp_path / "saved_model.pb").touch()
    (tmp_path / "model.json").write_text('{"format": "graph-model"}')
    models = (tmp_path, tmp_path / "m.keras", tmp_path / "model.json", tiny())
    assert not any(map(is_dump, models))


def test_an_inner_tensor_does_not_stand_in_for_a_wrong_output():
    dump = planted_dumps.run(tiny(), RAMP)
    dump |= {"before": dump["y"], "y": 1 / (1 + np.exp(-dump["y"]))}
    assert not convcheck.diff(tiny(), dump, data={"x": RAMP}).equal


def test_an_output_flattened_in_another_order():
    model = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["": 13]>
        m (float[1, 2, 6, 6] x) => (float[1, 72] y) { r = Relu(x)  y = Flatten(r) }""")
    y = np.maximum(RAMP, 0)
    assert convcheck.diff(model, {"o": y.reshape(1, 72)}, data={"x": RAMP}).equal
    wrong = np.moveaxis(y, 1, -1).reshape(1, 72)
    assert not convcheck.diff(model, {"o": wrong}, data={"x": RAMP}).equal


def test_a_step_after_the_output_shows_by_its_place():
    source, x, tensors, _ = vgg()
    *_, y = arrays = list(tensors.values())
    dump = {f"op{at}": each for at, each in enumerate([*arrays, 2 * y])}
    assert not convcheck.diff(source, dump, data={"x": x}).equal


@pytest.mark.parametrize(
    ("words", "step"),
    [
        ("sigmoid", lambda y: 1 / (1 + np.exp(-y))),
        ("softmax", lambda y: np.exp(y) / np.exp(y).sum()),
        ("argmax", lambda y: y.argmax(1)),
        ("multiple by 3", lambda y: 3 * y),
    ],
)
def test_a_step_after_the_output_shows_by_its_values(words, step):
    source, x, tensors, _ = vgg()
    *_, y = tensors.values()
    dump = planted_dumps.disguised({"added": step(y), **tensors}, 0)
    (found,) = convcheck.diff(source, dump, data={"x": x}).divergences
    assert f"is the {words} of the output" in found.message


def test_a_tensor_of_the_devices_own_is_no_added_step():
    source, x, tensors, _ = vgg()
    *_, y = tensors.values()
    own = {"codes": np.rint(40 * y), "scratch": normal(*y.shape, seed=3), "zeros": 0 * y}
    assert convcheck.diff(source, planted_dumps.disguised(own | tensors, 0), data={"x": x}).equal


def test_a_slight_gain_is_not_taken_for_tf32():
    source, x, tensors, _ = vgg()
    *_, y = tensors.values()
    assert not convcheck.diff(source, {"o": y * 1.002}, data={"x": x}).equal


def test_a_verdict_that_rests_on_tf32_says_so():
    source, x, tensors, _ = vgg("tf32")
    *_, y = tensors.values()
    result = convcheck.diff(source, {"o": y}, data={"x": x})
    assert result.equal
    assert any("pass --precision fp32" in note for note in result.notes)


@pytest.mark.parametrize("at", [1, 5, -1])
def test_a_flat_file_that_was_cut_short_is_named(at, tmp_path):
    source, x, tensors, _ = vgg("fp16")
    dump = {f"t{n}": y.ravel() for n, y in enumerate(tensors.values())}
    name = list(dump)[at]
    dump[name] = dump[name][: dump[name].size // 2]
    with pytest.raises(ConvcheckError, match=f"{name}.raw: truncated"):
        convcheck.diff(source, write_raw(tmp_path, dump), data={"x": x})


@shared
def test_a_held_input_is_found_past_a_faulty_first_layer():
    folder = DUMPS / "gpu" / "mobile"
    x, tensors = np.load(folder / "input.npy"), np.load(folder / "fp32-faulty.npz")
    dump = planted_dumps.disguised({**tensors, "": np.moveaxis(x, 1, -1)}, 0, flat=True)
    first, _ = causes(convcheck.diff(folder / "source.onnx", dump))
    assert first == ("/stem/conv/Conv", "channel-order")


def test_the_named_input_is_not_passed_over_for_one_that_agrees():
    dump = {"x": RAMP, "doubled": 2 * RAMP, **planted_dumps.run(tiny(), 2 * RAMP)}
    assert not convcheck.diff(tiny(), dump).equal


@shared
def test_an_output_of_nan_proves_no_cause():
    folder = DUMPS / "gpu" / "resnet"
    dump = {"o": np.full((1, 10), np.nan, "f")}
    result = convcheck.diff(folder / "source.onnx", dump, data=[folder / "input.npy"])
    assert [found.proved for found in result.divergences] == [False]


@shared
def test_two_faults_with_every_second_tensor_missing():
    folder = DUMPS / "gpu" / "detector"
    dump = dict([*np.load(folder / "fp16-faulty.npz").items()][1::2])
    result = convcheck.diff(folder / "source.onnx", dump, data=[folder / "input.npy"])
    assert causes(result) == [
        ("/c1/conv/Conv", "asymmetric-padding"),
        ("/up/Resize", "resize-mode"),
    ]


def test_a_gates_result_is_not_taken_for_its_clipped_input():
    source, x, tensors, _ = planted_dumps.case("detector", "int8", 6, [])
    outputs = {y.name for y in planted_nets.case("detector", "int8", 6, [])[1].graph.output}
    dump = {name: y for at, (name, y) in enumerate(tensors.items()) if at % 2 or name in outputs}
    assert convcheck.diff(source, dump, data={"x": x}).equal
