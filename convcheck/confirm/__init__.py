"""Measures findings in onnxruntime: each layer both ways, then the whole model."""
