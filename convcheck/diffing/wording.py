"""A divergence as a result: its layers, its size, and the change that mends it."""

from __future__ import annotations

import numpy as np

from convcheck.frameworks import BUILT_IN
from convcheck.geometry import Kind, Windows
from convcheck.geometry.settings import settings
from convcheck.onnx_graph.rewrite import Goal, forms
from convcheck.replay.divergence import Parting
from convcheck.replay.steps import Step
from convcheck.replay.suspect import Hypothesis, Reproduction, Suspect
from convcheck.results import Divergence, HeatMap
from convcheck.rules import CAUSES_AND_RULES
from convcheck.running import measures
from convcheck.running.roles import Role

_DILATED_AVERAGE_OPSET = 19  # from here on, attributes can say all that a window layer does


def _errors(
    suspect: Suspect, step: Step, target: Step | None
) -> tuple[float | None, float | None, HeatMap | None]:
    """The largest error between two steps, that relatively, and where it lies."""
    if target is None or not step.value.ndim:
        return None, None, None
    last = any(each.operation and each.operation.channels_last for each in suspect.chain)
    if measured := suspect.pairing.tolerance.measure(
        step.value, step, target, step.role is Role.LAYOUT
    ):
        return (
            measured[0].largest,
            measured[0].relative,
            measures.heat_map(step.value, measured[1], last),
        )
    # The sizes differ, so the layouts are told apart by their channels.
    theirs, axis = target.value, -1 if last else 1
    if 2 < theirs.ndim == step.value.ndim and theirs.shape[axis] != step.value.shape[axis]:
        theirs = np.moveaxis(theirs, -axis, axis)
    return None, None, measures.heat_map(step.value, theirs, last)


def describe(parting: Parting, framework: str | None) -> Divergence:
    """`framework` is the converted model's, in whose terms the mend is given."""
    if parting.proof is None:
        return _unknown(parting.suspect)
    return _proved(parting.suspect, *parting.proof, framework)


def _proved(
    suspect: Suspect, hypothesis: Hypothesis, found: Reproduction, framework: str | None
) -> Divergence:
    culprit = hypothesis.culprit
    behind = suspect.layers_behind(found.target) if culprit.role is Role.MIXES else []
    windows = culprit.operation.windows if culprit.operation and hypothesis.ported else None
    advice = windows and _mend(windows, framework)
    largest, relative, heat = _errors(suspect, found.step, found.target)
    return Divergence(
        source_layer=culprit.layer,
        converted_layer=(behind or [found.target])[0].layer,
        cause=hypothesis.cause,
        proved=True,
        message=hypothesis.message,
        advice=advice or CAUSES_AND_RULES[hypothesis.cause].remedy,
        max_abs_error=largest,
        relative_error=relative,
        proof_error=found.distance.error,
        written=windows,
        ported=hypothesis.ported,
        heat_map=heat,
    )


def _unknown(suspect: Suspect) -> Divergence:
    partners = suspect.pairing.partners
    step = next((step for step in suspect.chain if not step.pads), suspect.step)
    paired = [s for s in suspect.chain if s in partners and partners[s].step in suspect.targets]
    closest = min(paired, key=lambda s: partners[s].distance.error, default=step)
    target = partners[closest].step if paired else next(iter(suspect.targets), None)
    largest, relative, heat = _errors(suspect, closest, target)
    return Divergence(
        source_layer=step.layer,
        converted_layer=target.layer if target else None,
        cause="unknown",
        proved=False,
        message=(
            "It has no equal in the converted model, and no known cause reproduces what is there."
        ),
        advice=CAUSES_AND_RULES["unknown"].remedy,
        max_abs_error=largest,
        relative_error=relative,
        heat_map=heat,
    )


def _mend(layer: Windows, framework: str | None) -> str | None:
    """What gives the converted layer the source's windows."""
    if framework:
        reader = BUILT_IN[framework]
        if reader.reproduces(layer):
            stated = ", ".join(
                f"{name}={value}" for name, value in settings(reader.read(layer)).items()
            )
            return f"Use the layer with {stated} and nothing around it."
        return reader.advise(layer)
    form = next(forms(Goal((layer,), opset=_DILATED_AVERAGE_OPSET)), None)
    if form is None:
        return None
    if form.pad or form.crop or form.rescale:
        return "No ONNX attributes give these windows; `convcheck fix` writes nodes that do."
    attributes = [f"pads={list(form.padding.pads)}"]
    if layer.kind is Kind.AVERAGE:
        attributes.append(f"count_include_pad={int(form.padding.count_include_pad)}")
    if any(form.padding.output_padding):
        attributes.append(f"output_padding={list(form.padding.output_padding)}")
    return f"Set {', '.join(attributes)}, and no other padding."
