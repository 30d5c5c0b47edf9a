"""A fault as a finding: its layer, its size, and its cause if one can be proved."""

from __future__ import annotations

import shlex
from contextlib import suppress
from dataclasses import replace

from convcheck.checking import wording
from convcheck.checking.measuring.agreement import Mismatch
from convcheck.checking.measuring.bench import REFUSAL, Trial
from convcheck.checking.measuring.exported import Exported
from convcheck.checking.measuring.locating import Search
from convcheck.checking.measuring.trials import Fault
from convcheck.errors import CannotRun
from convcheck.formats.onnx.model import OnnxModel
from convcheck.geometry import Windows
from convcheck.geometry.onnx import OnnxPadding
from convcheck.geometry.onnx_runtimes import disagreement
from convcheck.layers import Site, WindowLayer, spell
from convcheck.onnx_graph.facts import Array
from convcheck.onnx_graph.nodes import Node, opsets_of
from convcheck.onnx_graph.window_ops import WINDOW_OPS
from convcheck.replay import black_box
from convcheck.replay.alignment import reshapings
from convcheck.results.check import Confirmation, Finding
from convcheck.running import measures
from convcheck.running.noise import OF_TENSOR, RELATIVE

WHOLE_MODEL = "(model)"  # the layer of a finding that has none
_MOST_EXPLAINED = 3  # layers in a group; a cause is a change to one or two
_LISTED = 6  # of a group's layers
_VERBS = {"refused": "refuses", "crashed": "crashes on", "timed-out": "hangs on"}
_AS_A_WHOLE = {
    None: "the model as a whole",
    "open sizes": "the model while its input sizes are open",
    "external data": "the model while its weights are in a second file",
}


def describe(search: Search, fault: Fault, exported: Exported, pictures: bool) -> Finding:
    bench, trial, site_of = search.bench, fault.trial, exported.site_of
    quoted = shlex.quote(str(exported.path or "MODEL"))
    sized = " --input-shape NAME=DIMS" if fault.trait == "open sizes" else ""
    cause = _cause(search, fault)
    node = _culprit(fault, cause)
    site = site_of(node) if node else Site(WHOLE_MODEL, "Model", "", ("", ""))
    layer, windows = search.subject.windows_of(node) if node else (None, None)
    others = dict.fromkeys(site_of(each).name for each in fault.layers)
    others.pop(site.name, None)
    finding = Finding(
        rule=trial.rule or "",
        severity="error",
        layer=site.name,
        op=site.op,
        output=site.output,
        subgraph="",
        framework=bench.toolchain.name,
        message=_message(search, fault, [*others], cause),
        advice=f"convcheck fix {quoted} --target {bench.toolchain.name}{sized} -o OUT.onnx",
        inputs=search.subject.shapes,
        written=windows,
        ported=cause.ported if cause else None,
        geometry=_geometry(search, fault, layer, windows),
        version=bench.version,
        together_with=tuple(others),
        confirmation=Confirmation("confirmed", note="it gives no outputs", operands="activations"),
    )
    if trial.rule == REFUSAL:
        return finding
    padding = layer and layer.padding
    if layer and windows and isinstance(padding, OnnxPadding) and not cause:
        why = disagreement(windows, padding, layer.opset)
        remark = f" Runtimes differ here: {why}." if why else ""
        finding = replace(finding, message=finding.message + remark)
    return replace(
        finding,
        cause=cause.name if cause else "unknown",
        confirmation=_measurement(search, trial, pictures),
    )


def _cause(search: Search, fault: Fault) -> black_box.Cause | None:
    part, wrong = fault.trial.part, fault.trial.agreement.wrong
    if wrong and 0 < len(fault.layers) <= _MOST_EXPLAINED:
        feeds = {name: part.values[name] for name in part.inputs}
        half = search.bench.precision != "float32"
        actual = _comparable(search, wrong[0])
        with suppress(CannotRun):
            return black_box.prove(OnnxModel(part.graph), feeds, wrong[0].name, actual, half=half)
    return None


def _comparable(search: Search, wrong: Mismatch) -> Array:
    """An output of another shape, with its channels first if the toolchain may have moved them."""
    options = reshapings(wrong.expected.shape, wrong.actual.shape)
    moved = options and search.bench.toolchain.moves_channels
    return options[0].apply(wrong.actual) if moved else wrong.actual


def _culprit(fault: Fault, cause: black_box.Cause | None) -> Node | None:
    """Of a group: the layer with the cause, else its last window, else its last."""
    proved = [node for node in fault.layers if cause and cause.tensor in node.outputs]
    windows = [node for node in fault.layers if node.op in WINDOW_OPS]
    return next(reversed(proved or windows or fault.layers), None)


def _message(search: Search, fault: Fault, others: list[str], cause: black_box.Cause | None) -> str:
    title, ending = search.bench.title, fault.trial.ending
    what, company = "it", ""
    if fault.is_of_opset:
        model = fault.trial.part.proto
        what = f"even one Conv at opset {opsets_of(model)['']} and IR version {model.ir_version}"
    elif not fault.layers:
        what = _AS_A_WHOLE[fault.trait]
    elif others:
        more = f" and {len(others) - _LISTED} more" if len(others) > _LISTED else ""
        company = f" together with {', '.join(map(repr, others[-_LISTED:]))}{more}"
    if ending.status != "outputs":
        return f"{title} {_VERBS[ending.status]} {what}{company}: {ending.words}."
    if fault.trait:
        return f"{title} gives other values for {what}."
    wrong = fault.trial.agreement.wrong[0]
    if cause:
        how = cause.message
    elif wrong.expected.shape != wrong.actual.shape:
        shape = _comparable(search, wrong).shape
        who = "Together they give" if others else "It gives"
        how = f"{who} {spell(shape)}, not {spell(wrong.expected.shape)}."
    elif fault.layers:
        how = "No known cause reproduces its values."
    else:
        how = "No more of its layers could be singled out."
    where = " when its input size is dynamic" if search.trials.dynamic else ""
    return f"{title} gets {what} wrong{company}{where}. {how}"


def _geometry(
    search: Search, fault: Fault, layer: WindowLayer | None, windows: Windows | None
) -> str:
    """Baselines store this text, so it must not change. It leaves the toolchain's version out."""
    if fault.trait:
        return fault.trait
    if fault.is_of_opset:
        return f"opset {opsets_of(fault.trial.part.proto)['']}"
    if layer and windows:
        sizes = None if search.subject.is_dynamic else windows.sizes
        return wording.geometry(windows.kernel, layer.padding, sizes)
    words = []
    for node in fault.layers[-_LISTED:]:
        settings = sorted(node.attributes.items())
        plain = (f"{k}={v}" for k, v in settings if isinstance(v, int | float | str | tuple))
        words.append(" ".join([node.op, *plain]))
    return " + ".join(words)


def _measurement(search: Search, trial: Trial, pictures: bool) -> Confirmation:
    wrong = trial.agreement.wrong[0]
    expected, actual = wrong.expected, _comparable(search, wrong)
    largest, relative = measures.largest_error(expected, actual)
    notes, changed = [], None
    if expected.shape != actual.shape:
        notes.append(f"the output is {spell(actual.shape)} instead of {spell(expected.shape)}")
    elif largest is None:
        notes.append("one of the two holds NaN or an infinity")
    else:
        rounding = max(OF_TENSOR, RELATIVE[search.bench.precision]) * measures.scale(expected)
        changed = measures.gap(expected, actual, min(rounding, largest / 2)).changed
    if not search.whole.rule:
        notes.append("the model's outputs hide it on this input")
    return Confirmation(
        status="confirmed",
        note="; ".join(notes) or None,
        operands="activations",
        max_abs_error=largest,
        relative_error=relative,
        changed_share=changed,
        heat_map=measures.heat_map(expected, actual) if pictures and expected.ndim else None,
    )
