"""Judges each layer of a source on the input that its port really gave it.

Where a tensor of the port matches one of the source, the source goes on from the port's value. So
each comparison holds one layer's own error and nothing inherited, and a fault hides no later one.

walk.py is the whole story. pairing.py matches tensors, by the measure in fit.py and rounding.py.
Where it cannot, diagnosis.py finds the place with placing.py, and suspect.py tries each of causes/
there. Nothing here reads a file, though operators go by each format's own names.
"""
