"""Checks every property on many graphs: `python -m tests.support.random_graphs FIRST_SEED COUNT`."""

import argparse
import multiprocessing

from tests.support.random_graphs import random_case
from tests.support.random_graphs.narrowing import NARROWING
from tests.support.random_graphs.networks import random_network
from tests.support.random_graphs.properties import PROPERTIES, fold_constants
from tests.support.random_graphs.rare import RARE


def _plan(seed, options):
    if options.networks:
        return random_network(seed), [NARROWING[seed % len(NARROWING)]] if options.in_turn else NARROWING
    if options.folding:
        return random_case(seed, 2, RARE, constant=True), [fold_constants]
    others = PROPERTIES[2:]
    return random_case(seed), [*PROPERTIES[:2], others[seed % len(others)]] if options.in_turn else PROPERTIES


def _check(seed, end, options, failures):
    while seed.value < end:
        case, checks = _plan(seed.value, options)
        for check in checks:
            try:
                check(case)
            except Exception as error:
                failures.value += 1
                blocks = " ".join(getattr(case, "blocks", ()))
                print(f"{seed.value} {check.__name__}: {' '.join(repr(error).split())[:200]} {blocks}", flush=True)
        seed.value += 1


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("first", type=int)
    parser.add_argument("count", type=int)
    parser.add_argument("--folding", action="store_true", help="fold the rarer operators on constants")
    parser.add_argument("--networks", action="store_true", help="quantise networks with wide layers")
    parser.add_argument("--in-turn", action="store_true", help="check `optimize`, and one other property per graph")
    options = parser.parse_args()
    seed, failures = multiprocessing.Value("q", options.first), multiprocessing.Value("q", 0)
    end = options.first + options.count
    while seed.value < end:  # in a child, because ONNX Runtime can take the process down
        child = multiprocessing.Process(target=_check, args=(seed, end, options, failures))
        child.start()
        child.join()
        if child.exitcode:
            print(f"{seed.value} ended the process with status {child.exitcode}", flush=True)
            seed.value, failures.value = seed.value + 1, failures.value + 1
    print(f"{options.count} graphs, {failures.value} failures")
    return int(failures.value > 0)


if __name__ == "__main__":
    raise SystemExit(main())
