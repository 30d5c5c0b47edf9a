"""A toolchain that is onnxruntime, but for the faults that a test asks for.

fake_toolchain.py installs copies of this file as plugins. It reads its faults anew for each job,
so one worker serves many tests. Unless noted, a fault's value is operators, separated by spaces.

    wrong           gives y + `by` (y + 1) in place of y; `by` is 0.5 unless it is given
    wrong_fused     "A B": B is wrong where it reads A
    wrong_cut_out   wrong only where it reads an input of the graph
    wrong_odd       wrong only if the first input's width is odd
    wrong_batched   wrong only if the first input holds several samples
    saturates       its values end at 100
    wrong_dynamic   wrong only if an input's size is left open
    wrong_graph     a graph's name: the last node of that graph is wrong
    same_padding    its pads are replaced by SAME_UPPER
    no_dilation     its dilations are dropped
    refuse          raises `words`, and prints `complaint` from C
    refuse_fused    "A B": refuses B where it reads A
    refuse_cut_out  refuses it only where it reads an input of the graph
    refuse_graph    a graph's name: refuses that graph
    refuse_dynamic  True: refuses a model with an open size
    refuse_external True: refuses a model with external data
    wrong_last      wrong only where it makes an output of the graph
    newest_opset    a number: refuses any later one
    segfault        dies
    hang            starts a program, and then blocks in C with the interpreter's lock held
    noisy           True: prints from C and from Python, and reads its standard input
    overwrite       True: overwrites its model, and litters
    half            True: rounds every tensor to float16
    only_from       a producer's name: other producers' models meet no fault
    version         text
"""

import ctypes
import hashlib
import json
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

NAME = "fake"
TITLE = "Fake"
INSTALL = "pip install fake-toolchain"
PRECISION = "float32"
DYNAMIC = True
CONVERTS = True
MOVES_CHANNELS = False


def _home():
    return Path(os.environ["FAKE_TOOLCHAIN_HOME"])


def _faults():
    return json.loads((_home() / f"{NAME}.json").read_text())


def _log(file, **entry):
    with (_home() / file).open("a") as log:
        log.write(json.dumps(entry) + "\n")


def version():
    import onnx  # noqa: F401  # now, so that no job's time goes on it
    import onnxruntime  # noqa: F401

    _log("started.jsonl", pid=os.getpid())
    return _faults().get("version", "1.0")


def load(path, inputs, outputs):
    import onnx.inliner
    import onnxruntime

    faults, model = _faults(), onnx.load(path)
    model = onnx.inliner.inline_local_functions(model) if model.functions else model
    _log(
        "jobs.jsonl",
        ops=[node.op_type for node in model.graph.node],
        sha256=hashlib.sha256(Path(path).read_bytes()).hexdigest(),
        shapes=[x.shape for x in inputs.values()],
        open=_is_open(model),
        pid=os.getpid(),
        wait_policy=os.environ.get("OMP_WAIT_POLICY"),
        telemetry=[
            os.environ.get(x) for x in ("ORT_DISABLE_TELEMETRY", "OPENVINO_TELEMETRY_OPTOUT")
        ],
    )
    if faults.get("only_from", model.producer_name) != model.producer_name:
        faults = {}
    if faults.get("refuse_external") and list(Path(path).parent.glob("*.data")):
        raise ValueError("a weight is empty")
    _misbehave(faults, Path(path))
    _fail(faults, model, inputs)
    _spoil(faults, model, inputs)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)

    def run(inputs):
        results = session.run(outputs, inputs)
        return [np.moveaxis(y, 1, -1) if MOVES_CHANNELS and y.ndim > 2 else y for y in results]

    return run


def _is_open(model):
    dims = (dim for value in model.graph.input for dim in value.type.tensor_type.shape.dim)
    return any(not dim.HasField("dim_value") for dim in dims)


def _misbehave(faults, path):
    if faults.get("noisy"):
        ctypes.CDLL(None).puts(b'{"error": "from C"}\n\xff\xfe')
        print('{"seconds": null}', flush=True)
        sys.stdin.read()
    if faults.get("overwrite"):
        for file in path.parent.glob("model.onnx*"):
            file.write_bytes(b"simplified")
        Path("litter.txt").touch()
        Path(tempfile.gettempdir(), "litter.txt").touch()


def _hit(faults, kind, model, inputs):
    """The nodes that the faults of one kind, "wrong" or "refuse", apply to."""
    makers = {y: node.op_type for node in model.graph.node for y in node.output}

    def hits(node):
        def listed(when):
            return node.op_type in str(faults.get(kind + when, "")).split()

        return (
            listed("")
            or any(
                faults.get(f"{kind}_fused") == f"{makers.get(x)} {node.op_type}" for x in node.input
            )
            or (listed("_cut_out") and node.input[0] in inputs)
            or (listed("_odd") and next(iter(inputs.values())).shape[-1] % 2)
            or (listed("_batched") and len(next(iter(inputs.values()))) > 1)
            or (listed("_last") and node.output[0] in {y.name for y in model.graph.output})
            or (listed("_dynamic") and _is_open(model))
            or (faults.get(f"{kind}_graph") == model.graph.name and node == model.graph.node[-1])
        )

    return [node for node in model.graph.node if hits(node)]


def _fail(faults, model, inputs):
    ops = {node.op_type for node in model.graph.node}
    if ops & set(faults.get("segfault", "").split()):
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        os.write(2, b"fatal: kernel table overrun\n")
        os.kill(os.getpid(), signal.SIGSEGV)
    if ops & set(faults.get("hang", "").split()):
        child = subprocess.Popen(["sleep", "600"])
        _log("hung.jsonl", pid=os.getpid(), child=child.pid)
        ctypes.PyDLL(None).sleep(600)
    opset = next(each.version for each in model.opset_import if not each.domain)
    if opset > faults.get("newest_opset", opset):
        raise ValueError(f"opset {opset} is too new")
    if faults.get("refuse_dynamic") and _is_open(model):
        raise ValueError("sizes must be known")
    for node in _hit(faults, "refuse", model, inputs):
        ctypes.CDLL(None).puts(faults.get("complaint", "").encode())
        raise ValueError(faults.get("words", f"no kernel for {node.op_type}"))


def _spoil(faults, model, inputs):
    from onnx import TensorProto, helper, numpy_helper

    graph, nodes = model.graph, []
    wrong = {node.output[0] for node in _hit(faults, "wrong", model, inputs)}
    for node in graph.node:
        nodes.append(node)
        if node.op_type in faults.get("same_padding", "").split() and _drop(node, "pads"):
            node.attribute.append(helper.make_attribute("auto_pad", "SAME_UPPER"))
        if node.op_type in faults.get("no_dilation", "").split():
            _drop(node, "dilations")
        y, steps = node.output[0], []
        if y in wrong:
            steps += [("Mul", ["fake_gain"], {}), ("Add", ["fake_offset"], {})]
        if node.op_type in faults.get("saturates", "").split():
            steps += [("Min", ["fake_most"], {})]
        if faults.get("half") and node.op_type not in ("ArgMax", "Shape"):
            steps += [("Cast", [], {"to": to}) for to in (TensorProto.FLOAT16, TensorProto.FLOAT)]
        names = [*(f"{y}_fake{at}" for at in range(len(steps))), y]
        node.output[0] = names[0]
        for at, (op, operands, attributes) in enumerate(steps):
            nodes.append(
                helper.make_node(op, [names[at], *operands], [names[at + 1]], **attributes)
            )
    by = faults.get("by", 0.5)
    constants = [
        helper.make_node("Constant", [], [name], value=numpy_helper.from_array(np.array(x, "f")))
        for name, x in (("fake_gain", 1 + by), ("fake_offset", by), ("fake_most", 100))
    ]
    graph.ClearField("node")
    graph.node.extend([*constants, *nodes])
    graph.ClearField("value_info")
    for value in graph.output:
        if value.type.HasField("tensor_type"):
            value.type.tensor_type.ClearField("shape")


def _drop(node, name):
    """Whether it had that attribute, with a value that does anything."""
    for attribute in node.attribute:
        if attribute.name == name and any(attribute.ints):
            node.attribute.remove(attribute)
            return True
    return False
