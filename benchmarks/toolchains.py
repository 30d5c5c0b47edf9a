"""Measure toolchains on small models: python benchmarks/toolchains.py DIR [TOOLCHAIN...]

The models come from ../shared/toolchains/cases.py, at two seeds. record.py, beside it, knows
nothing of convcheck and judges each file: as it is, after `fix --target TOOLCHAIN`, and after `fix
--target tensorflow`. Results gather in DIR, one file for each version, so set another
CONVCHECK_PYTHON_<NAME> and run again to add a version. Every run rewrites the tables in docs/.
"""

import json
import re
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import convcheck
from convcheck.runtimes.toolchains import toolchain

ROOT = Path(__file__).resolve().parent.parent
JUDGE = ROOT.parent / "shared/toolchains"
SEEDS = (0, 1)
EVERY = {"ncnn": 3, "tvm": 3, "rknn": 3, "onnx2tf": 7}  # the slow ones get a sample
MOST_FAULTS = 5  # named in a row of the table


def cases(folder, seed):
    """Without those that onnxruntime's own versions disagree on."""
    own = folder / f"seed{seed}"
    if not own.exists():
        subprocess.run([sys.executable, JUDGE / "cases.py", own, str(seed)], check=True)
    lines = (own / "index.jsonl").read_text().splitlines()
    return [case | {"path": own / f"{case['id']}.onnx"} for case in map(json.loads, lines)]


def record(name, python, models):
    """record.py's word on each model, which lies beside its .npz."""
    if not models:
        return {}
    command = [python, "record.py", name, models[0].parent, *(path.stem for path in models)]
    return json.loads(subprocess.run(command, cwd=JUDGE, capture_output=True, check=True).stdout)


def fixed(chosen, name, target, workers):
    """For each case that `fix` changed or failed on: whether it exited 0, and record.py's word."""
    with tempfile.TemporaryDirectory() as scratch:
        passed, written = {}, []
        for case in chosen:
            output = Path(scratch, case["path"].name)
            result = convcheck.fix(case["path"], output, target=target, workers=workers)
            if result.edits or not result.passed:
                passed[case["id"]] = result.passed
                shutil.copy(case["path"].with_suffix(".npz"), scratch)
                written += [output] * output.exists()
        word = record(name, workers.interpreter(toolchain(name)), written)
    return {key: {"passed": value, "word": word.get(key)} for key, value in passed.items()}


def measure(folder, name):
    with convcheck.Workers() as workers:
        tool, rows = toolchain(name), []
        for seed in SEEDS:
            chosen = cases(folder, seed)[:: EVERY.get(name, 1)]
            word = record(name, workers.interpreter(tool), [case["path"] for case in chosen])
            windows = [case for case in chosen if case["group"] in ("window", "pair")]
            right = [case for case in windows if word[case["id"]] == "ok"]
            failing = [case for case in windows if word[case["id"]] != "ok" and takes(name, case)]
            cures = fixed(failing, name, name, workers)
            ports = fixed(right, name, "tensorflow", workers)
            for case in chosen:
                result = convcheck.check(case["path"], targets=[name], workers=workers)
                row = {"seed": seed, "id": case["id"], "word": word[case["id"]]}
                row["passed"] = result.passed
                row["faults"] = [[x.op, x.cause] for x in result.findings if x.cause]
                row["cure"] = cures.get(case["id"], {}) if case in failing else None
                rows.append(row | {"port": ports.get(case["id"])})
        title = f"{tool.title} {workers.version(tool)}"
    (folder / f"{title}.json").write_text(json.dumps(rows))


def takes(name, case):
    """RKNN has no opset over 19, and no tensor of five axes."""
    return name != "rknn" or (case["opset"] <= 19 and len(case["shape"]) < 5)


def faults_row(title, rows):
    wrong = [row for row in rows if row["word"].startswith("wrong")]
    right = [row for row in rows if row["word"] == "ok"]
    kinds = Counter(f"{op} `{cause}`" for row in wrong for op, cause in row["faults"])
    return [
        title,
        len(rows),
        len(wrong),
        len(rows) - len(wrong) - len(right),
        sum(row["passed"] for row in rows if row not in right),
        sum(not row["passed"] for row in right),
        ", ".join(f"{kind} ({count})" for kind, count in kinds.most_common(MOST_FAULTS)),
    ]


def cures_row(title, rows):
    cures = [row["cure"] for row in rows if row["cure"] is not None]
    ports = [row["port"] for row in rows if row["port"]]
    return [
        title,
        len(cures),
        sum(cure.get("word") == "ok" for cure in cures),
        sum(cure.get("passed", True) and cure.get("word") != "ok" for cure in cures),
        f"{sum(port['word'] != 'ok' for port in ports)} of {len(ports)}",
    ]


def write_table(page, marker, heading, rows):
    lines = (f"| {' | '.join(map(str, row))} |" for row in (heading, ["---"] * len(heading), *rows))
    table = "\n".join([f"<!-- {marker} -->", *lines, f"<!-- /{marker} -->"])
    pattern = re.compile(f"<!-- {marker} -->.*<!-- /{marker} -->", re.DOTALL)
    (ROOT / page).write_text(pattern.sub(lambda _: table, (ROOT / page).read_text()))


def main(folder, *names):
    folder = Path(folder).resolve()
    folder.mkdir(parents=True, exist_ok=True)
    for name in names:
        measure(folder, name)
    files = sorted(folder.glob("*.json"), key=lambda path: path.name.lower())
    results = {path.stem: json.loads(path.read_text()) for path in files}
    heading = ["Toolchain", "Models", "Silently wrong", "Refused", "Missed", "False alarms"]
    rows = [faults_row(*each) for each in results.items()]
    write_table("docs/toolchains.md", "faults", [*heading, "Commonest silent faults"], rows)
    heading = ["Toolchain", "Wrong or refused", "Cured", "Exit 0, yet wrong"]
    rows = [cures_row(*each) for each in results.items()]
    write_table("docs/fix.md", "cures", [*heading, "Broken by `--target tensorflow`"], rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
