"""Runs toolchains in processes of their own, so that a crash or a hang ends only one job.

pool.py keeps the workers of every toolchain, and their scratch folder. process.py is one worker as
convcheck sees it, and serve.py is the program that it runs.
"""
