"""Frozen graphs, SavedModels and Keras files, each of the same small net."""

import contextlib
import io
from functools import partial

from models import model, node, normal, window

from fuzz_targets import archives, mutations
from fuzz_targets.target import Target, diff_either_way

KERNEL, SHAPE = normal(3, 3, 2, 4), [1, 6, 6, 2]
IN_ONNX = model(
    [
        node("Conv", "x,k", "conv", strides=[2, 2], pads=[0, 0, 1, 1]),
        node("Relu", "conv", "relu"),
        window("MaxPool", "relu", "y", 2),
    ],
    [1, 2, 6, 6],
    {"k": KERNEL.transpose(3, 2, 0, 1)},
)


def library():
    from convcheck.runtimes.tensorflow import library

    return library


def net(x, kernel):
    nn = library().tf.nn
    return nn.max_pool2d(nn.relu(nn.conv2d(x, kernel, 2, "SAME")), 2, 1, "VALID")


def frozen_graph(data, folder):
    (folder / "m.pb").write_bytes(data)
    diff_either_way(data, folder / "m.pb", IN_ONNX)


def graph_seeds(_):
    tf = library().tf

    def frozen(shape, function):
        with tf.Graph().as_default() as graph:
            tf.identity(function(tf.compat.v1.placeholder("float32", shape, "x")), "y")
        return graph.as_graph_def().SerializeToString()

    def branching(x):
        return tf.cond(tf.reduce_max(x) > 0, lambda: net(x, KERNEL), lambda: net(-x, KERNEL))

    def padded(x):
        y = tf.nn.conv2d(tf.pad(x, [[0, 0], [0, 1], [0, 1], [0, 0]]), KERNEL, 2, "VALID")
        return tf.nn.max_pool2d(tf.nn.relu(tf.nn.bias_add(y, [0.0] * 4)), 2, 1, "VALID")

    return [frozen(SHAPE, padded), frozen([None, None, None, 2], padded), frozen(SHAPE, branching)]


def graph_def(data, rng):
    return mutations.message(library().tf.compat.v1.GraphDef, data, rng)


def saved_model(data, folder):
    diff_either_way(data, archives.as_folder(data, folder / "saved"), IN_ONNX)


def saved_seeds(folder):
    tf = library().tf
    module = tf.Module()
    module.kernel = tf.Variable(KERNEL)
    call = tf.function(lambda x: {"y": net(x, module.kernel)}, autograph=False)
    signature = call.get_concrete_function(tf.TensorSpec(SHAPE, name="x"))
    tf.saved_model.save(module, str(folder / "seed"), signature)
    # What is never read would take most of the mutations.
    path = folder / "seed/saved_model.pb"
    saved = library().saved_model_pb2.SavedModel.FromString(path.read_bytes())
    saved.meta_graphs[0].ClearField("object_graph_def")
    saved.meta_graphs[0].meta_info_def.ClearField("stripped_op_list")
    path.write_bytes(saved.SerializeToString())
    return [archives.of_folder(folder / "seed")]


def saved_folder(data, rng):
    message = partial(mutations.message, library().saved_model_pb2.SavedModel)
    return mutations.archive(data, rng, partial(mutations.by_structure, message), "saved_model.pb")


def keras_file(data, folder):
    path = folder / ("m.keras" if data.startswith(b"PK") else "m.h5")
    path.write_bytes(data)
    diff_either_way(data, path, IN_ONNX)


def keras_seeds(folder):
    keras = library().keras
    x = keras.Input(SHAPE[1:], name="x")
    conv = keras.layers.Conv2D(4, 3, 2, "same", activation="relu", use_bias=False)
    whole = keras.Model(x, keras.layers.MaxPool2D(2, 1)(conv(x)))
    conv.set_weights([KERNEL])
    for path in (paths := [folder / "seed.keras", folder / "seed.h5"]):
        whole.save(path)
    return [path.read_bytes() for path in paths]


def keras_config(data, rng):
    """Other bytes are left to libFuzzer, as HDF5's library can hang on them and stop the suite."""
    with contextlib.suppress(Exception):  # libFuzzer may have broken the file
        if members := archives.unpacked(data):
            config = mutations.json_text(members["config.json"], rng)
            return archives.packed(members | {"config.json": config})
        with library().h5py.File(file := io.BytesIO(data), "r+") as opened:
            config = mutations.json_text(opened.attrs["model_config"], rng)
            opened.attrs["model_config"] = config.decode()
        return file.getvalue()
    return data


TensorFlowTarget = partial(Target, extra="convcheck.formats.tensorflow", rounds=8)
TARGETS = [
    TensorFlowTarget(frozen_graph, graph_seeds, partial(mutations.by_structure, graph_def)),
    TensorFlowTarget(saved_model, saved_seeds, partial(mutations.by_structure, saved_folder)),
    TensorFlowTarget(keras_file, keras_seeds, keras_config),
]
