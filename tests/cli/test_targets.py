"""`convcheck targets`, the options for toolchains, and the progress bar."""

import os
import select
import subprocess
import sys
import venv

import onnxruntime
import pytest
from fake_toolchain import chain
from models import SAMPLES

CLEAN = SAMPLES / "clean.onnx"
OTHERS = ("openvino", "opencv", "mnn", "ncnn", "onnx2tf", "rknn", "tvm")


def test_targets_lists_what_is_installed_and_how_to_get_the_rest(cli, tmp_path, monkeypatch):
    venv.create(tmp_path, symlinks=True)
    monkeypatch.delenv("CONVCHECK_PYTHON_ONNXRUNTIME", raising=False)
    pythons = [f"--python={name}={tmp_path}/bin/python" for name in OTHERS[:-1]]
    pythons.append("--python=tvm=absent")
    listed = {x["name"]: x for x in cli("targets", "--format=json", *pythons).json["targets"]}
    assert list(listed)[:11] == ["caffe", "tensorflow", "pytorch", "onnxruntime", *OTHERS]
    assert [x["name"] for x in listed.values() if x["installed"]][:4] == list(listed)[:4]
    assert listed["onnxruntime"]["version"] == onnxruntime.__version__
    assert not any(listed[name]["installed"] for name in OTHERS)
    outcome = cli("targets", *pythons)
    rows = [" ".join(line.split()) for line in outcome.out.splitlines()]
    assert outcome.code == 0
    assert {
        "caffe framework built in",
        f"onnxruntime toolchain {onnxruntime.__version__}",
        "openvino toolchain not installed pip install openvino",
        "tvm toolchain not usable the Python for tvm, absent, is not a program",
    } <= set(rows)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--target=openvino --static", "measured by running the model"),
        ("--target=openvin", "did you mean 'openvino'"),
        ("--target=openvino:GPU", "nothing after a colon"),
        ("--target=onnxruntime:", "lacks its provider"),
        ("--target=onnxruntime --python=python3", "NAME=INTERPRETER"),
        ("--target=onnxruntime --python=onxruntime=python3", "did you mean 'onnxruntime'"),
        ("--target=onnxruntime --python=onnxruntime=absent", "absent, is not a program"),
        ("--target=onnxruntime --timeout=0", "above 0"),
        ("--target=onnxruntime --timeout=nan", "above 0"),
        ("--target=tensorflow --reproducer=bugs", "needs a toolchain"),
    ],
)
def test_a_bad_option_is_one_line_and_exit_2(cli, options, words):
    outcome = cli(CLEAN, SAMPLES / "ceil_pool.onnx", *options.split())
    assert (outcome.code, outcome.out, outcome.err.count("\n")) == (2, "", 1)
    assert words in outcome.err


@pytest.mark.skipif(not hasattr(os, "openpty"), reason="needs a terminal")
def test_a_terminal_is_shown_what_the_toolchain_is_doing(fake, save):
    fake.does(hang="Relu")
    ours, theirs = os.openpty()
    with subprocess.Popen(
        [sys.executable, "-m", "convcheck", save(chain("Relu"), "slow.onnx"), "--target=fake"],
        stdout=subprocess.PIPE,
        stderr=theirs,
        env=os.environ | {"TERM": "xterm", "COLUMNS": "120"},
    ) as process:
        os.close(theirs)
        shown = b""
        try:
            while b"Fake: the whole model" not in shown and select.select([ours], [], [], 120)[0]:
                shown += os.read(ours, 4096)
        finally:
            process.terminate()
        assert b"slow.onnx" in shown and b"Fake: the whole model" in shown
        assert process.communicate()[0] == b""
    os.close(ours)
