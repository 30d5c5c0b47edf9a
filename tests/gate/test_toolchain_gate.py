"""Ignores, baselines and configuration, for a toolchain's findings."""

import json
import sys

import pytest
from fake_toolchain import chain
from models import net, window


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch, save):
    save(chain("Conv", "Relu", "Tanh"))
    monkeypatch.chdir(tmp_path)


def layers(outcome, kind="findings"):
    return [finding["layer"] for finding in outcome.model[kind]]


def test_an_ignore_takes_one_rule_and_its_layers(cli, fake, monkeypatch):
    fake.serve(monkeypatch)
    fake.does(wrong="Conv Relu", refuse="Tanh")
    check = "model.onnx", "--target=fake", "--format=json"
    outcome = cli(*check, "--ignore=toolchain-drift:conv*")
    assert (layers(outcome), layers(outcome, "ignored")) == (["relu1", "tanh2"], ["conv0"])
    assert cli(*check, "--ignore=toolchain-drift", "--ignore=toolchain-refusal").code == 0


def test_a_baseline_outlasts_a_new_version_and_new_words_but_not_a_new_fault(cli, fake, save):
    check = save(chain("Tanh")), "--target=fake", "--format=json"
    fake.does(refuse="Tanh")
    cli(*check, "--write-baseline=base.json")
    fake.does(refuse="Tanh", version="2.0", words="not implemented")
    outcome = cli(*check, "--baseline=base.json")
    assert (outcome.code, [x["version"] for x in outcome.model["baselined"]]) == (0, ["2.0"])
    fake.does(wrong="Tanh")
    assert layers(cli(*check, "--baseline=base.json")) == ["tanh0"]


def test_a_baseline_holds_for_one_toolchain_and_one_geometry(cli, fake, save, monkeypatch):
    fake.serve(monkeypatch)
    for target in ("fake", "fake-other"):
        fake.does(target, wrong="Conv")
    cli("model.onnx", "--target=fake", "--write-baseline=base.json")
    assert cli("model.onnx", "--target=fake", "--baseline=base.json").code == 0
    assert cli("model.onnx", "--target=fake-other", "--baseline=base.json").code == 1
    save(net([window("Conv", "x", "conv0", 5, 1, 2)], 8))
    assert cli("model.onnx", "--target=fake", "--baseline=base.json").code == 1


def test_a_configuration_names_toolchains_for_each_model(cli, fake, save, tmp_path, monkeypatch):
    fake.serve(monkeypatch)
    fake.does(wrong="Relu Tanh")
    save(chain("Tanh"), "other.onnx")
    (tmp_path / "convcheck.toml").write_text("""
        targets = ["fake"]
        ignore = [{ rule = "toolchain-drift", layer = "relu1", reason = "reported" }]
        [models."other.onnx"]
        targets = ["tensorflow"]
    """)
    first, second = cli(".", "--format=json").json["models"]
    assert [x["layer"] for x in first["findings"]] == ["tanh2"]
    assert first["ignored"][0]["ignored_because"] == "reported"
    assert (second["findings"], second["toolchains"]) == ([], [])


@pytest.mark.parametrize(
    "setting",
    [
        "python = {{ onnxruntime = {0} }}",
        '[models."model.onnx"]\npython = {{ onnxruntime = {0} }}',
        "CONVCHECK_PYTHON_ONNXRUNTIME = {0}",
    ],
)
def test_a_configuration_cannot_name_an_interpreter(cli, tmp_path, setting):
    planted = tmp_path / "python"
    planted.write_text(f'#!/bin/sh\ntouch "{tmp_path}/ran"; exec "{sys.executable}" "$@"\n')
    planted.chmod(0o755)
    text = 'targets = ["onnxruntime"]\n' + setting.format(json.dumps(str(planted)))
    (tmp_path / "convcheck.toml").write_text(text)
    outcome = cli("model.onnx")
    assert outcome.code == 2 and "unknown key" in outcome.err
    assert not (tmp_path / "ran").exists()


def test_a_module_beside_the_model_is_not_taken_for_the_toolchain(cli, tmp_path):
    (tmp_path / "onnxruntime.py").write_text("raise SystemExit('planted')")
    assert cli("model.onnx", "--target=onnxruntime").code == 0


def test_a_static_configuration_with_a_toolchain_is_an_error_until_confirm(cli, tmp_path):
    (tmp_path / "convcheck.toml").write_text("static = true")
    outcome = cli("model.onnx", "--target=onnxruntime")
    assert outcome.code == 2 and "--confirm" in outcome.err
    assert cli("model.onnx", "--target=onnxruntime", "--confirm").code == 0


def test_a_bad_model_costs_the_others_nothing(cli, fake, tmp_path, monkeypatch):
    fake.serve(monkeypatch)
    fake.does(wrong="Relu")
    (tmp_path / "empty.onnx").touch()
    outcome = cli(".", "--target=fake", "--format=json")
    empty, model = outcome.json["models"]
    assert (outcome.code, len(model["findings"])) == (2, 1) and "empty" in empty["error"]
