"""SARIF 2.1.0, with every field that GitHub code scanning requires."""

from __future__ import annotations

import hashlib
import os
from pathlib import Path
from typing import Any
from urllib.parse import quote

from convcheck import __version__
from convcheck.files import in_repository
from convcheck.reports import phrases
from convcheck.reports.json import dumps
from convcheck.results import Run
from convcheck.rules import RULES, Rule

_SCHEMA = (
    "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"
)
_UNREADABLE = Rule(
    "unreadable",
    "The model could not be read.",
    "The file is missing, damaged or not a model, so none of its layers was checked.",
    "Mend the cause that the message names.",
)


def _uri(model: str) -> str:
    path = Path(in_repository(model))
    return path.as_uri() if path.is_absolute() else quote(os.fsencode(path.as_posix()))


def render(run: Run) -> str:
    rules, results, failures = [*RULES.values(), _UNREADABLE], [], []
    for model in run.models:
        uri = _uri(model.path)
        if model.error is not None:
            text = phrases.printable(f"{model.path}: {model.error}")
            results.append(_result(_UNREADABLE.name, "error", text, uri))
            failures.append({key: results[-1][key] for key in ("level", "message", "locations")})
        for finding in phrases.worst_first(model.findings):
            identity = (finding.framework or "", finding.subgraph, finding.output)
            results.append(
                _result(
                    finding.rule, finding.severity, phrases.sentence(finding, model), uri, *identity
                )
            )
            results[-1]["locations"][0]["logicalLocations"] = [{"name": finding.layer}]
    driver = {"name": "convcheck", "version": __version__, "rules": list(map(_rule, rules))}
    invocation = {"executionSuccessful": not failures, "toolExecutionNotifications": failures}
    only_run = {"tool": {"driver": driver}, "invocations": [invocation], "results": results}
    return dumps({"$schema": _SCHEMA, "version": "2.1.0", "runs": [only_run]})


def _rule(rule: Rule) -> dict[str, Any]:
    return {
        "id": rule.name,
        "shortDescription": {"text": rule.summary},
        "fullDescription": {"text": rule.explanation},
        "help": {"text": rule.remedy},
    }


def _result(rule: str, level: str, text: str, uri: str, *identity: str) -> dict[str, Any]:
    fingerprint = hashlib.sha256("\0".join([rule, uri, *identity]).encode()).hexdigest()[:32]
    region = dict.fromkeys(["startLine", "startColumn", "endLine", "endColumn"], 1)
    return {
        "ruleId": rule,
        "level": level,
        # In a SARIF message, [text](target) is a link.
        "message": {"text": text.replace("](", "\\](")},
        "locations": [{"physicalLocation": {"artifactLocation": {"uri": uri}, "region": region}}],
        "partialFingerprints": {"primaryLocationLineHash": fingerprint},
    }
