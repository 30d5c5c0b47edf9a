"""Dumps that do not say how to read them: flat float16, and one sample of a batch."""

import numpy as np
import pytest
from fuzz_targets.dumps import NODES, X, tensors
from models import model, normal, run

import convcheck
from convcheck import ConvcheckError

WEIGHTS = {"w": normal(4, 2, 3, 3), "fc": normal(16, 5)}
OTHER = normal(*X.shape, seed=1)


def source(batch=1, **weights):
    return model(NODES, [batch, *X.shape[1:]], WEIGHTS | weights)


def flat(folder, dump, dtype):
    for name, x in dump.items():
        x.astype(dtype).tofile(folder / f"{name}.raw")
    return folder


@pytest.mark.parametrize("names", ["x conv relu pool y", "conv pool y", "y"])
def test_flat_float16(names, tmp_path):
    dump = {name: tensors()[name] for name in names.split()}
    data = () if "x" in dump else {"x": X}
    result = convcheck.diff(source(), flat(tmp_path, dump, "f2"), data=data)
    assert result.equal
    assert "Flat files were read as little-endian float16." in result.notes


def test_a_fault_is_named_in_flat_float16(tmp_path):
    flipped = source(w=WEIGHTS["w"][..., ::-1, ::-1])
    (found,) = convcheck.diff(flipped, flat(tmp_path, tensors(), "f2")).divergences
    assert (found.source_layer, found.cause) == ("conv", "kernel-flip")


def test_a_cut_float32_file_does_not_pass_for_float16(tmp_path):
    path = flat(tmp_path, tensors(), "f4") / "conv.raw"
    path.write_bytes(path.read_bytes()[:-2])
    with pytest.raises(ConvcheckError, match=r"conv\.raw: truncated, or not float32"):
        convcheck.diff(source(), tmp_path)


@pytest.mark.parametrize("dtype", [None, "f4", "f2"])
@pytest.mark.parametrize(
    ("batch", "samples", "which"),
    [(2, [], "one sample"), (2, [X], "sample 0"), ("n", [OTHER, X], "sample 1")],
)
def test_one_sample_of_a_batch(batch, samples, which, dtype, tmp_path):
    dump = flat(tmp_path, tensors(), dtype) if dtype else tensors()
    data = {"x": np.concatenate(samples)} if samples else ()
    result = convcheck.diff(source(batch), dump, data=data)
    assert result.equal
    assert f"The dump was taken to hold only {which} of the batch of 2." in result.notes


def test_one_file_cut_to_a_sample_is_still_truncated(tmp_path):
    both = np.concatenate([X, OTHER])
    conv = run(model(NODES[:1], both.shape, WEIGHTS), both)[0]
    dump = flat(tmp_path, {"conv": conv, "y": tensors()["y"]}, "f4")
    with pytest.raises(ConvcheckError, match=r"y\.raw: truncated"):
        convcheck.diff(source(2), dump, data={"x": both})
