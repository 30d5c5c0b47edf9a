"""One model's crash or hang costs only that model's result. These run the real program."""

import json
import multiprocessing
import os
import signal
import subprocess
import sys

import pytest
from fake_toolchain import chain
from models import ROOT, SAMPLES, model, node, normal
from processes import PATIENCE, eventually, is_running, needs_proc

from convcheck.isolation import machine
from convcheck.isolation.children import apart

pytestmark = needs_proc
# Its weights are large enough to be mapped, and it has one finding.
WIDE = model(
    [node("Conv", "x,w", "y", strides=[2, 2], pads=[1] * 4)],
    [1, 64, 8, 8],
    {"w": normal(64, 64, 3, 3)},
)


def command(*arguments):
    return [sys.executable, "-m", "mishaps", *map(str, arguments)]


def program(*arguments):
    return subprocess.run(command(*arguments), capture_output=True, text=True, timeout=PATIENCE)


@pytest.fixture(autouse=True)
def helpers_on_the_path(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "tests/helpers"), prepend=os.pathsep)


@pytest.mark.parametrize(("jobs", "method"), [(2, "fork"), (2, "spawn")])
def test_a_scan_outlives_each_mishap(save, tmp_path, monkeypatch, jobs, method):
    monkeypatch.setenv("START_METHOD", method)
    expected = {
        "a": None,
        "exits": "ended early",
        "killed_once": None,
        "segfault": "crashed (Segmentation fault",
        "touched": "changed while",
        "truncated": "truncated",
        "z": None,
    }
    if method == "spawn":  # each new child imports everything again
        expected = {name: expected[name] for name in ("a", "segfault", "z")}
    for name in expected:
        save(WIDE, f"{name}.onnx")
    done = program(tmp_path, "--jobs", jobs, "--format", "json")
    assert done.returncode == 2 and "Traceback" not in done.stderr
    for result, words in zip(json.loads(done.stdout)["models"], expected.values(), strict=True):
        if words:
            assert words in result["error"] and result["error"] in done.stderr
        else:
            assert [f["confirmation"]["status"] for f in result["findings"]] == ["confirmed"]


def test_a_hang_is_stopped_and_the_scan_goes_on(save, tmp_path):
    for name in ("hangs", "z"):
        save(WIDE, f"{name}.onnx")
    done = program(tmp_path, "--jobs", 1, "--timeout", 2, "--format", "json")
    hung, sound = json.loads(done.stdout)["models"]
    assert done.returncode == 2 and "after 2 s with no progress" in hung["error"]
    assert len(sound["findings"]) == 1
    assert not is_running((tmp_path / "hangs.pid").read_text())


def test_a_model_that_is_cut_short_while_mapped_still_gets_its_report(save, tmp_path):
    done = program(save(WIDE, "truncated.onnx"), "--also", f"junit={tmp_path}/report.xml")
    assert done.returncode == 2 and "cut short" in done.stderr
    assert "cut short" in (tmp_path / "report.xml").read_text()


def test_a_crash_in_fix_or_diff_is_exit_2(save, tmp_path):
    path = save(WIDE, "segfault.onnx")
    fixing = program("fix", path, "-o", tmp_path / "out.onnx")
    assert fixing.returncode == 2 and "crashed" in fixing.stderr
    assert not (tmp_path / "out.onnx").exists()
    comparing = program("diff", path, path, "--format", "junit")
    assert comparing.returncode == 2 and "crashed" in comparing.stdout


@pytest.mark.parametrize(("name", "code"), [("SIGINT", 130), ("SIGTERM", 143), ("SIGKILL", -9)])
def test_no_child_outlives_the_program(save, tmp_path, name, code):
    marker = tmp_path / "hangs.pid"
    with subprocess.Popen(
        command(save(WIDE, "hangs.onnx")),
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        assert eventually(lambda: marker.exists() and marker.read_text())
        process.send_signal(signal.Signals[name])
        assert process.wait(PATIENCE) == code
        assert eventually(lambda: not is_running(marker.read_text()))
        assert process.stderr.read().strip() == b""


def test_pytest_goes_on_after_a_model_that_crashes(save, tmp_path):
    for name in ("segfault", "z"):
        save(chain("Conv"), f"{name}.onnx")
    arguments = ["-m", "pytest", "-q", "-p", "mishaps", "-p", "no:faulthandler", "--convcheck"]
    done = subprocess.run([sys.executable, *arguments], cwd=tmp_path, capture_output=True)
    assert b"crashed" in done.stdout and b"1 failed, 1 passed" in done.stdout


def test_many_models_share_the_cores_and_each_worker_starts_once(fake, save, tmp_path):
    fake.does(wrong="Tanh")
    for at in range(8):
        save(chain("Relu", "Tanh"), f"zoo/{at}.onnx")
    options = ["--target=fake", "--jobs=2", "--format=json", f"--reproducer={tmp_path}/bugs"]
    models = json.loads(program(tmp_path / "zoo", *options).stdout)["models"]
    assert len({each["findings"][0]["reproducer"] for each in models}) == 8
    started = [entry["pid"] for entry in fake.log("started")]
    assert len(started) == 2 and {job["pid"] for job in fake.log()} == set(started)


@pytest.mark.parametrize(
    "arguments",
    [
        [SAMPLES, "--format=html"],
        ["diff", SAMPLES / "resnet_stem.onnx", SAMPLES / "resnet_stem_ported.onnx"],
        ["fix", SAMPLES / "resnet_stem.onnx", "--dry-run"],
    ],
    ids=["check", "diff", "fix"],
)
def test_no_result_makes_the_parent_import_numpy(arguments):
    script = """import sys, convcheck.cli
try: convcheck.cli.main()
finally: print("numpy" in sys.modules, file=sys.stderr)"""
    done = subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True)
    assert done.stdout and done.stderr.strip() == b"False"


def test_a_process_that_may_have_no_child_does_the_work_itself():
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert pool.apply(apart, [os.getpid, PATIENCE]) == pool.apply(os.getpid)


@pytest.mark.parametrize(
    ("file", "content"), [("cpu.max", "50000 100000\n"), ("memory.max", f"{2**30}\n")]
)
def test_a_containers_limit_counts(tmp_path, monkeypatch, file, content):
    monkeypatch.setattr(machine, "_CONTAINER", tmp_path)
    (tmp_path / "cpu.max").write_text("max 100000\n")
    (tmp_path / "memory.max").write_text("max\n")
    unlimited = machine._capacity.__wrapped__()
    (tmp_path / file).write_text(content)
    assert machine._capacity.__wrapped__() == 1 <= unlimited
