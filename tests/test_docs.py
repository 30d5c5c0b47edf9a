"""The manual's examples are run as a reader would run them, and its links followed."""

import os
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from models import ROOT, SAMPLES

from convcheck.runtimes import toolchains

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^```(\w+)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def read(path):
    return (ROOT / path).read_text("utf-8")


def runnable(page):
    return [
        block for block in BLOCK.findall(read(page)) if block[0] in ("console", "python", "toml")
    ]


def as_pattern(shown):
    """`...` stands for anything, and a measured decimal may vary with the processor."""
    pieces = (re.escape(" ".join(piece.split())) for piece in shown.split("..."))
    return re.sub(r"\d+\\\.\d+", r"[\\d.]+", ".*".join(pieces))


def run_session(text):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    for command, shown in re.findall(r"^\$ (.*)\n((?:[^$\n].*\n|\n)*)", text, re.MULTILINE):
        # Only onnxruntime comes with convcheck. .ci/run installs the others.
        if "openvino" in command and "CONVCHECK_PYTHON_OPENVINO" not in os.environ:
            continue
        ran = subprocess.run(
            ["bash", "-c", command], capture_output=True, text=True, env=os.environ | {"PATH": path}
        )
        assert ran.returncode in (0, 1) and not ran.stderr, command
        assert re.search(as_pattern(shown), " ".join(ran.stdout.split())), ran.stdout


@pytest.mark.skipif(not shutil.which("bash"), reason="needs bash")
@pytest.mark.parametrize("page", list(filter(runnable, PAGES)), ids=lambda page: page.name)
def test_the_examples_do_what_they_show(page, tmp_path, monkeypatch):
    shutil.copytree(SAMPLES, tmp_path / "samples")
    monkeypatch.chdir(tmp_path)
    names = {}
    for language, text in runnable(page):
        if language == "console":
            run_session(text)
        elif language == "python":
            exec(text, names)
        elif text.startswith("# convcheck.toml"):
            Path("convcheck.toml").write_text(text)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r'(?:\]\(|src=")([\w./-]+)(?:#([\w-]+))?[)"]', read(page)):
        assert (page.parent / target).exists(), target
        if anchor:
            assert f"#-{anchor}\n" in re.sub(
                r"[?]", "", read(page.parent / target).lower().replace(" ", "-")
            )


def test_the_rules_page_is_what_the_registry_gives():
    assert read("docs/rules.md") == runpy.run_path(ROOT / "docs/make_rules.py")["page"]()


@pytest.mark.parametrize("name", ["convcheck_example_npu.py", "pyproject.toml"])
def test_the_plugin_shown_is_the_one_that_is_tested(name):
    assert read(SAMPLES / "plugin" / name) in read("docs/api.md")


@pytest.mark.parametrize("name", ["convcheck_tract.py", "pyproject.toml"])
def test_the_toolchain_shown_is_the_one_that_is_tested(name):
    assert read(SAMPLES / "toolchain_plugin" / name) in read("docs/toolchains.md")


@pytest.mark.parametrize("name", toolchains.BUILT_IN)
def test_each_toolchain_is_listed_with_the_install_line_that_the_program_gives(name):
    (row,) = re.findall(rf"^\| `{name}` \|.*install.*", read("docs/toolchains.md"), re.MULTILINE)
    assert f"`{toolchains.toolchain(name).install}`" in row


def test_ci_runs_the_readmes_test_command():
    (command,) = (text for _, text in BLOCK.findall(read("README.md")) if "bin/pytest" in text)
    assert command.strip() in read(".ci/run")
