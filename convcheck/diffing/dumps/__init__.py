"""`diff` where the converted side is a dump. Read command.py first."""
