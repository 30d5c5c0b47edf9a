"""Caffe nets through `convcheck fix`, onnx2tf and LiteRT, against real Caffe.

    python benchmarks/through_onnx2tf.py CAFFE_PYTHON ONNX2TF FOLDER...

CAFFE_PYTHON can import caffe, and ONNX2TF is that program, in a Python 3.12 environment of its own.
Each FOLDER holds deploy.prototxt and weights.caffemodel. Exits 1 if any net is off by over 1e-4.
"""

import hashlib
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter

import convcheck

IN_CAFFE = """
import sys, caffe, numpy as np
net = caffe.Net(sys.argv[1], caffe.TEST, weights=sys.argv[2])
x = net.blobs[net.inputs[0]].data
x[...] = np.random.RandomState(0).standard_normal(x.shape)
np.savez(sys.argv[3], x=x, y=net.forward()[net.outputs[0]])
"""


def channels_last(array):
    return np.ascontiguousarray(np.moveaxis(array, 1, -1))


def error(caffe_python, onnx2tf, net, weights, scratch):
    quiet = {"check": True, "capture_output": True, "cwd": scratch}
    quiet["env"] = os.environ | {"ORT_DISABLE_TELEMETRY": "1", "GLOG_minloglevel": "2"}
    subprocess.run([caffe_python, "-c", IN_CAFFE, net, weights, "caffe.npz"], **quiet)
    convcheck.fix(net, scratch / "net.onnx", weights=weights)
    subprocess.run([onnx2tf, "-i", "net.onnx", "-o", "converted"], **quiet)
    caffe = np.load(scratch / "caffe.npz")
    interpreter = Interpreter(str(scratch / "converted/net_float32.tflite"))
    interpreter.allocate_tensors()
    interpreter.set_tensor(interpreter.get_input_details()[0]["index"], channels_last(caffe["x"]))
    interpreter.invoke()
    actual = interpreter.get_tensor(interpreter.get_output_details()[0]["index"])
    # onnx2tf leaves some outputs channels-first.
    expected = caffe["y"] if actual.shape == caffe["y"].shape else channels_last(caffe["y"])
    return np.abs(actual - expected).max() if actual.shape == expected.shape else np.inf


def main(caffe_python, onnx2tf, *folders):
    errors = {}
    for folder in (Path(folder).resolve() for folder in folders):
        net, weights = folder / "deploy.prototxt", folder / "weights.caffemodel"
        digest = net.exists() and hashlib.sha256(net.read_bytes() + weights.read_bytes()).digest()
        if digest and digest not in errors:
            with tempfile.TemporaryDirectory() as scratch:
                errors[digest] = error(caffe_python, onnx2tf, net, weights, Path(scratch))
            print(f"{folder.name:40} {errors[digest]:.1e}")
    return int(not max(errors.values()) <= 1e-4)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
