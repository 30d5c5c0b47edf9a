"""`fix --target TOOLCHAIN`: which exact form does the installed toolchain get right?

command.py is the way in, and attempt.py the story: find the faults as `check` does, choose a form
for each, and look again. rewrites.py lists a layer's forms, and choosing.py tries them in every
toolchain. starting_over.py tries another opset, and proof.py runs the written file whole.
"""
