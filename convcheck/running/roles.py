"""What an operator does to its input's values, in whichever format's spelling it is named."""

from __future__ import annotations

from enum import Enum, auto


class Role(Enum):
    """The kinds of operator that matter when two runs are compared."""

    LAYOUT = auto()  # moves its input's values, and changes none
    MASKS = auto()  # saturates or reduces, so equal outputs do not show equal inputs
    MIXES = auto()  # a window or a matrix product
    OTHER = auto()


# Operators in lower case with no underscores, as ONNX, TFLite and TensorFlow name them.
_OPERATORS = {
    Role.LAYOUT: """identity reshape flatten transpose squeeze unsqueeze expanddims dropout
        dequantizelinear dequantize stopgradient ensureshape""",
    Role.MASKS: """softmax qlinearsoftmax hardmax sigmoid qlinearsigmoid logistic hardsigmoid
        tanh argmax argmin topk topkv2 sign greater less globalaveragepool globalmaxpool
        qlinearglobalaveragepool reducemean reducemax mean""",
    Role.MIXES: "gemm qgemm fusedgemm fullyconnected einsum",
}
_ROLE_OF = {op: role for role, ops in _OPERATORS.items() for op in ops.split()}


def role_of(op: str) -> Role:
    plain = plain_name(op)
    mixes = any(word in plain for word in ("conv", "pool", "matmul"))
    return _ROLE_OF.get(plain, Role.MIXES if mixes else Role.OTHER)


def plain_name(op: str) -> str:
    """In lower case with no underscores, which makes most names the same in every format."""
    return op.replace("_", "").lower()
