"""Finds where two runs part, and proves why by running a layer again another way.

steps.py turns a Recording into a graph, pairing.py matches two such graphs by value, and
divergence.py picks the first suspect and tries each of causes/ on it. It knows no file format.
"""
