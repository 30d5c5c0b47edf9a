"""`check`: judge each layer by each framework's arithmetic, then confirm the findings in a run.

command.py is the whole story. judgement.py goes over the model, layer_judgement.py over one layer's
sizes, and verdict.py takes one layer at one size. confirming/ measures what they found.
"""
