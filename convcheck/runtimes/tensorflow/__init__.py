"""TensorFlow. A `Program` is a graph with only pure operators, and `RunnableGraph` runs one."""
