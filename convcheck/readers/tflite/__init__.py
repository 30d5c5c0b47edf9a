"""TFLite models. Sizes are the file's own, or LiteRT's once an input is resized."""

from convcheck.readers.tflite.model import TfliteModel

__all__ = ["TfliteModel"]
