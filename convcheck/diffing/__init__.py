"""`diff`: feed two models the same input, and say whether they compute the same.

command.py is the whole story. This package decides what to run, and words the result; replay/ finds
where two runs part.
"""
