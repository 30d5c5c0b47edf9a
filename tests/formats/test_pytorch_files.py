"""A file's code never runs. Each payload here would only create a marker file."""

import json
import pickle
import subprocess
import sys
import zipfile
from contextlib import suppress

import pytest
from torch_nets import export, nn, saved, seeded, torch

import convcheck
from convcheck.errors import ConvcheckError

X = torch.ones(2, 3, 8, 8)
GRAPH, WEIGHTS = "models/model.json", "data/weights/model_weights_config.json"


class Payload:
    def __init__(self, marker):
        self.marker = marker

    def __reduce__(self):
        return open, (str(self.marker), "w")


@pytest.fixture(scope="module")
def net():
    return seeded(lambda: nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU()))


@pytest.fixture(scope="module")
def port(net):
    return export(net, X, input_names=["x"], dynamic_axes={"x": {0: "n"}})


@pytest.fixture(scope="module")
def original(net, tmp_path_factory):
    path = tmp_path_factory.mktemp("pt2") / "net.pt2"
    return saved(net, (X,), path, dynamic_shapes=[{0: torch.export.Dim("n")}])


@pytest.fixture
def members(original):
    with zipfile.ZipFile(original) as archive:
        found = {name.partition("/")[2]: archive.read(name) for name in archive.namelist()}
    return {name: json.loads(x) if name.endswith(".json") else x for name, x in found.items()}


@pytest.fixture
def marker(tmp_path):
    yield tmp_path / "marker"
    assert not (tmp_path / "marker").exists()


def written(members, folder):
    with zipfile.ZipFile(folder / "net.pt2", "w") as archive:
        for name, x in members.items():
            archive.writestr(f"net/{name}", x if isinstance(x, bytes) else json.dumps(x))
    return folder / "net.pt2"


def checkpoint(marker):
    torch.save(Payload(marker), marker.with_name("payload.pt"))
    return marker.with_name("payload.pt").read_bytes()


def in_samples(members, marker):
    members["data/sample_inputs/model.pt"] = checkpoint(marker)


def in_a_guard(members, marker):
    members[GRAPH]["guards_code"] = [f"open({str(marker)!r}, 'w') is not None"]


def in_a_size(members, marker):
    size = members[GRAPH]["graph_module"]["graph"]["tensor_values"]["input"]["sizes"][0]
    size["as_expr"]["expr_str"] = f"(open({str(marker)!r}, 'w'), {size['as_expr']['expr_str']})[1]"


def in_a_pytree_spec(members, marker):
    marker.with_name("planted_module.py").write_text(f"open({str(marker)!r}, 'w')\nfactory = list")
    signature = members[GRAPH]["graph_module"]["module_call_graph"][0]["signature"]
    version, leaf = json.loads(signature["out_spec"])
    context = {
        "default_factory_module": "planted_module",
        "default_factory_name": "factory",
        "dict_context": ["y"],
    }
    spec = {"type": "collections.defaultdict", "context": context, "children_spec": [leaf]}
    signature["out_spec"] = json.dumps([version, spec])


@pytest.mark.parametrize("plant", [in_samples, in_a_guard, in_a_size, in_a_pytree_spec])
def test_what_pytorch_would_run_is_passed_over(plant, members, port, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    plant(members, marker := tmp_path / "marker")
    file = written(members, tmp_path)
    assert convcheck.diff(file, port).equal
    assert not marker.exists()
    with suppress(Exception):  # to show that the payload is a real one
        torch.export.load(file).module()(X)
    sys.modules.pop("planted_module", None)
    if not marker.exists():
        pytest.skip("this PyTorch does not run the payload either")


@pytest.mark.parametrize("kind", ["weights", "constants"])
@pytest.mark.parametrize("older", [False, True])
def test_pickled_tensors_are_refused(kind, older, members, port, marker):
    name = "model.pt" if older else "tensor_0"
    members[f"data/{kind}/{name}"] = checkpoint(marker)
    entry = {"path_name": name, "is_param": False, "use_pickle": True, "tensor_meta": None}
    members[f"data/{kind}/model_{kind}_config.json"]["config"]["extra"] = entry
    with pytest.raises(ConvcheckError, match=r"net\.pt2: .*pickles are never loaded"):
        convcheck.diff(written(members, marker.parent), port)


def test_the_oldest_layout_is_refused(port, marker):
    old = {"serialized_exported_program.json": {}, "serialized_state_dict.pt": checkpoint(marker)}
    with pytest.raises(ConvcheckError, match="save it again with PyTorch 2"):
        convcheck.diff(written(old, marker.parent), port)


def test_compiled_code_is_not_loaded(members, port, tmp_path):
    members["data/aotinductor/model/model.so"] = b"no library"
    assert convcheck.diff(written(members, tmp_path), port).equal
    del members[GRAPH]
    with pytest.raises(ConvcheckError, match="AOTInductor"):
        convcheck.diff(written(members, tmp_path), port)


@pytest.mark.parametrize(
    "target",
    [
        "torch.serialization.os.mkdir",
        "torch.ops.aten.from_file.default",
        "torch.ops.aten.save.default",
        "torch.ops.aten._print.default",
        "torch.ops.aten.relu.__class__",
        "torch.ops.load_library",
        "_operator.attrgetter",
    ],
)
def test_only_pure_operators_are_called(target, members, port, marker):
    node = members[GRAPH]["graph_module"]["graph"]["nodes"][-1]
    node["target"], node["inputs"][0]["arg"] = target, {"as_string": str(marker)}
    with pytest.raises(ConvcheckError, match="no pure operator"):
        convcheck.diff(written(members, marker.parent), port)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["net.pt", "net.pth", "net.pt2"])
@pytest.mark.parametrize(
    "save",
    [
        lambda net, path, marker: torch.save(net.state_dict(), path),
        lambda net, path, marker: torch.save([net, Payload(marker)], path),
        lambda net, path, marker: torch.save(net, path, _use_new_zipfile_serialization=False),
        lambda net, path, marker: torch.jit.trace(net, X).save(path),
        lambda net, path, marker: path.write_bytes(pickle.dumps(Payload(marker))),
    ],
)
def test_a_pickle_is_refused_with_the_lines_that_export_it(save, name, net, port, marker):
    save(net, path := marker.with_name(name), marker)
    with pytest.raises(ConvcheckError, match=r"torch\.export\.export\(.*torch\.export\.save\("):
        convcheck.diff(path, port)


def test_a_program_is_known_under_any_name(original, port, tmp_path):
    (tmp_path / "net.pt").write_bytes(original.read_bytes())
    assert convcheck.diff(tmp_path / "net.pt", port).equal


def test_a_damaged_file_gets_one_line(original, members, port, tmp_path):
    weight = members[WEIGHTS]["config"]["0.weight"]["path_name"]
    whole = original.read_bytes()
    contents = [whole[: len(whole) // 2], b"text"]
    for change in ({f"data/weights/{weight}": b"1234"}, {GRAPH: []}, {WEIGHTS: {"config": {}}}):
        contents.append(written(members | change, tmp_path).read_bytes())
    for content in contents:
        (tmp_path / "net.pt2").write_bytes(content)
        with pytest.raises(ConvcheckError, match=r"^\S*net\.pt2: .*(damaged|truncated).*$"):
            convcheck.diff(tmp_path / "net.pt2", port)


def test_without_pytorch_the_install_line_is_given(original):
    code = "import sys; sys.modules['torch'] = None; from convcheck.cli import main; main()"
    command = [sys.executable, "-c", code, "diff", original, original]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 2
    assert "pip install torch" in done.stderr
