"""convcheck inside pytest, pre-commit and GitHub Actions, and a vendor's framework inside it."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from models import ROOT, SAMPLES, single

from convcheck.testing import assert_portable


@pytest.fixture
def zoo(pytester):
    for name in ("clean", "resnet_stem"):
        shutil.copy(SAMPLES / f"{name}.onnx", pytester.path)
    return pytester


def test_pytest_collects_models_only_when_asked(zoo):
    zoo.makepyfile(
        "import sys\ndef test_light(): assert not {'onnx', 'numpy', 'typer'} & set(sys.modules)"
    )
    zoo.runpytest_subprocess().assert_outcomes(passed=1)
    result = zoo.runpytest_subprocess("--convcheck", "-m", "convcheck")
    result.assert_outcomes(passed=1, failed=1)
    result.stdout.fnmatch_lines(["*asymmetric-padding* conv1: Conv 7x7, stride 2"])


def test_pytest_spreads_models_over_workers_and_fails_an_unreadable_one(zoo):
    (zoo.path / "empty.onnx").touch()
    result = zoo.runpytest_subprocess("--convcheck", "-n", "2", "--convcheck-target", "caffe")
    result.assert_outcomes(passed=2, failed=1)
    result.stdout.fnmatch_lines(["*the file is empty*"])


def test_pytest_follows_the_configuration_and_its_baseline(zoo, cli):
    cli(zoo.path, "--write-baseline", zoo.path / "base.json")
    zoo.makepyprojecttoml('[tool.convcheck]\nbaseline = "base.json"')
    zoo.runpytest_subprocess("--convcheck").assert_outcomes(passed=2)


def test_assert_portable():
    drifting = single("Conv", 8, 3, 2, 1)
    with pytest.raises(AssertionError, match=r"keras\.ops\.pad"):
        assert_portable(drifting)
    assert assert_portable(drifting, ignore=["asymmetric-padding:y"]).ignored
    assert assert_portable(drifting, targets=["pytorch"]).layers


def test_the_example_framework_is_installed_and_used(tmp_path):
    install = [
        sys.executable,
        "-m",
        "pip",
        "install",
        "-q",
        "--target",
        tmp_path,
        SAMPLES / "plugin",
    ]
    subprocess.run(install, check=True, capture_output=True)
    paths = [SAMPLES / "tensorflow_style.onnx", SAMPLES / "clean.onnx"]
    command = [
        sys.executable,
        "-m",
        "convcheck",
        *paths,
        "--target",
        "example-npu",
        "--format",
        "json",
    ]
    done = subprocess.run(
        command, capture_output=True, env=os.environ | {"PYTHONPATH": str(tmp_path)}
    )
    drifting, clean = json.loads(done.stdout)["models"]
    (finding,) = drifting["findings"]
    assert (done.returncode, clean["findings"]) == (1, [])
    assert (finding["framework"], finding["confirmation"]["status"]) == ("example-npu", "confirmed")


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="needs a git checkout")
def test_the_pre_commit_hook(tmp_path):
    pytest.importorskip("pre_commit", reason="needs the dev extra")
    for name in ("clean", "resnet_stem"):
        shutil.copy(SAMPLES / f"{name}.onnx", tmp_path)
    subprocess.run(["git", "init", "-q"], cwd=tmp_path, check=True)
    for name, code, word in (("resnet_stem", 1, "asymmetric-padding"), ("clean", 0, "Passed")):
        command = [
            sys.executable,
            "-m",
            "pre_commit",
            "try-repo",
            ROOT,
            "convcheck",
            "--files",
            f"{name}.onnx",
        ]
        environment = os.environ | {"PRE_COMMIT_HOME": str(tmp_path / ".home")}
        done = subprocess.run(
            command, cwd=tmp_path, capture_output=True, text=True, env=environment
        )
        assert (done.returncode, word in done.stdout) == (code, True), done.stdout


@pytest.mark.skipif(not shutil.which("bash"), reason="needs bash")
def test_the_actions_check_step(tmp_path):
    yaml = pytest.importorskip("yaml", reason="needs the dev extra")
    step = yaml.safe_load((ROOT / "action.yml").read_text())["runs"]["steps"][-1]
    shutil.copy(SAMPLES / "resnet_stem.onnx", tmp_path / "my model.onnx")
    environment = (
        os.environ
        | dict.fromkeys(step["env"], "")
        | {
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "PATHS": f"my model.onnx\n{SAMPLES / 'clean.onnx'}\n",
            "TARGETS": "tensorflow pytorch",
            "ARGS": "--ignore ceil-mode:*",
            "RUNNER_TEMP": str(tmp_path),
            "GITHUB_OUTPUT": "outputs",
            "GITHUB_STEP_SUMMARY": "summary",
        }
    )
    done = subprocess.run(
        ["bash", "-eo", "pipefail", "-c", step["run"]],
        cwd=tmp_path,
        env=environment,
        capture_output=True,
        text=True,
    )
    outputs = dict(line.split("=") for line in (tmp_path / "outputs").read_text().splitlines())
    assert (done.returncode, done.stdout.count("::error file=my model.onnx")) == (1, 1)
    assert "convcheck: failed" in (tmp_path / "summary").read_text()
    assert len(json.loads(Path(outputs["sarif-file"]).read_text())["runs"][0]["results"]) == 1
