"""Upper confidence bounds on how much a variant loses against the reference."""

import math
from statistics import NormalDist

from scipy.optimize import brentq
from scipy.special import gammaincinv

from hoplane_engine.arrays import Array

CONFIDENCE = 0.95

_TIGHTEST_AROUND = 200  # the sequence is tightest at about ten times this many nodes
_SMALLEST_RISK = 1e-15


def looking_again(comparisons: float, nodes: float) -> float:
    """The `comparisons` that make a bound hold at every size of a growing sample at once.

    It widens the bound to Robbins's normal-mixture confidence sequence.
    """
    growth, risk = 1 + nodes / _TIGHTEST_AROUND, (1 - CONFIDENCE) / comparisons
    z = math.sqrt(growth / (growth - 1) * math.log(growth / risk**2))
    return (1 - CONFIDENCE) / max(math.erfc(z / math.sqrt(2)) / 2, _SMALLEST_RISK)


def paired_upper_bound(losses: float, wins: float, nodes: float, comparisons: float) -> float:
    """Tango's score bound on P(only the reference is right) - P(only the variant is right).

    `losses` and `wins` count those two events on the same `nodes`. The bounds of all the
    `comparisons` hold together with probability CONFIDENCE (Bonferroni). Unlike Wald's bound,
    this one stays wide when the two never disagreed. Without the half count for continuity,
    it would fail in up to 6.7% of draws where only a few losses are expected.
    """
    if losses - wins + 0.5 >= nodes:
        return 1.0
    z = -NormalDist().inv_cdf((1 - CONFIDENCE) / comparisons)

    def excess(loss: float) -> float:
        # The most likely rate of wins, given this loss, is the root of a quadratic.
        linear = (2 * nodes - losses + wins) * loss - losses - wins
        discriminant = linear**2 + 8 * nodes * wins * loss * (1 - loss)
        win_rate = (math.sqrt(max(discriminant, 0)) - linear) / (4 * nodes)
        variance = nodes * (2 * win_rate + loss * (1 - loss))
        return nodes * loss - (losses - wins + 0.5) - z * math.sqrt(max(variance, 0))

    observed = (losses - wins) / nodes
    return float(brentq(excess, observed + 1e-12, 1.0))


def influence_upper_bound(
    gaps: Array, worst: float, comparisons: float, growth: float = 1.0
) -> float:
    """How far above its estimate a loss may lie, given each node's influence `gaps` on it.

    The nodes that count against the variant are a weighted Poisson sum. Fay and Feuer's gamma
    bound on it allows for one unseen node of the `worst` weight, so it stays wide while a class
    has few examples; a bootstrap does not. The nodes in the variant's favour get a lower bound,
    and the two margins add in quadrature. `growth` imagines that many times as many nodes.
    """
    risk = (1 - CONFIDENCE) / comparisons
    against, favour = gaps[gaps > 0], -gaps[gaps < 0]
    worst = max(worst, float(against.max(initial=0))) / growth

    def margin(weights: Array, unseen: float, level: float) -> float:
        total = float(weights.sum())
        mean, variance = total + unseen, float(weights @ weights) / growth + unseen**2
        if not variance:
            return 0.0
        return float(gammaincinv(mean**2 / variance, level)) * variance / mean - total

    return math.hypot(margin(against, worst, 1 - risk), margin(favour, 0, risk))
