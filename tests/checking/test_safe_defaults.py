"""With no option given, nothing passes for want of a look."""

import pytest
from fake_toolchain import chain
from models import SAMPLES, model, net, node, normal, value, window

import convcheck
from convcheck import ConvcheckError


def with_open_batch(last="Tanh"):
    built = chain("Conv", last)
    built.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "batch"
    return built


def test_an_open_batch_is_also_run_at_two(fake):
    fake.does(wrong_batched="Tanh")
    (finding,) = fake.check(with_open_batch()).findings
    assert (finding.layer, finding.inputs["x"][0]) == ("tanh1", 2)
    assert fake.check(with_open_batch(), input_shapes={"x": [1, 2, 8, 8]}).passed
    assert not convcheck.fix(with_open_batch(), target="fake", workers=fake.workers).passed


def test_that_costs_one_job_where_it_is_right(fake):
    (whole,) = fake.check(with_open_batch()).toolchains
    assert [each["x"][0] for each in whole.sizes] == [1, 2]
    assert [job["shapes"][0][0] for job in fake.log()].count(2) == 1


def test_a_toolchain_that_needs_fixed_sizes_gets_no_batch(fake):
    result = fake.check(with_open_batch(), "fake", "fake-nhwc")
    assert [len(run.sizes) for run in result.toolchains] == [2, 1]


def test_a_misspelt_name_does_not_leave_its_input_to_seeded_values():
    masked = model([node("Mul", "x,mask", "y")], [1, 4], more_inputs=[value("mask", [1, 4])])
    data = {"x": normal(1, 4), "maks": normal(1, 4)}
    for call in (convcheck.check, lambda each, data: convcheck.diff(each, each, data=data)):
        with pytest.raises(ConvcheckError, match="did you mean 'mask'"):
            call(masked, data=data)
    assert convcheck.diff(masked, masked, data={"x": normal(1, 4), "labels": normal(1)}).equal


def samples_with_one_bright(count, bright):
    samples = normal(count, 2, 8, 8)
    samples[bright] *= 1000
    return samples


@pytest.mark.parametrize("build", [lambda: chain("Conv", "Relu"), lambda: with_open_batch("Relu")])
@pytest.mark.parametrize("per_job", [2**30, 10_000])
def test_a_toolchain_runs_every_sample(fake, monkeypatch, build, per_job):
    monkeypatch.setattr("convcheck.limits.SAMPLE_BYTES", per_job)
    data, ticks = {"x": samples_with_one_bright(21, 19)}, []
    sound = fake.check(build(), data=data, progress=lambda *each: ticks.append(each))
    assert sound.passed and "Fake 1.0 was run on all 21 samples." in sound.notes
    assert ticks == sorted(ticks) and ticks[-1] == (21, 21)
    fake.does(saturates="Conv")
    result = fake.check(build(), data=data)
    (finding,) = result.findings
    assert finding.layer == "conv0" and finding.when in ("on sample 19", "on samples 18 to 19")
    assert fake.check(build(), data=data, max_samples=16).passed


def test_sound_samples_share_one_conversion(fake):
    fake.check(chain("Relu"), data={"x": normal(30, 2, 8, 8)})
    assert len(fake.log()) == 2


def test_wide_like_layers_share_a_run_and_yet_each_is_named(fake):
    def widening():
        nodes = [node("Concat", "x,x", "c0", axis=1), node("Relu", "c0", "r0")]
        for at in (1, 2, 3):
            nodes += [
                node("Concat", f"r{at - 1},x", f"c{at}", axis=1),
                node("Relu", f"c{at}", f"r{at}"),
            ]
        return model(nodes, [1, 64, 4, 4])

    assert fake.check(widening()).passed
    alone = [job["ops"] for job in fake.log() if len(job["shapes"]) > 1]
    assert [ops.count("Relu") for ops in alone] == [1]
    fake.does(wrong="Relu")
    assert [each.layer for each in fake.check(widening()).findings] == ["r0", "r1", "r2", "r3"]


def test_open_sizes_fail_where_no_conversion_can_fix_them(fake):
    fake.does("fake-loader", refuse_dynamic=True)
    built, options = chain("Conv", "Relu", size=["h", "w"]), {"workers": fake.workers}
    (finding,) = fake.check(built, "fake-loader").findings
    assert (finding.rule, finding.layer) == ("toolchain-refusal", "(model)")
    assert "sizes are open" in finding.message and "--input-shape" in finding.advice
    uncured = convcheck.fix(built, target="fake-loader", **options)
    assert not uncured.passed and uncured.toolchains[0].status == "refused"
    cured = convcheck.fix(built, target="fake-loader", input_shapes={"x": [1, 2, 8, 8]}, **options)
    assert cured.passed and fake.check(cured.model, "fake-loader").passed


def test_external_data_is_blamed_and_not_the_layers_that_have_it(fake, save, tmp_path):
    fake.does(refuse_external=True, same_padding="Conv")
    built = net([window("Conv", "x", "a", 3, 1, 1), window("Conv", "a", "b", 3, 2, 1)], 8)
    path = save(built, "in/m.onnx", save_as_external_data=True, location="w", size_threshold=0)
    result = fake.check(path)
    assert [each.layer for each in result.findings] == ["(model)", "b"]
    assert "second file" in result.findings[0].message and result.toolchains[0].status == "refused"
    fixed = convcheck.fix(path, tmp_path / "out/m.onnx", target="fake", workers=fake.workers)
    assert fixed.passed and [x.name for x in (tmp_path / "out").iterdir()] == ["m.onnx"]
    assert fake.check(tmp_path / "out/m.onnx").passed


def test_a_fault_that_the_right_outputs_rule_out_is_no_finding(fake):
    fake.does(wrong_last="Conv")
    assert fake.check(chain("Conv", "Tanh")).passed
    assert not fake.check(chain("Tanh", "Conv")).passed


def test_a_mean_for_pixels_up_to_one_is_refused_with_the_right_figures(cli):
    stem, images = SAMPLES / "resnet_stem.onnx", SAMPLES / "images"
    refused = cli("diff", stem, stem, "--data", images, "--mean=0.5", "--std=0.2,0.25,0.2")
    assert refused.code == 2 and "--mean 127.5 --std 51,63.75,51" in refused.err


def test_fix_prepares_images_as_check_does(fake):
    options = {"target": "fake", "workers": fake.workers, "mean": 128, "std": 64}
    assert convcheck.fix(SAMPLES / "clean.onnx", data=SAMPLES / "images", **options).passed
    with pytest.raises(ConvcheckError, match="go with images"):
        convcheck.fix(SAMPLES / "clean.onnx", **options)


def test_a_runtime_that_is_no_target_gets_its_own_hint(cli):
    assert "onnx2tf" in cli(SAMPLES / "clean.onnx", "--target=tflite").err


def test_swapped_models_get_a_note():
    pair = SAMPLES / "resnet_stem.onnx", SAMPLES / "resnet_stem_int8.onnx"
    assert not any("come first" in note for note in convcheck.diff(*pair).notes)
    assert any("come first" in note for note in convcheck.diff(*reversed(pair)).notes)
