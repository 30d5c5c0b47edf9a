"""Whatever a toolchain does ends one job, and nothing outlives convcheck."""

import contextlib
import os
import signal
import subprocess
import sys
import venv

import onnxruntime
import pytest
from fake_toolchain import chain, write_plugin
from models import SAMPLES
from processes import PATIENCE, eventually, is_running, needs_proc

import convcheck
from convcheck import ConvcheckError, Workers

CLEAN = SAMPLES / "clean.onnx"


def processes(fake):
    """Every worker that has started in this test, and every program that one has."""
    return [x["pid"] for x in fake.log("started")] + [x["child"] for x in fake.log("hung")]


@pytest.fixture(scope="module")
def bare_python(tmp_path_factory):
    """One with nothing installed, not even numpy."""
    folder = tmp_path_factory.mktemp("bare")
    venv.create(folder, symlinks=True)
    return folder / "bin/python"


def test_a_crash_is_traced_to_its_layer_and_the_next_model_is_served(fake):
    fake.does(segfault="Tanh")
    result = fake.check(chain("Relu", "Tanh"))
    (finding,) = result.findings
    assert (finding.rule, finding.layer) == ("toolchain-refusal", "tanh1")
    assert "Segmentation fault" in finding.message and "kernel table overrun" in finding.message
    assert result.toolchains[0].status == "crashed"
    assert fake.check(chain("Relu", "Elu")).passed


@needs_proc
def test_a_hang_is_ended_with_all_that_it_started(fake):
    fake.does(hang="Tanh")
    with Workers(timeout=2) as workers:
        result = convcheck.check(chain("Tanh"), targets=["fake"], workers=workers)
        (finding,) = result.findings
        assert (finding.rule, finding.layer) == ("toolchain-refusal", "tanh0")
        assert "hangs" in finding.message and result.toolchains[0].status == "timed-out"
        (hung,) = fake.log("hung")
        assert eventually(lambda: not any(map(is_running, hung.values())))
        assert convcheck.check(chain("Relu"), targets=["fake"], workers=workers).passed


def test_what_a_toolchain_prints_or_reads_disturbs_nothing(fake, capfd):
    fake.does(noisy=True, wrong="Tanh")
    (finding,) = fake.check(chain("Relu", "Tanh")).findings
    assert (finding.rule, finding.layer) == ("toolchain-drift", "tanh1")
    assert capfd.readouterr() == ("", "")


def test_one_jobs_complaint_is_not_put_down_to_the_next(fake):
    fake.does(refuse="Relu", complaint="error: stale")
    assert "stale" in fake.check(chain("Relu")).findings[0].message
    fake.does(refuse="Relu")
    assert "stale" not in fake.check(chain("Relu")).findings[0].message


@needs_proc
def test_a_call_turns_telemetry_off_and_leaves_nothing_behind(fake, tmp_path, monkeypatch):
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY")
    monkeypatch.setenv("OPENVINO_TELEMETRY_OPTOUT", "0")
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    fake.does(overwrite=True)
    assert convcheck.check(chain("Relu"), targets="fake").passed
    assert [job["telemetry"] for job in fake.log()] == [["1", "1"]]
    assert processes(fake) and not any(map(is_running, processes(fake)))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("given", "used"), [(None, "PASSIVE"), ("ACTIVE", "ACTIVE")])
def test_a_workers_idle_threads_sleep_unless_the_user_says_not(fake, monkeypatch, given, used):
    monkeypatch.delenv("OMP_WAIT_POLICY", raising=False)
    if given:
        monkeypatch.setenv("OMP_WAIT_POLICY", given)
    convcheck.check(chain("Relu"), targets="fake")
    assert [job["wait_policy"] for job in fake.log()] == [used]


@needs_proc
@pytest.mark.parametrize(("name", "code"), [("SIGINT", 130), ("SIGTERM", 143), ("SIGKILL", -9)])
def test_a_signal_leaves_no_worker_and_no_scratch_folder(fake, save, tmp_path, name, code):
    fake.does(hang="Tanh")
    (scratch := tmp_path / "scratch").mkdir()
    with subprocess.Popen(
        [sys.executable, "-m", "convcheck", save(chain("Relu", "Tanh")), "--target", "fake"],
        env=os.environ | {"TMPDIR": str(scratch)},
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            assert eventually(lambda: fake.log("hung")) and list(scratch.iterdir())
            process.send_signal(signal.Signals[name])
            assert process.wait(PATIENCE) == code
            assert eventually(lambda: not any(map(is_running, processes(fake))))
            assert eventually(lambda: not list(scratch.iterdir()))
            assert process.stderr.read().strip() == b""
        finally:
            process.kill()
            for pid in filter(is_running, processes(fake)):
                with contextlib.suppress(OSError):
                    os.kill(pid, signal.SIGKILL)


@pytest.mark.parametrize(
    ("target", "install"),
    [
        ("onnxruntime", "pip install onnxruntime"),
        ("openvino", "pip install openvino"),
        ("opencv", "pip install opencv-python-headless"),
        ("mnn", "pip install mnn"),
        ("ncnn", "pip install ncnn"),
        ("onnx2tf", 'pip install "onnx2tf'),
        ("rknn", "pip install rknn-toolkit2"),
        ("tvm", "pip install apache-tvm"),
    ],
)
def test_a_missing_toolchain_is_exit_2_once_with_its_install_line(
    cli, bare_python, target, install
):
    python = f"--python={target}={bare_python}"
    outcome = cli(CLEAN, SAMPLES / "ceil_pool.onnx", "--target", target, python, "--exit-zero")
    assert (outcome.code, outcome.out, outcome.err.count("\n")) == (2, "", 1)
    assert install in outcome.err and str(bare_python) in outcome.err


def test_the_option_wins_over_the_variable_and_that_over_our_own_python(
    cli, bare_python, monkeypatch
):
    monkeypatch.setenv("CONVCHECK_PYTHON_ONNXRUNTIME", str(bare_python))
    assert cli(CLEAN, "--target=onnxruntime").code == 2
    assert cli(CLEAN, "--target=onnxruntime", f"--python=onnxruntime={sys.executable}").code == 0


def test_a_python_may_be_a_script_that_prints_and_is_named_from_here(cli, tmp_path, monkeypatch):
    wrapper = tmp_path / "my python"
    wrapper.write_text(f'#!/bin/sh\necho activated; echo 3\nexec "{sys.executable}" "$@"\n')
    wrapper.chmod(0o755)
    monkeypatch.chdir(tmp_path)
    outcome = cli(CLEAN, "--target=onnxruntime", "--python=onnxruntime=./my python")
    assert outcome.code == 0 and f"onnxruntime {onnxruntime.__version__}" in outcome.out


def test_a_provider_that_the_build_lacks_is_exit_2(cli):
    outcome = cli(CLEAN, "--target", "onnxruntime:NoSuch")
    assert outcome.code == 2 and "no provider 'NoSuch'" in outcome.err
    assert "CPUExecutionProvider" in outcome.err


@pytest.mark.skipif(
    "AzureExecutionProvider" not in onnxruntime.get_available_providers(),
    reason="this onnxruntime has no provider that leaves every layer to the CPU",
)
def test_a_provider_that_does_no_work_does_not_pass_on_the_cpu(cli):
    outcome = cli(CLEAN, "--target", "onnxruntime:AzureExecutionProvider")
    assert outcome.code == 2 and "to the CPU" in outcome.err


def test_the_cpu_can_be_named_as_the_provider(fake):
    (whole,) = fake.check(CLEAN, "onnxruntime:cpu").toolchains
    assert (whole.name, whole.status, whole.precision) == ("onnxruntime:cpu", "right", "float32")


COMPLETE = "INSTALL = 'pip install it'\ndef load(*_): pass\ndef version():\n"


@pytest.mark.parametrize(
    ("name", "source", "words"),
    [
        ("unparsable", "def (", "failed to load"),
        ("incomplete", "INSTALL = ''", "not a module with INSTALL, version, load"),
        ("imprecise", f"PRECISION = 'int8'\n{COMPLETE} pass", "PRECISION"),
        ("unlicensed", f"{COMPLETE} raise OSError('no licence')", "cannot be used.*no licence"),
        ("dying", f"{COMPLETE} import os; os._exit(7)", "cannot be used.*exit code 7"),
    ],
)
def test_a_broken_plugin_is_an_error_that_says_why(tmp_path, monkeypatch, name, source, words):
    write_plugin(tmp_path, name, source)
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(ConvcheckError, match=words):
        convcheck.check(chain("Relu"), targets=[name])
