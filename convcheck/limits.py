"""Bounds that keep a small file from costing unbounded time or memory."""

NODES = 1_000_000  # with functions inlined, and loop bodies counted each time they are read
SUBGRAPH_DEPTH = 24  # each level is several frames of Python's stack
RANK = 16  # axes of one tensor; a batch of volumes has five
DIMENSION = 2**31 - 1  # what a 32-bit size can hold
KERNEL = 2**16  # for each of a layer's dilated kernel, stride and pads, on each axis
PROBES = 2**17  # sizes of one dynamic axis that are traced; fewer above 100 layers
SIZE_CASES = 50_000  # distinct input sizes at which one layer is judged

MEMORY = 2**30  # bytes for all of `check` or `fix`, but for the model's graph and weights
RESERVED = 2**27  # of those, for Python and its libraries
PIECE_BYTES = 2**25  # of weights and tensors, at which a piece of a run ends
PIECE_NODES = 500  # onnxruntime loads a graph this small in time that is linear in its nodes
TENSOR_MEMORY = MEMORY - RESERVED - 2 * PIECE_BYTES  # what that leaves for a run's own tensors
DIFF_MEMORY = 2**32  # bytes for each model in `diff`, which keeps every tensor
LAYER_CELLS = 2**22  # cells of a seeded operand
MULTIPLICATIONS = 10**12  # in one run
LOOP_SECONDS = 3.0  # for a model with a Loop, on top of the time that its layers need
TFLITE_LOOP_SECONDS = 10.0  # for one with a WHILE, whose layers' time is not known
TFLITE_LOOP_SECONDS_PER_MB = 1.0  # of its file, on top of that
TENSORFLOW_LOOP_SECONDS = 120.0  # its first run also prepares the graph

MEMORY_PER_JOB = 2 * MEMORY  # of the machine's, for each model or toolchain that works at once
HANG_SECONDS = 300.0  # with no progress; a static check of the largest graph takes about 100

TOOLCHAIN_START_SECONDS = 300.0  # to import one, from a cold disk
JOB_SECONDS = 60.0  # for a toolchain to convert and run any model
JOB_SECONDS_PER_NODE = 0.5  # on top of that
JOB_SECONDS_PER_MB = 0.5  # and for its weights and tensors
JOB_MULTIPLICATIONS_PER_SECOND = 1e8  # and for its work, in a simulator
KEPT_TENSOR_BYTES = 2**28  # of the reference's, in memory; the rest wait on disk
TOOLCHAIN_SIZES = 8  # input sizes at which a dynamic model is run

DUMP_TENSORS = 20_000  # in one dump
DUMP_FILES = 200_000  # of any kind, in its folder
DUMP_TENSOR_BYTES = 2**31  # of one tensor, once it is unpacked
DUMP_TEXT_BYTES = 2**30  # of a JSON or text file, which has to be parsed whole
DUMP_FAULTS = 64  # after which the rest of a dump goes unjudged
DUMP_MAPPED_BYTES = 2**22  # from which a file is mapped, and not read
