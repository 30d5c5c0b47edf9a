"""Small PyTorch nets, and their exports. Importing this skips a test where PyTorch is absent."""

import io
import warnings

import onnx
import pytest

torch = pytest.importorskip("torch")
nn, F = torch.nn, torch.nn.functional


def seeded(build):
    """A net in eval mode, whose normalisations have statistics of their own."""
    torch.manual_seed(0)
    net = build().eval()
    for name, tensor in net.state_dict().items():
        if name.endswith("running_mean"):
            tensor.normal_(0, 0.3)
        elif name.endswith("running_var"):
            tensor.uniform_(0.05, 0.5)
    return net


def export(net, *example, dynamo=False, **options):
    """By PyTorch's older exporter, which is much the quicker, or by its default one."""
    with warnings.catch_warnings(action="ignore"):
        if dynamo:
            pytest.importorskip("onnxscript")
            return torch.onnx.export(net, example, verbose=False, **options).model_proto
        file = io.BytesIO()
        torch.onnx.export(net, example, file, dynamo=False, **options)
    return onnx.load_from_string(file.getvalue())


def saved(net, example, path, **options):
    torch.export.save(torch.export.export(net, example, **options), path)
    return path


def faults(result):
    return [(each.source_layer, each.cause, each.proved) for each in result.divergences]


class Call(nn.Module):
    """Any function as a module."""

    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


class Residual(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.conv1 = nn.Conv2d(channels, channels, 3, padding=1, bias=False)
        self.bn1 = nn.BatchNorm2d(channels)
        self.relu = nn.ReLU(inplace=True)
        self.conv2 = nn.Conv2d(channels, channels, 3, padding=1)

    def forward(self, x):
        y = self.conv2(self.relu(self.bn1(self.conv1(x))))
        y += x
        return self.relu(y)


class ResNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Conv2d(3, 8, 3, 2, 1)
        self.pool = nn.MaxPool2d(3, 2, ceil_mode=True)
        self.layer1 = nn.Sequential(Residual(8), Residual(8))
        self.average = nn.AdaptiveAvgPool2d(1)
        self.flatten = nn.Flatten()
        self.drop = nn.Dropout(0.5)
        self.fc = nn.Linear(8, 5)

    def forward(self, x):
        x = self.layer1(self.pool(self.stem(x)))
        return self.fc(self.drop(self.flatten(self.average(x))))


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = nn.Sequential(nn.Conv2d(3, 4, 3, padding=1), nn.ReLU(True))
        self.down = nn.Sequential(nn.MaxPool2d(2), nn.Conv2d(4, 8, 3, padding=1), nn.GELU())
        self.bottom = nn.Sequential(nn.AvgPool2d(2), nn.ConvTranspose2d(8, 8, 2, 2))
        self.up = nn.Upsample(scale_factor=2, mode="bilinear")
        self.last = nn.Conv2d(12, 2, 1)

    def forward(self, x):
        skip = self.first(x)
        return self.last(torch.cat([skip, self.up(self.bottom(self.down(skip)))], 1))


class ViT(nn.Module):
    def __init__(self):
        super().__init__()
        self.patches = nn.Conv2d(3, 16, 8, 8)
        self.token = nn.Parameter(torch.randn(1, 1, 16))
        self.block = nn.TransformerEncoderLayer(
            16, 2, 32, activation="gelu", batch_first=True, norm_first=True
        )
        self.head = nn.Linear(16, 5)

    def forward(self, x):
        x = self.patches(x).flatten(2).transpose(1, 2)
        x = torch.cat([self.token.expand(x.shape[0], -1, -1), x], 1)
        return self.head(self.block(x)[:, 0])
