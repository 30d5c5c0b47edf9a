"""Every format is a valid document with the same verdict, and names stay text in it."""

import json
import ntpath
import os
import shutil
from html.parser import HTMLParser
from pathlib import Path
from urllib.parse import unquote

import jsonschema
import pytest
from junitparser import Error, Failure, JUnitXml
from markdown_it import MarkdownIt
from models import ROOT, SAMPLES, SHARED, needs_shared, net, node, window

from convcheck.reports import Format
from convcheck.rules import RULES

CASES = {"clean": 0, "resnet_stem": 1, "any_size": 1, "absent": 2}
HOSTILE = "</script><img src=x> [/red] `a` | *b* [l](u) %0A 卷积\n::error::boo\x1b[31m\x00"
SHOWN = r"</script><img src=x> [/red] `a` | *b* [l](u) %0A 卷积\n::error::boo\x1b[31m\x00"


def sample(name):
    return SAMPLES / f"{name}.onnx"


@pytest.fixture
def hostile(save):
    return save(net([window("Conv", "x", "y", 3, 2, 1, name=HOSTILE)], 8), "a,b: c.onnx")


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)

    def handle_data(self, data):
        self.text += data


@pytest.mark.parametrize("format", Format)
@pytest.mark.parametrize("name", CASES)
def test_the_exit_code_is_the_same_in_every_format(cli, tmp_path, format, name):
    printed = cli(sample(name), "--format", format)
    written = cli(sample(name), "--format", format, "-o", tmp_path / "new/report")
    assert printed.code == written.code == CASES[name]
    assert "layers checked" in written.out
    assert (tmp_path / "new/report").read_text("utf-8") == printed.out
    assert [path.name for path in (tmp_path / "new").iterdir()] == ["report"]


def test_a_report_never_replaces_a_model(cli, tmp_path):
    for name in ("m.onnx", "other.onnx"):
        shutil.copy(sample("clean"), tmp_path / name)
        assert cli(tmp_path / "m.onnx", "-o", tmp_path / name).code == 2
        assert (tmp_path / name).read_bytes() == sample("clean").read_bytes()


def test_several_reports_from_one_run(cli, tmp_path):
    outcome = cli(
        sample("resnet_stem"),
        "--also",
        f"json={tmp_path}/r.json",
        "--also",
        f"junit={tmp_path}/r.xml",
    )
    assert "error[ceil-mode]" in outcome.out
    assert len(json.loads((tmp_path / "r.json").read_text())["models"][0]["findings"]) == 2
    assert JUnitXml.fromfile(str(tmp_path / "r.xml")).failures == 2


def test_json_follows_its_published_schema(cli, hostile):
    schema = json.loads((ROOT / "convcheck/reports/check.schema.json").read_text())
    document = cli(hostile, *map(sample, CASES), "--format", "json", "--ignore", "ceil-mode").json
    jsonschema.validate(document, schema)
    first, definitions = document["models"][0], schema["$defs"]
    assert first["findings"][0]["layer"] == HOSTILE
    assert first["layers"][0]["frameworks"]["tensorflow"] == {
        "output_shape": [1, 2, 4, 4],
        "exact": False,
        "padding": "SAME",
    }
    assert definitions["finding"]["properties"]["rule"]["enum"] == list(RULES)
    for name, example in {
        "model": first,
        "finding": first["findings"][0],
        "layer": first["layers"][0],
    }.items():
        assert set(example) == set(definitions[name]["properties"])


@needs_shared
@pytest.mark.parametrize("name", CASES)
def test_sarif_is_valid(cli, hostile, name):
    schema = json.loads((SHARED / "guides/sarif-schema-2.1.0.json").read_text())
    for paths in ([sample(name)], [sample(name), hostile]):
        jsonschema.validate(cli(*paths, "--format", "sarif").json, schema)


def test_sarif_has_what_github_requires_and_stable_fingerprints(cli, hostile, monkeypatch):
    (hostile.parent / ".git").mkdir()
    (hostile.parent / "sub").mkdir()
    shutil.copy(sample("resnet_stem"), hostile.parent / "sub")
    monkeypatch.chdir(hostile.parent / "sub")
    (first,) = cli("..", "--format", "sarif").json["runs"]
    monkeypatch.chdir(hostile.parent)
    (second,) = cli(".", "--static", "--format", "sarif").json["runs"]
    described = {rule["id"]: rule for rule in first["tool"]["driver"]["rules"]}
    for result in first["results"]:
        rule, place = described[result["ruleId"]], result["locations"][0]["physicalLocation"]
        assert all(
            0 < len(rule[key]["text"]) < 1024
            for key in ("shortDescription", "fullDescription", "help")
        )
        assert (hostile.parent / unquote(place["artifactLocation"]["uri"])).is_file()
        assert place["region"] == {"startLine": 1, "startColumn": 1, "endLine": 1, "endColumn": 1}
    prints = [
        [r["partialFingerprints"]["primaryLocationLineHash"] for r in run["results"]]
        for run in (first, second)
    ]
    assert prints[0] == prints[1]
    assert len(set(prints[0])) == 3


def paths_in_ci_reports(cli, model):
    result = cli(model, "--format", "sarif").json["runs"][0]["results"][0]
    annotation = cli(model, "--format", "github").out.removeprefix("::error file=")
    uri = result["locations"][0]["physicalLocation"]["artifactLocation"]["uri"]
    return uri, annotation.partition(",")[0]


def test_paths_start_at_the_models_repository(cli, tmp_path, monkeypatch):
    for folder in ("here/.git", "there/.git", "there/zoo"):
        (tmp_path / folder).mkdir(parents=True)
    model = shutil.copy(sample("resnet_stem"), tmp_path / "there/zoo/m.onnx")
    monkeypatch.chdir(tmp_path / "here")
    assert paths_in_ci_reports(cli, model) == ("zoo/m.onnx",) * 2
    (tmp_path / "there/zoo/.git").write_text("gitdir: ../.git/modules/zoo")
    (tmp_path / "there/.gitmodules").touch()
    assert paths_in_ci_reports(cli, model) == ("zoo/m.onnx",) * 2


def test_a_linked_folder_is_named_as_the_repository_has_it(cli, tmp_path, monkeypatch):
    for folder in ("repo/.git", "repo/zoo", "store"):
        (tmp_path / folder).mkdir(parents=True)
        shutil.copy(sample("resnet_stem"), tmp_path / folder / "m.onnx")
    (tmp_path / "repo/outward").symlink_to("../store")
    (tmp_path / "repo/inward").symlink_to("zoo")
    monkeypatch.chdir(tmp_path / "repo")
    assert paths_in_ci_reports(cli, "outward/m.onnx") == ("outward/m.onnx",) * 2
    assert paths_in_ci_reports(cli, "inward/m.onnx") == ("zoo/m.onnx",) * 2


def test_a_model_on_another_drive_keeps_its_whole_path(cli, tmp_path, monkeypatch):
    model = Path(shutil.copy(sample("resnet_stem"), tmp_path))
    monkeypatch.setattr(os.path, "relpath", lambda *paths: ntpath.relpath("D:/m", "C:/"))
    assert paths_in_ci_reports(cli, model)[0] == model.as_uri()
    assert cli(model, "--write-baseline", tmp_path / "base.json").code == 0
    assert cli(model, "--baseline", tmp_path / "base.json").code == 0


def test_junit_is_read_back(cli, hostile, save):
    twins = save(
        net([window("Conv", "x", out, 3, 2, 1, name="twin") for out in "ab"], 8), "twins.onnx"
    )
    unknown = save(net([node("FancyPool", "x", "y", domain="vendor")], 8), "unknown.onnx")
    paths = [sample("clean"), sample("absent"), hostile, twins, unknown]
    report = JUnitXml.fromstring(cli(*paths, "--format", "junit").out.encode())
    clean, absent, named, repeated, unchecked = ([*suite] for suite in report)
    assert [case.is_passed for case in clean] == [True]
    assert isinstance(absent[0].result[0], Error)
    assert isinstance(named[0].result[0], Failure)
    assert SHOWN in named[0].name
    assert SHOWN in named[0].result[0].text
    assert len({case.name for case in repeated}) == 2
    assert [case.is_skipped for case in unchecked] == [True, False]
    assert (report.tests, report.failures, report.errors) == (7, 4, 1)


def test_github_annotations_are_escaped_and_errors_come_first(cli, hostile, monkeypatch):
    monkeypatch.chdir(hostile.parent)
    error, warning, total = cli(
        sample("tensorflow_style"), hostile, "--format", "github"
    ).out.splitlines()
    assert error.startswith(
        "::error file=a%2Cb%3A c.onnx,title=asymmetric-padding::" + SHOWN.replace("%", "%25")
    )
    assert warning.startswith("::warning file=")
    assert total.startswith("convcheck: Failed: 1 error, 1 warning")


def test_names_stay_text_in_the_terminal(cli, hostile):
    for command in ("check", "shapes"):
        out = cli(command, hostile).out
        assert SHOWN in out
        assert not any(line.lstrip().startswith("::") for line in out.splitlines())


def test_names_stay_text_in_markdown(cli, hostile):
    page = Page(
        MarkdownIt("commonmark").enable("table").render(cli(hostile, "--format", "markdown").out)
    )
    assert SHOWN in page.text
    assert page.tags.count("td") == 6
    assert not {"img", "a", "em", "code", "script"} & set(page.tags)


def test_names_stay_text_in_html(cli, hostile):
    page = Page(cli(hostile, "--format", "html").out)
    assert SHOWN in page.text
    assert not {"img", "script", "link"} & set(page.tags)


@pytest.mark.parametrize(("scheme", "width"), [("light", 1100), ("dark", 1100), ("light", 360)])
def test_html_in_a_browser(cli, hostile, tmp_path, scheme, width):
    playwright = pytest.importorskip("playwright.sync_api", reason="needs the dev extra")
    chromium = shutil.which("chromium") or pytest.skip("needs chromium on PATH")
    cli(sample("resnet_stem"), hostile, "--format", "html", "-o", tmp_path / "report.html")
    quiet = [
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
        "--disable-quic",
    ]
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=chromium, args=quiet)
        page = browser.new_page(color_scheme=scheme, viewport={"width": width, "height": 800})
        requests = []
        page.on("request", lambda request: requests.append(request.url))
        page.goto((tmp_path / "report.html").as_uri())
        assert len(requests) == 1
        assert page.locator("main > :first-child").inner_text() == "Failed"
        assert [
            page.locator(f"svg.{kind}:visible").count() for kind in ("windows", "heat", "depth")
        ] == [3, 3, 2]
        assert SHOWN in page.inner_text("main")
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        red = int(
            page.evaluate("getComputedStyle(document.body).backgroundColor")[4:].split(",")[0]
        )
        assert (red < 128) == (scheme == "dark")
