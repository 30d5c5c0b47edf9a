"""PyTorch against its exports: sound ones are equal, and a fault gets its module and its cause."""

import copy

import numpy as np
import onnx
import pytest
from torch_nets import Call, F, ResNet, UNet, ViT, export, faults, nn, saved, seeded, torch

import convcheck
from convcheck.errors import ConvcheckError

X = torch.randn(1, 3, 32, 32, generator=torch.Generator().manual_seed(0))
SHAPES = {"x": X.shape}
ANY_SIZE = {"input_names": ["x"], "dynamic_axes": {"x": {0: "n", 2: "h", 3: "w"}}}
ANY_BATCH = {"input_names": ["x"], "dynamic_axes": {"x": {0: "n"}}}


@pytest.mark.parametrize("dynamo", [False, True])
@pytest.mark.parametrize("build", [ResNet, UNet, ViT])
def test_every_form_of_a_net_equals_its_export(build, dynamo, tmp_path):
    net = seeded(build)
    port, program = export(net, X, dynamo=dynamo), torch.export.export(net, (X,))
    torch.export.save(program, tmp_path / "net.pt2")
    for side in (net, program, tmp_path / "net.pt2"):
        for result in (convcheck.diff(side, port), convcheck.diff(port, side)):
            assert faults(result) == []
            assert result.matched_tensors > 5


def flip(net):
    net.layer1[1].conv1.weight.data = net.layer1[1].conv1.weight.data.flip(2, 3)


def shift(net):
    conv = net.stem
    conv.padding = (0, 0)
    net.stem = nn.Sequential(nn.ZeroPad2d((0, 1, 0, 1)), conv)


@pytest.mark.parametrize("exported", [False, True])
@pytest.mark.parametrize(
    ("plant", "layer", "cause"),
    [
        (shift, "stem", "asymmetric-padding"),
        (lambda net: setattr(net.pool, "ceil_mode", False), "pool", "ceil-mode"),
        (lambda net: setattr(net.layer1[0].bn1, "eps", 1e-3), "layer1.0.bn1", "batchnorm-epsilon"),
        (flip, "layer1.1.conv1", "kernel-flip"),
        (lambda net: net.layer1[0].conv2.weight.data.normal_(0, 0.1), "layer1.0.conv2", "weights"),
        (lambda net: net.fc.weight.data.normal_(), "fc", "weights"),
        (lambda net: setattr(net.layer1[1].conv2, "bias", None), "layer1.1.conv2", "missing-bias"),
    ],
)
def test_a_planted_fault_gets_its_module_and_cause(plant, layer, cause, exported, tmp_path):
    net = seeded(ResNet)
    plant(wrong := copy.deepcopy(net))
    source = saved(net, (X,), tmp_path / "net.pt2") if exported else net
    assert faults(convcheck.diff(source, export(wrong.eval(), X))) == [(layer, cause, True)]


def test_another_resize_mode():
    net, wrong = seeded(UNet), seeded(UNet)
    wrong.up.align_corners = True
    assert faults(convcheck.diff(net, export(wrong, X))) == [("up", "resize-mode", True)]


def test_a_fault_in_a_transformer():
    net, wrong = seeded(ViT), seeded(ViT)
    wrong.block.linear1.weight.data.normal_(0, 0.2)
    assert faults(convcheck.diff(net, export(wrong, X))) == [("block.linear1", "weights", True)]


@pytest.mark.parametrize("build", [ResNet, UNet])
def test_a_dynamic_export_is_run_at_other_sizes(build):
    net = seeded(build)
    result = convcheck.diff(net, export(net, X, **ANY_SIZE), input_shapes=SHAPES)
    shapes = [run[0].shape for run in result.runs]
    assert result.equal
    assert {shape[0] for shape in shapes} == {1, 2}
    assert len({shape[2:] for shape in shapes}) > 1


@pytest.mark.parametrize("given", ["data", "input_shapes", "program"])
@pytest.mark.parametrize(("baked", "example"), [(1, 1), (1, 2), (2, 2), (4, 4)])
def test_a_baked_batch(given, baked, example):
    net, x = seeded(ResNet), X.repeat(example, 1, 1, 1)
    net.flatten = Call(lambda x: x.view(int(x.shape[0]), 8))
    port = export(net, X.repeat(baked, 1, 1, 1), **ANY_BATCH)
    options = {"data": {"x": x.numpy()}} if given == "data" else {"input_shapes": {"x": x.shape}}
    if given == "program":
        net.flatten, options = Call(lambda x: x.view(x.shape[0], 8)), {}
        x = X.repeat(max(example, 2), 1, 1, 1)
        net = torch.export.export(net, (x,), dynamic_shapes=[{0: torch.export.Dim.DYNAMIC}])
    assert faults(convcheck.diff(net, port, **options)) == [("flatten", "fixed-size", True)]


@pytest.mark.parametrize("build", [UNet, lambda: nn.Sequential(nn.Conv2d(3, 4, 3, padding=1))])
def test_a_baked_resize(build):
    net = seeded(build)
    net.up = Call(lambda x: F.interpolate(x, [2 * int(n) for n in x.shape[2:]], mode="bilinear"))
    result = convcheck.diff(net, export(net, X, **ANY_SIZE), input_shapes={"": X.shape})
    assert faults(result) == [("up", "fixed-size", True)]


def test_a_program_runs_only_at_the_sizes_of_its_export(tmp_path):
    """Past its guard, the graph would pool where the module does not."""
    net = Call(lambda x: F.avg_pool2d(x, 3, 1, 1) if x.shape[2] < 40 else x * 2)
    sizes = [{2: 2 * torch.export.Dim("h", min=4, max=19), 3: torch.export.Dim.AUTO}]
    file = saved(net, (X,), tmp_path / "net.pt2", dynamic_shapes=sizes)
    result = convcheck.diff(file, export(net, X, **ANY_SIZE))
    heights = {run[0].shape[2] for run in result.runs}
    assert result.equal
    assert len(result.runs) > 1
    assert all(n % 2 == 0 and n < 40 for n in heights)
    with pytest.raises(ConvcheckError, match="do not include 1x3x64x32"):
        convcheck.diff(file, export(net, X, **ANY_SIZE), input_shapes={"x": (1, 3, 64, 32)})


@pytest.mark.parametrize("dynamo", [False, True])
@pytest.mark.parametrize("in_both", [False, True])
def test_a_live_dropout_in_the_export(dynamo, in_both):
    net, live = seeded(ResNet), seeded(ResNet)
    net.drop.train(in_both)
    live.drop.train()
    kept = {} if dynamo else {"training": torch.onnx.TrainingMode.PRESERVE}
    result = convcheck.diff(net, export(live, X, dynamo=dynamo, **kept))
    assert faults(result) == [("drop", "training-mode", True)]


def test_a_module_in_training_mode_is_named_and_never_changed():
    net = seeded(ResNet)
    port = export(net, X)
    before, random = copy.deepcopy(net.train().state_dict()), torch.get_rng_state()
    result = convcheck.diff(net, port)
    layers = ["layer1.0.bn1", "layer1.1.bn1", "drop"]
    assert faults(result) == [(layer, "training-mode", True) for layer in layers]
    assert "is in training mode" in result.notes[0]
    assert all(each.training for each in net.modules())
    assert all(torch.equal(x, before[name]) for name, x in net.state_dict().items())
    assert all(x.grad is None and x.requires_grad for x in net.parameters())
    assert torch.equal(random, torch.get_rng_state())


def test_a_program_in_training_mode_is_named_and_never_changed():
    net = seeded(ResNet)
    port, program = export(net, X), torch.export.export(net.train(), (X,))
    before = copy.deepcopy(program.state_dict)
    result = convcheck.diff(program, port)
    assert faults(result)[0] == ("layer1.0.bn1", "training-mode", True)
    assert "'layer1.0.bn1' in training mode" in result.notes[0]
    assert all(torch.equal(x, before[name]) for name, x in program.state_dict.items())


class Heads(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.conv = nn.Embedding(20, 3), nn.Conv2d(3, 4, 3)

    def forward(self, image, ids, gain=2.0):
        y = self.conv(image * self.table(ids).mean(1)[..., None, None])
        return {"maps": y * gain, "rest": (y.mean((2, 3)), y.amax(1))}


def test_several_inputs_and_nested_outputs(tmp_path):
    net, example = seeded(Heads), (X, torch.tensor([[1, 5, 19]]))
    port = export(net, *example, dynamo=True)
    for source in (net, saved(net, example, tmp_path / "net.pt2")):
        result = convcheck.diff(source, port)
        assert result.equal
        assert [x.source for x in result.outputs] == ["maps", "rest[0]", "rest[1]"]
    del port.graph.output[1]
    assert [x.cause for x in convcheck.diff(net, port).divergences] == ["missing-output"]


class Decode(nn.Module):
    """Writes through views, as a detector's head does."""

    def __init__(self):
        super().__init__()
        self.first, self.last = nn.Conv2d(3, 4, 3), nn.Conv2d(4, 2, 3)

    def forward(self, x):
        y = self.first(x)
        y[:, :2] = y[:, :2].sigmoid() * 2
        y[:, 2:].mul_(3)
        out = torch.zeros(1, 3, 28, 28)
        out[:, 1:] = self.last(y)
        return out


def test_writes_through_views():
    net, wrong = seeded(Decode), seeded(Decode)
    assert convcheck.diff(net, export(net, X, dynamo=True)).equal
    for conv in (wrong.first, wrong.last):
        conv.weight.data.normal_(0, 0.2)
    result = convcheck.diff(net, export(wrong, X, dynamo=True))
    assert result.divergence.source_layer == "first"
    assert faults(result)[-1] == ("last", "weights", True)  # so the source went on past the writes


def test_a_module_needs_an_example_where_the_port_states_no_size():
    net = seeded(ResNet)
    with pytest.raises(ConvcheckError, match="example of its input 'x'"):
        convcheck.diff(net, export(net, X, **ANY_SIZE))


def test_data_may_go_by_the_exports_name():
    net = seeded(ResNet)
    port = export(net, X, input_names=["images"])
    assert convcheck.diff(net, port, data={"images": X.numpy()}).equal


class Masked(nn.Module):
    def forward(self, x, mask=None, gain=1):
        return x * mask * gain


def test_an_optional_argument_gets_the_ports_further_input():
    assert convcheck.diff(Masked().eval(), export(Masked(), X, X > 0)).equal


def test_the_default_exporters_module_paths_are_shown(tmp_path):
    net, wrong = seeded(ResNet), seeded(ResNet)
    flip(wrong)
    onnx.save(port := export(net, X, dynamo=True), tmp_path / "net.onnx")
    found = convcheck.diff(port, export(wrong, X, dynamo=True)).divergence
    assert (found.source_module, found.converted_module) == ("layer1.1.conv1",) * 2
    checked = convcheck.check(tmp_path / "net.onnx", targets=["tensorflow"])
    assert "stem" in {each.module for each in checked.findings}


@pytest.mark.parametrize(
    ("padding", "expected"), [(0, []), (1, [("0", "asymmetric-padding", True)])]
)
def test_against_tflite(padding, expected, tmp_path):
    tf = pytest.importorskip("tensorflow")
    pytest.importorskip("ai_edge_litert")
    net = seeded(lambda: nn.Sequential(nn.Conv2d(3, 4, 3, 2, padding), nn.ReLU()))
    kernel = np.transpose(net[0].weight.detach().numpy(), (2, 3, 1, 0))
    bias, mode = net[0].bias.detach().numpy(), "SAME" if padding else "VALID"
    port = tf.function(lambda x: tf.nn.relu(tf.nn.conv2d(x, kernel, 2, mode) + bias))
    function = port.get_concrete_function(tf.TensorSpec([1, 32, 32, 3]))
    file = tmp_path / "net.tflite"
    file.write_bytes(tf.lite.TFLiteConverter.from_concrete_functions([function], port).convert())
    assert faults(convcheck.diff(net, file, input_shapes={"input": X.shape})) == expected
