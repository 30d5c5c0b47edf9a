"""Imports TensorFlow and Keras with the settings that convcheck needs."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager

from convcheck.errors import ConvcheckError, missing_library, one_line

__all__ = [
    "convert_to_constants",
    "h5py",
    "keras",
    "loader_errors",
    "reason",
    "saved_model_pb2",
    "tf",
]


@contextmanager
def _import_settings() -> Iterator[None]:
    """Both libraries read these as they load. The caller's environment is then put back."""
    before = dict(os.environ)
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")  # with it, an empty output holds garbage
    os.environ["KERAS_BACKEND"] = "tensorflow"  # this outranks keras.json
    try:
        yield
    finally:
        for name in os.environ.keys() - before.keys():
            del os.environ[name]
        os.environ.update(before)


with _import_settings():
    try:
        import h5py
        import keras
        import tensorflow as tf
        from tensorflow.core.protobuf import saved_model_pb2
        from tensorflow.python.framework import convert_to_constants
    except ImportError as error:
        if error.name not in ("h5py", "keras", "tensorflow"):
            raise ConvcheckError(f"TensorFlow cannot be imported: {one_line(error)}") from None
        raise missing_library("Keras files, frozen graphs and SavedModels", "tensorflow") from None


def reason(error: BaseException) -> str:
    """Why TensorFlow or Keras failed, on one line."""
    # A session raises its kernel's error again, with a Python stack trace on either side.
    while isinstance(error, tf.errors.OpError) and isinstance(error.__context__, tf.errors.OpError):
        error = error.__context__
    return one_line(error)


@contextmanager
def loader_errors() -> Iterator[None]:
    """Turn whatever a loader raises into our error. Each format has exceptions of its own."""
    try:
        yield
    except ConvcheckError:
        raise
    except Exception as error:
        raise ConvcheckError(f"TensorFlow cannot load it: {reason(error)}") from None
