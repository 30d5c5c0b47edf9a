"""Writes models with the real TensorFlow, where it is installed."""

import contextlib
import io
import os

import pytest


def tensorflow():
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
    pytest.importorskip("ai_edge_litert", reason="needs the tflite extra")
    return pytest.importorskip("tensorflow", reason="needs the tensorflow extra")


def write_signatures(folder, shape, **functions):
    """A SavedModel with these signatures, and the TFLite file that is converted from it."""
    tf = tensorflow()

    def signature(function):
        wrapped = tf.function(lambda x: {"y": function(x)}, autograph=False)
        return wrapped.get_concrete_function(tf.TensorSpec(shape, name="x"))

    signatures = {name: signature(function) for name, function in functions.items()}
    tf.saved_model.save(tf.Module(), str(folder), signatures)
    converter = tf.lite.TFLiteConverter.from_saved_model(str(folder), list(functions))
    with contextlib.redirect_stdout(io.StringIO()):
        folder.with_suffix(".tflite").write_bytes(converter.convert())
    return folder, folder.with_suffix(".tflite")


def write_tflite(path, function, shape, calibration=None, half=False):
    tf = tensorflow()
    concrete = tf.function(function, autograph=False).get_concrete_function(
        tf.TensorSpec(shape, name="x")
    )
    converter = tf.lite.TFLiteConverter.from_concrete_functions([concrete])
    if calibration is not None or half:
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
    if half:
        converter.target_spec.supported_types = [tf.float16]
    elif calibration is not None:
        converter.representative_dataset = lambda: ([x] for x in calibration)
        converter.inference_input_type = converter.inference_output_type = tf.int8
    with contextlib.redirect_stdout(io.StringIO()):
        path.write_bytes(converter.convert())
    return path
