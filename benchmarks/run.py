"""Time whole processes beside their peers: python benchmarks/run.py DIR [WORD...]

DIR holds what make_models.py and export_pretrained.py wrote. Words select rows by name. Polygraphy
and onnx_graphsurgeon must be installed here. Each figure is the median of three runs, in turns.
"""

import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

RUNS = 3
BIN = Path(sys.executable).parent
SAMPLE = Path(__file__).resolve().parent.parent / "samples/resnet_stem.onnx"
COMPARE_ONCE = Path(__file__).resolve().with_name("compare_once.py")
ENVIRONMENT = os.environ | {"ORT_DISABLE_TELEMETRY": "1", "POLYGRAPHY_AUTOINSTALL_DEPS": "0"}


def convcheck(*args):
    return [BIN / "convcheck", *args]


def python(code):
    return [sys.executable, "-c", code]


def polygraphy(model, *args):
    return [BIN / "polygraphy", "run", model, "--onnxrt", "--onnx-outputs", "mark", "all", *args]


def hundred_runs(model):
    return python(
        f"import numpy, onnxruntime; session = onnxruntime.InferenceSession('{model}')\n"
        "x = {session.get_inputs()[0].name: numpy.ones((1, 3, 224, 224), 'f')}\n"
        "for _ in range(100): session.run(None, x)"
    )


def rows():
    """Each as its name, our command, the peer's name, and the peer's commands."""
    importing = "import onnx", [python("import onnx")]
    for args in (["--help"], ["--version"], ["explain", "ceil-mode"]):
        yield " ".join(args), convcheck(*args), *importing
    for name in ("squeezenet", "resnet50", "vgg19", "nodes2000", "huge", "resnet18", "dinov2"):
        yield f"static {name}", convcheck(f"{name}.onnx", "--static"), *importing
    inferring = python("import onnx; onnx.shape_inference.infer_shapes(onnx.load('vgg19.onnx'))")
    yield "shapes vgg19", convcheck("shapes", "vgg19.onnx"), "onnx.load, infer_shapes", [inferring]
    for name in ("squeezenet", "resnet50", "vgg19", "resnet18", "dinov2", "nodes20000"):
        size = ["--input-shapes", "image:[1,3,224,224]"] * (name == "resnet18")
        yield (
            f"check {name}",
            convcheck(f"{name}.onnx"),
            "Polygraphy",
            [polygraphy(f"{name}.onnx", "--onnxrt", *size)],
        )
    layer_by_layer = "Polygraphy", [polygraphy("resnet50.onnx", "--onnxrt")]
    yield (
        "API check resnet50",
        python("import convcheck; convcheck.check('resnet50.onnx')"),
        *layer_by_layer,
    )
    in_memory = "import convcheck, onnx; convcheck.check(onnx.load('resnet50.onnx'))"
    yield "API check ModelProto", python(in_memory), *layer_by_layer
    yield "check huge", convcheck("huge.onnx"), *importing
    yield "static 500 MB Caffe", convcheck("large.prototxt", "--static"), *importing
    yield "check 500 MB Caffe", convcheck("large.prototxt"), *importing
    for format in ("json", "sarif", "junit", "github", "markdown", "html"):
        yield (
            f"{format} resnet50",
            convcheck("resnet50.onnx", "--format", format),
            "text",
            [convcheck("resnet50.onnx")],
        )
    one_size = convcheck("resnet18.onnx", "--static", "--input-shape", "1,3,224,224")
    yield "all sizes resnet18", convcheck("resnet18.onnx", "--static"), "one size", [one_size]
    yield (
        "static 200 models",
        convcheck("zoo200", "--static"),
        "one model",
        [convcheck(SAMPLE, "--static")],
    )
    yield "fix 500 MB Caffe", convcheck("fix", "large.prototxt", "-o", "fixed.onnx"), *importing
    copying = python("import onnx; onnx.save(onnx.load('resnet50.onnx'), 'copy.onnx')")
    fixing = convcheck("fix", "resnet50.onnx", "-o", "fixed.onnx")
    yield "fix resnet50", fixing, "onnx.load, save", [copying]
    yield (
        "fix resnet50: its result, run 100 times",
        hundred_runs("fixed.onnx"),
        "the original",
        [hundred_runs("resnet50.onnx")],
    )
    pair = ("resnet50.onnx", "resnet50_three_faults.onnx")
    yield "diff resnet50", convcheck("diff", *pair), *layer_by_layer
    yield "API diff resnet50", python(f"import convcheck; convcheck.diff{pair}"), *layer_by_layer


def toolchain_rows():
    """The same for each toolchain that CONVCHECK_PYTHON_<NAME> names."""

    def comparing(toolchain, model):
        interpreter = os.environ.get(f"CONVCHECK_PYTHON_{toolchain.upper()}", sys.executable)
        return [interpreter, COMPARE_ONCE, toolchain, model]

    for toolchain in ("onnxruntime", "openvino", "opencv", "mnn", "ncnn", "onnx2tf", "rknn", "tvm"):
        if toolchain == "onnxruntime" or f"CONVCHECK_PYTHON_{toolchain.upper()}" in os.environ:
            checking = convcheck("resnet50.onnx", "--target", toolchain)
            peer = [comparing(toolchain, "resnet50.onnx")]
            yield f"toolchain {toolchain} resnet50", checking, "one comparison", peer
    if "CONVCHECK_PYTHON_OPENVINO" in os.environ:
        faulty = "resnet50_one_average.onnx"
        reducing = [BIN / "polygraphy", "debug", "reduce", faulty, "-o", "reduced.onnx", "--check"]
        yield (
            "toolchain fault resnet50",
            convcheck(faulty, "--target", "openvino"),
            "polygraphy debug reduce",
            [[*reducing, *comparing("openvino", "polygraphy_debug.onnx")]],
        )


def growths():
    """Each as its name and three commands: start-up alone, some work, and ten times the work."""
    for kind in ("nodes", "findings"):
        files = [f"{kind}{count}.onnx" for count in (2, 2000, 20000)]
        yield f"growth static {kind}", [convcheck(file, "--static") for file in files]
        yield f"growth check {kind}", [convcheck(file) for file in files]
    yield (
        "growth fix",
        [convcheck("fix", f"findings{n}.onnx", "-o", "fixed.onnx") for n in (2, 2000, 20000)],
    )
    yield "growth diff", [convcheck("diff", *[f"nodes{n}.onnx"] * 2) for n in (2, 2000, 20000)]
    yield (
        "growth static files",
        [convcheck(path, "--static") for path in (SAMPLE, "zoo200", "zoo2000")],
    )


def once(commands):
    """Seconds and peak megabytes."""
    start, peak = time.perf_counter(), 0
    for command in commands:
        process = subprocess.Popen(
            command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, env=ENVIRONMENT
        )
        _, status, usage = os.wait4(process.pid, 0)
        if os.waitstatus_to_exitcode(status) not in (0, 1):
            sys.exit(f"failed: {' '.join(map(str, command))}")
        peak = max(peak, usage.ru_maxrss / 1024)
    return time.perf_counter() - start, peak


def in_turns(*contenders):
    runs = [[once(commands) for commands in contenders] for _ in range(RUNS)]
    return [
        tuple(map(statistics.median, zip(*each, strict=True))) for each in zip(*runs, strict=True)
    ]


def main(folder, *words):
    os.chdir(folder)

    def wanted(name):
        return not words or any(word in name for word in words)

    print("| Work | convcheck | Beside | Its figures | Time, ours / its |\n|---|---|---|---|---|")
    for name, command, peer, commands in (*rows(), *toolchain_rows()):
        if wanted(name) and all(
            Path(a).exists() for a in command[2:3] + command[1:2] if str(a).endswith(".onnx")
        ):
            ours, theirs = in_turns([command], commands)
            figures = ["{:.2f} s, {:,.0f} MB".format(*each) for each in (ours, theirs)]
            print(
                f"| {name} | {figures[0]} | {peer} | {figures[1]} | {ours[0] / theirs[0]:.2f} |",
                flush=True,
            )
    print("\n| Ten times the work | Beyond start-up | Then | Ratio |\n|---|---|---|---|")
    for name, commands in growths():
        if wanted(name):
            (start, _), (some, _), (more, _) = in_turns(*([command] for command in commands))
            some, more = some - start, more - start
            print(
                f"| {name[7:]} | {some:.2f} s | {more:.2f} s | {more / some:.1f} |",
                flush=True,
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
