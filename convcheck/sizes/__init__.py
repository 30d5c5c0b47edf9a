"""Input sizes: those the user asks for, one to run at, and all that a dynamic model allows.

A dynamic model has endlessly many input sizes, but each layer's verdict repeats with the strides
before it. So a finite number of sizes is traced, and those stand for all the others.

The words used throughout:

- A *variable* is an input dimension that may change and sizes some layer, such as the height, or
  several dimensions that must change together. A *point* gives every variable a value.
- A *probe* is one set of input shapes that is traced through the model, without running it. It is
  *valid* if the model fits together there. The *base* is the probe that is reported and run.
- A *sweep* probes many values of one variable, while the others stay at the base.
- A *period* is the step with which a sweep repeats, once every kernel has room. Behind five layers
  of stride 2 it is 32: the last 32 probed heights then stand for every larger one.
- A *box* is a set of probed values for each variable, and means every combination of them.
- A *case* is one input size of one layer, with the box of points that give it the same verdict.

The way of `--input-shape x=1,3,320..640,320..640`:

1. convcheck/input_shapes.py parses it and matches it to the model's inputs.
2. choose.py fixes the 1 and the 3, and has search.py find a valid base within the ranges.
   variables.py tells which of the free dimensions are variables. The result is space.py's `Space`.
3. all_sizes.py, the way in for `check` and `fix`, has sweep.py sweep each variable over its range.
4. cases.py sorts the sweeps into each layer's cases. `check` judges one size for each case.
5. patterns.py turns the boxes with a finding, and the safe ones, into patterns such as 32n+1, and
   wording.py puts those into sentences.
"""
