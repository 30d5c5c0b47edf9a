"""Counts diff's mistakes on dumps of planted ports: dump_faults.py SEED,... [PRECISION...]."""

import sys
from collections import Counter
from itertools import product
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "helpers"))

import planted_dumps
from planted_architectures import SHALLOW

import convcheck


def mistakes(result, planted):
    if result.equal or not planted:
        if result.equal != (not planted):
            yield "false equal" if planted else "false alarm"
        return
    for found in result.divergences:
        right = [each for each in planted if found.source_layer in each.layers]
        if found.proved and not any(found.cause in each.causes for each in right):
            yield "wrong proved cause" if right else "proved at a wrong layer"
        elif not right:
            yield "wrong layer"
        else:
            yield "proved" if found.proved else "placed"
    named = {found.source_layer for found in result.divergences}
    yield from ("missed" for each in planted if named.isdisjoint(each.layers))


def main(seeds, precisions):
    for precision in precisions:
        counts = Counter()
        for seed, (at, net), faults in product(seeds, enumerate(SHALLOW), ([], None)):
            source, x, tensors, planted = planted_dumps.case(
                net, precision, seed, faults, fused=(seed + at) % 2
            )
            dump = planted_dumps.disguised(tensors, seed, flat=(seed + at) % 3 == 0)
            try:
                result = convcheck.diff(source, dump, data={source.graph.input[0].name: x})
                found = list(mistakes(result, planted))
                seen = [(each.source_layer, each.cause) for each in result.divergences]
            except convcheck.ConvcheckError as error:
                found, seen = ["refused"], error
            counts.update([*found, "dumps", *["faults"] * len(planted)])
            if set(found) - {"proved", "placed"}:
                wanted = [(each.layers[0], each.kind) for each in planted]
                print(" ", net, precision, seed, found, seen, "planted:", wanted, flush=True)
        print(precision, dict(counts), flush=True)


if __name__ == "__main__":
    main([int(x) for x in sys.argv[1].split(",")], sys.argv[2:] or planted_dumps.PRECISIONS)
