"""Export two pretrained models to ONNX: python benchmarks/export_pretrained.py DIR

It needs torch, timm, transformers and onnx, best in an environment of their own.
"""

import sys
from pathlib import Path

import timm
import torch
from transformers import AutoModel

folder = Path(sys.argv[1])
resnet = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
torch.onnx.export(
    resnet,
    (torch.zeros(1, 3, 224, 224),),
    folder / "resnet18.onnx",
    input_names=["image"],
    dynamic_axes={"image": {0: "batch", 2: "height", 3: "width"}},
    dynamo=False,
)
transformer = AutoModel.from_pretrained("facebook/dinov2-small", attn_implementation="eager").eval()
torch.onnx.export(transformer, (torch.zeros(1, 3, 224, 224),), folder / "dinov2.onnx", dynamo=False)
