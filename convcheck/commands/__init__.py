"""One module a command: each reads, judges, confirms, and returns results."""
