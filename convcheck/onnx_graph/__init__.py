"""ONNX graphs as data: nothing here runs one.

graph.py is the way in. Reading and writing: wire, weights, saving, opsets, functions. Structure:
nodes, window_ops. The size of every tensor: tracing, shape_rules, folding, facts. rewrite/ edits.
"""
