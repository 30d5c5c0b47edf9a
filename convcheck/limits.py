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
SAMPLE_BYTES = 2**30  # on disk, of the samples and outputs that share one conversion
TOOLCHAIN_SIZES = 8  # input sizes at which a dynamic model is run

DUMP_TENSORS = 20_000  # in one dump
DUMP_FILES = 200_000  # of any kind, in its folder
DUMP_TENSOR_BYTES = 2**31  # of one tensor, once it is unpacked
DUMP_BYTES = 2**34  # of all its tensors as float32: four times what `diff` keeps of a model
DUMP_TEXT_BYTES = 2**30  # of its JSON, or of all its text files, which have to be parsed whole
DUMP_LINE_BYTES = 2**24  # of text; numpy takes over ten times that to split a line
DUMP_JSON_VALUES = 2**22  # each takes up to 30 times its text, once it is parsed
DUMP_FAULTS = 64  # after which the rest of a dump goes unjudged

DATA_FILES = 2_000_000  # of any kind, in a folder; ImageNet has 1.3 million
DATA_ARRAYS = 256  # in an .npz, which has one for each input
IMAGE_PIXELS = 2**27  # more than a phone's camera gives; a file of a few KB can claim billions
IMAGE_SIDE = 2**16  # as in JPEG; resizing takes memory for each row, however narrow
IMAGE_BYTES = 2**29  # of its file: that many pixels, with no compression
IMAGE_SCANS = 100  # a JPEG has about ten, and each of a few bytes is a pass over every pixel

MAPPED_BYTES = 2**22  # from which an array's file is mapped, and not read
ZIP_BYTES = 2**28  # that any .npz, .pt2 or .keras file may unpack to
ZIP_RATIO = 100  # or this many times its size; tensors shrink a few times, and a bomb a thousand
