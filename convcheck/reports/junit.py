"""JUnit XML: a suite for each model and a case for each finding."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from convcheck.reports import phrases
from convcheck.results.check import Finding, ModelResult, Run

_COUNTED = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}


class Case(NamedTuple):
    """One test case of the report."""

    name: str
    tag: str  # "failure", "error", "skipped", or "system-out" for one that passes
    text: str


def render(run: Run) -> str:
    return document([(model.path, _cases(model)) for model in run.models])


def document(suites: Iterable[tuple[str, Iterable[Case]]]) -> str:
    """From each model's path and cases."""
    root = Element("testsuites", name="convcheck")
    root.extend([_suite(path, cases) for path, cases in suites])
    for element in (root, *root):
        for attribute, tag in _COUNTED.items():
            element.set(attribute, str(len(element.findall(f".//{tag}"))))
    indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{tostring(root, "unicode")}\n'


def _suite(model: str, cases: Iterable[Case]) -> Element:
    path = phrases.printable(model)
    classname = path.removesuffix(Path(path).suffix)  # Jenkins splits a class name at its dot
    suite = Element("testsuite", name=path)
    uses = Counter[str]()
    for case in cases:
        name, text = phrases.printable(case.name), phrases.printable(case.text)
        uses[case.name] += 1
        if uses[case.name] > 1:  # GitLab drops a case whose name repeats
            name += f" ({uses[case.name]})"
        element = SubElement(suite, "testcase", classname=classname, name=name, file=path, time="0")
        attributes = {} if case.tag == "system-out" else {"message": text}
        SubElement(element, case.tag, attributes).text = text
    return suite


def _cases(model: ModelResult) -> Iterator[Case]:
    if model.error is not None:
        yield Case(name="read", tag="error", text=model.error)
    elif model.passed:
        yield Case(name="portable", tag="system-out", text=phrases.tally(Run(models=(model,))))
    for finding in phrases.worst_first(model.findings):
        name = " ".join(filter(None, [finding.rule, finding.framework, phrases.place(finding)]))
        yield Case(name=name, tag=_tag(finding, model), text=phrases.sentence(finding, model))
    # A skipped case alone would show the model as green.
    if model.failing and all(finding.rule == "unchecked" for finding in model.failing):
        yield Case(name="portable", tag="failure", text=phrases.tally(Run(models=(model,))))


def _tag(finding: Finding, model: ModelResult) -> str:
    if finding.rule == "unchecked":
        return "skipped"
    fails = model.fail_on in ("warning", finding.severity)
    return "failure" if fails else "system-out"
