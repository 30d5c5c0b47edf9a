"""What running any model involves, whatever its format.

Inputs go in (inputs.py, user_data.py), and a Recording of named tensors comes out. An Operation is
one node with its operands, which single_layer.py runs alone. graph_run.py runs a whole ONNX graph.
measures.py says how far two tensors are apart, and noise.py how much of that is rounding.
"""
