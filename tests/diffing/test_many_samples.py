"""Every one of the user's samples counts, and a port may expect them in another form."""

import tracemalloc
from itertools import product

import numpy as np
import onnxruntime
import pytest
from models import model, net, node, normal, value, window
from onnx import TensorProto
from photos import MEAN, STD, classifier, photo, write_photos
from rounded_models import quantised
from small_ports import faults
from sweeps import sample
from tensorflow_files import tensorflow, write_tflite

import convcheck


def clipped(**options):
    """It differs from `classifier` only on very large values."""
    clip = node("Clip", ["relu", "", "top"], "clip")
    return classifier(after=[clip], top=np.float32(30), **options)


def outputs(proto, samples):
    session = onnxruntime.InferenceSession(proto.SerializeToString())
    return np.concatenate([session.run(None, {"x": x[None]})[0] for x in samples])


BATCHES = [(1, 1), (4, 4), ("n", "n"), ("n", 1), (4, 1), (1, 4), ("n", 4)]


@pytest.mark.parametrize(("count", "batches"), sample(product([3, 23], BATCHES), 2), ids=str)
def test_a_fault_on_one_sample_is_found_and_named(batches, count):
    samples = normal(count, 3, 16, 16)
    source, port = classifier(shape=(batches[0], 3, 16, 16)), clipped(shape=(batches[1], 3, 16, 16))
    assert convcheck.diff(source, port, data={"x": samples}).equal
    samples[-1] *= 50
    result = convcheck.diff(source, port, data={"x": samples})
    assert not result.equal
    assert (result.samples, result.outputs[0].worst_sample.name) == (count, str(count - 1))
    assert convcheck.diff(source, port, data={"x": samples}, max_samples=count - 1).equal


def test_the_figures_are_over_all_samples(cli, save, tmp_path):
    samples = normal(21, 3, 16, 16) * np.arange(1, 22, dtype="f").reshape(-1, 1, 1, 1) * 2
    (tmp_path / "val").mkdir()
    for at, x in enumerate(samples):
        np.save(tmp_path / f"val/{at:02}.npy", x)
    a, b = outputs(classifier(), samples), outputs(clipped(), samples)
    cosines = [np.corrcoef(x, y)[0, 1] for x, y in zip(a, b, strict=True)]
    command = "diff", save(classifier()), save(clipped(), "port.onnx"), "--data", tmp_path / "val"
    (output,) = cli(*command, "--format", "json").json["outputs"]
    assert output["cosine"] == pytest.approx(np.median(cosines), abs=1e-5)
    assert output["top1_agreement"] == pytest.approx(np.mean(a.argmax(1) == b.argmax(1)))
    assert output["worst_sample"]["name"] == f"{np.argmin(cosines):02}.npy"
    for format in ("text", "html"):
        report = cli(*command, "--format", format).out
        assert f"worst sample {np.argmin(cosines):02}.npy" in report
        assert "21 samples" in report


def test_several_inputs_go_in_step(tmp_path):
    def summed(op):
        return model([node(op, "x,z", "y")], [1, 6], more_inputs=[value("z", [1, 6])])

    x = normal(9, 6)
    z = x - 1
    z[5] += 2
    larger = model([node("Max", "x,x", "y")], [1, 6], more_inputs=[value("z", [1, 6])])
    result = convcheck.diff(summed("Max"), larger, data={"x": x, "z": z})
    assert (result.equal, result.outputs[0].worst_sample.name) == (False, "5")
    assert convcheck.diff(summed("Max"), summed("Max"), data={"x": x, "z": z[0]}).samples == 9
    with pytest.raises(convcheck.ConvcheckError, match="4 samples for 'z'"):
        convcheck.diff(summed("Max"), larger, data={"x": x, "z": z[:4]})


def test_a_blank_first_sample_does_not_withhold_the_verdict():
    proto, samples = net([window("Conv", "x", "y", 3)], 8), normal(3, 2, 8, 8)
    samples[0] = 0
    assert convcheck.diff(proto, proto, data={"x": samples}).equal


def test_a_dynamic_model_takes_arrays_of_many_sizes_and_any_image(tmp_path):
    proto = classifier(shape=("n", 3, "h", "w"))
    for size in (12, 17, 20):
        np.save(tmp_path / f"{size}.npy", normal(3, size, size + 1))
    assert convcheck.diff(proto, proto, data=tmp_path).samples == 3
    photos = write_photos(tmp_path / "photos", 2)
    assert convcheck.diff(proto, classifier(), data=photos).inputs[0].source_shape == (1, 3, 16, 16)
    assert convcheck.diff(proto, proto, data=sorted(photos.iterdir())).samples == 2


def test_memory_does_not_grow_with_the_samples(tmp_path):
    def peak(count):
        np.save(tmp_path / f"{count}.npy", normal(count, 3, 64, 64))
        tracemalloc.start()
        convcheck.diff(*[classifier(shape=("n", 3, 64, 64))] * 2, data=tmp_path / f"{count}.npy")
        found = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return found

    assert peak(10) * 1.2 > peak(300)


def folded(**changed):
    weights, bias = normal(8, 3, 3, 3) / 4 / STD[:, None, None], normal(8, seed=1) / 4
    shifted = bias - (weights * MEAN[:, None, None]).sum((1, 2, 3))
    return classifier(w=weights, b=shifted, **changed), {"converted_std": 1}


def on_bytes(**changed):
    before = [
        node("Cast", "x", "real", to=TensorProto.FLOAT),
        node("Transpose", "real", "first", perm=[0, 3, 1, 2]),
        node("Gather", "first,order", "rgb", axis=1),
        node("Sub", "rgb,mean", "centred"),
        node("Div", "centred,std", "scaled"),
    ]
    constants = {"order": [2, 1, 0], "mean": MEAN[:, None, None], "std": STD[:, None, None]}
    port = classifier(before, (), (1, 16, 16, 3), TensorProto.UINT8, **constants, **changed)
    return port, {"converted_bgr": True}


def reversed_weights(**changed):
    return classifier(w=normal(8, 3, 3, 3)[:, ::-1] / 4, **changed), {"converted_bgr": True}


@pytest.mark.parametrize("make", [folded, on_bytes, reversed_weights])
def test_a_port_with_other_preprocessing(tmp_path, make):
    common = {"data": write_photos(tmp_path, 3), "mean": MEAN, "std": STD}
    port, options = make()
    assert faults(classifier(), port, **common, **options) == []
    assert faults(classifier(), port, **common)
    if make is not reversed_weights:  # it then has the wrong mean built in
        assert faults(classifier(), port, **common | {"mean": MEAN + 3}, **options)
    port, _ = make(w2=normal(8, 8, 3, 3, seed=2)[..., ::-1] / 6)
    assert [layer for layer, _ in faults(classifier(), port, **common, **options)] == ["conv2"]


@pytest.mark.parametrize("calibrated", [1, 0.8])
def test_clipping_of_the_ports_own_input_is_no_drift(save, tmp_path, calibrated):
    pixels = [np.float32(photo(at, (16, 16)))[None] for at in range(4)]
    seen = [((x - MEAN) / STD)[..., ::-1].transpose(0, 3, 1, 2) * calibrated for x in pixels]
    port = quantised(save(reversed_weights()[0]), "x", seen, "QDQ")
    common = {"data": write_photos(tmp_path / "val", 4), "mean": MEAN, "std": STD}
    assert faults(classifier(), port, **common, converted_bgr=True) == []
    assert faults(classifier(), port, **common, converted_bgr=True, converted_std=255)


def test_a_mean_that_is_folded_past_padding_is_a_fault(tmp_path):
    port, options = folded(pads=[1] * 4)
    common = {"data": write_photos(tmp_path, 2), "mean": MEAN, "std": STD}
    assert faults(classifier(pads=[1] * 4), port, **common, **options)[0][0] == "conv"


def test_the_port_takes_arrays_of_its_own(tmp_path):
    pixels = np.stack([np.asarray(photo(at, (16, 16))) for at in range(4)])
    data = {"x": ((pixels - MEAN) / STD).transpose(0, 3, 1, 2)}
    port, _ = on_bytes()
    assert faults(classifier(), port, data=data, converted_data={"x": pixels[..., ::-1]}) == []
    assert faults(classifier(), port, data=data, converted_data={"x": pixels})
    with pytest.raises(convcheck.ConvcheckError, match="4 samples, and the port's 3"):
        faults(classifier(), port, data=data, converted_data={"x": pixels[:3]})


def test_data_may_name_an_input_that_only_the_port_has():
    port = classifier([node("Mul", "x,gain", "scaled")])
    port.graph.input.append(value("gain", [1]))
    assert faults(classifier(), port, data={"gain": np.ones(1)}) == []
    assert faults(classifier(), port, data={"gain": np.full(1, 2)})


def test_check_measures_the_whole_model_on_every_sample():
    source = net([window("Conv", "x", "c", 3, 2, 1), node("Flatten", "c", "y")], 8)
    port = net([window("Conv", "x", "c", 3, 2, [0, 0, 1, 1]), node("Flatten", "c", "y")], 8)
    samples = normal(12, 2, 8, 8)
    a, b = outputs(source, samples), outputs(port, samples)
    cosines = [np.corrcoef(x, y)[0, 1] for x, y in zip(a, b, strict=True)]
    (drift,) = convcheck.check(source, targets=["tensorflow"], data={"x": samples}).drift
    assert (drift.samples, drift.worst_sample.name) == (12, str(np.argmin(cosines)))
    assert drift.cosine == pytest.approx(np.median(cosines), abs=1e-5)
    assert drift.top1_agreement == pytest.approx(np.mean(a.argmax(1) == b.argmax(1)))


def test_a_quantised_tflite_port_on_images(tmp_path):
    tf = tensorflow()

    def network(x):
        x = tf.nn.relu(tf.nn.conv2d(x, normal(3, 3, 3, 8) / 4, 1, "VALID"))
        return tf.nn.conv2d(x, normal(3, 3, 8, 4, seed=1) / 6, 1, "VALID")

    shape, folder = (1, 16, 16, 3), write_photos(tmp_path / "val", 6)
    pixels = [np.float32(photo(at, (16, 16)))[None] for at in range(6)]
    write_tflite(tmp_path / "a.tflite", network, shape)
    write_tflite(tmp_path / "b.tflite", network, shape, [x / 255 for x in pixels])
    write_tflite(tmp_path / "c.tflite", lambda x: network(x[..., ::-1] / 255), shape, pixels)
    ports = {"b.tflite": {}, "c.tflite": {"converted_std": 1, "converted_bgr": True}}
    for port, options in ports.items():
        result = convcheck.diff(tmp_path / "a.tflite", tmp_path / port, data=folder, **options)
        assert (result.equal, result.samples) == (True, 6)
        assert result.outputs[0].cosine > 0.99
