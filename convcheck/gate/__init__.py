"""`check` as a team runs it: many models, with configuration, ignores and a baseline."""
