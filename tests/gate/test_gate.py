"""Configuration, ignores and baselines."""

import json
import shutil

import pytest
from models import ROOT, SAMPLES, normal, single
from onnx import numpy_helper


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    (tmp_path / "models").mkdir()
    for name in ("resnet_stem", "any_size"):
        shutil.copy(SAMPLES / f"{name}.onnx", tmp_path / "models")
    monkeypatch.chdir(tmp_path)


def counts(outcome):
    return [len(model["findings"]) for model in outcome.json["models"]]


def test_settings_for_each_model_glob_and_flags_that_win(cli, tmp_path):
    (tmp_path / "pyproject.toml").write_text("""
        [tool.convcheck]
        targets = ["pytorch"]
        [tool.convcheck.models."models/any*"]
        targets = ["tensorflow"]
        input-shapes = { data = [1, 3, 35, 35] }
    """)
    assert counts(cli("models", "--format", "json")) == [1, 0]
    assert counts(cli("models", "--format", "json", "--target", "caffe")) == [0, 0]
    assert counts(cli("models", "--format", "json", "--input-shape", "1,3,32,32")) == [3, 0]
    assert counts(cli("models", "--format", "json", "--isolated")) == [3, 2]


def test_the_nearest_file_wins_and_a_windows_editor_changes_nothing(cli, tmp_path):
    (tmp_path / "convcheck.toml").write_text('targets = ["tensorflow"]')
    (tmp_path / "models/pyproject.toml").write_text("[project]\nname = 'other'")
    assert cli("models").code == 1
    (tmp_path / "models/convcheck.toml").write_bytes(b'\xef\xbb\xbftargets = ["caffe"]\r\n')
    assert cli("models").code == 0


def test_exclude_applies_to_scans_only(cli, tmp_path):
    (tmp_path / "convcheck.toml").write_text('exclude = ["any_*"]')
    assert counts(cli(".", "--format", "json")) == [2]
    assert counts(cli("models/any_size.onnx", "--format", "json")) == [3]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('target = ["caffe"]', "unknown key 'target'; did you mean 'targets'"),
        ('targets = "caffe"', "'targets' must be a list"),
        ('targets = ["cafe"]', "did you mean 'caffe'"),
        ('ignore = [{rule = "ceil"}]', "did you mean 'ceil-mode'"),
        ('ignore = [{rule = "ceil-mode", layers = "a"}]', "did you mean 'layer'"),
        ("[models.a]\ninput_shapes = {}", "did you mean 'input-shapes'"),
        ("input-shapes = {data = [1.5]}", "bad input shape"),
        ("targets = [", "not valid TOML"),
    ],
)
def test_a_bad_configuration(cli, tmp_path, text, cause):
    (tmp_path / "convcheck.toml").write_text(text)
    outcome = cli("models")
    assert (outcome.code, outcome.out) == (2, "")
    assert cause in outcome.err
    assert "convcheck.toml" in outcome.err


def test_ignored_findings_are_counted_and_idle_ignores_reported(cli, tmp_path):
    (tmp_path / "convcheck.toml").write_text("""
        ignore = [
            { rule = "asymmetric-padding", layer = "conv*", reason = "padded by hand" },
            "output-size:fc",
        ]
    """)
    assert cli("models").code == 1
    outcome = cli("models", "--ignore", "ceil-mode:pool1")
    assert outcome.code == 0
    assert "5 ignored" in outcome.out
    assert outcome.out.count("matches nothing") == 1
    assert "output-size:fc (convcheck.toml) matches nothing" in outcome.out
    assert (
        cli("models", "--format", "json").model["ignored"][0]["ignored_because"] == "padded by hand"
    )


def test_a_baseline_survives_new_weights_and_not_new_geometry(cli, save):
    retrained = single("Conv", 8, 3, 2, 1)
    retrained.graph.initializer[0].CopyFrom(
        numpy_helper.from_array(normal(2, 2, 3, 3, seed=9), "w3")
    )
    assert cli(save(single("Conv", 8, 3, 2, 1)), "--write-baseline", "base.json").code == 0
    outcome = cli(save(retrained), "--baseline", "base.json")
    assert (outcome.code, "1 in the baseline" in outcome.out) == (0, True)
    for changed in (
        single("Conv", 8, 5, 2, 2),
        single("Conv", 16, 3, 2, 1),
        single("Conv", 8, 3, 2, [1, 1, 0, 0]),
    ):
        outcome = cli(save(changed), "--baseline", "base.json")
        assert (outcome.code, "match no finding" in outcome.out) == (1, True)
    assert cli(save(retrained, "other.onnx"), "--baseline", "base.json").code == 1


def test_a_baseline_is_the_same_from_anywhere_and_keeps_unchecked_models(
    cli, tmp_path, monkeypatch
):
    cli("models", "--write-baseline", "base.json")
    written = (tmp_path / "base.json").read_text()
    assert written.count('"rule"') == sum('"rule"' in line for line in written.splitlines()) == 5
    monkeypatch.chdir("models")
    cli(tmp_path / "models/any_size.onnx", "--static", "--write-baseline", "../base.json")
    assert (tmp_path / "base.json").read_text() == written
    assert cli(".", "--baseline", "../base.json").code == 0


def test_a_stored_baseline_of_version_1_still_opens(cli, tmp_path):
    shutil.copy(ROOT / "tests/stored/baseline-1.json", tmp_path)
    outcome = cli("models", "--baseline", "baseline-1.json")
    assert (outcome.code, "5 in the baseline" in outcome.out) == (0, True)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("<<<<<<< HEAD", "not a convcheck baseline"),
        ("[]", "not a convcheck baseline"),
        (json.dumps({"convcheck_baseline": 2}), "newer convcheck"),
    ],
)
def test_a_bad_baseline_is_neither_used_nor_overwritten(cli, tmp_path, content, cause):
    (tmp_path / "base.json").write_text(content)
    for option in ("--baseline", "--write-baseline"):
        outcome = cli("models", option, "base.json")
        assert (outcome.code, cause in outcome.err) == (2, True)
    assert (tmp_path / "base.json").read_text() == content


def test_a_table_for_no_file_beside_a_model_with_no_table_is_refused(cli, tmp_path):
    tables = '[models."models/resnet_stme.onnx"]\ntargets = ["caffe"]\n'
    (tmp_path / "convcheck.toml").write_text(tables)
    for command in (["models"], ["models/any_size.onnx"], ["shapes", "models/resnet_stem.onnx"]):
        outcome = cli(*command)
        assert (outcome.code, outcome.out) == (2, "")
        assert "did you mean 'models/resnet_stem.onnx'" in outcome.err
    (tmp_path / "convcheck.toml").write_text(tables + '[models."*.onnx"]\ntargets = ["caffe"]')
    outcome = cli("models")
    assert outcome.code == 0
    assert "table 'models/resnet_stme.onnx' (convcheck.toml) matches nothing" in outcome.out


def test_a_table_for_a_model_that_is_not_being_checked_is_in_order(cli, tmp_path):
    (tmp_path / ".cache").mkdir()
    (tmp_path / "models/any_size.onnx").rename(tmp_path / ".cache/any_size.onnx")
    (tmp_path / "convcheck.toml").write_text('[models."any_*"]\ntargets = ["caffe"]')
    outcome = cli("models/resnet_stem.onnx")
    assert (outcome.code, "matches nothing" in outcome.out) == (1, False)


def test_an_exclude_that_matches_nothing_is_reported(cli, tmp_path):
    (tmp_path / "convcheck.toml").write_text('exclude = ["any_*", "models/scratch"]')
    assert cli("models", "--format", "json").json["notes"] == [
        "The exclude 'models/scratch' (convcheck.toml) matches nothing."
    ]


def test_globs_reach_into_a_linked_folder(cli, tmp_path):
    (tmp_path / "project").mkdir()
    (tmp_path / "project/zoo").symlink_to("../models")
    (tmp_path / "project/convcheck.toml").write_text('[models."zoo/*"]\ntargets = ["caffe"]')
    assert cli("project", "--config", "project/convcheck.toml").code == 0


def test_settings_in_two_places_of_one_file_are_refused(cli, tmp_path):
    section = '[tool.convcheck]\ntargets = ["caffe"]'
    (tmp_path / "convcheck.toml").write_text(f'fail-on = "warning"\n{section}')
    outcome = cli("models")
    assert (outcome.code, "both the top-level key 'fail-on'" in outcome.err) == (2, True)
    (tmp_path / "convcheck.toml").write_text(section)
    assert cli("models").code == 0


@pytest.mark.parametrize("start", ["{}/models", "{}/link", "link", "models/../models"])
def test_a_table_may_take_any_way_to_its_models(cli, tmp_path, start):
    (tmp_path / "link").symlink_to("models")
    glob = f"{start.format(tmp_path.as_posix())}/resnet_stem.onnx"
    (tmp_path / "convcheck.toml").write_text(f'[models."{glob}"]\ntargets = ["caffe"]')
    assert [cli(f"models/{name}.onnx").code for name in ("resnet_stem", "any_size")] == [0, 1]


@pytest.mark.parametrize("name", ["resnet_stem.onnx.data", "labels.txt", "solver.prototxt"])
def test_a_table_for_a_file_that_is_no_model_is_refused(cli, tmp_path, name):
    (tmp_path / "models" / name).write_text("base_lr: 1")
    (tmp_path / "convcheck.toml").write_text(f'[models."{name}"]\ntargets = ["caffe"]')
    outcome = cli("models")
    assert (outcome.code, "matches no model" in outcome.err) == (2, True)


@pytest.mark.parametrize("name", ["stem.bak", "deploy.txt"])
def test_a_table_for_a_model_under_another_suffix_is_in_order(cli, tmp_path, name):
    shutil.copy(SAMPLES / "resnet_stem.onnx", tmp_path / "stem.bak")
    (tmp_path / "deploy.txt").write_text('layer { name: "x" type: "Input" top: "x" }')
    (tmp_path / "convcheck.toml").write_text(f'[models."{name}"]\ntargets = ["caffe"]')
    assert cli("models").code == 1
