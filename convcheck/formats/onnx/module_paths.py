"""The PyTorch modules that an ONNX file's nodes came from, as the default exporter records them."""

from __future__ import annotations

import re

from convcheck.onnx_graph.graph import OnnxGraph

_KEY = "pkg.torch.onnx.name_scopes"


def by_layer(graph: OnnxGraph) -> dict[str, str]:
    found = {}
    for _, node in graph.nodes.values():
        for entry in (entry for entry in node.proto.metadata_props if entry.key == _KEY):
            # Such as ['', 'layer1', 'layer1.0', 'conv2d']. The last is the call, and no module.
            *_, path, call = "", "", *re.findall(r"'([^']*)'", str(entry.value))
            # A layer with a BatchNorm folded into it is recorded as that BatchNorm.
            weights = node.input(1) or ""
            if "batch_norm" in call and node.op != "BatchNormalization" and ".weight" in weights:
                path = weights.rpartition(".weight")[0]
            if path:
                found[node.name] = path
    return found
