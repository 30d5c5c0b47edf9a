"""OpenCV's dnn module, 4 or 5, with its default engine."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

TITLE = "OpenCV"
INSTALL = "pip install opencv-python-headless"
PRECISION = "float32"
DYNAMIC = True
CONVERTS = False  # it has no way to be told the sizes


def version() -> str:
    import cv2

    return str(cv2.__version__)


def load(
    path: str, inputs: dict[str, Any], outputs: list[str]
) -> Callable[[dict[str, Any]], list[Any]]:
    import cv2

    net = cv2.dnn.readNetFromONNX(path)
    has_bool = hasattr(cv2, "CV_Bool")  # from OpenCV 5 on

    def run(inputs: dict[str, Any]) -> list[Any]:
        for name, x in inputs.items():
            x = np.asarray(x, np.float32 if x.dtype == bool and not has_bool else None, order="C")
            net.setInput(cv2.Mat(x, wrap_channels=False), name)  # or rank 3 would be an image
        return [np.array(y) for y in net.forward(outputs)]  # copies: the net reuses its memory

    return run
