"""`diff` on what TensorFlow's formats can hold: signatures, branches, open shapes and code."""

import json
import os
import re
import subprocess
import sys

import numpy as np
import pytest
from models import model, node, normal, shared
from tensorflow_files import tensorflow, write_signatures, write_tflite

import convcheck
from convcheck import ConvcheckError

pytestmark = pytest.mark.filterwarnings("ignore")

SHAPE, KERNEL = [1, 8, 8, 3], normal(3, 3, 3, 4)
IN_ONNX = model(
    [node("Conv", "x,k", "y", strides=[2, 2], pads=[0, 0, 1, 1])],
    [1, 3, 8, 8],
    {"k": KERNEL.transpose(3, 2, 0, 1)},
)


@pytest.fixture
def tf():
    return tensorflow()


@pytest.fixture
def v1(tf):
    return tf.compat.v1


@pytest.fixture(params=["Switch", "If"])
def either_control_flow(request, v1):
    if request.param == "Switch":
        v1.disable_control_flow_v2()
    yield
    v1.enable_control_flow_v2()


@pytest.fixture
def frozen(tf, tmp_path):
    """Writes the graph that a function builds on a placeholder."""

    def write(function, shape=SHAPE):
        with tf.Graph().as_default() as graph:
            tf.identity(function(tf.compat.v1.placeholder("float32", shape, "x")), "y")
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.pb"
        path.write_bytes(graph.as_graph_def().SerializeToString())
        return path

    return write


def conv(x, kernel=KERNEL):
    return tensorflow().nn.conv2d(x, kernel, 2, "SAME")


def shifted(x):
    tf = tensorflow()
    return tf.nn.conv2d(tf.pad(x, [[0, 0], [1, 1], [1, 1], [0, 0]]), KERNEL, 2, "VALID")


def other(x):
    return conv(x, normal(3, 3, 3, 4, seed=1))


def cause(result):
    return result.divergence and result.divergence.cause


@pytest.mark.parametrize("default", ["serving_default", "z"])
def test_every_shared_signature_is_compared(tmp_path, default):
    source, port = write_signatures(tmp_path / "a", SHAPE, **{default: other, "features": conv})
    _, wrong = write_signatures(tmp_path / "b", SHAPE, **{"features": shifted, default: other})
    for result in (convcheck.diff(source, port), convcheck.diff(port, source)):
        assert (result.equal, len(result.outputs)) == (True, 2)
    result = convcheck.diff(source, wrong)
    assert cause(result) == "asymmetric-padding"
    assert "Signature 'features' drifts." in result.notes
    assert convcheck.diff(source, wrong, signature=default).equal


def test_a_signature_that_is_left_out_is_named(tmp_path):
    for path in write_signatures(tmp_path / "a", SHAPE, features=other, serving_default=conv):
        result = convcheck.diff(IN_ONNX, path)
        assert result.equal
        assert result.notes[-1].endswith("were not compared: 'features'.")
        with pytest.raises(ConvcheckError, match="did you mean 'features'"):
            convcheck.diff(IN_ONNX, path, signature="feature")


def test_a_doubtful_choice_of_signature_gives_no_verdict(tmp_path):
    path, _ = write_signatures(tmp_path / "a", SHAPE, features=conv, serving_default=other)
    with pytest.raises(ConvcheckError, match="are equal in 'features'; choose one"):
        convcheck.diff(IN_ONNX, path)
    assert convcheck.diff(IN_ONNX, path, signature="features").equal
    path, _ = write_signatures(tmp_path / "b", SHAPE, a=other, b=shifted)
    with pytest.raises(ConvcheckError, match="unclear which signatures"):
        convcheck.diff(IN_ONNX, path)


@pytest.mark.parametrize("phase", ["placeholder", "unranked", "default"])
def test_a_training_branch_is_not_taken(tf, v1, frozen, either_control_flow, phase):
    def branching(layer):
        def build(x):
            if phase == "default":
                training = v1.placeholder_with_default(False, [], "training")
            else:
                training = v1.placeholder(
                    "bool", [] if phase == "placeholder" else None, "training"
                )
            return tf.cond(
                training,
                lambda: tf.nn.dropout(other(x), 0.5),
                lambda: tf.cond(tf.reduce_max(x) > 0, lambda: layer(x), lambda: other(x)),
            )

        return frozen(build)

    plain, right, wrong = frozen(conv), branching(conv), branching(shifted)
    for pair in ((plain, right), (right, plain), (right, right), (IN_ONNX, right)):
        assert convcheck.diff(*pair).equal
    assert cause(convcheck.diff(plain, wrong)) == "asymmetric-padding"
    assert cause(convcheck.diff(right, wrong)) == "asymmetric-padding"
    with pytest.raises(ConvcheckError, match="random numbers"):
        convcheck.diff(right, plain, data={"training": np.array(True)})


def test_both_branches_of_a_shared_flag_are_compared(tf, v1, frozen, either_control_flow):
    def branching(layer):
        return frozen(
            lambda x: tf.cond(v1.placeholder("bool", [], "on"), lambda: layer(x), lambda: other(x))
        )

    result = convcheck.diff(branching(conv), branching(shifted))
    assert cause(result) == "asymmetric-padding"
    assert "drift with true" in result.notes[-1]


def test_a_loop_is_compared_by_its_result(tf, frozen, either_control_flow):
    def looping(layer, turns):
        def build(x):
            y, start = layer(x), (0, tf.zeros([1, 4, 4, 4]))
            return tf.while_loop(lambda i, _: i < turns, lambda i, s: (i + 1, s + y), start)[1]

        return frozen(build)

    assert convcheck.diff(looping(conv, 2), frozen(lambda x: 2 * conv(x))).equal
    assert not convcheck.diff(looping(conv, 2), looping(conv, 3)).equal
    assert cause(convcheck.diff(looping(conv, 2), looping(shifted, 2))) == "asymmetric-padding"


def test_an_endless_loop_is_stopped(tf, frozen, either_control_flow):
    path = frozen(lambda x: tf.while_loop(lambda y: tf.size(y) > 0, lambda y: [-y], [x])[0])
    with pytest.raises(ConvcheckError, match="still running"):
        convcheck.diff(path, path, timeout=0.3)


def save_module(path, function, **more):
    """A tf.Module whose `function` takes the input and a variable that holds the kernel."""
    tf = tensorflow()
    module = tf.Module()
    module.kernel = tf.Variable(KERNEL)
    for name, value in more.items():
        setattr(module, name, value)
    call = tf.function(lambda x: {"y": function(x, module.kernel)}, autograph=False)
    tf.saved_model.save(
        module, str(path), call.get_concrete_function(tf.TensorSpec(SHAPE, name="x"))
    )
    return path


def save_with_builder(path, device="", table=False, initialiser=None):
    """TensorFlow 1's kind. `initialiser` is a keyword of the builder, and makes its operator."""
    tf = tensorflow()
    v1 = tf.compat.v1
    with (
        tf.Graph().as_default(),
        v1.Session(config=v1.ConfigProto(allow_soft_placement=True)) as session,
    ):
        with tf.device(device):
            x = v1.placeholder("float32", SHAPE, "image")
            y = conv(x, v1.Variable(KERNEL, use_resource=False))
        if table:
            pairs = tf.lookup.KeyValueTensorInitializer(["one"], [1.0])
            y *= v1.lookup.StaticHashTable(pairs, 0.0).lookup(tf.constant("one"))
        session.run(v1.global_variables_initializer())
        builder = v1.saved_model.Builder(str(path))
        signatures = {"serving_default": v1.saved_model.predict_signature_def({"x": x}, {"y": y})}
        more = {initialiser[0]: initialiser[1]()} if initialiser else {}
        builder.add_meta_graph_and_variables(session, ["serve"], signatures, **more)
        builder.add_meta_graph(["train"])
        builder.save()
    return path


def test_ordinary_saved_models(tf, tmp_path):
    table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["one"], [1.0]), 0.0)

    def branching(x, kernel):
        tf.debugging.assert_all_finite(x, "NaN")
        tf.debugging.assert_less(x, 1e6)
        y = tf.cond(tf.reduce_max(x) > 0, lambda: conv(x, kernel), lambda: other(x))
        return y * table.lookup(tf.constant("one"))

    for path in (
        save_module(tmp_path / "a", conv),
        save_module(tmp_path / "b", branching, table=table),
        save_with_builder(tmp_path / "c"),
        save_with_builder(tmp_path / "d", table=True),
    ):
        result = convcheck.diff(path, IN_ONNX)
        assert (result.equal, result.inputs[0].source, result.outputs[0].source) == (True, "x", "y")
        wrong = save_module(tmp_path / "wrong", lambda x, _: shifted(x))
        assert cause(convcheck.diff(path, wrong)) == "asymmetric-padding"


def test_a_recurrent_keras_model_and_its_export(tf, tmp_path):
    layers = tf.keras.layers
    net = tf.keras.Sequential(
        [
            layers.Input(SHAPE[1:]),
            layers.Conv2D(4, 3),
            layers.Conv2D(4, 3, groups=2),
            layers.BatchNormalization(),
            layers.Dropout(0.5),
            layers.Reshape((4, 16)),
            layers.LSTM(4, return_sequences=True),
            layers.LayerNormalization(),
            layers.EinsumDense("abc,cd->abd", (4, 3)),
        ]
    )
    net.save(tmp_path / "m.keras")
    net.export(str(tmp_path / "saved"), verbose=False)
    assert convcheck.diff(tmp_path / "m.keras", tmp_path / "saved").equal


@pytest.mark.parametrize("device", ["/gpu:1", "/job:worker/task:3/device:TPU:0"])
def test_device_pins_are_ignored(tf, tmp_path, frozen, device):
    def pinned(x, kernel=KERNEL):
        with tf.device(device):
            return conv(x, kernel)

    for path in (
        frozen(pinned),
        frozen(tf.function(pinned)),
        save_module(tmp_path / "a", pinned),
        save_with_builder(tmp_path / "b", "/gpu:1"),
    ):
        assert convcheck.diff(IN_ONNX, path).equal


def test_scalar_inputs(tf, v1, tmp_path, frozen):
    def scaled(layer):
        return frozen(lambda x: layer(x) * v1.placeholder("float32", [], "gain"))

    for data in ({}, {"gain": np.float32(2)}, {"gain": np.float32([2]), "x": normal(*SHAPE)}):
        assert convcheck.diff(scaled(conv), scaled(conv), data=data).equal
        assert (
            cause(convcheck.diff(scaled(conv), scaled(shifted), data=data)) == "asymmetric-padding"
        )
    assert not convcheck.diff(scaled(conv), frozen(conv)).equal
    assert convcheck.diff(scaled(conv), frozen(conv), data={"gain": 1}).equal


def test_like_inputs_are_paired_by_the_signatures_names(tf, tmp_path):
    def call(x, a, b, c, d):
        return (conv(x) * a + b) * c - d

    specs = [tf.TensorSpec(SHAPE if name == "x" else [], name=name) for name in "xabcd"]
    signature = tf.function(call, autograph=False).get_concrete_function(*specs)
    tf.saved_model.save(tf.Module(), str(saved := tmp_path / "m"), signature)
    port = tmp_path / "m.tflite"
    port.write_bytes(tf.lite.TFLiteConverter.from_saved_model(str(saved)).convert())
    result = convcheck.diff(saved, port)
    assert result.equal
    assert [p.converted for p in result.inputs] == [f"serving_default_{k}:0" for k in "abcdx"]


@pytest.mark.parametrize(
    ("stated", "fitting"),
    [
        (None, (1, 224, 224, 1)),
        (None, (1, 224, 224, 6)),
        (None, (1, 32, 32, 32, 2)),
        (None, (1, 224, 5)),
        ([None] * 4, (1, 224, 224, 7)),
    ],
)
def test_open_ranks_and_channels_come_from_the_weights(tf, frozen, stated, fitting):
    weights = normal(*[3] * (len(fitting) - 2), fitting[-1], 6)
    layer = {3: tf.nn.conv1d, 4: tf.nn.conv2d, 5: tf.nn.conv3d}[len(fitting)]
    strides = [1] * 5 if len(fitting) == 5 else 1
    path = frozen(lambda x: layer(x, weights, strides, "SAME"), stated)
    result = convcheck.diff(path, path)
    assert (result.equal, result.inputs[0].source_shape) == (True, fitting)


@pytest.mark.parametrize(("batch", "side"), [(-1, 14), (1, 14), (-1, 23)])
def test_an_open_size_comes_from_a_dense_layer(tf, frozen, batch, side):
    cells = side * side * 4
    path = frozen(lambda x: tf.reshape(conv(x), [batch, cells]) @ normal(cells, 2), None)
    result = convcheck.diff(path, path)
    assert result.equal
    assert result.inputs[0].source_shape[1] in (2 * side - 1, 2 * side)


def test_an_open_shape_comes_from_the_other_model(frozen):
    assert convcheck.diff(frozen(conv, None), IN_ONNX).equal
    assert convcheck.diff(IN_ONNX, frozen(conv, None)).equal


def test_a_refusal_gives_tensorflows_reason_on_one_line(tf, cli, frozen):
    path = frozen(lambda x: tf.reshape(conv(x), [1, 4 * 7 * 4]), None)
    outcome = cli("diff", path, path, "--input-shape", "1,8,8,3")
    assert (outcome.code, outcome.err.count("\n")) == (2, 1)
    assert re.search(r"64 values, but the requested shape has 112.*--input-shape", outcome.err)
    assert convcheck.diff(path, path, input_shapes={"x": [1, 8, 14, 3]}).equal


def test_a_refusal_gives_literts_reason(tf, tmp_path):
    path = write_tflite(tmp_path / "m.tflite", lambda x: tf.reshape(conv(x), [64]), SHAPE)
    with pytest.raises(ConvcheckError, match=r"256 != 64.*RESHAPE"):
        convcheck.diff(path, path, input_shapes={"x": [1, 16, 16, 3]})


def as_keras_2(path, change):
    """A copy of an .h5 file, with `change` applied to each layer's settings."""
    import h5py

    copy = path.with_name("old.h5")
    copy.write_bytes(path.read_bytes())
    with h5py.File(copy, "r+") as file:
        config = json.loads(file.attrs["model_config"].replace('"depthwise"', '"block/depthwise"'))
        for layer in config["config"]["layers"][1:]:
            change(layer["config"])
        file.attrs["model_config"], file.attrs["keras_version"] = json.dumps(config), "2.15.0"
    return copy


def test_what_keras_2_left_in_a_file(tf, tmp_path):
    layers, x = tf.keras.layers, tf.keras.Input(SHAPE[1:])
    y = layers.SeparableConv2D(4, 3)(layers.DepthwiseConv2D(3, name="depthwise")(x))
    tf.keras.Model(x, layers.Conv2DTranspose(2, 3)(y)).save(path := tmp_path / "m.h5")
    initialiser = {"class_name": "GlorotUniform", "config": {"seed": None, "dtype": "float32"}}
    old = as_keras_2(path, lambda c: c.update(groups=1, kernel_initializer=initialiser))
    before = old.read_bytes()
    assert convcheck.diff(path, old).equal
    assert old.read_bytes() == before
    with pytest.raises(ConvcheckError, match=r"passed to DepthwiseConv2D: \{'groups': 3\}$"):
        convcheck.diff(path, as_keras_2(path, lambda c: c.update(groups=3)))
    with pytest.raises(ConvcheckError, match="another slope"):
        convcheck.diff(path, as_keras_2(path, lambda c: c.update(activation="hard_sigmoid")))


@pytest.fixture
def keras_file(tf, tmp_path):
    tf.keras.Sequential([tf.keras.Input(SHAPE[1:]), tf.keras.layers.Conv2D(2, 3)]).save(
        tmp_path / "m.keras"
    )
    return tmp_path / "m.keras"


@pytest.mark.parametrize("variables", [{}, {"KERAS_BACKEND": "jax"}])
def test_another_keras_backend_is_overridden_and_left_alone(tmp_path, keras_file, variables):
    (tmp_path / "keras.json").write_text('{"backend": "torch"}')
    script = (
        "import os, sys, convcheck; before = dict(os.environ);"
        " print(convcheck.diff(sys.argv[1], sys.argv[1]).equal, before == os.environ)"
    )
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(("KERAS", "TF"))}
    done = subprocess.run(
        [sys.executable, "-c", script, keras_file],
        env=inherited | variables | {"KERAS_HOME": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert done.stdout == "True True\n", done.stderr


@pytest.mark.parametrize(
    ("attribute", "value", "words"),
    [
        ("keras.__version__", "3.11.2", "pip install 'keras>=3.11.3'"),
        ("keras.backend.backend", lambda: "jax", "already imported with the jax backend"),
    ],
)
def test_an_unsuitable_keras_is_refused(keras_file, frozen, monkeypatch, attribute, value, words):
    monkeypatch.setattr(attribute, value)
    with pytest.raises(ConvcheckError, match=words):
        convcheck.diff(keras_file, keras_file)
    assert convcheck.diff(IN_ONNX, frozen(conv)).equal


@pytest.mark.parametrize(
    "place", ["initialiser", "signature", "branch", "main_op", "legacy_init_op", "restore"]
)
def test_a_saved_model_that_writes_files_is_refused(tf, tmp_path, place):
    from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

    (out := tmp_path / "out").mkdir()

    def write():
        return tf.raw_ops.SaveV2(
            prefix=str(out / "file"), tensor_names=["a"], shape_and_slices=[""], tensors=[1.0]
        )

    def writing(x, kernel):
        with tf.control_dependencies([write()]):
            return conv(x, kernel)

    class Resource(tf.saved_model.experimental.TrackableResource):
        def _create_resource(self):
            return tf.raw_ops.VarHandleOp(dtype="float32", shape=[])

        def _initialize(self):
            write()

    path = tmp_path / "m"
    if place == "initialiser":
        save_module(path, conv, resource=Resource())
    elif place == "signature":
        save_module(path, writing)
    elif place == "branch":
        save_module(
            path, lambda x, k: tf.cond(tf.reduce_max(x) > 0, lambda: writing(x, k), lambda: conv(x))
        )
    else:
        save_with_builder(path, initialiser=("main_op" if place == "restore" else place, write))
    if place == "restore":
        content = SavedModel.FromString((path / "saved_model.pb").read_bytes())
        served = content.meta_graphs[0]
        served.saver_def.restore_op_name = "SaveV2"
        del served.collection_def["saved_model_main_op"]
        (path / "saved_model.pb").write_bytes(content.SerializeToString())
    with pytest.raises(ConvcheckError, match="SaveV2 operator could run code or touch files"):
        convcheck.diff(IN_ONNX, path)
    assert not list(out.iterdir())


def test_no_allowed_operator_is_one_that_reaches_outside(tf):
    from convcheck.runtimes.tensorflow import operators

    allowed = [n for n in dir(tf.raw_ops) if operators.is_registered(n) and operators.is_pure(n)]
    outside = "PyFunc|File|Print|Dataset|Reader|Writer|Rpc|Send|Recv|Save|Restore|Remote|Immutable"
    outside += "|DebugIdentity|Vocab|Proto|Abort|Collective|CustomCall|CallModule|Checkpoint"
    assert [name for name in allowed if re.search(outside, name)] == []
    assert {"Conv2D", "Einsum", "GatherNd", "TensorArrayV3", "NonMaxSuppressionV5"} < {*allowed}


@pytest.mark.parametrize("path", shared("faults/public/fsrcnn_x2.pb"))
def test_a_published_graph_of_unknown_rank(tf, path):
    assert convcheck.diff(path, path).equal


@pytest.mark.parametrize("path", shared("faults/public/mtcnn_tf1.pb"))
def test_a_published_graph_with_a_loop_and_scalars(tf, path):
    data = dict(np.load(path.with_suffix(".npz")))
    with pytest.raises(ConvcheckError, match="'min_size' decides when a loop ends"):
        convcheck.diff(path, path)
    with pytest.raises(ConvcheckError, match="this input shows nothing"):
        convcheck.diff(path, path, data=data)
    assert convcheck.diff(path, path, data=data | {"thresholds": np.zeros(3, "f")}).equal


def test_a_keras_model_that_is_deeper_than_pythons_stack(tmp_path):
    keras, usual = tensorflow().keras, sys.getrecursionlimit()
    y = x = keras.Input((4,), batch_size=1)
    for _ in range(usual):
        y = keras.layers.Identity()(y)
    sys.setrecursionlimit(3 * usual)
    try:
        keras.Model(x, keras.layers.Dense(4)(y)).save(tmp_path / "deep.keras")
    finally:
        sys.setrecursionlimit(usual)
    assert convcheck.diff(tmp_path / "deep.keras", tmp_path / "deep.keras").equal
    assert sys.getrecursionlimit() == usual
