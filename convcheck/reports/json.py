"""The reports that programs read, as `check.schema.json` and `diff.schema.json` describe them.

Every key is written out here, so that changing a result type does not change what is published.
"""

from __future__ import annotations

import json
import math
from collections.abc import Sequence
from dataclasses import fields, is_dataclass
from typing import Any

from convcheck.results.check import (
    Confirmation,
    Drift,
    Finding,
    LayerResult,
    ModelResult,
    Reading,
    Run,
    SizeAxis,
    Sizes,
    SizeSet,
    TargetStatus,
    ToolchainRun,
    WorstSample,
)
from convcheck.results.diff import (
    Coverage,
    DiffResult,
    Divergence,
    FedInput,
    InputPair,
    LayerError,
    LayerNoise,
    OutputPair,
)

SCHEMA = 1
JsonObject = dict[str, Any]


def render(run: Run) -> str:
    """The report of `check` and of `shapes`."""
    return dumps(_plain(_run(run)))


def render_diff(result: DiffResult) -> str:
    """The report of `diff`."""
    return dumps(_plain(_diff(result)))


def render_targets(targets: Sequence[TargetStatus]) -> str:
    """The report of `targets`."""
    rows = [
        {
            "name": target.name,
            "kind": target.kind,
            "installed": target.kind == "framework" or target.version is not None,
            "version": target.version,
            "python": target.python,
            "install": target.install,
            "problem": target.problem,
        }
        for target in targets
    ]
    return dumps({"schema": SCHEMA, "targets": rows})


def dumps(document: JsonObject) -> str:
    """A document as indented, strictly valid JSON."""
    return json.dumps(document, indent=2, allow_nan=False) + "\n"


def _plain(value: Any) -> Any:
    """A value in JSON's own types: null for infinity and NaN, and text for any other type."""
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, tuple | list):
        return [_plain(item) for item in value]
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    return str(value)


def _run(run: Run) -> JsonObject:
    return {
        "schema": SCHEMA,
        "passed": run.exit_code == 0,
        "models": [_model(model) for model in run.models],
        "notes": run.notes,
    }


def _model(model: ModelResult) -> JsonObject:
    return {
        "path": model.path,
        "error": model.error,
        "inputs": model.inputs,
        "layers": [_layer(layer) for layer in model.layers],
        "findings": [_finding(finding) for finding in model.findings],
        "drift": [_drift(drift) for drift in model.drift],
        "toolchains": [_toolchain_run(run) for run in model.toolchains],
        "sizes": _sizes(model.sizes) if model.sizes else None,
        "notes": model.notes,
        "ignored": [_finding(finding) for finding in model.ignored],
        "baselined": [_finding(finding) for finding in model.baselined],
        "passed": model.passed,
    }


def _layer(layer: LayerResult) -> JsonObject:
    return {
        "name": layer.name,
        "op": layer.op,
        "output": layer.output,
        "subgraph": layer.subgraph,
        "input_shape": layer.input_shape,
        "output_shape": layer.output_shape,
        "frameworks": {name: _reading(reading) for name, reading in layer.frameworks.items()},
    }


def _reading(reading: Reading) -> JsonObject:
    """The one open object: a framework adds its own settings, which cannot replace these keys."""
    published: JsonObject = {"output_shape": reading.output_shape, "exact": reading.exact}
    for name, value in reading.settings.items():
        published.setdefault(name, _setting(value))
    return published


def _setting(value: Any) -> Any:
    """A plugin's setting may hold dataclasses of its own, whose fields only it knows."""
    if isinstance(value, tuple | list):
        return [_setting(item) for item in value]
    if isinstance(value, dict):
        return {key: _setting(item) for key, item in value.items()}
    if is_dataclass(value):
        return {field.name: _setting(getattr(value, field.name)) for field in fields(value)}
    return value


def _finding(finding: Finding) -> JsonObject:
    return {
        "rule": finding.rule,
        "severity": finding.severity,
        "layer": finding.layer,
        "op": finding.op,
        "output": finding.output,
        "subgraph": finding.subgraph,
        "framework": finding.framework,
        "message": finding.message,
        "advice": finding.advice,
        "confirmation": _confirmation(finding.confirmation),
        "when": finding.when,
        "inputs": finding.inputs,
        "geometry": finding.geometry,
        "ignored_because": finding.ignored_because,
        "module": finding.module,
        "version": finding.version,
        "cause": finding.cause,
        "together_with": finding.together_with,
        "reproducer": finding.reproducer,
    }


def _toolchain_run(run: ToolchainRun) -> JsonObject:
    return {
        "name": run.name,
        "version": run.version,
        "precision": run.precision,
        "status": run.status,
        "max_abs_error": run.max_abs_error,
        "relative_error": run.relative_error,
        "sizes": run.sizes,
        "layers": run.layers,
        "unmeasured": run.unmeasured,
    }


def _confirmation(confirmation: Confirmation) -> JsonObject:
    return {
        "status": confirmation.status,
        "note": confirmation.note,
        "operands": confirmation.operands,
        "max_abs_error": confirmation.max_abs_error,
        "relative_error": confirmation.relative_error,
        "changed_share": confirmation.changed_share,
    }


def _drift(drift: Drift) -> JsonObject:
    return {
        "framework": drift.framework,
        "status": drift.status,
        "note": drift.note,
        "stops_at": drift.stops_at,
        "max_abs_error": drift.max_abs_error,
        "relative_error": drift.relative_error,
        "cosine": drift.cosine,
        "top1_agreement": drift.top1_agreement,
        "samples": drift.samples,
        "worst_sample": _worst_sample(drift.worst_sample),
    }


def _worst_sample(sample: WorstSample | None) -> JsonObject | None:
    if sample is None:
        return None
    return {"name": sample.name, "cosine": sample.cosine, "relative_error": sample.relative_error}


def _sizes(sizes: Sizes) -> JsonObject:
    safe = None
    if sizes.safe is not None:
        safe = [[_size_set(each) for each in row] for row in sizes.safe]
    return {
        "axes": [_size_axis(axis) for axis in sizes.axes],
        "safe": safe,
        "summary": sizes.summary,
    }


def _size_axis(axis: SizeAxis) -> JsonObject:
    return {
        "name": axis.name,
        "dims": axis.dims,
        "valid": _size_set(axis.valid),
        "covered": axis.covered,
    }


def _size_set(sizes: SizeSet) -> JsonObject:
    return {
        "period": sizes.period,
        "residues": sizes.residues,
        "start": sizes.start,
        "stop": sizes.stop,
        "also": sizes.also,
    }


def _diff(result: DiffResult) -> JsonObject:
    return {
        "schema": SCHEMA,
        "source": result.source,
        "converted": result.converted,
        "equal": result.equal,
        "precision": result.precision,
        "inputs": [_input_pair(pair) for pair in result.inputs],
        "outputs": [_output_pair(pair) for pair in result.outputs],
        "unpaired": result.unpaired,
        "divergence": _divergence(result.divergence) if result.divergence else None,
        "divergences": [_divergence(divergence) for divergence in result.divergences],
        "runs": [[_fed_input(fed) for fed in run] for run in result.runs],
        "samples": result.samples,
        "preprocessing": [
            {"model": each.model, "input": each.input, "steps": each.steps}
            for each in result.preprocessing
        ],
        "coverage": _coverage(result.coverage) if result.coverage else None,
        "layers": [_layer_error(layer) for layer in result.layers],
        "noise": [_layer_noise(layer) for layer in result.noise],
        "matched_tensors": result.matched_tensors,
        "error_by_depth": result.error_by_depth,
        "notes": result.notes,
        "tolerance": result.tolerance,
    }


def _input_pair(pair: InputPair) -> JsonObject:
    return {
        "source": pair.source,
        "converted": pair.converted,
        "source_shape": pair.source_shape,
        "converted_shape": pair.converted_shape,
        "layout": pair.layout,
    }


def _output_pair(pair: OutputPair) -> JsonObject:
    return {
        "source": pair.source,
        "converted": pair.converted,
        "source_shape": pair.source_shape,
        "converted_shape": pair.converted_shape,
        "equal": pair.equal,
        "max_abs_error": pair.max_abs_error,
        "relative_error": pair.relative_error,
        "cosine": pair.cosine,
        "top1_agreement": pair.top1_agreement,
        "worst_sample": _worst_sample(pair.worst_sample),
    }


def _fed_input(fed: FedInput) -> JsonObject:
    return {
        "name": fed.name,
        "shape": fed.shape,
        "low": fed.low,
        "high": fed.high,
        "seeded": fed.seeded,
    }


def _layer_error(layer: LayerError) -> JsonObject:
    return {
        "source_layer": layer.source_layer,
        "converted_layer": layer.converted_layer,
        "own_error": layer.own_error,
        "equal": layer.equal,
    }


def _layer_noise(layer: LayerNoise) -> JsonObject:
    return {
        "source_layer": layer.source_layer,
        "sqnr_db": layer.sqnr_db,
        "clipped": layer.clipped,
    }


def _divergence(divergence: Divergence) -> JsonObject:
    return {
        "source_layer": divergence.source_layer,
        "converted_layer": divergence.converted_layer,
        "source_module": divergence.source_module,
        "converted_module": divergence.converted_module,
        "cause": divergence.cause,
        "proved": divergence.proved,
        "message": divergence.message,
        "advice": divergence.advice,
        "max_abs_error": divergence.max_abs_error,
        "relative_error": divergence.relative_error,
        "proof_error": divergence.proof_error,
    }


def _coverage(coverage: Coverage) -> JsonObject:
    return {
        "tensors": coverage.tensors,
        "matched": coverage.matched,
        "layers": coverage.layers,
        "judged": coverage.judged,
    }
