"""Each operation, and each rerun, gives what PyTorch itself gave."""

import numpy as np
import pytest
from torch_nets import Call, F, nn, saved, seeded, torch

from convcheck import formats
from convcheck.running import single_layer
from convcheck.running.recording import Recording

LAYERS = [
    lambda: nn.Conv2d(4, 6, (3, 2), (2, 1), (2, 1), (1, 2), groups=2),
    lambda: nn.Conv2d(4, 6, (4, 2), padding="same", dilation=(1, 3), bias=False),
    lambda: nn.Conv2d(4, 6, 3, padding="valid"),
    lambda: nn.Conv2d(4, 6, 3, padding=1, padding_mode="reflect"),
    lambda: nn.ConvTranspose2d(4, 6, 3, 2, 1, (1, 0), groups=2, dilation=2),
    lambda: nn.Sequential(
        nn.Flatten(2), nn.Conv1d(4, 2, 3, 2, 1), nn.MaxPool1d(2), nn.AvgPool1d(3)
    ),
    lambda: nn.MaxPool2d(2, 2, 1, ceil_mode=True),
    lambda: nn.MaxPool2d(3, 2, 1, dilation=2),
    lambda: nn.AvgPool2d(3, 2, 1, ceil_mode=True),
    lambda: nn.AvgPool2d(3, 2, 1, ceil_mode=True, count_include_pad=False),
    lambda: nn.AdaptiveAvgPool2d(1),
    lambda: nn.AdaptiveMaxPool2d(1),
    lambda: nn.BatchNorm2d(4, 1e-2, affine=False),
    lambda: nn.InstanceNorm2d(4, 1e-2),
    lambda: nn.LayerNorm([9, 10], 1e-2),
    lambda: nn.Sequential(nn.Linear(10, 3), nn.Flatten(), nn.Linear(108, 2)),
    *(nn.ReLU6, nn.Hardtanh, nn.LeakyReLU, nn.ELU, nn.Hardsigmoid, nn.Hardswish, nn.Mish, nn.GELU),
    *(nn.Sigmoid, nn.Tanh, nn.Dropout, lambda: nn.PReLU(4), lambda: nn.GELU("tanh")),
    lambda: nn.Softmax(1),
    lambda: nn.LogSoftmax(-2),
    lambda: nn.Upsample(scale_factor=2),
    lambda: nn.Upsample(scale_factor=3, mode="nearest-exact"),
    lambda: nn.Upsample(scale_factor=1.5, mode="bilinear"),
    lambda: nn.Upsample((5, 17), mode="bicubic", align_corners=True),
    lambda: Call(lambda x: F.pad(x, (1, -2, 0, 3), value=2.0)),
    lambda: Call(lambda x: F.pad(x, (1, 2, 0, 3), mode="replicate")),
    lambda: Call(lambda x: F.pad(x, (1, 2, 0, 3), mode="circular")),
    lambda: Call(lambda x: torch.cat([x.clamp(min=0), x / 2 - 1], -1).permute(0, -1, 1, 2)),
]
# No ONNX node that convcheck writes computes these.
OTHERS = [
    lambda: nn.AvgPool2d(2, divisor_override=3),
    lambda: nn.AdaptiveAvgPool2d(4),
    lambda: nn.GroupNorm(2, 4),
    lambda: Call(lambda x: torch.add(x, x, alpha=2)),
    lambda: Call(lambda x: torch.div(x, 0.3, rounding_mode="floor")),
    lambda: Call(lambda x: x.sort(1)[1] + x.chunk(2, 1)[1].sum()),
]
X = 3 * torch.randn(2, 4, 9, 10, generator=torch.Generator().manual_seed(0))


def recorded(source):
    model = formats.read(source, formats.ReadOptions())
    feeds = {model.inputs[0].name: X.numpy()}
    return model, Recording.joined(model.record(model.trace([]), feeds, None))


@pytest.mark.parametrize("exported", [False, True])
@pytest.mark.parametrize("build", [*LAYERS, *OTHERS])
def test_a_layer_is_computed_again(build, exported, tmp_path):
    net = seeded(build)
    model, run = recorded(saved(net, (X,), tmp_path / "net.pt2") if exported else net)
    np.testing.assert_allclose(run.outputs["output"], net(X).detach(), 1e-5, 1e-5)
    for name, origin in run.origins.items():
        if origin.reads:
            operation, expected = model.operation(name, run), run.tensors[name]
            assert operation or build in OTHERS
            if operation:
                np.testing.assert_allclose(single_layer.run(operation), expected, 1e-4, 1e-4)
            np.testing.assert_allclose(model.rerun(name, run.tensors, run), expected, 1e-6)


def test_a_decomposed_program(tmp_path):
    net = seeded(lambda: nn.Sequential(LAYERS[0](), nn.BatchNorm2d(6), nn.MaxPool2d(2), nn.Mish()))
    torch.export.save(torch.export.export(net, (X,)).run_decompositions(), tmp_path / "net.pt2")
    _, run = recorded(tmp_path / "net.pt2")
    np.testing.assert_allclose(run.outputs["output"], net(X).detach(), 1e-5, 1e-5)


def blocks(x):
    with torch.no_grad():
        y = x.exp()
    return torch.cond(y.sum() > 0, lambda x: x.sin(), lambda x: x.cos(), (y,))


def test_a_program_with_branches_and_blocks(tmp_path):
    for source in (
        torch.export.export(Call(blocks), (X,)),
        saved(Call(blocks), (X,), tmp_path / "a.pt2"),
    ):
        np.testing.assert_allclose(recorded(source)[1].outputs["output"], X.exp().sin())


def test_a_write_in_place_leaves_the_earlier_tensor():
    _, run = recorded(nn.Sequential(nn.Identity(), nn.ReLU(inplace=True)))
    assert [x.min() < 0 for x in run.tensors.values()] == [True, False]
