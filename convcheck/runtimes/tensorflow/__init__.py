"""TensorFlow, for Keras files, frozen graphs and SavedModels. Code stored in them is refused.

`loading` turns a file into a `Program` for each signature, and `RunnableGraph` runs one.
"""
