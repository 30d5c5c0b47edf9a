"""Each kind of divergence as a result: its layers, its size, and what to do about it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from convcheck.diffing.mends import mend
from convcheck.layers import spell
from convcheck.replay.collapse import Collapse
from convcheck.replay.pairing import Match
from convcheck.replay.steps import Steps
from convcheck.replay.walk import Fault
from convcheck.results.diff import Divergence, LayerNoise, OutputPair
from convcheck.rules import CAUSES_AND_RULES
from convcheck.running import measures
from convcheck.running.roles import Role

_RUINOUS_DB = 10  # the noise is then a third of the signal
_POOR_INPUT_DB = 20  # 8 bits over the right range give about 40
_LISTED = 8  # layers, in a message
_SAME_SETTINGS = (
    "The port states the same settings, and its runtime computes them otherwise. Convert what"
    " `convcheck fix` writes for the source, which has a form that is read in one way."
)


def divergence(
    cause: str, layer: str, converted: str | None, message: str, *, proved: bool = True
) -> Divergence:
    """With the cause's general advice."""
    return Divergence(
        source_layer=layer,
        converted_layer=converted,
        cause=cause,
        proved=proved,
        message=message,
        advice=CAUSES_AND_RULES[cause].remedy,
    )


def describe(fault: Fault, framework: str | None, dynamic: bool) -> Divergence:
    """`framework` is the converted model's, in whose terms the mend is given."""
    culprit, pair = fault.culprits[0], fault.pair
    alike = (
        x for x in pair.theirs.computing if (x.role is Role.MIXES) == (culprit.role is Role.MIXES)
    )
    converted = next((x for x in alike if "pad" not in x.op or "pad" in culprit.op), pair.target)
    last = any(step.operation and step.operation.channels_last for step in pair.ours.steps)
    largest, relative = measures.largest_error(fault.ours, pair.value)
    found = replace(
        divergence("unknown", culprit.layer, converted.layer, _unexplained(fault), proved=False),
        max_abs_error=largest,
        relative_error=relative,
        heat_map=measures.heat_map(fault.ours, pair.value, last) if fault.ours.ndim else None,
    )
    if fault.proof is None:
        return found
    hypothesis, match = fault.proof
    layer = fault.operation if hypothesis.ported else None
    advice = layer and mend(layer, framework, dynamic)
    if layer and (ported := converted.operation) and ported.windows == layer.windows:
        advice = _SAME_SETTINGS
    return replace(
        found,
        cause=hypothesis.cause,
        proved=True,
        message=hypothesis.message,
        advice=advice or CAUSES_AND_RULES[hypothesis.cause].remedy,
        proof_error=match.fit and match.fit.relative,
        written=layer.windows if layer else None,
        ported=hypothesis.ported,
    )


def _unexplained(fault: Fault) -> str:
    ours, theirs = fault.pair.ours, fault.pair.theirs
    if not fault.pair.step.parents and not theirs.computing:
        return "This output does not depend on the input's values, and is another in the port."
    if not ours.steps and theirs.steps:
        extra = (theirs.computing or theirs.steps)[0].layer
        return f"The converted model applies '{extra}' after it, and the source has no such step."
    if fault.ours.shape != fault.pair.value.shape:
        shapes = f"{spell(fault.pair.target.value.shape)}, and the source {spell(fault.ours.shape)}"
        message = f"The converted model gives {shapes}."
    else:
        message = (
            "It has no equal in the converted model, and no known cause reproduces what is there."
        )
    if fault.transposed_at:
        message += (
            f" Its input has had its axes in another order since '{fault.transposed_at.layer}'."
        )
    layers = [*dict.fromkeys(f"'{step.layer}'" for step in fault.culprits)]
    if len(layers) > 1:
        more = f" and {len(layers) - _LISTED} more" if len(layers) > _LISTED else ""
        message += f" The fault lies in one of {', '.join(layers[:_LISTED])}{more}."
    return message


def collapsed(found: Collapse) -> Divergence:
    message = (
        f"'{found.branch.layer}' can span only {found.span:.3g}, and shares a grid whose step is"
        f" {found.grid_step:.3g}, so its values are lost."
    )
    return divergence("collapsed-range", found.join.layer, found.target.layer, message)


def magnified(match: Match, error: float, output: OutputPair) -> Divergence:
    layers = sorted(match.ours.computing, key=lambda step: step.role is not Role.MIXES)
    message = (
        f"It differs by only {error:.1e} of its largest value, but that is more than rounding, and"
        f" later layers magnify it: '{output.source}' is {output.relative_error:.0%} off."
    )
    return divergence(
        "unknown", [*layers, match.step][0].layer, match.target.layer, message, proved=False
    )


def uneven(output: OutputPair) -> Divergence:
    message = (
        "The converted model gives other answers for the same sample at other places in its batch."
    )
    return divergence("unknown", output.source, output.converted, message, proved=False)


def missing(output: str) -> Divergence:
    return divergence("missing-output", output, None, "The converted model has no such output.")


def crossed(ours: str, theirs: str) -> Divergence:
    message = f"The source's '{ours}' is the converted model's '{theirs}', not its '{ours}'."
    return divergence("crossed-outputs", ours, theirs, message)


def ruinous(noise: Sequence[LayerNoise]) -> list[str]:
    """A note, since a grid that clips so much may be an activation that the source lacks."""
    return [
        f"'{x.source_layer}' is largely lost to rounding ({x.sqnr_db:.0f} dB, with {x.clipped:.0%}"
        " clipped). Unless the port was calibrated on quite other inputs, its range there is wrong."
        for x in noise[:1]
        if x.sqnr_db < _RUINOUS_DB
    ]


def ruined(
    output: OutputPair, noise: Sequence[LayerNoise], source: Steps, floor: float
) -> Divergence:
    """Every layer is right, and their rounding together still spoils an output on real data."""
    effect = f"On your data '{output.source}' has a cosine of {output.cosine:.2f}, under {floor:g}."
    order = [step.layer for step in source.steps]
    if not noise:
        return divergence("rounding", output.source, output.converted, effect)
    # A ruined tensor takes the later ones out of their calibrated range, so the first is to blame.
    in_order = sorted(noise, key=lambda x: order.index(x.source_layer))
    floors = dict.fromkeys(source.inputs, _POOR_INPUT_DB)
    worst = next(
        (x for x in in_order if x.sqnr_db < floors.get(x.source_layer, _RUINOUS_DB)), noise[0]
    )
    loss = f"{worst.sqnr_db:.0f} dB, with {worst.clipped:.0%} clipped"
    if worst.source_layer in source.inputs:
        message = f"The port's input is quantised for another range ({loss}). {effect}"
        return divergence("input-scaling", worst.source_layer, None, message)
    message = f"{effect} This tensor loses too much to rounding ({loss})."
    return divergence("rounding", worst.source_layer, None, message)
