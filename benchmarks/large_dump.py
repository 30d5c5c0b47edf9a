"""Times diff on shuffled dumps of a large ONNX model's every tensor: large_dump.py MODEL."""

import resource
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "helpers"))

import numpy as np
import onnx
import planted_dumps
from models import normal
from onnx import numpy_helper

import convcheck


def main(path):
    model = onnx.load(path)
    given = model.graph.input[0]
    x = normal(*(d.dim_value or 1 for d in given.type.tensor_type.shape.dim))
    kernels = [t for t in model.graph.initializer if len(t.dims) == 4 and t.dims[-1] == 3]
    for title, bits, flipped in (("fp32", 0, []), ("fp16, two faults", 13, kernels[2::9][:2])):
        for kernel in flipped:
            weights = numpy_helper.to_array(kernel)[..., ::-1, ::-1]
            kernel.CopyFrom(numpy_helper.from_array(weights, kernel.name))
        tensors = planted_dumps.disguised(planted_dumps.run(model, x, bits), 0)
        with tempfile.TemporaryDirectory() as folder:
            for name, y in tensors.items():
                np.save(f"{folder}/{name}.npy", y)
            start = time.perf_counter()
            result = convcheck.diff(path, folder, data={given.name: x})
            seconds = time.perf_counter() - start
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
        found = [(each.source_layer, each.cause) for each in result.divergences]
        print(f"{title}: {seconds:.1f} s, {peak} MB in all", result.coverage, found, flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
