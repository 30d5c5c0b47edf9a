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
from convcheck.results.check import Finding, ModelResult, Run
from convcheck.rules import RULES, Rule

_SCHEMA = (
    "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"
)
_UNREADABLE = Rule(
    name="unreadable",
    summary="The model could not be read.",
    explanation="The file is missing, damaged or not a model, so none of its layers was checked.",
    remedy="Mend the cause that the message names.",
)


def _uri(model: str) -> str:
    """A model's path from the root of its repository, or a file: URI if there is no such path."""
    path = Path(in_repository(model))
    return path.as_uri() if path.is_absolute() else quote(os.fsencode(path.as_posix()))


def render(run: Run) -> str:
    results, failures = [], []
    for model in run.models:
        uri = _uri(model.path)
        if model.error is not None:
            text = phrases.printable(f"{model.path}: {model.error}")
            unreadable = _result(rule=_UNREADABLE.name, level="error", text=text, uri=uri)
            results.append(unreadable)
            failures.append({key: unreadable[key] for key in ("level", "message", "locations")})
        results += [_finding(each, model, uri) for each in phrases.worst_first(model.findings)]
    rules = [_rule(rule) for rule in (*RULES.values(), _UNREADABLE)]
    driver = {"name": "convcheck", "version": __version__, "rules": rules}
    invocation = {"executionSuccessful": not failures, "toolExecutionNotifications": failures}
    only_run = {"tool": {"driver": driver}, "invocations": [invocation], "results": results}
    return dumps({"$schema": _SCHEMA, "version": "2.1.0", "runs": [only_run]})


def _finding(finding: Finding, model: ModelResult, uri: str) -> dict[str, Any]:
    result = _result(
        rule=finding.rule,
        level=finding.severity,
        text=phrases.sentence(finding, model),
        uri=uri,
        identity=(finding.framework or "", finding.subgraph, finding.output),
    )
    result["locations"][0]["logicalLocations"] = [{"name": finding.layer}]
    return result


def _rule(rule: Rule) -> dict[str, Any]:
    return {
        "id": rule.name,
        "shortDescription": {"text": rule.summary},
        "fullDescription": {"text": rule.explanation},
        "help": {"text": rule.remedy},
    }


def _result(
    *, rule: str, level: str, text: str, uri: str, identity: tuple[str, ...] = ()
) -> dict[str, Any]:
    """One alert. `identity` tells it from others of its rule and file, from one run to the next."""
    fingerprint = hashlib.sha256("\0".join([rule, uri, *identity]).encode()).hexdigest()[:32]
    # GitHub requires a region, though a model has no lines.
    region = dict.fromkeys(["startLine", "startColumn", "endLine", "endColumn"], 1)
    return {
        "ruleId": rule,
        "level": level,
        # In a SARIF message, [text](target) is a link.
        "message": {"text": text.replace("](", "\\](")},
        "locations": [{"physicalLocation": {"artifactLocation": {"uri": uri}, "region": region}}],
        "partialFingerprints": {"primaryLocationLineHash": fingerprint},
    }
