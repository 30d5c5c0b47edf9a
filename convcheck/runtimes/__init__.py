"""The libraries that run models. Nothing outside this package imports one.

onnxruntime.py is the reference: what it computes is what an ONNX model means. litert.py and
tensorflow/ each run one format's own files. All three run in this process.

A toolchain is what a user deploys through. toolchains.py finds one by name, its file in adapters/
calls it, and workers/ runs that file in a process of its own.
"""
