"""`diff`'s reports and options, on results that are built directly."""

import json
import math
import shutil
from dataclasses import replace
from functools import cache

import jsonschema
import pytest
from models import ROOT, SAMPLES

import convcheck
from convcheck.reports.diff import render, summary
from convcheck.reports.error_chart import error_chart
from convcheck.results import (
    DiffResult,
    Divergence,
    FedInput,
    InputPair,
    LayerError,
    LayerNoise,
    OutputPair,
)

HOSTILE = "</title></svg><img src=x> [/red] 卷积\n::error::boo\x1b[31m" + "W" * 300
SHOWN = r"</title></svg><img src=x> [/red] 卷积\n::error::boo\x1b[31m" + "W" * 300
SHAPE = (1, 3, 224, 224)
RAN = "on seeded input from -4.2 to 4.4 at 1x3x224x224"
OUTPUT = OutputPair(
    source="y",
    converted="logits",
    source_shape=(1, 10),
    converted_shape=(1, 10),
    equal=True,
    max_abs_error=0.02,
    relative_error=0.01,
    cosine=0.998,
    top1_agreement=0.875,
)


def fed(name="x", shape=SHAPE, low=-4.21, high=4.38, seeded=True):
    return FedInput(name=name, shape=shape, low=low, high=high, seeded=seeded)


def drift(layer="conv1", **changes):
    found = Divergence(
        source_layer=layer,
        converted_layer=f"{layer}_port",
        cause="asymmetric-padding",
        proved=True,
        message="The port pads at the end.",
        advice="Pad explicitly.",
        max_abs_error=0.5,
        relative_error=0.25,
        proof_error=1e-7,
    )
    return replace(found, **changes)


def own(name, error, equal=True):
    return LayerError(source_layer=name, converted_layer=name, own_error=error, equal=equal)


def result(**changes):
    pair = InputPair(
        source="x", converted="x", source_shape=SHAPE, converted_shape=SHAPE, layout="same"
    )
    plain = DiffResult(
        source="a.onnx",
        converted="b.tflite",
        precision="integer",
        inputs=(pair,),
        outputs=(OUTPUT,),
        unpaired={"source": (), "converted": ()},
        divergences=(),
        runs=((fed(),),),
        samples=1,
        layers=(),
        noise=(),
        matched_tensors=53,
        error_by_depth=(),
        notes=(),
        tolerance=None,
    )
    return replace(plain, **changes)


@cache
def windows():
    finding = convcheck.check(SAMPLES / "resnet_stem.onnx").errors[0]
    return {"written": finding.written, "ported": finding.ported}


def network(size, faulty=(), name="layer{}".format):
    """A result with every part filled, in which the errors of sound layers grow with depth."""
    layers = [
        own(name(at), 0.25, equal=False) if at in faulty else own(name(at), 1e-5 * (at + 1))
        for at in range(size)
    ]
    return result(
        divergences=tuple(
            drift(name(at), heat_map=((0.0, 1.0), (0.5, 1.0)), **windows()) for at in faulty
        ),
        layers=tuple(layers),
        noise=tuple(
            LayerNoise(source_layer=name(at), sqnr_db=9.1 + at, clipped=0.12) for at in range(size)
        ),
        error_by_depth=tuple((name(at), 1e-3 * (at + 1)) for at in range(size)),
    )


def text(found):
    return str(render(found, "text"))


def verdict(**changes):
    return str(summary(result(**changes))).strip()


def table(report, heading):
    """The lines under a heading of the text report."""
    return report.split(heading)[1].split("\n\n")[0].splitlines()[1:]


@pytest.mark.parametrize(
    ("runs", "words"),
    [
        ([], ""),
        ([[fed()], [fed(shape=(2, 3, 65, 71), low=-3)]], f", {RAN} and 2x3x65x71"),
        ([[fed()], [fed()]], f", {RAN}"),
        (
            [[fed(shape=(size,))] for size in range(1, 10)],
            ", on seeded input from -4.2 to 4.4 at 1, 2 and 7 other sizes",
        ),
        (
            [[fed(shape=(8, 4), low=-0.0, high=255, seeded=False)], [fed()]],
            f", on your data from 0 to 255 at 8x4, and {RAN}",
        ),
        (
            [[fed(seeded=False), fed("scale", (), 1, 1)]],
            ", on your data (x from -4.2 to 4.4 at 1x3x224x224),"
            " and on seeded input (scale equal to 1)",
        ),
        (
            [[fed(name, (2, 2), 0, 1) for name in "abcdef"]],
            ", on seeded input (a from 0 to 1 at 2x2; b from 0 to 1 at 2x2; 4 other inputs)",
        ),
    ],
)
def test_the_verdict_says_what_was_run(runs, words):
    assert verdict(runs=runs) == f"Equal: 53 tensors paired, within quantisation noise{words}."


def test_the_verdict_names_the_first_divergence_and_counts_them():
    outputs = (replace(OUTPUT, equal=False),)
    assert verdict(divergences=(drift(),), outputs=outputs) == (
        f"Drift: the models part at conv1 (asymmetric-padding, proved), {RAN}."
    )
    several = (drift("a", cause="unknown", proved=False), drift("b"), drift("c"))
    assert verdict(divergences=several, outputs=outputs) == (
        f"Drift: the models part in 3 places, first at a (cause unknown), {RAN}."
    )


@pytest.mark.parametrize(
    ("causes", "outputs", "hidden"),
    [
        (["activation"], (OUTPUT,), True),
        (["activation"], (), False),
        (["activation"], (OUTPUT, replace(OUTPUT, equal=False)), False),
        (["crossed-outputs"], (OUTPUT,), False),
        (["activation", "missing-output"], (OUTPUT,), False),
    ],
)
def test_when_the_outputs_hide_it(causes, outputs, hidden):
    line = verdict(divergences=[drift(cause=cause) for cause in causes], outputs=outputs)
    assert line.endswith(" The outputs hide it on this input.") == hidden


def test_like_divergences_are_folded_except_in_json():
    found = result(
        divergences=(drift("a"), drift("b", advice="Crop."), drift("c", max_abs_error=0.75))
    )
    assert [line for line in text(found).splitlines() if line.startswith("drift[")] == [
        "drift[asymmetric-padding] a -> a_port, and 1 more like it",
        "drift[asymmetric-padding] b -> b_port",
    ]
    evidence = "max error 0.75 (25% of the largest value), proved to within 1.0e-07"
    assert f"c -> c_port: {evidence}" in text(found)
    html = render(found, "html")
    assert html.count("drift[") == 2
    assert evidence in html
    document = json.loads(render(found, "json"))
    assert [each["source_layer"] for each in document["divergences"]] == ["a", "b", "c"]
    assert document["divergence"] == document["divergences"][0]


@pytest.mark.parametrize("format", ["text", "html"])
def test_a_divergence_with_no_rerun_and_no_partner(format):
    bare = drift(cause="missing-output", converted_layer=None, max_abs_error=None, proof_error=None)
    report = str(render(result(divergences=(bare, replace(bare, source_layer="boxes"))), format))
    assert "boxes" in report
    assert not any(word in report.lower() for word in ("proved:", "within", "measured:"))
    assert "None" not in report


@pytest.mark.parametrize("format", ["text", "html"])
def test_cosine_and_agreement_are_shown_only_for_models_that_round(format):
    assert "cosine 0.99800, top-1 agreement 87.5%" in str(render(result(), format))
    assert "cosine" not in str(render(result(precision="single"), format))


def test_the_layer_table_holds_the_faults_and_the_largest_errors_in_order():
    *rows, left_out = table(text(network(200, faulty=(3, 90))), "own error")
    assert [row.split()[2] for row in rows] == [f"layer{at}" for at in (3, 90, *range(190, 200))]
    assert [row.endswith("(differs)") for row in rows] == [True] * 2 + [False] * 10
    assert "188 layers left out, none of them faulty" in left_out
    assert "left out" not in text(network(5))


def test_the_layer_table_is_bounded_when_every_layer_is_faulty():
    *rows, left_out = table(text(network(200, faulty=range(200))), "own error")
    assert len(rows) == 23
    assert "177 layers left out, 177 of them faulty" in left_out


def test_the_noise_table_holds_the_worst_five():
    *rows, advice = table(text(network(9)), "SQNR")
    assert len(rows) == 5
    assert rows[0].split() == ["9.1", "dB", "12%", "layer0"]
    assert "Try them in float" in advice
    assert "SQNR" not in text(result())


@pytest.mark.parametrize("error", [None, 0.0, 1e-300, 1e300, math.inf, math.nan])
def test_any_error_can_be_reported(error):
    found = replace(
        network(3, faulty=(1,)),
        layers=(own("a", error, equal=False), own("b", 1e-7)),
        error_by_depth=(("a", error),),
        noise=(LayerNoise(source_layer="a", sqnr_db=math.inf, clipped=0.0),),
        runs=((fed(low=-math.inf, high=math.nan),),),
    )
    assert "own error" in text(found)
    assert '<svg class="depth"' in render(found, "html")
    schema = json.loads((ROOT / "convcheck/reports/diff.schema.json").read_text())
    document = json.loads(render(found, "json"))
    jsonschema.validate(document, schema)
    assert set(document) == set(schema["required"]) == set(schema["properties"])


def test_the_chart_draws_both_errors_of_a_layer_at_one_place():
    layers = [own(name, 1e-3) for name in ("a", "only here", "a", "d")]
    chart = error_chart(layers, [(name, 0.1) for name in ("a", "b", "c", "a", "d")])
    assert [dot.x for dot in chart.accumulated] == [10, 30, 50, 70, 90]
    assert [dot.x for dot in chart.own] == [10, 40, 70, 90]
    assert error_chart([], []) is None
    assert [label.text for label in error_chart([], [("a", 0.0), ("b", 0.1)]).labels] == ["b"]


def test_names_stay_text_in_a_terminal():
    report = text(network(5, faulty=(1, 2), name=lambda at: HOSTILE))
    assert SHOWN in report
    assert "\x1b" not in report
    assert "\n::" not in report


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api", reason="needs the dev extra")
    chromium = shutil.which("chromium") or pytest.skip("needs chromium on PATH")
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium, args=quiet)


@pytest.mark.parametrize("width", [360, 781, 1100])
@pytest.mark.parametrize("size", [1, 5, 200])
def test_the_layout_holds_in_a_browser(browser, size, width):
    found = network(size, faulty=range(0, size, 15), name=lambda at: f"{HOSTILE}{at}")
    page = browser.new_page(viewport={"width": width, "height": 800})
    page.set_content(render(found, "html").replace("<details>", "<details open>"))
    assert page.locator("img, script").count() == 0
    assert all(page.locator(f"svg.{kind}").count() == 1 for kind in ("windows", "heat", "depth"))
    assert page.locator("svg.depth circle > title").count() == 2 * size
    assert all(f"{SHOWN}{at}" in page.inner_text("main") for at in (0, size // 2, size - 1))
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    chart = page.locator("svg.depth").bounding_box()
    labels = [label.bounding_box() for label in page.locator("svg.depth .name").all()]
    assert labels
    for label in labels:
        assert chart["x"] <= label["x"] <= label["x"] + label["width"] <= width


@pytest.fixture
def calls(monkeypatch):
    """The keywords of each call of `convcheck.diff`, which finds nothing."""
    seen = []

    def diff(source, converted, **keywords):
        seen.append(keywords)
        return result()

    monkeypatch.setattr(convcheck, "diff", diff)
    return seen


def test_the_options_reach_the_api(cli, calls):
    assert cli("diff", "a", "b").code == 0
    cli("diff", "a", "b", "--skip-output", "p", "--skip-output", "q", "--min-cosine", "-1")
    given = [(list(call["skip_outputs"]), call["min_cosine"]) for call in calls]
    assert given == [([], 0.8), (["p", "q"], -1)]


@pytest.mark.parametrize("value", ["nan", "inf", "1.01", "-2", "high"])
def test_an_impossible_cosine_is_refused(cli, value):
    outcome = cli("diff", "a", "b", "--min-cosine", value)
    assert outcome.code == 2 and "--min-cosine" in outcome.err
