"""Compares models that have several signatures, and says which ones were compared."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from convcheck.diffing.findings import coarsest
from convcheck.errors import ConvcheckError, unknown
from convcheck.results.diff import DiffResult

_DEFAULT = "serving_default"
_CHOOSE = "choose one with --signature"

Pair = tuple[str, str]  # a signature of the source, and one of the converted model
Compare = Callable[[str, str], DiffResult]


def compare_all(
    ours: Sequence[str], theirs: Sequence[str], chosen: str | None, compare: Compare
) -> DiffResult:
    """The verdict over the signatures that belong together. A format with none has one, ""."""
    if chosen is not None:
        if chosen not in (names := sorted({*ours, *theirs} - {""})):
            if not names:
                raise ConvcheckError("--signature is given, and neither model has signatures")
            raise unknown("signature", chosen, names)
        pair = _named(chosen, ours), _named(chosen, theirs)
        results = {pair: compare(*pair)}
    elif len(ours) == len(theirs) == 1:
        return compare(ours[0], theirs[0])
    elif shared := sorted({*ours} & {*theirs}, key=lambda name: (name != _DEFAULT, name)):
        results = _namesakes(shared, compare)
    else:
        results = _without_namesakes(ours, theirs, compare)
    merged = _merged(list(results.values()))
    return replace(merged, notes=(*merged.notes, *_notes(results, ours, theirs)))


def _named(name: str, names: Sequence[str]) -> str:
    """The signature of that name, or the only one."""
    if name in names:
        return name
    if len(names) > 1:
        raise unknown("signature", name, names)
    return names[0]


def _namesakes(names: Sequence[str], compare: Compare) -> dict[Pair, DiffResult]:
    """Each in turn, up to the first that drifts."""
    results, failure = {}, None
    for name in names:
        try:
            results[name, name] = result = compare(name, name)
        except ConvcheckError as error:
            failure = failure or ConvcheckError(f"signature '{name}': {error}; {_CHOOSE}")
            continue
        if not result.equal:
            return results
    if failure:
        raise failure
    return results


def _without_namesakes(
    ours: Sequence[str], theirs: Sequence[str], compare: Compare
) -> dict[Pair, DiffResult]:
    """The defaults. No drift is reported if the wrong two may have been taken."""
    pairs = [(a, b) for a in ours for b in theirs]
    defaults = [[_DEFAULT] if _DEFAULT in names else names for names in (ours, theirs)]
    usual = (defaults[0][0], defaults[1][0]) if len(defaults[0]) == len(defaults[1]) == 1 else None
    if usual is None:
        if min(len(ours), len(theirs)) == 1 and (found := _first_equal(pairs, compare)):
            return found
        names = _quoted(sorted({*ours, *theirs} - {""}))
        raise ConvcheckError(f"it is unclear which signatures to compare ({names}); {_CHOOSE}")
    result = compare(*usual)
    if not result.equal:
        for pair in _first_equal([pair for pair in pairs if pair != usual], compare):
            raise ConvcheckError(
                f"the models differ in signature {_title(usual)}, and are equal in {_title(pair)};"
                f" {_CHOOSE}"
            )
    return {usual: result}


def _first_equal(pairs: Sequence[Pair], compare: Compare) -> dict[Pair, DiffResult]:
    for pair in pairs:
        with suppress(ConvcheckError):
            if (result := compare(*pair)).equal:
                return {pair: result}
    return {}


def _merged(results: Sequence[DiffResult]) -> DiffResult:
    """The one that drifts, or else all of them as one."""
    if not results[-1].equal:
        return results[-1]
    return replace(
        results[0],
        precision=coarsest([result.precision for result in results]),
        inputs=tuple(pair for result in results for pair in result.inputs),
        outputs=tuple(pair for result in results for pair in result.outputs),
        unpaired={
            side: tuple(name for result in results for name in result.unpaired[side])
            for side in results[0].unpaired
        },
        runs=tuple(dict.fromkeys(run for result in results for run in result.runs)),
        matched_tensors=sum(result.matched_tensors for result in results),
        notes=tuple(dict.fromkeys(note for result in results for note in result.notes)),
    )


def _notes(
    results: Mapping[Pair, DiffResult], ours: Sequence[str], theirs: Sequence[str]
) -> Iterator[str]:
    for pair, result in results.items():
        yield f"Signature {_title(pair)} {'is equal' if result.equal else 'drifts'}."
    for at, (side, names) in enumerate((("source", ours), ("converted", theirs))):
        if left := [name for name in names if all(name != pair[at] for pair in results)]:
            yield f"Of the {side} model's signatures, these were not compared: {_quoted(left)}."


def _title(pair: Pair) -> str:
    return " against ".join(f"'{name}'" for name in dict.fromkeys(pair) if name)


def _quoted(names: Collection[str]) -> str:
    return ", ".join(f"'{name}'" for name in names)
