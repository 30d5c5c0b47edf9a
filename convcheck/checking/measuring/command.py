"""Measures one model in each toolchain, at each size that it has to be run at."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from convcheck.checking.measuring import findings
from convcheck.checking.measuring.all_samples import AllSamples
from convcheck.checking.measuring.bench import Bench
from convcheck.checking.measuring.exported import Exported
from convcheck.checking.measuring.locating import Search
from convcheck.checking.measuring.options import Measured, MeasureOptions
from convcheck.checking.measuring.reproducer import Reproducers
from convcheck.checking.measuring.sizes_to_run import SizesToRun
from convcheck.checking.measuring.subject import Subject
from convcheck.errors import CannotRun, about
from convcheck.layers import Shapes, spell
from convcheck.onnx_graph.facts import Array
from convcheck.results.check import Confirmation, Finding, ToolchainRun
from convcheck.rules import RULES
from convcheck.running.noise import SHAKE
from convcheck.running.samples import Batch
from convcheck.runtimes.toolchains import Toolchain
from convcheck.sizes.all_sizes import AllSizes

_MAGNIFIED = 100  # times one layer's rounding: an error in the outputs that needs a word
_WORST_FIRST = ("crashed", "timed-out", "refused", "wrong", "right")
_Identity = tuple[str | None, str, str, str]


def measure(sizes: AllSizes, toolchains: Sequence[Toolchain], options: MeasureOptions) -> Measured:
    """Raises NotInstalled, or CannotRun if onnxruntime gives nothing to compare with."""
    benches = [Bench(options.workers, toolchain) for toolchain in toolchains]
    measurement = _Measurement(sizes, benches, options)
    base, *others = measurement.to_run.shapes
    measurement.at_the_base(base)
    for shapes in others:
        measurement.at_another(shapes)
    return measurement.result()


class _Measurement:
    """All that the searches of one model have shown so far."""

    def __init__(self, sizes: AllSizes, benches: Sequence[Bench], options: MeasureOptions) -> None:
        self._sizes, self._benches, self._options = sizes, benches, options
        self.to_run = SizesToRun(sizes, benches)
        self._notes = list(self.to_run.notes)
        self._reproducers = Reproducers(options.reproducer) if options.reproducer else None
        self._runs: dict[Bench, list[ToolchainRun]] = {bench: [] for bench in benches}
        self._at_sizes: dict[Bench, list[list[Finding]]] = {bench: [] for bench in benches}
        self._on_samples: list[Finding] = []
        self._known: set[_Identity] = set()
        self._read_every_sample = False

    def at_the_base(self, shapes: Shapes) -> None:
        """On the user's first samples, and where those show no fault, on all the others."""
        samples, suspects = self._options.samples, []
        with self._subject(shapes, samples.first) as (exported, subject):
            searches = self._at_a_size(exported, subject)
            if samples.count > samples.batch:
                suspects = self._suspect_samples(searches)
        for (labels, arrays), benches in suspects:
            which = (
                f"sample {labels[0]}"
                if len(labels) == 1
                else f"samples {labels[0]} to {labels[-1]}"
            )
            own_shapes = {**shapes, **{name: x.shape for name, x in arrays.items()}}
            with about(which), self._subject(own_shapes, arrays) as (exported, subject):
                for search in self._options.workers.map(partial(Search, subject=subject), benches):
                    known = set(self._known)
                    new = (x for x in self._record(search, exported) if _identity(x) not in known)
                    self._on_samples += (replace(x, when=f"on {which}") for x in new)

    def at_another(self, shapes: Shapes) -> None:
        try:
            with self._subject(shapes, self._options.samples.first) as (exported, subject):
                self._at_a_size(exported, subject)
        except CannotRun as error:
            where = ", ".join(f"{name} {spell(shape)}" for name, shape in shapes.items())
            self._notes.append(f"It was not run at {where}, as {error}.")

    def result(self) -> Measured:
        found = []
        for bench in self._benches:
            found += [*_merged(self._at_sizes[bench]), *_cuts(self._sizes, bench)]
        at_sizes = set(map(_identity, found))
        found += (x for x in self._on_samples if _identity(x) not in at_sizes)
        notes = [*self._notes, *(self._reproducers.notes if self._reproducers else ())]
        return Measured(
            findings=found,
            runs=[_worst(self._runs[bench]) for bench in self._benches],
            notes=[*dict.fromkeys(notes)],
            read_every_sample=self._read_every_sample,
        )

    @contextmanager
    def _subject(
        self, shapes: Shapes, data: Mapping[str, Array]
    ) -> Iterator[tuple[Exported, Subject]]:
        workers = self._options.workers
        exported = Exported(self._sizes.model, shapes, self._options.path)
        if len(exported.graph.root.nodes) > 1 and workers.at_once >= 2 * len(self._benches):
            for bench in self._benches:  # one worker for the whole model, and one for its layers
                workers.start(bench.toolchain, 2)
        with exported.subject(workers, data, self.to_run.shapes) as subject:
            yield exported, subject

    def _at_a_size(self, exported: Exported, subject: Subject) -> list[Search]:
        searches = self.to_run.search(subject)
        for search in searches:
            self._at_sizes[search.bench].append(self._record(search, exported))
        return searches

    def _suspect_samples(self, searches: Sequence[Search]) -> list[tuple[Batch, list[Bench]]]:
        """Past a known fault every output differs, so further samples would tell nothing."""
        samples, sound = self._options.samples, [x for x in searches if not x.faults]
        for search in (search for search in searches if search.faults):
            self._notes += samples.notes(f"{search.bench.title} was run")
        if not sound:
            return []
        seen, self._read_every_sample = AllSamples(sound, samples, self._options.progress), True
        for bench in (search.bench for search in sound):
            count = seen.count(bench)
            share = "all" if count == samples.count else f"{count:,} of the"
            self._notes.append(f"{bench.title} was run on {share} {samples.count:,} samples.")
        return list(seen.suspects())

    def _record(self, search: Search, exported: Exported) -> list[Finding]:
        """One that an earlier search has shown has its reproducer already."""
        self._runs[search.bench].append(_whole_run(search))
        self._notes += _notes(search)
        found = []
        for fault in search.faults:
            finding = findings.describe(search, fault, exported, self._options.pictures)
            if self._reproducers and _identity(finding) not in self._known:
                finding = self._reproducers.write(search, fault, finding)
            found.append(finding)
        self._known.update(map(_identity, found))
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
        sizes=tuple({str(run.sizes[0]): run.sizes[0] for run in runs}.values()),
        unmeasured=tuple(sorted({name for run in runs for name in run.unmeasured})),
    )


def _identity(finding: Finding) -> _Identity:
    return finding.framework, finding.rule, finding.layer, finding.output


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
