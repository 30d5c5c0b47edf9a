"""Fuzz targets for the readers. Each takes any bytes, and may raise only ConvcheckError.

test_robustness.py runs them on seeded mutations. For a longer, coverage-guided run:
    pip install atheris && python tests/helpers/fuzz.py TARGET -max_total_time=60
"""

import contextlib
import os
import sys
import tempfile
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import caffe_files
import onnx
from google.protobuf.message import DecodeError
from models import ROOT, graph, net, node, normal, value, window
from onnx import helper, numpy_helper

import convcheck
from convcheck.reports import Format, render
from convcheck.results import Run

NET = (
    caffe_files.header(1, 3, 9, 9)
    + caffe_files.conv("c", "x")
    + caffe_files.layer("bn", "BatchNorm", "c", top="c")
    + caffe_files.layer("s", "Scale", "c", "scale_param { axis: 1 num_axes: 1 }")
    + caffe_files.pool("p", "s", "pool: AVE kernel_h: 3 kernel_w: 2 stride: 2 pad: 1")
    + caffe_files.layer("crop", "Crop", "s,p", "crop_param { offset: 1 }")
    + caffe_files.layer("r", "Reshape", "crop", "reshape_param { shape { dim: 0 dim: -1 } }")
    + caffe_files.layer("fc", "InnerProduct", "r", "inner_product_param { num_output: 50 }")
)
WEIGHTS = {"c": [normal(2, 3, 3, 3), normal(2)], "bn": [normal(2), normal(2) ** 2, normal(1)]}
WEIGHTS |= {"s": [normal(2)], "fc": [normal(50, 24), normal(50)]}
CONFIG = """targets = ["caffe"]
fail-on = "warning"
ignore = ["ceil-mode:p*", { rule = "unchecked", layer = "a", reason = "b" }]
[models."a/[b]*"]
input-shapes = { x = [1, 3, "8..9", 8] }
"""


def check(path):
    with contextlib.suppress(convcheck.ConvcheckError):
        str(render(Run((convcheck.check(path, static=True),)), Format.TEXT))


def wire(data, folder):
    """The fast reader gives what onnx.load gives, for every file that it accepts."""
    from convcheck.formats.onnx import skeleton
    from convcheck.onnx_graph.nodes import graphs_in
    from convcheck.onnx_graph.weights import OWN_FILE, Weights, reference

    (folder / "m.onnx").write_bytes(data)
    with contextlib.suppress(convcheck.ConvcheckError), (folder / "m.onnx").open("rb") as file:
        ours = skeleton.parse(file)
        try:
            theirs = onnx.load(folder / "m.onnx", load_external_data=False)
        except DecodeError as error:
            raise AssertionError("accepted what onnx refuses") from error
        for a, b in zip(*(stored(graphs_in(model.graph)) for model in (ours, theirs)), strict=True):
            if reference(a).get("location") == OWN_FILE:
                Weights({OWN_FILE: folder / "m.onnx"}).embed(a)
                if b.float_data:
                    assert len(a.raw_data) == 4 * len(b.float_data)
                    b.raw_data = onnx.TensorProto(float_data=b.float_data).SerializeToString()[
                        -len(a.raw_data) :
                    ]
                    b.ClearField("float_data")
                b.ClearField("data_location")
        assert ours.SerializeToString() == theirs.SerializeToString()


def stored(graphs):
    for each in graphs:
        yield from each.initializer
        yield from (a.t for n in each.node for a in n.attribute if a.HasField("t"))


def model(data, folder):
    (folder / "m.onnx").write_bytes(data)
    check(folder / "m.onnx")


def prototxt(data, folder):
    (folder / "text.prototxt").write_bytes(data)
    check(folder / "text.prototxt")


def caffemodel(data, folder):
    (folder / "net.prototxt").write_text(NET)
    (folder / "net.caffemodel").write_bytes(data)
    check(folder / "net.prototxt")


def config(data, folder):
    from convcheck.gate.config import load

    (folder / "convcheck.toml").write_bytes(data)
    with contextlib.suppress(convcheck.ConvcheckError):
        load(folder / "convcheck.toml").for_model(folder / "a/m.onnx")


def baseline(data, folder):
    from convcheck.gate.baseline import load

    (folder / "baseline.json").write_bytes(data)
    with contextlib.suppress(convcheck.ConvcheckError):
        load(folder / "baseline.json")


def varied_model(bulk):
    branch = graph(
        [
            node("Constant", [], "k", value=numpy_helper.from_array(normal(bulk))),
            window("MaxPool", "up", "m", 2, 2),
        ]
    )
    nodes = [
        node("Pad", "x,pads", "p"),
        window("MaxPool", "p", "pool", 3, 2, 1, ceil_mode=1),
        node("Shape", "pool", "shape"),
        node("Reshape", "pool,shape", "r"),
        node("Conv", "r,w3", "c", auto_pad="SAME_UPPER", strides=[2, 2], group=1),
        window("ConvTranspose", "c", "up", 3, 2, 1, output_padding=[1, 1]),
        node(
            "If", "flag", "either", then_branch=branch, else_branch=graph([node("Relu", "up", "e")])
        ),
        node("Concat", "up,up", "y", axis=1),
    ]
    whole = net(
        nodes,
        [9, "w"],
        constants={"pads": [0, 0, 1, 1] * 2, "raw": normal(bulk)},
        more_inputs=[value("flag", [], 9)],
    )
    whole.graph.initializer.append(helper.make_tensor("floats", 1, [bulk], normal(bulk)))
    return whole.SerializeToString()


TARGETS = {
    wire: varied_model(1030),
    model: varied_model(1),
    prototxt: NET.encode(),
    caffemodel: caffe_files.caffemodel(WEIGHTS),
    config: CONFIG.encode(),
    baseline: (ROOT / "tests/stored/baseline-1.json").read_bytes(),
}

if __name__ == "__main__":
    import atheris

    (target,) = (each for each in TARGETS if each.__name__ == sys.argv[1])
    with (
        atheris.instrument_imports(include=["convcheck"]),
        tempfile.TemporaryDirectory() as scratch,
    ):
        corpus = Path(scratch, "corpus")
        corpus.mkdir()
        (corpus / "seed").write_bytes(TARGETS[target])
        target(TARGETS[target], Path(scratch))
        atheris.Setup(
            [sys.argv[0], str(corpus), *sys.argv[2:]], lambda data: target(data, Path(scratch))
        )
        atheris.Fuzz()
