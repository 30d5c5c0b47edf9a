"""Replay where the port is a dump: tensors with no graph, in any order and under any names.

The source's graph leads, and walk.py is the whole story. catalogue.py finds the tensors that look
like one of the source's, judge.py says whether they are equal in the arithmetic that
arithmetic.py infers, and proving.py lets the usual causes loose on those that are not.
"""
