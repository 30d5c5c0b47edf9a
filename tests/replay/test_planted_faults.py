"""`diff` names every planted fault with its layer, blames nothing else, and passes sound ports."""

from dataclasses import dataclass, field
from itertools import product
from types import SimpleNamespace

import numpy as np
import pytest
from models import assert_close, normal, run
from onnx import helper
from planted_architectures import ARCHITECTURES, SHALLOW
from planted_faults import FLOAT32_ONLY, possible_faults
from planted_nets import Planted, case
from planted_precisions import PRECISIONS
from sweeps import sample

import convcheck

LEAST_NAMED = {"float32": 0.98, "fp16": 0.98, "int8": 0.95, "dynamic": 0.95}
CASES = list(zip(list(SHALLOW) * 6, range(42), strict=True))


@dataclass
class Score:
    named: list = field(default_factory=list)
    missed: list = field(default_factory=list)
    wrongly_blamed: list = field(default_factory=list)  # (layer, cause)
    wrong_causes: list = field(default_factory=list)  # (fault, cause)
    unknown: list = field(default_factory=list)  # named, with no cause proved


def score(result, planted):
    tally = Score()
    for fault in planted:
        reports = [d for d in result.divergences if d.source_layer in fault.layers]
        proved = [d.cause for d in reports if d.proved and d.cause != "unknown"]
        (tally.named if reports else tally.missed).append(fault)
        tally.wrong_causes += [(fault, cause) for cause in proved if cause not in fault.causes]
        if reports and not proved:
            tally.unknown.append(fault)
    faulty = {layer for fault in planted for layer in fault.layers}
    tally.wrongly_blamed = [
        (d.source_layer, d.cause) for d in result.divergences if d.source_layer not in faulty
    ]
    return tally


def describe(fault):
    return f"{fault.kind} at {fault.layers[0]}"


def complaints(tally):
    yield from (f"missed {describe(fault)}" for fault in tally.missed)
    yield from (f"blamed {layer} for {cause}" for layer, cause in tally.wrongly_blamed)
    yield from (f"proved {cause} of {describe(fault)}" for fault, cause in tally.wrong_causes)


def both_outputs(source, port):
    """Each output of the source beside the port's, from onnxruntime, channels first."""
    (image,) = port.graph.input
    tensor = image.type.tensor_type
    x = normal(*(dim.dim_value for dim in tensor.shape.dim))
    ported = run(port, {image.name: x.astype(helper.tensor_dtype_to_np_dtype(tensor.elem_type))})
    for ours, theirs in zip(run(source, x.transpose(0, 3, 1, 2)), ported, strict=True):
        yield ours, theirs.transpose(0, 3, 1, 2) if theirs.ndim == 4 else theirs


@pytest.mark.parametrize("precision", PRECISIONS)
def test_planted_faults_are_named_and_nothing_else_is(precision):
    scores, lines = [], []
    for architecture, seed in sample(CASES, 11, start=list(PRECISIONS).index(precision)):
        source, port, planted = case(architecture, precision, seed)
        scores.append(score(convcheck.diff(source, port), planted))
        where = f"{architecture}, seed {seed} ({', '.join(map(describe, planted))})"
        lines += [f"{where}: {complaint}" for complaint in complaints(scores[-1])]
    named = sum(len(s.named) for s in scores)
    total = named + sum(len(s.missed) for s in scores)
    unknown = sum(len(s.unknown) for s in scores)
    report = "\n".join([f"{precision}: named {named} of {total}, {unknown} as unknown", *lines])
    print(report)
    assert named >= LEAST_NAMED[precision] * total, report
    assert not any(s.wrongly_blamed for s in scores), report
    assert not any(s.wrong_causes for s in scores), report


@pytest.mark.parametrize(
    ("architecture", "precision", "seed"),
    sample(product(ARCHITECTURES, PRECISIONS, range(3)), 11, start=10),
)
def test_a_faithful_port_is_equal(architecture, precision, seed):
    source, port, _ = case(architecture, precision, seed, faults=[])
    result = convcheck.diff(source, port)
    assert result.equal, [(d.source_layer, d.cause) for d in result.divergences]
    assert not result.divergences


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_a_faithful_float32_port_equals_its_source_in_onnxruntime(architecture, seed):
    source, port, _ = case(architecture, "float32", seed, faults=[])
    for ours, theirs in both_outputs(source, port):
        assert_close(theirs, ours, tolerance=1e-4)


@pytest.mark.parametrize("precision", ["fp16", "int8", "dynamic"])
@pytest.mark.parametrize(("architecture", "seed"), CASES[: len(SHALLOW)])
def test_a_faithful_rounded_port_follows_its_source_in_onnxruntime(architecture, seed, precision):
    source, port, _ = case(architecture, precision, seed, faults=[])
    for ours, theirs in both_outputs(source, port):
        assert np.corrcoef(ours.ravel(), theirs.ravel())[0, 1] > 0.98


@pytest.mark.parametrize("precision", sample(PRECISIONS, 4))
def test_the_cases_hold_every_kind_of_fault(precision):
    kinds = {fault.kind for build in SHALLOW.values() for fault in possible_faults(build(0))}
    cases = (case(name, precision, seed, stored=False) for name, seed in CASES)
    planted = {fault.kind for _, _, faults in cases for fault in faults}
    assert planted == (kinds if precision == "float32" else kinds - FLOAT32_ONLY)


def test_the_score_tells_each_kind_of_answer_apart():
    right, vague, wrong, missed = (Planted("gain", (n, f"{n}_bn"), ("weights",)) for n in "abcd")
    answers = [("a_bn", "weights"), ("b", "unknown"), ("c", "activation"), ("e", "weights")]
    divergences = [
        SimpleNamespace(source_layer=layer, cause=cause, proved=cause != "unknown")
        for layer, cause in answers
    ]
    assert score(SimpleNamespace(divergences=divergences), [right, vague, wrong, missed]) == Score(
        named=[right, vague, wrong],
        missed=[missed],
        wrongly_blamed=[("e", "weights")],
        wrong_causes=[(wrong, "activation")],
        unknown=[vague],
    )
