"""The JSON reports hold what their schemas describe, and nothing more."""

import json
from dataclasses import dataclass, field, fields, is_dataclass, make_dataclass

import jsonschema
import numpy as np
import onnx
import pytest
from models import ROOT, SAMPLES, normal
from photos import write_photos
from planted_dumps import run
from rounded_models import halved

import convcheck
from convcheck import results
from convcheck.reports import json as json_report
from convcheck.results import LayerResult, ModelResult, Reading, Run

STEM, PORTED = SAMPLES / "resnet_stem.onnx", SAMPLES / "resnet_stem_ported.onnx"
ANY_SIZE = SAMPLES / "any_size.onnx"
FRAMEWORK_SETTINGS = {"padding", "pad", "round_mode", "ceil_mode", "count_include_pad"}


def described_objects(value, part, schema):
    """Each object of a report, with the part of the schema that lists its properties."""
    if "$ref" in part:
        part = schema["$defs"][part["$ref"].removeprefix("#/$defs/")]
    if "oneOf" in part:
        (unless_null,) = (choice for choice in part["oneOf"] if choice != {"type": "null"})
        yield from described_objects(value, unless_null, schema)
    elif isinstance(value, list):
        for item in value:
            yield from described_objects(item, part.get("items", {}), schema)
    elif isinstance(value, dict) and "properties" in part:
        yield value, part
        for key, described in part["properties"].items():
            yield from described_objects(value[key], described, schema)
    elif isinstance(value, dict):  # its keys are names, such as those of inputs
        for item in value.values():
            yield from described_objects(item, part["additionalProperties"], schema)


def property_lists(part):
    """The properties of every kind of object that a schema describes."""
    if isinstance(part, dict):
        if "properties" in part:
            yield tuple(part["properties"])
        for child in part.values():
            yield from property_lists(child)


def assert_described(command, documents):
    schema = json.loads((ROOT / f"convcheck/reports/{command}.schema.json").read_text())
    jsonschema.Draft202012Validator.check_schema(schema)
    met = set()
    for document in documents:
        jsonschema.validate(document, schema)
        for value, part in described_objects(document, schema, schema):
            keys = set(value)
            if "exact" in part["properties"]:  # the one object that a framework adds to
                keys -= FRAMEWORK_SETTINGS
            assert keys == set(part["properties"]) == set(part["required"])
            met.add(tuple(part["properties"]))
    assert met == set(property_lists(schema))


def test_every_object_from_check_has_exactly_the_keys_of_its_schema(cli, tmp_path):
    as_json = ("--format", "json")
    documents = [
        cli(STEM, ANY_SIZE, SAMPLES / "absent.onnx", *as_json).json,
        cli(STEM, "--ignore", "ceil-mode", *as_json).json,
        cli("shapes", STEM, *as_json).json,
        cli(STEM, "--target", "onnxruntime", *as_json).json,
        cli(STEM, "--data", write_photos(tmp_path, 2), *as_json).json,
    ]
    assert_described("check", documents)


def test_every_object_from_diff_has_exactly_the_keys_of_its_schema(cli, save, tmp_path):
    drifting = cli("diff", STEM, PORTED, "--format", "json").json
    equal = cli("diff", STEM, STEM, "--tolerance", "0.01", "--format", "json").json
    assert (drifting["equal"], equal["equal"]) == (False, True)
    half = save(halved(onnx.load(STEM)))
    photos = write_photos(half.parent / "photos", 2)
    rounded = cli("diff", STEM, half, "--data", photos, "--format", "json").json
    shape = [d.dim_value for d in onnx.load(STEM).graph.input[0].type.tensor_type.shape.dim]
    x = normal(*shape)
    np.savez(tmp_path / "dump.npz", data=x, **run(onnx.load(STEM), x))
    dumped = cli("diff", STEM, tmp_path / "dump.npz", "--format", "json").json
    assert_described("diff", [drifting, equal, rounded, dumped])


def with_a_new_field(value):
    """A copy of a result in which every result type has one more field."""
    if isinstance(value, tuple):
        return tuple(map(with_a_new_field, value))
    if isinstance(value, dict):
        return {key: with_a_new_field(item) for key, item in value.items()}
    if not is_dataclass(value) or not type(value).__module__.startswith(results.__name__):
        return value
    new_field = ("added_later", str, field(default="private"))
    larger = make_dataclass("Larger", [new_field], bases=(type(value),), frozen=True)
    return larger(**{f.name: with_a_new_field(getattr(value, f.name)) for f in fields(value)})


@pytest.mark.parametrize("command", ["check", "diff"])
def test_a_result_that_gains_a_field_publishes_nothing_new(command):
    if command == "check":
        render = json_report.render
        result = Run(models=(convcheck.check(STEM), convcheck.check(ANY_SIZE)))
    else:
        render, result = json_report.render_diff, convcheck.diff(STEM, PORTED)
    larger = with_a_new_field(result)
    assert larger.added_later == "private"
    assert render(larger) == render(result)


def test_a_plugins_settings_are_published_but_replace_no_key():
    @dataclass
    class Margin:
        before: int
        after: float

    settings = {"exact": "theirs", "margins": (Margin(before=1, after=float("inf")),)}
    layer = LayerResult(
        name="conv",
        op="Conv",
        output="y",
        subgraph="",
        input_shape=None,
        output_shape=None,
        frameworks={"npu": Reading(output_shape=None, exact=True, settings=settings)},
    )
    report = json_report.render(Run(models=(ModelResult(path="m.onnx", layers=(layer,)),)))
    assert json.loads(report)["models"][0]["layers"][0]["frameworks"]["npu"] == {
        "output_shape": None,
        "exact": True,
        "margins": [{"before": 1, "after": None}],
    }
