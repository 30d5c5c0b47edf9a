"""ONNX graphs as data: nothing here runs one.

graph.py is the way in.

- Reading and writing: wire, weights, saving, opsets, functions.
- Structure: nodes, and window_ops for the nodes that are layers.
- The size of every tensor: tracing goes over the nodes, with control_flow for If, Loop and Scan,
  shape_rules for one node's shapes, folding for its values, and facts for what is known of each.
- Editing: rewrite/ finds and writes a layer's exact forms, with nodes from builder. explicit does
  so for every layer that runtimes might misread.
"""
