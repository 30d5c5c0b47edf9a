"""JUnit XML: a suite for each model and a case for each finding."""

from __future__ import annotations

from collections import Counter
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from convcheck.reports import phrases
from convcheck.results import ModelResult, Run

_COUNTED = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}


def render(run: Run) -> str:
    root = Element("testsuites", name="convcheck")
    for model in run.models:
        _suite(SubElement(root, "testsuite", name=phrases.printable(model.path)), model)
    for element in (root, *root):
        element.attrib |= {
            name: str(len(element.findall(f".//{tag}"))) for name, tag in _COUNTED.items()
        }
    indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{tostring(root, "unicode")}\n'


def _suite(suite: Element, model: ModelResult) -> None:
    path, taken = phrases.printable(model.path), Counter[str]()

    def case(name: str, tag: str, text: str) -> None:
        # GitLab drops a case whose name repeats, and Jenkins splits a class name at its dot.
        taken[name] += 1
        name = phrases.printable(name) + f" ({taken[name]})" * (taken[name] > 1)
        element = SubElement(
            suite,
            "testcase",
            classname=path.removesuffix(Path(path).suffix),
            name=name,
            file=path,
            time="0",
        )
        attributes = {} if tag == "system-out" else {"message": phrases.printable(text)}
        SubElement(element, tag, attributes).text = phrases.printable(text)

    if model.error is not None:
        case("read", "error", model.error)
    elif model.passed:
        case("portable", "system-out", phrases.tally(Run((model,))))
    for finding in phrases.worst_first(model.findings):
        tag = "failure" if model.fail_on in ("warning", finding.severity) else "system-out"
        name = " ".join(filter(None, [finding.rule, finding.framework, phrases.place(finding)]))
        case(
            name,
            "skipped" if finding.rule == "unchecked" else tag,
            phrases.sentence(finding, model),
        )
    # A skipped case alone would show the model as green.
    if model.failing and all(finding.rule == "unchecked" for finding in model.failing):
        case("portable", "failure", phrases.tally(Run((model,))))
