"""Measures findings in a real runtime: each layer both ways, then the whole model as a port."""
