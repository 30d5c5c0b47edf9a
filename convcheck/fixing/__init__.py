"""`fix`: rewrite the flagged layers, write the model, and prove what was written.

command.py is the whole story. `load` is here too, as it shares the conversion of a Caffe net.
"""
