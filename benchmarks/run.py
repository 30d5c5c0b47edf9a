"""Time whole processes beside their peers: python benchmarks/run.py DIR [WORD...]

DIR holds what make_models.py and export_pretrained.py wrote. Words select rows by name. Polygraphy,
onnx_graphsurgeon and psutil must be installed here. A row whose files are missing is left out.
"""

import os
import sys
from pathlib import Path

from measure import BIN, convcheck, in_turns, python

COMPARE_ONCE = Path(__file__).resolve().with_name("compare_once.py")
CLASSIFIERS = ("squeezenet", "resnet50", "vgg19", "densenet121", "inception_v1")
TOOLCHAINS = ("onnxruntime", "openvino", "opencv", "mnn", "ncnn", "onnx2tf", "rknn", "tvm")
IMPORTING = "import onnx", python("import onnx")


def polygraphy(model, *args):
    return [BIN / "polygraphy", "run", model, "--onnxrt", "--onnx-outputs", "mark", "all", *args]


def hundred_runs(model):
    return python(
        f"import numpy, onnxruntime; session = onnxruntime.InferenceSession('{model}')\n"
        "x = {session.get_inputs()[0].name: numpy.ones((1, 3, 224, 224), 'f')}\n"
        "for _ in range(100): session.run(None, x)"
    )


def layer_by_layer(model, *options):
    return "Polygraphy", polygraphy(model, "--onnxrt", *options)


def comparing(toolchain, model):
    interpreter = os.environ.get(f"CONVCHECK_PYTHON_{toolchain.upper()}", sys.executable)
    return [interpreter, COMPARE_ONCE, toolchain, model]


def in_a_row(commands):
    """One command that runs several."""
    runs = [list(map(str, command)) for command in commands]
    return python(f"import subprocess\nfor command in {runs}: subprocess.run(command)")


# Each row is its name, our command, the peer's name, and the peer's command.


def starting_rows():
    for args in (["--help"], ["--version"], ["explain", "ceil-mode"]):
        yield " ".join(args), convcheck(*args), *IMPORTING
    for name in (*CLASSIFIERS, "nodes2000", "huge", "resnet18", "dinov2"):
        yield f"static {name}", convcheck(f"{name}.onnx", "--static"), *IMPORTING
    yield "static 500 MB Caffe", convcheck("large.prototxt", "--static"), *IMPORTING
    yield "static TFLite", convcheck("mobilenet.tflite", "--static"), *IMPORTING
    api = python("import convcheck; convcheck.check('resnet50.onnx', static=True)")
    yield "API static resnet50", api, *IMPORTING
    inferring = python("import onnx; onnx.shape_inference.infer_shapes(onnx.load('vgg19.onnx'))")
    yield "shapes vgg19", convcheck("shapes", "vgg19.onnx"), "onnx.load, infer_shapes", inferring


def check_rows():
    for name in (*CLASSIFIERS, "resnet18", "dinov2"):
        size = ["--input-shapes", "image:[1,3,224,224]"] if name == "resnet18" else []
        yield f"check {name}", convcheck(f"{name}.onnx"), *layer_by_layer(f"{name}.onnx", *size)
    for how, model in (("path", "'resnet50.onnx'"), ("ModelProto", "onnx.load('resnet50.onnx')")):
        api = python(f"import convcheck, onnx; convcheck.check({model})")
        yield f"API check resnet50, a {how}", api, *layer_by_layer("resnet50.onnx")
    yield "check 3 GB", convcheck("huge.onnx"), *IMPORTING
    yield "check 500 MB Caffe", convcheck("large.prototxt"), *IMPORTING
    yield "check TFLite", convcheck("mobilenet.tflite", "--target", "caffe"), *IMPORTING
    as_text = "text", convcheck("resnet50.onnx")
    for format in ("json", "sarif", "junit", "github", "markdown", "html"):
        yield f"report {format}", convcheck("resnet50.onnx", "--format", format), *as_text
    one_size = convcheck("resnet18.onnx", "--static", "--input-shape", "1,3,224,224")
    yield "all sizes resnet18", convcheck("resnet18.onnx", "--static"), "one size", one_size
    yield "scan of 200 models", convcheck("zoo200"), "--jobs 1", convcheck("zoo200", "--jobs", "1")


def fix_rows():
    yield "fix 500 MB Caffe", convcheck("fix", "large.prototxt", "-o", "fixed.onnx"), *IMPORTING
    copying = python("import onnx; onnx.save(onnx.load('resnet50.onnx'), 'copy.onnx')")
    fixing = convcheck("fix", "resnet50.onnx", "-o", "fixed.onnx")
    yield "fix resnet50", fixing, "onnx.load, save", copying
    api = python("import convcheck; convcheck.fix('resnet50.onnx', 'fixed.onnx')")
    yield "API fix resnet50", api, "onnx.load, save", copying
    runs = hundred_runs("fixed.onnx"), "the original", hundred_runs("resnet50.onnx")
    yield "fix resnet50: its result, run 100 times", *runs


def diff_rows():
    pair, peer = ("resnet50.onnx", "resnet50_three_faults.onnx"), layer_by_layer("resnet50.onnx")
    yield "diff resnet50, three faults", convcheck("diff", *pair), *peer
    yield (
        "API diff resnet50, three faults",
        python(f"import convcheck; convcheck.diff{pair}"),
        *peer,
    )
    for name in ("squeezenet", "densenet121"):
        model = f"{name}.onnx"
        yield f"diff {name}", convcheck("diff", model, model), *layer_by_layer(model)
    yield "diff resnet50, a dump", convcheck("diff", "resnet50.onnx", "resnet50_dump.npz"), *peer
    as_text = "text", convcheck("diff", *pair)
    for format in ("json", "html"):
        yield f"diff report {format}", convcheck("diff", *pair, "--format", format), *as_text
    loading = python("import keras; keras.saving.load_model('mobilenet.keras')")
    for port in ("mobilenet.tflite", "mobilenet_int8.tflite"):
        yield f"diff Keras, {port}", convcheck("diff", "mobilenet.keras", port), "loading", loading
    loading = python("import torch; torch.export.load('torch_net.pt2')")
    yield "diff PyTorch", convcheck("diff", "torch_net.pt2", "torch_net.onnx"), "loading", loading


def toolchain_rows():
    """For each toolchain that CONVCHECK_PYTHON_<NAME> names."""
    present = [x for x in TOOLCHAINS[1:] if f"CONVCHECK_PYTHON_{x.upper()}" in os.environ]
    for name in ("stem", "squeezenet", "inception_v2", "resnet50"):
        for toolchain in ("onnxruntime", *present):
            checking = convcheck(f"{name}.onnx", "--target", toolchain)
            peer = "one comparison", comparing(toolchain, f"{name}.onnx")
            yield f"toolchain {toolchain} {name}", checking, *peer
    api = python("import convcheck; convcheck.check('resnet50.onnx', targets=['onnxruntime'])")
    yield "API toolchain resnet50", api, "one comparison", comparing("onnxruntime", "resnet50.onnx")
    quick = ["onnxruntime", *(x for x in present if x in ("openvino", "opencv", "mnn"))]
    targets = [f"--target={toolchain}" for toolchain in quick]
    each = in_a_row(comparing(toolchain, "resnet50.onnx") for toolchain in quick)
    yield "toolchains at once", convcheck("resnet50.onnx", *targets), "a comparison in each", each
    scan = convcheck("zoo200", targets[-1])
    yield "toolchain scan of 200 models", scan, "--jobs 1", [*scan, "--jobs", "1"]
    yield "targets", convcheck("targets"), *IMPORTING
    if "openvino" in present:
        faulty = "resnet50_one_average.onnx"
        checking = convcheck(faulty, "--target", "openvino")
        reducing = [BIN / "polygraphy", "debug", "reduce", faulty, "-o", "reduced.onnx", "--check"]
        reducing += comparing("openvino", "polygraphy_debug.onnx")
        yield "toolchain fault resnet50", checking, "polygraphy debug reduce", reducing
        fixing = convcheck("fix", faulty, "--target", "openvino", "-o", "fixed.onnx")
        yield "toolchain fix resnet50", fixing, "check", checking


def has_its_files(command):
    suffixes = (".onnx", ".tflite", ".keras", ".pt2", ".prototxt")
    named = (str(word) for word in command[1:3])
    return all(Path(word).exists() for word in named if word.endswith(suffixes))


def main(folder, *words):
    os.chdir(folder)
    print("| Work | convcheck | Beside | Its cost | Time, ours / its |\n" + "| --- " * 5 + "|")
    for rows in (starting_rows, check_rows, fix_rows, diff_rows, toolchain_rows):
        for name, command, peer, its_command in rows():
            if has_its_files(command) and (not words or any(word in name for word in words)):
                try:
                    ours, theirs = in_turns(command, its_command)
                except RuntimeError as error:  # a toolchain may refuse a model
                    print(f"| {name} | {error} |", flush=True)
                    continue
                ratio = ours.seconds / theirs.seconds
                print(f"| {name} | {ours} | {peer} | {theirs} | {ratio:.3g} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
