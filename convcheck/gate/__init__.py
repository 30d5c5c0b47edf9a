"""`check` as a team runs it: many models, with configuration, ignores and a baseline.

Start at `runner`. `scan` finds the models, `config` reads each one's `settings` from a file whose
patterns `globs` matches, and `baseline` sets aside the findings that were accepted earlier.
"""
