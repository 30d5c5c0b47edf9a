"""Which of TensorFlow's operators may run: those known to do nothing but compute."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from fnmatch import fnmatchcase
from typing import Any

from convcheck.errors import ConvcheckError
from convcheck.runtimes.tensorflow.library import tf

from tensorflow.core.framework import types_pb2  # isort: skip
from tensorflow.python.framework import op_def_registry  # isort: skip

_TYPES = set(types_pb2.DataType.values()) - {types_pb2.DT_INVALID}

# An operator can name a file, a host or a callback only through text, or a handle made from text.
_TEXT_AND_HANDLES = {dtype.as_datatype_enum for dtype in (tf.string, tf.resource, tf.variant)}

# These have state, text or handles, and keep to the process's own memory.
_HARMLESS = {
    "control flow": """If StatelessIf Case StatelessCase While StatelessWhile For PartitionedCall
        StatefulPartitionedCall Enter RefEnter RefExit RefIdentity RefMerge RefNextIteration
        RefSwitch DeviceIndex OptionalFromValue OptionalGetValue OptionalHasValue OptionalNone""",
    "variables": """Variable VariableV2 VarHandleOp VariableShape ReadVariableOp Assign AssignAdd
        AssignSub AssignVariableOp AssignAddVariableOp AssignSubVariableOp IsVariableInitialized
        VarIsInitializedOp ResourceGather ResourceGatherNd ResourceScatter* DisableCopyOnRead
        ResourceStridedSliceAssign StridedSliceAssign""",
    "containers": """TensorArray* TensorList* EmptyTensorList Stack StackV2 StackPush* StackPop*
        StackClose* HashTable HashTableV2 MutableHashTable* MutableDenseHashTable* LookupTable*
        InitializeTable InitializeTableV2""",
    "checks": "Assert CheckNumerics CheckNumericsV2 PreventGradient GuaranteeConst",
    "arithmetic": """Einsum Empty DeepCopy GatherNd Scatter* TensorScatter* DataFormatDimMap
        DataFormatVecPermute ExtractGlimpse* ImageProjectiveTransform* ScaleAndTranslate
        RaggedTensorToTensor Dense*SetOperation SparseToSparseSetOperation
        UniformQuantizedConvolution* StatelessRandomGetAlg _FusedConv2D _FusedMatMul
        _FusedDepthwiseConv2dNative _FusedBatchNormEx""",
    "text in memory": """AsString String* ReduceJoin Substr RegexFullMatch RegexReplace
        StaticRegexFullMatch StaticRegexReplace DecodeBase64 DecodeBmp DecodeGif DecodeImage
        DecodeJpeg DecodePng DecodeRaw DecodeWav EncodeBase64 EncodeJpeg ParseExample
        ParseExampleV2 ScalarSummary HistogramSummary ImageSummary MergeSummary""",
}
RANDOM = frozenset(
    """RandomUniform RandomUniformInt RandomStandardNormal RandomShuffle RandomGamma RandomPoisson
    RandomPoissonV2 TruncatedNormal ParameterizedTruncatedNormal Multinomial
    RngReadAndSkip""".split()
)
_PATTERNS = [*RANDOM, *(pattern for group in _HARMLESS.values() for pattern in group.split())]


def is_registered(name: str) -> bool:
    return op_def_registry.get(name) is not None


def is_pure(name: str) -> bool:
    """Whether a registered operator can reach nothing outside the process."""
    return _only_numbers(op_def_registry.get(name)) or any(fnmatchcase(name, p) for p in _PATTERNS)


def _only_numbers(definition: Any) -> bool:
    """Stateless is not enough: so are ReadFile, PyFuncStateless and DebugIdentity."""
    arguments = [*definition.input_arg, *definition.output_arg]
    return not (
        definition.is_stateful
        or any(x.is_ref or x.type in _TEXT_AND_HANDLES for x in arguments)
        or any("func" in x.type for x in definition.attr)
        or any("string" in x.type and not x.HasField("allowed_values") for x in definition.attr)
    )


def require_sound_types(node: Any) -> None:
    """TensorFlow aborts the process on a type that is missing, unknown, or not a constant's own."""
    definition = op_def_registry.get(node.op)
    for attribute in definition.attr if definition else ():
        value = node.attr.get(attribute.name, attribute.default_value)
        is_default = attribute.HasField("default_value") and value == attribute.default_value
        # In a function, a placeholder stands for a type that the caller gives.
        if attribute.type == "type" and not (
            value.type in _TYPES or is_default or value.placeholder
        ):
            raise ConvcheckError(f"the node '{node.name}' has no known {attribute.name}")
    if node.op == "Const" and node.attr["dtype"].type != node.attr["value"].tensor.dtype:
        raise ConvcheckError(f"the constant '{node.name}' does not hold the type that it states")


def require_pure(names: Iterable[str], also: Collection[str] = ()) -> None:
    """Refuse any operator that is neither pure nor among `also`."""
    for name in sorted(set(names).difference(also)):
        if not is_registered(name):
            raise ConvcheckError(f"its {name} operator is not in the installed TensorFlow")
        if not is_pure(name):
            raise ConvcheckError(
                f"its {name} operator could run code or touch files, so it is not run"
            )
