"""The reports with which `diff` gates a build."""

import json

import onnx
import pytest
from junitparser import Error, Failure, JUnitXml
from models import SAMPLES

STEM, PORTED = SAMPLES / "resnet_stem.onnx", SAMPLES / "resnet_stem_ported.onnx"


def outcomes(path):
    return [[type(x) for x in case.result] for suite in JUnitXml.fromfile(path) for case in suite]


def test_one_run_writes_every_report(cli, tmp_path):
    names = ("junit", "markdown", "json", "html", "text")
    also = [word for name in names for word in ("--also", f"{name}={tmp_path / name}")]
    outcome = cli("diff", STEM, PORTED, "--format", "github", *also)
    faults = json.loads((tmp_path / "json").read_text())["divergences"]
    assert outcome.code == 1 and faults
    assert outcomes(str(tmp_path / "junit")) == [[Failure]] * len(faults)
    annotations = [line for line in outcome.out.splitlines() if line.startswith("::error file=")]
    assert len(annotations) == len(faults) and "resnet_stem_ported.onnx,title=" in annotations[0]
    for name in ("markdown", "html", "text"):
        assert all(each["cause"] in (tmp_path / name).read_text() for each in faults)


def test_an_equal_port_is_one_passed_case(cli, tmp_path):
    outcome = cli("diff", STEM, STEM, "--format", "markdown", "--also", f"junit={tmp_path / 'j'}")
    assert (outcome.code, outcomes(str(tmp_path / "j"))) == (0, [[]])
    assert outcome.out.startswith("## convcheck diff: equal")


def test_a_green_report_does_not_outlive_a_run_that_could_not_compare(cli, tmp_path):
    report = ("--also", f"junit={tmp_path / 'j'}", "--format", "github")
    assert cli("diff", STEM, STEM, *report).code == 0
    outcome = cli("diff", STEM, tmp_path / "absent.onnx", *report)
    assert (outcome.code, outcomes(str(tmp_path / "j"))) == (2, [[Error]])
    assert "title=not compared" in outcome.out and "absent.onnx" in outcome.err


def test_a_layers_name_stays_text(cli, save, tmp_path):
    source = onnx.load(STEM)
    source.graph.node[0].name = "a|b <img src=x>\n::stop-commands::[l](http://x)\x00"
    also = ("--also", f"junit={tmp_path / 'j'}", "--also", f"markdown={tmp_path / 'm'}")
    outcome = cli("diff", save(source), PORTED, "--format", "github", *also)
    assert not any(line.startswith("::stop") for line in outcome.out.splitlines())
    assert outcomes(str(tmp_path / "j"))[0] == [Failure]
    markdown = (tmp_path / "m").read_text()
    assert "a\\|b &lt;img" in markdown and "](http://" not in markdown


@pytest.mark.parametrize("also", ["sarif=x", "junit", "junit={port}", "junit={report}"])
def test_a_bad_also_is_refused_before_anything_runs(cli, save, tmp_path, also):
    port = save(onnx.load(PORTED))
    before, report = port.read_bytes(), tmp_path / "report"
    outcome = cli("diff", STEM, port, "-o", report, "--also", also.format(port=port, report=report))
    assert (outcome.code, port.read_bytes(), report.exists()) == (2, before, False)
