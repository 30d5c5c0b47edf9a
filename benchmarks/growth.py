"""What ten times the work costs: python benchmarks/growth.py DIR [WORD...]

The inputs are written to DIR as they are needed. Words select rows by name. Each row has the time
and the memory beyond start-up, which is the same command on the least input of its kind.
"""

import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

from measure import ENVIRONMENT, Cost, convcheck, in_turns

WRITER = Path(__file__).resolve().with_name("growing_inputs.py")
NOISE = 5  # megabytes, under which a ratio says nothing

# Each row's name, its kind of input, the least count and the smaller of the two that are compared,
# and the arguments, with @ for the input's stem.
ROWS = [
    ("static, nodes", "blocks", 4, 4000, "@.onnx --static"),
    ("static, findings", "findings", 2, 2000, "@.onnx --static"),
    ("static, findings at all sizes", "dynamic", 4, 1000, "@.onnx --static"),
    ("static, Caffe layers", "caffe", 3, 1500, "@.prototxt --static"),
    ("static, files", "files", 2, 300, "@ --static"),
    ("check, nodes", "blocks", 4, 2000, "@.onnx"),
    ("check, findings", "findings", 2, 1000, "@.onnx"),
    ("check, findings in HTML", "findings", 2, 500, "@.onnx --format html"),
    ("check, findings and outputs", "heads", 2, 1000, "@.onnx"),
    ("check, Caffe layers", "caffe", 3, 600, "@.prototxt"),
    ("check, TFLite layers", "tensorflow", 3, 450, "@.tflite --target caffe"),
    ("check, samples", "photos", 2, 40, "@.onnx --data @ --target caffe"),
    ("check, files", "files", 2, 70, "@"),
    ("fix, findings", "findings", 2, 500, "fix @.onnx -o fixed.onnx"),
    ("fix, findings and outputs", "heads", 2, 500, "fix @.onnx -o fixed.onnx"),
    ("fix, Caffe layers", "caffe", 3, 600, "fix @.prototxt -o fixed.onnx"),
    ("diff, nodes", "blocks", 4, 1000, "diff @.onnx @.onnx"),
    ("diff, outputs", "heads", 2, 500, "diff @.onnx @.onnx"),
    ("diff, faults", "faults", 1, 20, "diff @.onnx @_port.onnx"),
    ("diff, samples", "photos", 2, 40, "diff @.onnx @.onnx --data @"),
    ("diff, a dump's tensors", "dump", 4, 400, "diff @.onnx @.npz"),
    ("diff, a dump's faults", "dump_faults", 1, 6, "diff @.onnx @.npz"),
    ("diff, Keras layers against TFLite", "tensorflow", 3, 150, "diff @.keras @.tflite"),
    ("diff, a frozen graph's nodes", "tensorflow", 3, 450, "diff @.pb @.tflite"),
    ("diff, PyTorch layers", "pytorch", 2, 200, "diff @.pt2 @.onnx"),
    ("in onnxruntime, nodes", "blocks", 4, 2000, "@.onnx --target onnxruntime"),
    ("in onnxruntime, files", "files", 2, 21, "@ --target onnxruntime"),
    ("in onnxruntime, samples", "photos", 2, 40, "@.onnx --data @ --target onnxruntime"),
    ("in MNN, faults", "dilated", 1, 200, "@.onnx --target mnn"),
    ("fix for MNN, faults", "dilated", 1, 20, "fix @.onnx --target mnn -o fixed.onnx"),
]


def can_run(kind):
    if kind == "dilated":
        return "CONVCHECK_PYTHON_MNN" in os.environ
    library = {"tensorflow": "tensorflow", "pytorch": "torch"}.get(kind)
    return library is None or find_spec(library) is not None


def command(kind, count, arguments):
    stem = f"{kind}{count}"
    if not (written := Path(f"{stem}.done")).exists():
        writing = [sys.executable, WRITER, kind, str(count), stem]
        subprocess.run(writing, env=ENVIRONMENT, check=True, capture_output=True)
        written.touch()
    return convcheck(*arguments.replace("@", stem).split())


def main(folder, *words):
    Path(folder).mkdir(parents=True, exist_ok=True)
    os.chdir(folder)
    print("| Work | Count | Cost | At ten times | Time | Memory |\n" + "| --- " * 6 + "|")
    for name, kind, least, count, arguments in ROWS:
        if can_run(kind) and (not words or any(word in name for word in words)):
            commands = [command(kind, n, arguments) for n in (least, count, 10 * count)]
            start, *costs = in_turns(*commands)
            some, more = (
                Cost(x.seconds - start.seconds, max(x.megabytes - start.megabytes, 0))
                for x in costs
            )
            # Start-up has done the least count's share of the work.
            tenfold = 10 * (count - least) / (10 * count - least)
            time = f"{tenfold * more.seconds / some.seconds:.1f}x"
            memory = f"{more.megabytes / max(some.megabytes, NOISE):.1f}x"
            print(f"| {name} | {count:,} | {some} | {more} | {time} | {memory} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
