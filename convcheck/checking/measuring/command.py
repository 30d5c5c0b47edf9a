"""Measures one model in each toolchain, at each size that it has to be run at."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from convcheck.checking.measuring import findings
from convcheck.checking.measuring.bench import Bench
from convcheck.checking.measuring.exported import Exported
from convcheck.checking.measuring.locating import Search
from convcheck.checking.measuring.options import Measured, MeasureOptions
from convcheck.checking.measuring.reproducer import Reproducers
from convcheck.checking.measuring.sizes_to_run import SizesToRun
from convcheck.errors import CannotRun
from convcheck.layers import spell
from convcheck.results import Confirmation, Finding, ToolchainRun
from convcheck.rules import RULES
from convcheck.running.noise import SHAKE
from convcheck.runtimes.toolchains import Toolchain
from convcheck.sizes.all_sizes import AllSizes

_MAGNIFIED = 100  # times one layer's rounding: an error in the outputs that needs a word
_WORST_FIRST = ("crashed", "timed-out", "refused", "wrong", "right")


def measure(sizes: AllSizes, toolchains: Sequence[Toolchain], options: MeasureOptions) -> Measured:
    """Raises NotInstalled, or CannotRun if onnxruntime gives nothing to compare with."""
    benches = [Bench(options.workers, toolchain) for toolchain in toolchains]
    to_run = SizesToRun(sizes, benches)
    all_shapes, notes = to_run.shapes, to_run.notes
    reproducers = Reproducers(options.reproducer) if options.reproducer else None
    runs: dict[Bench, list[ToolchainRun]] = {bench: [] for bench in benches}
    found: dict[Bench, list[list[Finding]]] = {bench: [] for bench in benches}  # at each size
    for shapes in all_shapes:
        exported = Exported(sizes.model, shapes, options.path)
        if len(exported.graph.root.nodes) > 1 and options.workers.at_once >= 2 * len(toolchains):
            for toolchain in toolchains:  # one worker for the whole model, and one for its layers
                options.workers.start(toolchain, 2)
        try:
            with exported.subject(options.workers, options.data, all_shapes) as subject:
                for search in to_run.search(subject):
                    runs[search.bench].append(_whole_run(search))
                    earlier = found[search.bench]
                    earlier.append(_findings(search, exported, options, reproducers, earlier))
                    notes += _notes(search)
        except CannotRun as error:
            if shapes is all_shapes[0]:
                raise
            where = ", ".join(f"{name} {spell(shape)}" for name, shape in shapes.items())
            notes.append(f"It was not run at {where}, as {error}.")
    return Measured(
        findings=[x for each in benches for x in (*_merged(found[each]), *_cuts(sizes, each))],
        runs=[_worst(runs[bench]) for bench in benches],
        notes=[*dict.fromkeys([*notes, *(reproducers.notes if reproducers else ())])],
    )


def _findings(
    search: Search,
    exported: Exported,
    options: MeasureOptions,
    reproducers: Reproducers | None,
    earlier: Sequence[Sequence[Finding]],
) -> list[Finding]:
    """One that showed at an `earlier` size has its reproducer already."""
    known, found = {_identity(each) for at_size in earlier for each in at_size}, []
    for fault in search.faults:
        finding = findings.describe(search, fault, exported, options.pictures)
        if reproducers and _identity(finding) not in known:
            finding = reproducers.write(search, fault, finding)
        found.append(finding)
    return found


def _whole_run(search: Search) -> ToolchainRun:
    bench, (_, ending, agreement) = search.bench, search.whole
    run = ToolchainRun(
        name=bench.toolchain.name,
        version=bench.version,
        precision=bench.precision,
        status=search.whole.status,
        max_abs_error=agreement.largest,
        relative_error=agreement.relative,
        sizes=(search.subject.shapes,),
        layers=len(search.subject.layers),
        unmeasured=tuple(sorted(node.output for node in search.unmeasured)),
    )
    if ending.status == "outputs":
        return run
    return replace(run, max_abs_error=None, relative_error=None)


def _worst(runs: Sequence[ToolchainRun]) -> ToolchainRun:
    """Of one toolchain's at each size, with all the sizes."""

    def badness(run: ToolchainRun) -> tuple[int, float]:
        error = math.inf if run.relative_error is None else run.relative_error
        return _WORST_FIRST.index(run.status), -error

    return replace(
        min(runs, key=badness),
        sizes=tuple(run.sizes[0] for run in runs),
        unmeasured=tuple(sorted({name for run in runs for name in run.unmeasured})),
    )


def _identity(finding: Finding) -> tuple[str, str, str]:
    return finding.rule, finding.layer, finding.output


def _merged(found_at: Sequence[Sequence[Finding]]) -> Iterator[Finding]:
    """One finding for each layer and rule, from the first size at which it showed."""
    alike: dict[object, list[tuple[int, Finding]]] = {}
    for turn, found in enumerate(found_at):
        for finding in found:
            alike.setdefault(_identity(finding), []).append((turn, finding))
    for group in alike.values():
        count, total = len({turn for turn, _ in group}), len(found_at)
        when = f"at {'all' if count == total else f'{count} of'} the {total} sizes that were run"
        yield replace(group[0][1], when=when if total > 1 else None)


def _cuts(sizes: AllSizes, bench: Bench) -> Iterator[Finding]:
    """A Caffe net's ONNX form ends at these, so a toolchain never sees what follows."""
    for cut in sizes.model.cuts:
        yield Finding(
            rule="unchecked",
            severity="error",
            layer=cut.name,
            op=cut.type,
            output=cut.name,
            subgraph="",
            framework=bench.toolchain.name,
            message=f"Not run in {bench.title}: {cut.reason}, so the model ends before it.",
            advice=RULES["unchecked"].remedy,
            confirmation=Confirmation("skipped", note="there is nothing to run for this rule"),
            inputs=sizes.space.base,
            geometry=cut.type,
            version=bench.version,
        )


def _notes(search: Search) -> Iterator[str]:
    title, precision = search.bench.title, search.bench.precision
    yield from search.notes
    if unsure := search.whole.agreement.unsure:
        yield (
            f"{title} is not judged by the output {', '.join(map(repr, unsure))}, which is no array"
            " of numbers, or which rounding or chance alone can change altogether."
        )
    whole, subject = search.whole, search.subject
    if idle := [node.name for node in subject.idle]:
        more = f" and {len(idle) - 1} more" if idle[1:] else ""
        yield f"'{idle[0]}'{more} got only one value from this input; --data would test more."
    if any(node.op == "If" for _, node in subject.graph.nodes.values()):
        yield "Only the branch of an If that this input takes was run; --data can take another."
    if not whole.rule and all(map(subject.values.is_blank, whole.part.outputs)):
        yield "Its outputs are blank on this input, so it was judged by the tensors before them."
    elif (
        subject.layers[1:]
        and not search.faults
        and (whole.agreement.relative or 0) > _MAGNIFIED * SHAKE[precision]
    ):
        yield (
            f"Each layer is right in {title}, and the model magnifies their rounding on this input:"
            " onnxruntime's own outputs move as far when its tensors are rounded otherwise."
        )
    if search.unmeasured and search.whole.ending.status == "outputs":
        ops = ", ".join(sorted({node.op for node in search.unmeasured}))
        yield f"{title} refuses {ops} when cut out, so only the model's outputs judge those."
