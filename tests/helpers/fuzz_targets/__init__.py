"""A fuzz target for each reader. Start with target.py.

test_robustness.py runs them on a few seeded mutations, and fuzz.py for as long as it is asked to.
"""

from fuzz_targets import (
    caffe_nets,
    data,
    dumps,
    gate_files,
    onnx_files,
    pytorch_programs,
    tensorflow_models,
    tflite_models,
)

TARGETS = {
    target.run.__name__: target
    for module in (
        *(onnx_files, caffe_nets, gate_files, dumps, data),
        *(tflite_models, pytorch_programs, tensorflow_models),
    )
    for target in module.TARGETS
}
