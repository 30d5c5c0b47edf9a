"""Record caffe_layers.npz. Run it with a Python that can import real Caffe."""

import tempfile
from pathlib import Path

import caffe
import numpy as np
from caffe_layers import CASES, SHAPES, prototxt

rng = np.random.RandomState(0)
recorded = {name: rng.standard_normal(shape).astype("f") for name, shape in SHAPES.items()}
with tempfile.TemporaryDirectory() as folder:
    net_file, weights_file = Path(folder, "net.prototxt"), Path(folder, "net.caffemodel")
    for name, case in CASES.items():
        net_file.write_text(prototxt(*case))
        net = caffe.Net(str(net_file), caffe.TEST)
        for blob in net.params.get("layer", []):
            blob.data[...] = rng.uniform(0.2 if case[0] == "BatchNorm" else -1, 1, blob.data.shape)
        net.save(str(weights_file))
        recorded[name + "/caffemodel"] = np.frombuffer(weights_file.read_bytes(), np.uint8)
        for bottom in case[1]:
            net.blobs[bottom].data[...] = recorded[bottom]
        net.forward()
        for i in range(case[2]):
            recorded[f"{name}/y{i}"] = net.blobs[f"y{i}"].data.copy()
np.savez_compressed(str(Path(__file__).with_name("caffe_layers.npz")), **recorded)
