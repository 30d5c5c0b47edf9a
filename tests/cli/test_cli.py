"""The command line: exit codes, bad input, and the text that people read."""

import contextlib
import itertools
import os
import signal
import subprocess
import sys

import numpy as np
import pytest
from models import SAMPLES, net, node, normal, single, value, window

import convcheck
from convcheck.rules import CAUSES_AND_RULES as RULES

STEM, CLEAN = SAMPLES / "resnet_stem.onnx", SAMPLES / "clean.onnx"
COMMAND = [sys.executable, "-m", "convcheck"]


def assert_refused(outcome, cause):
    assert outcome.code == 2
    assert (outcome.out, outcome.err.count("\n")) == ("", 1)
    assert cause in outcome.err
    assert "internal error" not in outcome.err


@pytest.mark.parametrize(
    ("args", "code"),
    [
        ([CLEAN], 0),
        (["check", STEM], 1),
        (["--static", STEM], 1),
        ([STEM, "--exit-zero"], 0),
        ([STEM, "--target", "caffe"], 0),
        ([SAMPLES / "tensorflow_style.onnx"], 0),
        ([SAMPLES / "tensorflow_style.onnx", "--fail-on", "warning"], 1),
        ([SAMPLES / "tensorflow_style.onnx", "--target", "caffe"], 1),
        ([CLEAN, "absent.onnx", "--exit-zero"], 2),
        ([CLEAN, "--no-such-option"], 2),
    ],
)
def test_exit_code(cli, args, code):
    assert cli(*args).code == code


def test_a_finding_shows_sizes_a_drawing_the_drift_and_the_port(cli):
    out = cli(STEM).out
    assert "error[asymmetric-padding] conv1: Conv 7x7, stride 2" in out
    assert "as written  224x224  3+3   112x112  |     o  o  o  #  #  #  #  .  ." in out
    assert "TensorFlow  224x224  2+3   112x112  |        o  o  #  #  #  #  #  ." in out
    assert 'keras.ops.pad(x, [[0, 0], [3, 3], [3, 3], [0, 0]]), then padding="valid"' in out
    assert "confirmed:  max error" in out
    assert "Whole model in TensorFlow: max error" in out
    assert out.endswith("Failed: 2 errors, 0 warnings; 4 layers checked.\n")
    assert "\x1b" not in out


def test_caffe_warnings_come_with_what_one_file_cannot_show(cli):
    assert "convcheck diff" in cli(SAMPLES / "tensorflow_style.onnx").out


def test_fifty_like_findings_do_not_bury_one(cli, save):
    names = ["x", *(f"avg{i}" for i in range(50))]
    nodes = [
        window("AveragePool", a, b, 3, 1, 1, count_include_pad=1)
        for a, b in itertools.pairwise(names)
    ]
    out = cli(save(net([*nodes, window("Conv", names[-1], "odd_one", 3, 2, 1)], 8))).out
    assert "49 more like it" in out
    assert "odd_one" in out
    assert out.count("\n") < 30


def test_linked_folders_are_searched_once(cli, save, tmp_path):
    save(single("Conv", 8, 3, 2, 1), "store/m.onnx")
    (tmp_path / "models").mkdir()
    for name, target in {"a": "../store", "b": "../store", "self": ".", "up": ".."}.items():
        (tmp_path / "models" / name).symlink_to(target)
    outcome = cli(tmp_path / "models", "--format", "json")
    assert (outcome.code, len(outcome.json["models"])) == (1, 1)


def test_a_report_does_not_replace_the_configuration(cli, save, tmp_path):
    (config := tmp_path / "convcheck.toml").write_text("static = true")
    assert cli(save(single("Conv", 8, 3)), "-o", config).code == 2
    assert config.read_text() == "static = true"


def test_a_folder_is_searched_and_one_bad_file_does_not_stop_the_rest(cli, save, tmp_path):
    save(single("Conv", 8, 3, 2, 1), "a b/模型.onnx")
    save(single("Conv", 8, 3, 2, 1), ".venv/skipped.onnx")
    (tmp_path / "0.onnx").write_text("<html>")
    outcome = cli(tmp_path, "--format", "json")
    assert outcome.code == 2
    assert [(bool(m["error"]), len(m["findings"])) for m in outcome.json["models"]] == [
        (True, 0),
        (False, 1),
    ]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (STEM.read_bytes()[:3000], "truncated"),
        (STEM.read_bytes()[:2], "truncated"),
        (b"just some text\n", "not an ONNX model"),
        (b"\x89PNG\r\n\x1a\n" + bytes(99), "not an ONNX model"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n", "Git LFS"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file(cli, tmp_path, content, cause):
    (tmp_path / "m.onnx").write_bytes(content)
    assert_refused(cli(tmp_path / "m.onnx"), cause)


def test_a_missing_file_an_empty_folder_and_a_mistyped_command(cli, tmp_path):
    assert_refused(cli(tmp_path / "m.onnx"), "no such file")
    assert_refused(cli(tmp_path), "holds no model")
    assert_refused(cli("shaeps"), "did you mean `convcheck shapes`")


@pytest.mark.parametrize(
    ("option", "cause"),
    [
        ("--input-shape=data=1,3,a,b", "bad input shape"),
        ("--input-shape=data=1,3,0,8", "bad input shape"),
        ("--input-shape=data=1,3,-1,8", "bad input shape"),
        ("--input-shape=data=1,3,9..4,8", "bad input shape"),
        ("--input-shape=date=1,3,8,8", "did you mean 'data'"),
        ("--input-shape=data=3,8,8", "3 dimensions"),
        ("--input-shape=data=1,5,32,32", "takes 3 channels"),
        ("--input-shape=data=1,3,2,2", "too small"),
        ("--target=tensorflo", "did you mean 'tensorflow'"),
        ("--ignore=ceil_mode", "did you mean 'ceil-mode'"),
        ("--data=absent.npy", "no such file"),
    ],
)
def test_a_bad_option(cli, option, cause):
    assert_refused(cli(CLEAN, option), cause)


def test_input_shape_overrides_the_size(cli):
    outcome = cli(STEM, "--input-shape", "1x3x225x225", "--format", "json")
    assert (outcome.code, outcome.model["inputs"]) == (0, {"data": [1, 3, 225, 225]})


def test_data_from_npy_and_a_partial_npz(cli, save, tmp_path):
    nodes = [node("Mul", "x,gain", "a"), window("Conv", "a", "y", 3, 2, 1)]
    path = save(net(nodes, 8, more_inputs=[value("gain", [])]))
    np.savez(tmp_path / "gain.npz", gain=0)
    np.save(tmp_path / "x.npy", np.zeros((2, 8, 8)))
    for file in ("gain.npz", "x.npy"):
        (finding,) = cli(path, "--data", tmp_path / file, "--format", "json").model["findings"]
        assert finding["confirmation"]["status"] == "not-reproduced"


@pytest.mark.parametrize(
    ("array", "cause"),
    [
        (normal(1, 32, 32, 3), "the input is 1x3x32x32"),
        (np.array([print]), "pickles"),
        (np.full((1, 3, 32, 32), np.nan), "finite"),
    ],
)
def test_bad_data(cli, tmp_path, array, cause):
    np.save(tmp_path / "x.npy", array)
    assert_refused(cli(CLEAN, "--data", tmp_path / "x.npy"), cause)


def test_shapes(cli):
    outcome = cli("shapes", STEM)
    assert outcome.code == 0
    assert outcome.out.splitlines()[3].split() == [
        "MaxPool",
        "pool1",
        "1x8x112x112",
        "1x8x56x56",
        "1x8x56x56",
        "1x8x55x55",
        "*",
        "1x8x56x56",
    ]


@pytest.mark.parametrize("rule", RULES)
def test_explain(cli, rule):
    assert rule in cli("explain").out
    assert RULES[rule].summary in cli("explain", rule).out


def test_version_and_an_unknown_rule(cli):
    assert cli("--version").out == f"convcheck {convcheck.__version__}\n"
    assert_refused(cli("explain", "ceilmode"), "did you mean 'ceil-mode'")


def imported(*args):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", *COMMAND[1:], *args], capture_output=True, text=True
    )
    return {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}


@pytest.mark.parametrize(
    "args", [["--help"], ["--version"], ["explain", "ceil-mode"], ["fix", "--help"]]
)
def test_light_commands_import_nothing_heavy(args):
    assert imported(*args) & {"click", "onnx", "onnxruntime", "numpy"} == {"click"}


def test_a_static_check_does_not_load_onnxruntime():
    assert imported(STEM, "--static") & {"onnx.helper", "onnxruntime"} == {"onnx.helper"}


def test_telemetry_is_off_before_onnxruntime_loads():
    script = (
        "import os, sys, convcheck\n"
        "def watch(event, args):\n"
        "    if event == 'import' and args[0] == 'onnxruntime':\n"
        "        print(os.environ.get('ORT_DISABLE_TELEMETRY'))\n"
        "sys.addaudithook(watch)\n"
        "convcheck.check(sys.argv[1])"
    )
    environment = os.environ | {"ORT_DISABLE_TELEMETRY": "yes"}
    assert subprocess.check_output(
        [sys.executable, "-c", script, CLEAN], env=environment
    ).split() == [b"1"]


def test_telemetry_is_turned_off_for_a_caller_who_loaded_onnxruntime_first():
    script = (
        "import sys, onnxruntime, convcheck\n"
        "onnxruntime.disable_telemetry_events = lambda: print('off')\n"
        "convcheck.check(sys.argv[1])"
    )
    assert subprocess.check_output([sys.executable, "-c", script, CLEAN]).split() == [b"off"]


def test_a_terminal_that_is_not_utf8(save):
    path = save(net([window("Conv", "x", "卷积", 3, 2, 1)], 8), "模型.onnx")
    done = subprocess.run(
        [*COMMAND, path], capture_output=True, env=os.environ | {"PYTHONIOENCODING": "ascii"}
    )
    assert (done.returncode, done.stderr) == (1, b"")
    assert rb"\u5377\u79ef" in done.stdout


def test_a_closed_pipe_keeps_the_verdict():
    read_end, write_end = os.pipe()
    os.close(read_end)
    done = subprocess.run([*COMMAND, STEM], stdout=write_end, stderr=subprocess.PIPE)
    os.close(write_end)
    assert (done.returncode, done.stderr) == (1, b"")


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")  # noqa: PTH110
def test_a_full_disk():
    done = subprocess.run(
        f"'{sys.executable}' -m convcheck '{CLEAN}' > /dev/full", shell=True, capture_output=True
    )
    assert (done.returncode, done.stderr) == (2, b"convcheck: error: no space left on device\n")


@pytest.mark.skipif(os.name != "posix", reason="needs a pseudo-terminal")
def test_progress_shows_on_a_terminal_and_ctrl_c_leaves_nothing(tmp_path):
    for i in range(3000):
        (tmp_path / f"{i}.onnx").symlink_to(STEM)
    ours, theirs = os.openpty()
    command = [*COMMAND, tmp_path, "-o", tmp_path / "out/report.txt"]
    environment = os.environ | {"TERM": "xterm"}
    with subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        stderr=theirs,
        env=environment,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        os.close(theirs)
        shown = b""
        while b"/3000" not in shown:
            shown += os.read(ours, 4096)
        # Python drops an interrupt that lands in a finaliser, so press again, as a user would.
        for _ in range(5):
            process.send_signal(signal.SIGINT)
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(3)
        process.kill()
        assert process.wait() == 130
        shown = os.read(ours, 65536)
        assert shown.count(b"Traceback") == shown.count(b"Exception ignored")
    os.close(ours)
    assert not (tmp_path / "out").exists()
