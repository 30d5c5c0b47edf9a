"""The port has another activation, or one more or one fewer."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from convcheck.onnx_graph.facts import Array
from convcheck.replay.alignment import sample
from convcheck.replay.blocks import whole_block
from convcheck.replay.steps import Step
from convcheck.replay.suspect import Hypothesis, Suspect
from convcheck.running import measures, single_layer
from convcheck.running.operation import Operation
from convcheck.running.roles import Role

_NONE = "no activation"
_ITS_OWN = "its own"  # a step that is matched, and after which the port goes on
# In an order that puts both signs, and values past 6, into even the smallest tensor.
_PROBE = np.array([-2.7, 7, -0.6, 2.7, 0.6, -7, 1.4, -1.4, 4, -4, 0.1, -0.1, 30, -30], np.float32)


def _of(op: str, *constants: float, opset: int = 20, **attributes: object) -> Operation:
    operands = (np.array(each, np.float32) for each in constants)
    return replace(Operation.of(op, None, *operands, **attributes), opset=opset)


# Each is one operation, or x times one.
_PLAIN = {
    _NONE: _of("Identity"),
    "ReLU": _of("Relu"),
    "ReLU6": _of("Clip", 0, 6),
    **{f"LeakyReLU({a})": _of("LeakyRelu", alpha=a) for a in (0.01, 0.1, 0.2, 0.3)},
    "GELU (erf)": _of("Gelu"),
    "GELU (tanh)": _of("Gelu", approximate="tanh"),
    "HardSwish": _of("HardSwish"),
    "Sigmoid": _of("Sigmoid"),
    "HardSigmoid(1/6)": _of("HardSigmoid", alpha=1 / 6),
    "HardSigmoid(0.2)": _of("HardSigmoid"),
    "Tanh": _of("Tanh"),
    "a clip from 0 to 1": _of("Clip", 0, 1),
    "a clip from -1 to 1": _of("Clip", -1, 1),
    "ELU": _of("Elu"),
    "SELU": _of("Selu"),
    "Softplus": _of("Softplus"),
    "Mish": _of("Mish"),
}
_GATES = {
    "SiLU": _of("Sigmoid"),
    "GELU (sigmoid)": replace(_of("Mul", 1.702), after=(_of("Sigmoid"),)),
    "x times HardSigmoid(0.2)": _of("HardSigmoid"),
}
# Operators in which a converter may go on spelling one.
_PARTS = """mul div realdiv sub neg min max minimum maximum clip relu relu6 tanh sigmoid logistic
    erf exp log pow softplus where select selectv2""".split()
_WITH_SETTINGS = ("LeakyRelu", "Elu", "Celu", "Clip", "HardSigmoid", "ThresholdedRelu", "Softsign")


def _apply(name: str, x: Array, stated: Mapping[str, Operation]) -> Array:
    y = single_layer.run({**_PLAIN, **_GATES, **stated}[name].with_operand(0, x))
    return x * y if name in _GATES else y


def other_activation(suspect: Suspect) -> Iterator[Hypothesis]:
    stated = dict(filter(None, (_stated(each) for _, each in suspect.port_operations())))
    floor = 0 if any(x.grid and x.grid.bounds[0] == 0 for x in suspect.targets) else -np.inf
    for culprit, step, x, ours in _activations(suspect):
        for theirs in dict.fromkeys([*_PLAIN, *_GATES, *stated]):
            value = _apply(theirs, x, stated)
            if theirs != ours and not _is_a_gain(value, suspect.value(step), floor):
                yield _hypothesis(suspect, culprit, step, (ours, theirs), value)


def _is_a_gain(value: Array, before: Array, floor: float) -> bool:
    """As a SELU is, on values that are never negative."""
    a, b = (np.maximum(x.flat[sample(value.size)], floor) for x in (value, before))
    likeness = measures.cosine([(a, b)]) or 0
    return likeness > 0.9999 and abs(measures.rms(a) - measures.rms(b)) > 0.01 * measures.rms(b)


def other_gelu(suspect: Suspect) -> Iterator[Hypothesis]:
    if not any(
        word in step.op for step in suspect.source_steps for word in ("gelu", "erf", "tanh")
    ):
        return
    forms = {"GELU (erf)", "GELU (tanh)"}
    for culprit, step, x, ours in _activations(suspect):
        if ours in forms:
            (theirs,) = forms - {ours}
            yield _hypothesis(suspect, culprit, step, (ours, theirs), _apply(theirs, x, {}))


def _hypothesis(
    suspect: Suspect, culprit: Step, step: Step, names: tuple[str, str], value: Array
) -> Hypothesis:
    message = f"The converted model has {names[1]} where the source has {names[0]}."
    if names[0] == _ITS_OWN:
        message = f"The converted model applies {names[1]} after it, and the source does not."
    # An activation that the port spells in several steps counts only as a whole.
    whole = tuple(
        x for x in suspect.targets if (suspect.pair and x is suspect.pair.target) or _ends(x)
    )
    return Hypothesis("activation", culprit, {}, message, values={step: value}, targets=whole)


def _ends(target: Step) -> bool:
    later = (x for x in target.followers if x.value.size == target.value.size)
    return not any(x.op.removeprefix("qlinear") in _PARTS for x in later)


def _stated(operation: Operation) -> tuple[str, Operation] | None:
    """One of a model's own, with whatever settings it has."""
    constants = operation.constants.values()
    if operation.node.op_type not in _WITH_SETTINGS or any(x.size != 1 for x in constants):
        return None
    settings = [*operation.attributes.values(), *(x.item() for x in constants)]
    return f"{operation.node.op_type}({', '.join(f'{x:.3g}' for x in settings)})", operation


def _activations(suspect: Suspect) -> Iterator[tuple[Step, Step, Array, str]]:
    """Each place for one in the source: whom to blame, its last step, its input and its name."""
    ends = [step for step in reversed(suspect.source_steps) if step.computes]
    if suspect.pair and not suspect.pair.ours.computing:
        ends.append(suspect.pair.step)
    covered: set[Step] = set()
    for step in (step for step in ends if suspect.value(step).dtype == np.float32):
        block = whole_block(step, suspect.rerun.known)
        operation = suspect.rerun.operation(step)
        if step in covered:
            continue
        if operation and operation.after:  # it is fused into the layer
            x = single_layer.run(operation.without_activation())
            yield step, step, x, _name(single_layer.run(operation.after[0].with_operand(0, _PROBE)))
            continue
        for root in (*block.feeders, *block.steps[:-1]):
            between = suspect.rerun.block_since(root, step)
            alone = between.steps and between.feeders == (root,)
            if alone and (name := _name_between(suspect, root, between.steps)):
                covered.update([root, *between.steps])
                culprit = next((x for x in between.computing if not x.scales), step)
                yield culprit, step, suspect.value(root), name
                break
        else:
            if not (step.role is Role.MIXES or step.scales or len(step.parents) != 1):
                # It may be an activation that has no name here, so only one more can be stated.
                if step in suspect.rerun.known:
                    yield step, step, suspect.value(step), _ITS_OWN
                continue
            layer = next((x for x in block.computing if x.role is Role.MIXES), step)
            yield layer, step, suspect.value(step), _NONE


def _name_between(suspect: Suspect, root: Step, steps: tuple[Step, ...]) -> str | None:
    """The activation that these steps amount to, from what they do to a few telling values."""
    x, end = suspect.value(root), steps[-1]
    plain = all(
        suspect.value(step).shape == x.shape and step.role is not Role.MIXES for step in steps
    )
    if (
        not plain
        or x.dtype != np.float32
        or all(step.scales or not step.computes for step in steps)
    ):
        return None
    probe = np.resize(_PROBE, x.shape)
    rerun = suspect.rerun.changed({}, {root: probe})
    assert rerun
    y = rerun.value(end).ravel()
    # A PRelu is another function in each channel.
    if np.allclose(y, np.resize(y[: _PROBE.size], y.size), 1e-5) and (
        name := _name(y[: _PROBE.size])
    ):
        return name
    own = [step for step in steps if step.computes and not step.recodes]
    if len(own) != 1 or not own[0].operation:
        return None
    found = _stated(own[0].operation)
    return found[0] if found else "PRelu" if own[0].op == "prelu" else None


def _name(answers: Array) -> str:
    """Empty if it is none of those listed."""
    probe = _PROBE[: answers.size]
    names = (
        x for x in (*_PLAIN, *_GATES) if np.allclose(_apply(x, probe, {}), answers, 1e-5, 2e-5)
    )
    return next(names, "")
