"""Which variant answers a request. Pure: no engine, no HTTP, no clock."""

import math
import re
import reprlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import pairwise
from typing import TypeAlias

from hoplane_engine.errors import HoplaneError

TIERS = {"exact": 0.0, "high": 1.0, "balanced": 2.0, "fast": 5.0, "fastest": 10.0}
"""Named tolerances, in points."""

Curves: TypeAlias = Mapping[str, dict[int, float]]
"""Milliseconds, by variant and batch size."""

_CLEARLY_SLOWER, _NOTICEABLE_MS = 1.4, 0.25
_LONGEST_TOLERANCE = 64  # routes are kept by its text
_NUMBER = re.compile(r"\+?([0-9]{1,20}(\.[0-9]{0,30})?|\.[0-9]{1,30})(e[+-]?[0-9]{1,3})?")


class ToleranceError(HoplaneError):
    """A tolerance is neither points nor a tier."""


def parse_tolerance(text: str) -> float:
    word = text.strip().lower() if len(text) <= _LONGEST_TOLERANCE else ""
    if word in TIERS:
        return TIERS[word]
    if _NUMBER.fullmatch(word) and math.isfinite(points := float(word)):
        return points
    raise ToleranceError(
        f"the tolerance {reprlib.repr(text)} is neither a number of points from 0 up "
        f"nor a tier ({', '.join(TIERS)})"
    )


@dataclass(frozen=True)
class OnDevice:
    """One batch on a GPU. The two times add up to its latency."""

    transfer_ms: float
    compute_ms: float
    shipped_bytes: int
    memory_bytes: int


@dataclass(frozen=True)
class Profile:
    """What is known of one variant. Scores and losses are in points."""

    name: str
    precision: str
    columns: int
    bytes_per_node: int
    size_bytes: int
    val_score: float | None
    test_score: float | None
    max_loss: float
    latency_ms: dict[int, float]
    test_standard_error: float | None = None
    graph_sparsity: float = 0.0
    weight_sparsity: float = 0.0
    flops: int = 0
    """For one pass over the whole graph."""
    features: tuple[str, ...] = ()
    """The names of its columns; the most useful first, unless the user chose them."""
    on_device: dict[int, OnDevice] = field(default_factory=dict)
    """By batch size. Empty on a CPU."""

    def estimate_ms(self, size: int) -> float:
        return interpolate(self.latency_ms, size)


def interpolate(latency_ms: dict[int, float], size: float) -> float:
    """Linear between the measured batch sizes, and proportional beyond the largest."""
    curve = sorted(latency_ms.items())
    for (low, low_ms), (high, high_ms) in pairwise(curve):
        if size <= high:
            return low_ms + (high_ms - low_ms) * max(size - low, 0) / (high - low)
    largest, largest_ms = curve[-1]
    return largest_ms * size / largest


def choose(profiles: Iterable[Profile], tolerance: float, size: int) -> Profile:
    """The fastest variant for `size` nodes whose max_loss is at most `tolerance`.

    The reference's max_loss is 0, so there always is one.
    """
    admitted = (profile for profile in profiles if profile.max_loss <= tolerance)
    return min(admitted, key=lambda profile: (profile.estimate_ms(size), profile.max_loss))


def choose_live(profiles: list[Profile], live: Curves, tolerance: float, size: int) -> Profile:
    """As `choose`, unless the `live` curves show that another variant is clearly faster.

    Workers measure apart, so a close call is left to the profile, which they share.
    """

    def live_ms(profile: Profile) -> float:
        return interpolate(live[profile.name], size)

    usual = choose(profiles, tolerance, size)
    rival = min((profile for profile in profiles if profile.max_loss <= tolerance), key=live_ms)
    bar = max(_CLEARLY_SLOWER * live_ms(rival), live_ms(rival) + _NOTICEABLE_MS)
    return rival if live_ms(usual) > bar else usual


def has_room(cost_ms: float, backlog_ms: float, budget_ms: float) -> bool:
    """Whether a more accurate variant can be afforded. Those behind it need a share of the time."""
    return 2 * backlog_ms + 1.5 * cost_ms <= budget_ms
