"""`diff`: feed two models the same input, and say whether they compute the same.

command.py reads the models, inputs_to_try.py decides which runs to make, and comparison.py makes
one. replay/ finds every place where the two runs part, and findings.py turns that into a result.
"""
