"""Runs PyTorch models, and keeps every operator's call.

program.py says what can be run. modules.py makes that of an nn.Module, exported.py of an
ExportedProgram, and archive.py of a .pt2 file; the last two share graph.py. tape.py watches a run.
"""
