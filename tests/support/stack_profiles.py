"""Simulated recordings of parallel programs, whose true shares are known."""

import random
from collections import Counter


def program(seed, functions=150):
    """A random call tree, as each stack's share of the time. A few stacks take most of it, as in real programs."""
    rng, stacks = random.Random(seed), ["main;step"]
    for number in range(functions):
        stacks.append(f"{rng.choice(stacks)};f{number}")
    weights = [1 / rank for rank in range(1, len(stacks) + 1)]
    rng.shuffle(weights)
    return {stack: weight / sum(weights) for stack, weight in zip(stacks, weights, strict=True)}


def with_call(shares, stack, share):
    """The program with that share of its time in `stack`."""
    return {other: part * (1 - share) for other, part in shares.items()} | {stack: share}


def record(folder, programs, samples, rng, weight=lambda: 1):
    """Writes a file for each program's rank. `weight` gives one sample's."""
    folder.mkdir(exist_ok=True)
    for rank, shares in enumerate(programs):
        seen = Counter()
        for stack in rng.choices(list(shares), list(shares.values()), k=samples):
            seen[stack] += weight()
        (folder / f"rank{rank}").write_text("".join(f"{stack} {count}\n" for stack, count in seen.items()))
    return folder
