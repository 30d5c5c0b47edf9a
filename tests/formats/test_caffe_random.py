"""Random nets, against real Caffe.

CAFFE_PYTHON names a Python that can import Caffe 1.0, and CAFFE_NETS says how many nets to run.
"""

import os
import subprocess
from collections import Counter

import numpy as np
import onnx
import pytest
from caffe_random_nets import RandomNet
from models import ROOT, run

import convcheck

CAFFE_PYTHON = os.environ.get("CAFFE_PYTHON")
NETS = int(os.environ.get("CAFFE_NETS", "500"))


def is_close(actual, expected):
    """Within float32's rounding over a dozen layers, of which BatchNorm may each magnify it."""
    allowed = 2e-4 * max(np.abs(expected).max(), 1)
    return actual.shape == expected.shape and np.abs(actual - expected).max() <= allowed


def outcome(path):
    """How convcheck fares on one net. What it computes must be what Caffe has."""
    ran = path.with_suffix(".npz").exists()
    try:
        lowered = convcheck.load(path)
    except convcheck.ConvcheckError:
        return "refused" if ran else "refused by both"
    is_cut = "The net is cut" in lowered.doc_string
    if not ran:
        return "refused by Caffe, and cut" if is_cut else "refused only by Caffe"
    onnx.checker.check_model(lowered, full_check=True)
    with np.load(path.with_suffix(".npz")) as recorded:
        blobs = {key[5:]: recorded[key] for key in recorded if key.startswith("blob:")}
        feeds = {key[3:]: recorded[key] for key in recorded if key.startswith("in:")}
        wanted = {name for name in recorded["outputs"] if not name.startswith("EuclideanLoss")}
    # Every tensor that bears a blob's name is compared, and not only the outputs.
    outputs = [value.name for value in lowered.graph.output]
    named = [node.output[0] for node in lowered.graph.node if node.output[0] in blobs]
    lowered.graph.output.extend(onnx.ValueInfoProto(name=n) for n in named if n not in outputs)
    names = [value.name for value in lowered.graph.output]
    ours = dict(zip(names, run(lowered, feeds), strict=True))
    if not all(is_close(ours[name], blobs[name]) for name in named):
        return "wrong"
    if is_cut:
        return "cut"
    # An input that is changed in place cannot also be the name of an output.
    renamed = all(any(is_close(ours[n], blobs[x]) for n in outputs) for x in wanted & feeds.keys())
    return "equal" if renamed and wanted - feeds.keys() <= set(outputs) else "incomplete"


@pytest.mark.skipif(not CAFFE_PYTHON, reason="CAFFE_PYTHON does not name a Python with Caffe")
def test_random_nets_are_exact_or_refused(tmp_path):
    paths = [tmp_path / f"{seed}.prototxt" for seed in range(NETS)]
    for seed, path in enumerate(paths):
        path.write_text(RandomNet(seed).text)
    quiet = {"GLOG_minloglevel": "2", "OPENBLAS_NUM_THREADS": "1"}
    command = [CAFFE_PYTHON, "-E", ROOT / "tests/truth/run_caffe.py", tmp_path]
    subprocess.run(command, check=True, env=os.environ | quiet)
    outcomes = {path.name: outcome(path) for path in paths}
    counts = Counter(outcomes.values())
    print(dict(counts))
    faults = ("wrong", "incomplete")
    assert {name: found for name, found in outcomes.items() if found in faults} == {}
    # The nets are made to hold random fillers, pool masks and misuse in place now and then.
    assert counts["equal"] > 0.75 * NETS
    assert counts["refused"] < 0.02 * NETS
    assert counts["cut"] < 0.1 * NETS
    # convcheck takes weights that differ only by axes of size 1, as forks do.
    assert counts["refused only by Caffe"] <= NETS // 1000
