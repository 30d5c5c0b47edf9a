"""Replay where the port is a dump: tensors with no graph, in any order and under any names.

The source's graph leads, and walk.py tells the story. matches.py keeps the pairs (pairs.py) found
so far: catalogue.py offers the tensors that look like a step's, and judge.py says whether they are
equal in the arithmetic that arithmetic.py infers. Where nothing matches, locating.py finds the
place of the fault and proofs.py its cause, through pairing.py. leftovers.py looks at what remains.
"""
