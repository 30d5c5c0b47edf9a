"""The configuration and the baseline."""

from models import ROOT

from fuzz_targets.target import Target, refusals

CONFIG = """targets = ["caffe"]
fail-on = "warning"
ignore = ["ceil-mode:p*", { rule = "unchecked", layer = "a", reason = "b" }]
[models."a/[b]*"]
input-shapes = { x = [1, 3, "8..9", 8] }
"""


def config(data, folder):
    from convcheck.gate.config import load

    (folder / "convcheck.toml").write_bytes(data)
    with refusals():
        load(folder / "convcheck.toml").for_model(folder / "a/m.onnx")


def baseline(data, folder):
    from convcheck.gate.baseline import load

    (folder / "baseline.json").write_bytes(data)
    with refusals():
        load(folder / "baseline.json")


TARGETS = [
    Target(config, lambda _: [CONFIG.encode()]),
    Target(baseline, lambda _: [(ROOT / "tests/stored/baseline-1.json").read_bytes()]),
]
