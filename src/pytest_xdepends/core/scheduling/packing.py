"""Spreading weights evenly over bins: the heaviest first into the lightest bin, then a few exchanges."""

from __future__ import annotations

from collections.abc import Mapping
from heapq import heapreplace
from itertools import product

FEW = 12  # items in a bin; with more, the first step is even enough
MOST_TRIES = 100  # each compares all items of two bins


def pack(weights: Mapping[int, float], bins: int) -> list[list[int]]:
    """The keys in each bin."""
    contents: list[list[int]] = [[] for _ in range(bins)]
    loads = [(0.0, number) for number in range(bins)]
    for key in sorted(weights, key=weights.__getitem__, reverse=True):
        load, lightest = loads[0]
        heapreplace(loads, (load + weights[key], lightest))
        contents[lightest].append(key)
    if len(weights) <= FEW * bins:
        _even_out(contents, weights)
    return contents


def _even_out(contents: list[list[int]], weights: Mapping[int, float]) -> None:
    """Lighten the heaviest bin for as long as an exchange with some other does that."""

    def load(keys: list[int]) -> float:
        return sum(weights[key] for key in keys)

    contents.sort(key=load)
    lighter = 0
    for _ in range(MOST_TRIES):
        heaviest, other = contents[-1], contents[lighter]
        if other is heaviest:
            return
        gap = load(heaviest) - load(other)
        pairs = [
            pair for pair in product(heaviest, other[:FEW]) if 0 < weights[pair[0]] - weights[pair[1]] < gap
        ]
        if not pairs:
            lighter += 1
            continue
        heavy, light = min(pairs, key=lambda pair: abs(weights[pair[0]] - weights[pair[1]] - gap / 2))
        heaviest[heaviest.index(heavy)] = light
        other[other.index(light)] = heavy
        contents.sort(key=load)
        lighter = 0
