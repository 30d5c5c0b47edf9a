"""ONNX graphs: their structure, their window operators, and the size of every tensor."""
