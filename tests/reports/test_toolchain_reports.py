"""A toolchain's findings reach every report, and its words stay text in them."""

import json
from xml.etree import ElementTree

import jsonschema
import pytest
from fake_toolchain import chain
from markdown_it import MarkdownIt
from models import ROOT, SAMPLES

from convcheck.reports import Format

STEM = SAMPLES / "resnet_stem.onnx"
SCHEMA = json.loads((ROOT / "convcheck/reports/check.schema.json").read_text())
HOSTILE = "</script><img src=x> [/red] `a` | *b* [l](u) %0A 卷积\n::error::boo\x1b]0;title\x07\x00"


@pytest.fixture
def reports(cli, fake, tmp_path, monkeypatch):
    fake.serve(monkeypatch)

    def every_format(*arguments):
        outcome = cli(*arguments, *(f"--also={each}={tmp_path}/report.{each}" for each in Format))
        assert (outcome.code, outcome.err) == (1, "")
        return {each.value: (tmp_path / f"report.{each}").read_text("utf-8") for each in Format}

    return every_format


def table(text):
    lines = [line.split() for line in text.splitlines()]
    start = next(at for at, words in enumerate(lines) if words[:2] == ["layer", "op"])
    return lines[start : lines.index([], start)]


def test_every_format_has_the_layer_the_version_the_cause_and_the_error(reports, fake):
    fake.does(same_padding="Conv")
    for format, report in reports(STEM, "--target=fake").items():
        for words in ("toolchain-drift", "conv1", "Fake 1.0", "asymmetric-padding"):
            assert words in report, format
        assert "max_abs_error" in report or "max error" in report, format


def test_a_cause_is_drawn(reports, fake):
    fake.does(same_padding="Conv")
    written = reports(STEM, "--target=fake")
    rows = [line.split()[-14:] for line in written["text"].splitlines() if "112x112" in line]
    assert [" ".join(row).count(" o") for row in rows] == [3, 2]
    assert "<svg" in written["html"]


def test_json_follows_its_schema_for_every_kind_of_finding(reports, fake, save, tmp_path):
    fake.does(wrong_fused="Relu MaxPool", wrong_odd="Tanh", refuse="Elu")
    fake.does("fake-other", wrong_graph="g")
    path = save(chain("Relu", "MaxPool", "Tanh", "Elu", size=["height", "width"]))
    targets = "--target=fake", "--target=fake-other", "--target=tensorflow"
    document = json.loads(reports(path, *targets, "--reproducer", tmp_path / "bugs")["json"])
    jsonschema.validate(document, SCHEMA)
    (model,) = document["models"]
    assert [(x["name"], x["status"]) for x in model["toolchains"]] == [
        ("fake", "refused"),
        ("fake-other", "wrong"),
    ]
    found = {x["layer"]: x for x in model["findings"]}
    assert {"tanh2", "elu3", "(model)"} <= found.keys()
    assert found["elu3"]["reproducer"] == str(tmp_path / "bugs/fake-elu3")


def test_a_toolchains_words_stay_text(reports, fake, save):
    fake.does(refuse="Relu", words=HOSTILE, complaint=f"error {HOSTILE[:-1]}")
    written = reports(save(chain("Relu")), "--target=fake")
    for format, report in written.items():
        assert "boo" in report and not {"\x1b", "\x07", "\x00"} & set(report), format
    assert "<img" not in written["html"] and "&lt;img src=x&gt;" in written["html"]
    markdown = MarkdownIt("commonmark").enable("table").render(written["markdown"])
    assert markdown.count("<td>") == 6
    assert not any(tag in markdown for tag in ("<img", "<a ", "<em>", "<code>"))
    assert [line[:12] for line in written["github"].splitlines()] == [
        "::error file",
        "convcheck: F",
    ]
    assert "%250A" in written["github"]
    assert "<img src=x>" in ElementTree.fromstring(written["junit"]).find(".//failure").text
    assert "<img src=x>" in json.loads(written["json"])["models"][0]["findings"][0]["message"]
    (result,) = json.loads(written["sarif"])["runs"][0]["results"]
    assert "[l](u)" not in result["message"]["text"]  # which SARIF reads as a link


def test_several_targets_end_in_a_table_of_layers_against_targets(reports, fake):
    fake.does(wrong="MaxPool")
    fake.does("fake-other", refuse="Gemm", wrong="Flatten")
    targets = [f"--target={name}" for name in ("pytorch", "fake", "fake-other")]
    written = reports(STEM, *targets, "--ignore=toolchain-drift:flatten")
    assert table(written["text"]) == [
        ["layer", "op", "pytorch", "fake", "fake-other"],
        ["pool1", "MaxPool", "ok", "wrong", "ok"],
        ["scores", "Gemm", "-", "ok", "refused"],
        ["flatten", "Flatten", "-", "ok", "ignored"],
        ["whole", "model", "-", "wrong", "refused"],
    ]
    assert "| scores | Gemm | - | ok | refused |" in written["markdown"]
    assert "<th>fake-other</th>" in written["html"]
    assert "whole model" not in reports(STEM, "--target=fake")["text"]


def test_only_the_default_says_that_it_is_about_a_direct_port(cli, tmp_path):
    for options in ((), ("-o", tmp_path / "report")):
        lines = cli(STEM, SAMPLES / "clean.onnx", "--static", *options).out.splitlines()
        (line,) = (line for line in lines if "about a direct port" in line)
        assert "--target openvino" in line
    assert "direct port" not in cli(STEM, "--static", "--target=tensorflow").out
