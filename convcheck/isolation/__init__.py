"""Does each model's work in a child process, so that its crash or hang costs only its own result.

children.py hands the work out, and decides what counts as a crash or a hang. child.py is one such
process. progress.py is how the work shows that it is alive, and machine.py says how much may run at
once. A toolchain's workers are other programs, and are in `runtimes/workers/`.
"""
