"""What convcheck writes destroys nothing, and is what it proved."""

import os
import shutil
import signal
import subprocess
import sys

import onnx
import pytest
from models import SAMPLES, assert_close, model, node, normal, run, single

import convcheck
from convcheck.onnx_graph import saving

STEM = SAMPLES / "resnet_stem.onnx"
X = normal(1, 32, 8, 8)


@pytest.fixture
def version(save):
    """Saves a model with external weights of its own, and gives its path and its output."""

    def write(seed):
        layer = node("Conv", "x,w", "y", strides=[2, 2], pads=[1] * 4)
        proto = model([layer], X.shape, {"w": normal(32, 32, 3, 3, seed=seed)})
        (expected,) = run(proto, X)
        options = {"save_as_external_data": True, "location": f"v{seed}.bin"}
        return save(proto, f"in/v{seed}.onnx", **options), expected

    return write


@pytest.mark.parametrize("name", ["old.onnx", "model.bak"])
@pytest.mark.parametrize("keep", [os.rename, shutil.copy])
def test_the_weights_of_a_model_that_was_put_aside_are_kept(cli, tmp_path, version, keep, name):
    output, old = tmp_path / "model.onnx", tmp_path / name
    first, expected_of_old = version(1)
    cli("fix", first, "-o", output)
    keep(output, old)
    for seed in (2, 3):
        source, expected = version(seed)
        assert "Its weights are in model.onnx.2.data" in cli("fix", source, "-o", output).out
        assert_close(run(output, X)[0], expected)
        assert_close(run(old, X)[0], expected_of_old)


def test_the_weights_of_a_model_in_a_folder_above_are_kept(cli, tmp_path, version):
    output, (first, expected) = tmp_path / "a/b/model.onnx", version(1)
    cli("fix", first, "-o", output)
    above = onnx.load(output, load_external_data=False)
    above.graph.initializer[0].external_data[0].value = "a/b/model.onnx.data"
    (tmp_path / "old.onnx").write_bytes(above.SerializeToString())
    assert cli("fix", version(2)[0], "-o", output).code == 0
    assert_close(run(tmp_path / "old.onnx", X)[0], expected)


def test_a_link_never_parts_a_model_from_its_weights(cli, tmp_path, version):
    target, (first, expected) = tmp_path / "store/model.onnx", version(1)
    cli("fix", first, "-o", target)
    far, near = tmp_path / "latest.onnx", tmp_path / "store/latest.onnx"
    for link in (far, near):
        link.symlink_to(target)
    second, expected_of_second = version(2)
    outcome = cli("fix", second, "-o", far)
    assert (outcome.code, "link into another folder" in outcome.err) == (2, True)
    assert_close(run(target, X)[0], expected)
    assert cli("fix", second, "-o", near).code == 0
    assert_close(run(target, X)[0], expected_of_second)
    assert (cli("fix", STEM, "-o", far).code, far.is_symlink()) == (0, True)


def test_a_models_own_data_file_is_replaced_with_it(cli, tmp_path, version):
    for seed in (1, 2):
        source, expected = version(seed)
        assert cli("fix", source, "-o", tmp_path / "out/model.onnx").code == 0
        assert_close(run(tmp_path / "out/model.onnx", X)[0], expected)
    assert len(list((tmp_path / "out").iterdir())) == 2


@pytest.mark.parametrize("name", ["a.prototxt", "a.caffemodel", "A.CAFFEMODEL", "a.tflite"])
def test_fix_writes_under_no_other_formats_name(cli, tmp_path, name):
    outcome = cli("fix", STEM, "-o", tmp_path / name)
    assert (outcome.code, "writes ONNX" in outcome.err, list(tmp_path.iterdir())) == (2, True, [])


@pytest.mark.parametrize("command", [["fix", STEM], [STEM], ["diff", STEM, STEM]])
def test_nothing_replaces_another_models_weights_or_a_baseline(cli, tmp_path, version, command):
    cli(STEM, "--write-baseline", tmp_path / "base.json")
    for path in (version(1)[0].with_suffix(".bin"), tmp_path / "base.json"):
        before = path.read_bytes()
        assert cli(*command, "-o", path).code == 2
        assert path.read_bytes() == before


def test_a_report_spares_the_baseline_that_the_configuration_names(cli, tmp_path):
    path = shutil.copy(STEM, tmp_path)
    cli(path, "--write-baseline", tmp_path / "base.json")
    (tmp_path / "convcheck.toml").write_text('baseline = "base.json"')
    assert cli(path, "--also", f"json={tmp_path / 'base.json'}").code == 2
    assert cli(path).code == 0


def test_a_report_replaces_an_earlier_one(cli, tmp_path):
    for format in ("json", "html", "text"):
        assert cli(STEM, "--format", format, "-o", tmp_path / "report").code == 1


def other_weights(path):
    data = path.with_name(f"{path.name}.data")
    data.write_bytes(normal(data.stat().st_size // 4, seed=7).tobytes())


def lost_weights(path):
    path.with_name(f"{path.name}.data").unlink()


def wrong_type(path):
    """convcheck's own runs drop stored types, so only a plain load meets this one."""
    proto = onnx.load(path, load_external_data=False)
    proto.graph.value_info.append(onnx.helper.make_tensor_value_info("y_pad", 7, None))
    path.write_bytes(proto.SerializeToString())


@pytest.mark.parametrize("damage", [other_weights, lost_weights, wrong_type])
def test_the_proof_is_of_the_file_on_disk(cli, tmp_path, version, monkeypatch, damage):
    def save_badly(skeleton, weights, output, data_name, save=saving.save):
        save(skeleton, weights, output, data_name)
        damage(output)

    monkeypatch.setattr(saving, "save", save_badly)
    outcome = cli("fix", version(1)[0], "-o", tmp_path / "out/model.onnx")
    assert (outcome.code, "nothing was written" in outcome.err) == (2, True)
    assert [path.name for path in tmp_path.iterdir()] == ["in"]


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")
def test_sigterm_leaves_no_partial_file(tmp_path, version):
    script = (
        "import os, signal, time\n"
        "from convcheck.onnx_graph.weights import Weights\n"
        "def chunks(self, tensor):\n"
        "    yield b'half'\n"
        "    os.kill(os.getppid(), signal.SIGTERM)\n"
        "    time.sleep(60)\n"
        "Weights.chunks = chunks\n"
        "import convcheck.__main__"
    )
    (tmp_path / "out.onnx").write_text("old")
    command = [sys.executable, "-c", script, "fix", version(1)[0], "-o", tmp_path / "out.onnx"]
    assert subprocess.run(command).returncode == 128 + signal.SIGTERM
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in", "out.onnx"]
    assert (tmp_path / "out.onnx").read_text() == "old"


def test_the_models_fields_are_written_in_protobufs_own_order(save, tmp_path):
    """OpenVINO does not recognise a file that starts with two opsets."""
    original = single("Conv", 8, 3, 2, 1)
    original.opset_import.add(domain="ai.onnx.ml", version=3)
    convcheck.fix(save(original), tmp_path / "out.onnx")
    written = (tmp_path / "out.onnx").read_bytes()
    usual = onnx.load_from_string(written).SerializeToString()
    assert (written[:3], written[-16:]) == (usual[:3], usual[-16:])
