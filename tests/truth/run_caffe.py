"""Run every prototxt in a folder in real Caffe, with a Python (3.6) that can import it.

For NAME.prototxt it writes NAME.caffemodel, and NAME.npz with each input ("in:"), each blob after
one forward pass ("blob:") and the names of the outputs. A net that Caffe refuses gets no npz.
"""

import os
import resource
import sys
import zlib
from pathlib import Path

import caffe
import numpy as np
from caffe.proto import caffe_pb2


def make_weights(path, rng):
    """Caffe's own file for the net, with new numbers, and some layers missing or out of order."""
    caffe.Net(str(path), caffe.TEST).save(str(path.with_suffix(".caffemodel")))
    saved = caffe_pb2.NetParameter.FromString(path.with_suffix(".caffemodel").read_bytes())
    layers = [layer for layer in saved.layer if not layer.blobs or rng.rand() > 0.08]
    if rng.rand() < 0.3:
        layers = [layers[at] for at in rng.permutation(len(layers))]
    for layer in layers:
        for blob in layer.blobs:
            values = rng.uniform(0.2 if layer.type == "BatchNorm" else -1, 1, len(blob.data))
            values /= np.sqrt(np.prod(blob.shape.dim[1:]))
            del blob.data[:]
            (blob.double_data if rng.rand() < 0.05 else blob.data).extend(values.tolist())
    weights = caffe_pb2.NetParameter(layer=layers)
    path.with_suffix(".caffemodel").write_bytes(weights.SerializeToString())


def record(path):
    rng = np.random.RandomState(zlib.crc32(path.stem.encode()))
    make_weights(path, rng)
    net = caffe.Net(str(path), caffe.TEST, weights=str(path.with_suffix(".caffemodel")))
    arrays = {"outputs": np.array(net.outputs)}
    for name in net.inputs:
        arrays["in:" + name] = rng.standard_normal(net.blobs[name].data.shape).astype("f")
        net.blobs[name].data[...] = arrays["in:" + name]
    net.forward()
    arrays.update({"blob:" + name: blob.data for name, blob in net.blobs.items()})
    np.savez(str(path.with_suffix(".npz")), **arrays)


resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
for net_file in sorted(Path(sys.argv[1]).glob("*.prototxt")):
    # Caffe refuses a net by aborting, so each has a process of its own.
    if os.fork() == 0:
        with net_file.with_suffix(".log").open("w") as log:
            os.dup2(log.fileno(), 2)
            record(net_file)
        os._exit(0)
    # Some misuse corrupts Caffe's memory instead, and it dies only while the results are written.
    if os.wait()[1] and net_file.with_suffix(".npz").exists():
        net_file.with_suffix(".npz").unlink()
