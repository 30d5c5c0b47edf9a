"""PyTorch: a .pt2 file, or an nn.Module or ExportedProgram in memory. Start with model.py."""

from __future__ import annotations

from pathlib import Path

from convcheck.formats import ReadOptions
from convcheck.formats.pytorch.exported_model import ExportedModel
from convcheck.formats.pytorch.model import PyTorchModel
from convcheck.formats.pytorch.module_model import ModuleModel
from convcheck.runtimes.pytorch import archive, exported
from convcheck.runtimes.pytorch.library import torch
from convcheck.runtimes.pytorch.modules import ModuleProgram


def read(source: object, options: ReadOptions) -> PyTorchModel:
    if isinstance(source, Path):
        return ExportedModel(archive.read(source))
    if isinstance(source, torch.nn.Module):
        return ModuleModel(ModuleProgram(source), {*options.input_shapes, *options.fed} - {""})
    return ExportedModel(exported.read(source))
