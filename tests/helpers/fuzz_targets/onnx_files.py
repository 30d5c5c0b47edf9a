"""ONNX files: the fast reader of their bytes, and `check` on what it gives."""

import contextlib
from functools import partial

import onnx
from google.protobuf.message import DecodeError
from models import graph, net, node, normal, value, window
from onnx import helper, numpy_helper

import convcheck
from fuzz_targets import mutations
from fuzz_targets.target import Target, check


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


def model_proto(data, rng):
    return mutations.message(onnx.ModelProto, data, rng)


TARGETS = [
    Target(wire, lambda _: [varied_model(1030)]),
    Target(model, lambda _: [varied_model(1)], partial(mutations.by_structure, model_proto)),
]
