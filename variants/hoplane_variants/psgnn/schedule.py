"""When to prune, and how much."""

import math
from typing import NamedTuple

_ROUNDS = 5


class Round(NamedTuple):
    progress: float
    """The share of the final sparsity that this round reaches (Eq. 3.11)."""
    regrowth: float
    """How much it then sprouts, from near 1 in the first round down a cosine to 0 in the last."""


def schedule(steps: int) -> dict[int, Round]:
    """The rounds, by the training step that each follows. The last is at `steps`."""
    rounds = min(_ROUNDS, steps)
    return {
        steps * index // rounds: Round(
            progress=1 - (1 - index / rounds) ** 3,
            regrowth=(1 + math.cos(math.pi * index / rounds)) / 2,
        )
        for index in range(1, rounds + 1)
    }


def surviving(total: int, sparsity: float) -> int:
    # Rounded first, or 1 - 0.7 of 10 would be 4.
    return math.ceil(round((1 - sparsity) * total, 6))
