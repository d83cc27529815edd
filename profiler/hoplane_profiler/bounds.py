"""Upper confidence bounds on how much accuracy a variant loses against the reference."""

import math
from statistics import NormalDist

from scipy.optimize import brentq

CONFIDENCE = 0.95


def paired_upper_bound(losses: float, wins: float, nodes: float, comparisons: int) -> float:
    """Tango's score bound on P(only the reference is right) - P(only the variant is right).

    `losses` and `wins` count those two events on the same `nodes`. The bounds of all the
    `comparisons` hold together with probability CONFIDENCE (Bonferroni). Unlike Wald's bound,
    this one stays wide when the two never disagreed.
    """
    if losses == nodes:
        return 1.0
    z = NormalDist().inv_cdf(1 - (1 - CONFIDENCE) / comparisons)

    def excess(loss: float) -> float:
        # The most likely rate of wins, given this loss, is the root of a quadratic.
        linear = (2 * nodes - losses + wins) * loss - losses - wins
        discriminant = linear**2 + 8 * nodes * wins * loss * (1 - loss)
        win_rate = (math.sqrt(max(discriminant, 0)) - linear) / (4 * nodes)
        variance = nodes * (2 * win_rate + loss * (1 - loss))
        return nodes * loss - (losses - wins) - z * math.sqrt(max(variance, 0))

    observed = (losses - wins) / nodes
    return float(brentq(excess, observed + 1e-12, 1.0))
