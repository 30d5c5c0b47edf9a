"""`check --target TOOLCHAIN`: which layers does the installed toolchain really get wrong?

command.py is the whole story. A `Subject` is the model at one size, with every tensor as
onnxruntime computes it, and any of its nodes can be cut out as a `Part`. A `Bench` runs parts in
one toolchain, and agreement.py judges what comes back. locating.py decides which parts to run:
the whole, each layer alone (suspects.py), and groups (shrinking.py). findings.py words the faults,
and reproducer.py writes each as a bug report.
"""
