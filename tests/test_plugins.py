"""convcheck inside pytest, pre-commit and GitHub Actions, and a vendor's framework inside it."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import onnx
import pytest
from fake_toolchain import chain
from models import ROOT, SAMPLES, single

from convcheck.testing import assert_portable


@pytest.fixture
def zoo(pytester):
    for name in ("clean", "resnet_stem"):
        shutil.copy(SAMPLES / f"{name}.onnx", pytester.path)
    return pytester


def test_pytest_collects_models_only_when_asked(zoo):
    zoo.makepyfile(
        "import sys\ndef test_light(): assert not {'onnx', 'numpy', 'click'} & set(sys.modules)"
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


def test_pytest_measures_every_model_in_the_same_workers(pytester, fake):
    for at, op in enumerate(("Relu", "Tanh", "Elu")):
        onnx.save(chain(op), pytester.path / f"{at}.onnx")
    fake.does(wrong="Tanh")
    options = "--convcheck", "--convcheck-target=fake"
    result = pytester.runpytest_subprocess(*options, f"--convcheck-python=fake={sys.executable}")
    result.assert_outcomes(passed=2, failed=1)
    result.stdout.fnmatch_lines(["*toolchain-drift* tanh0: Tanh"])
    assert len(fake.log("started")) == 1
    result = pytester.runpytest_subprocess(*options, "--convcheck-python=fake=absent")
    result.assert_outcomes(failed=3)
    result.stdout.fnmatch_lines(["*absent, is not a program*"])


def test_assert_portable_in_a_toolchain(fake):
    fake.does(wrong="Tanh")
    built, options = chain("Relu", "Tanh"), {"targets": ["fake"], "workers": fake.workers}
    with pytest.raises(AssertionError, match=r"toolchain-drift\] tanh1"):
        assert_portable(built, **options)
    assert assert_portable(built, ignore=["toolchain-drift:tanh*"], **options).ignored


def test_the_example_toolchain_is_installed_and_listed(cli, tract_plugin, monkeypatch):
    monkeypatch.setattr("convcheck.runtimes.toolchains.BUILT_IN", ())  # each costs a process
    listed = {each["name"]: each for each in cli("targets", "--format=json").json["targets"]}
    tract = listed["tract"]
    assert tract["kind"] == "toolchain"
    assert tract["version"] if tract["installed"] else tract["install"] == "pip install tract"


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


def action_step(at, folder, **variables):
    """Run one step of the Action as GitHub would, with these inputs and no others."""
    yaml = pytest.importorskip("yaml", reason="needs the dev extra")
    if not shutil.which("bash"):
        pytest.skip("needs bash")
    action = yaml.safe_load((ROOT / "action.yml").read_text())
    step = action["runs"]["steps"][at]
    inputs = {f"${{{{ inputs.{name} }}}}" for name in action["inputs"]}
    assert inputs.issuperset(step["env"].values()) and variables.keys() <= step["env"].keys()
    runner = {
        "PATH": os.pathsep.join(
            map(str, [folder, Path(sys.executable).parent, os.environ["PATH"]])
        ),
        "RUNNER_TEMP": str(folder),
        "GITHUB_ACTION_PATH": str(ROOT),
        "GITHUB_OUTPUT": "outputs",
        "GITHUB_STEP_SUMMARY": "summary",
    }
    return subprocess.run(
        ["bash", "-eo", "pipefail", "-c", step["run"]],
        cwd=folder,
        env=os.environ | dict.fromkeys(step["env"], "") | runner | variables,
        capture_output=True,
        text=True,
    )


def program(path, line):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{line}\n")
    path.chmod(0o755)


def test_the_actions_check_step(tmp_path):
    shutil.copy(SAMPLES / "resnet_stem.onnx", tmp_path / "my model.onnx")
    paths = f"my model.onnx\n{SAMPLES / 'clean.onnx'}\n"
    done = action_step(
        -1, tmp_path, PATHS=paths, TARGETS="tensorflow pytorch", ARGS="--ignore ceil-mode:*"
    )
    outputs = dict(line.split("=") for line in (tmp_path / "outputs").read_text().splitlines())
    assert (done.returncode, done.stdout.count("::error file=my model.onnx")) == (1, 1)
    assert "convcheck: failed" in (tmp_path / "summary").read_text()
    assert len(json.loads(Path(outputs["sarif-file"]).read_text())["runs"][0]["results"]) == 1


def test_the_action_compares_a_source_with_its_port(tmp_path):
    shutil.copy(SAMPLES / "resnet_stem_ported.onnx", tmp_path / "my port.onnx")
    source = str(SAMPLES / "resnet_stem.onnx")
    done = action_step(-1, tmp_path, PATHS=".", SOURCE=source, CONVERTED="my port.onnx")
    assert done.returncode == 1 and "::error file=my port.onnx,title=asymmetric" in done.stdout
    assert "convcheck diff: drift" in (tmp_path / "summary").read_text()
    assert Path((tmp_path / "outputs").read_text().strip().removeprefix("html-file=")).exists()
    assert action_step(-1, tmp_path, PATHS=".", SOURCE=source).returncode == 2


def test_the_action_installs_packages_beside_convcheck(tmp_path):
    program(tmp_path / "convcheck/bin/python", 'printf "%s\\n" "$@"')
    done = action_step(0, tmp_path, PYTHON="true", PACKAGES="openvino>=2026 *\nmnn")
    assert done.stdout.splitlines()[-4:] == [str(ROOT), "openvino>=2026", "*", "mnn"]


def test_the_action_runs_a_toolchain_under_the_jobs_python_and_not_its_own(tmp_path, fake, save):
    fake.does(wrong="Relu")
    program(tmp_path / "convcheck/bin/python3", "exit 9")
    program(tmp_path / "python3", f'touch "{tmp_path}/used"; exec "{sys.executable}" "$@"')
    path = str(save(chain("Relu")))
    done = action_step(-1, tmp_path, PATHS=path, TARGETS="fake", PYTHONS="fake=python3\n")
    assert (done.returncode, done.stdout.count("title=toolchain-drift")) == (1, 1), done.stderr
    assert (tmp_path / "used").exists() and "Fake 1.0" in (tmp_path / "summary").read_text()
