"""Searches for values of the free dimensions at which a model fits together."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import combinations, islice, product
from math import inf
from typing import NamedTuple

from convcheck.formats.model import Model
from convcheck.layers import Shapes, Trace
from convcheck.sizes.space import Variable

# A guess at which free dimensions are batches or channels, with a value for each of those.
Guess = Mapping[Variable, int]

# What models are commonly made for, the likeliest first. The last two are a second of sound.
_USUAL_SIZES = (224, 256, 320, 512, 1024, 64, 4096, 16000, 48000)
_USUAL_VOLUMES = (64, 96, 128, 32, 160, 224, 256)  # smaller, as memory grows with the cube
_USUAL_CHANNELS = (3, 1, 4, 2)
_CONSECUTIVE_SIZES = 1024  # enough to meet every remainder behind ten layers of stride 2
_MOST_GUESSES = 48  # their number grows with the square of the free dimensions
_MOST_CHANNELS = 4  # a size this small that fits is more likely a count of channels


def search(
    model: Model, template: Shapes, free: Sequence[Variable], avoid: Collection[Shapes]
) -> Trace:
    """The model at the first valid shapes found, or else at those that fit furthest into it."""
    return _Search(model, template, free, avoid).run()


class _Attempt(NamedTuple):
    """The model at one probe, and the guess that led to that probe."""

    guess: Guess
    trace: Trace


class _Search:
    """Gives the dimensions in a guess their guessed values, and all other free ones one size."""

    def __init__(
        self, model: Model, template: Shapes, free: Sequence[Variable], avoid: Collection[Shapes]
    ) -> None:
        self.model, self.template, self.free, self.avoid = model, template, free, avoid
        self.batches = {variable: 1 for variable in free if self._looks_like_a_batch(variable)}
        volumes = any(layer.kernel and len(layer.kernel.size) > 2 for layer in model.layers)
        self.usual_sizes = _USUAL_VOLUMES if volumes else _USUAL_SIZES

    def _looks_like_a_batch(self, variable: Variable) -> bool:
        leads = any(axis == 0 and len(self.template[name]) > 1 for name, axis in variable.dims)
        return leads and not variable.allowed

    def run(self) -> Trace:
        """Try the usual sizes, then every size, then other guesses at which dimension is what."""
        least_allowed = max((each.allowed.start for each in self.free if each.allowed), default=0)
        first = least_allowed or self.usual_sizes[0]
        sizes = range(least_allowed or _MOST_CHANNELS + 1, least_allowed + _CONSECUTIVE_SIZES + 1)
        nearest_first = sorted(sizes, key=lambda size: abs(size - first))

        best = self._attempt([self.batches], [first])
        best = self._improved(best, [self.batches], self.usual_sizes)
        best = self._improved(best, [self.batches], nearest_first)
        best = self._improved(best, islice(self._guesses(), _MOST_GUESSES), self.usual_sizes)
        # The last round goes on with the guess that got furthest.
        return self._improved(best, [best.guess], nearest_first).trace

    def _improved(self, best: _Attempt, guesses: Iterable[Guess], sizes: Sequence[int]) -> _Attempt:
        """`best` if it will do; otherwise the better of it and a new attempt."""
        if best.trace.valid(0) and best.trace.probes[0] not in self.avoid:
            return best
        new = self._attempt(guesses, sizes)
        return max(new, best, key=lambda attempt: _progress(attempt.trace, 0))

    def _attempt(self, guesses: Iterable[Guess], sizes: Sequence[int]) -> _Attempt:
        """Trace every guess at every size in one pass, and keep the probe that gets furthest."""
        tries = [(guess, self._shapes(guess, size)) for guess, size in product(guesses, sizes)]
        tries = [(guess, shapes) for guess, shapes in tries if shapes not in self.avoid]
        if not tries:
            tries = [(self.batches, self._shapes(self.batches, self.usual_sizes[-1]))]
        trace = self.model.trace([shapes for _, shapes in tries])
        guess, shapes = tries[max(range(len(tries)), key=lambda probe: _progress(trace, probe))]
        return _Attempt(guess=guess, trace=trace if len(tries) == 1 else self.model.trace([shapes]))

    def _shapes(self, guess: Guess, size: int) -> Shapes:
        shapes = self.template
        for variable in self.free:
            shapes = variable.set(shapes, guess.get(variable) or _within(variable.allowed, size))
        return shapes

    def _guesses(self) -> Iterator[Guess]:
        """The batches alone, then with one or two other dimensions as channels."""
        yield self.batches
        others = [each for each in self.free if each not in self.batches and not each.allowed]
        for count, channels in product((1, 2), _USUAL_CHANNELS):
            for chosen in combinations(others, count):
                yield self.batches | dict.fromkeys(chosen, channels)
            if count == 1 and channels == 1:
                yield {}  # no batch at all, which is likelier than the guesses that remain


def _progress(trace: Trace, probe: int) -> tuple[bool, float]:
    """Ranks probes: valid ones highest, the others by how many nodes fit."""
    misfit = trace.misfits.get(probe)
    return trace.valid(probe), misfit.position if misfit else inf


def _within(allowed: range | None, size: int) -> int:
    """A size inside the range that leaves the same remainder for as many strides as can be."""
    if allowed is None or size in allowed:
        return size
    largest_power_of_two = 1 << (len(allowed).bit_length() - 1)
    return allowed.start + (size - allowed.start) % largest_power_of_two
