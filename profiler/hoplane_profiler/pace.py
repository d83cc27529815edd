"""Latency curves that follow live measurements. The caller supplies the clock."""

import math
from dataclasses import dataclass
from functools import lru_cache

from hoplane_profiler.policy import Curves, interpolate

_GAIN, _FEWEST_BATCHES = 0.05, 20
_LARGEST_STEP = math.log(4)  # one stall says little
_MACHINE_AT_MOST = math.log(2)
_NOTICEABLE = math.log(1.2)
_HALF_LIFE_SECONDS = 120
_LEAST_FRESH_SHARE = 0.5
_QUEUE_GAIN = 0.1


@dataclass(slots=True)
class _Point:
    """The logarithm of measured over profiled time, for one variant near one batch size."""

    ratio: float = 0.0
    batches: int = 0
    seen_at: float = -math.inf
    published: float = 0.0


class Pace:
    def __init__(self, profiled: Curves) -> None:
        self.curves = self._profiled = profiled
        """What computing would cost without reuse. It changes only in `publish`."""
        self._points = {name: {size: _Point() for size in profiled[name]} for name in profiled}
        self._machine: dict[int, float] = {}
        self._lately: dict[str, dict[int, float]] = {name: {} for name in profiled}
        self._place = lru_cache(4_096)(lambda name, size: _place(profiled[name], size))

    def observe(
        self, variant: str, computed: int, fresh_share: float, ms: float, now: float
    ) -> None:
        """One batch computed that many answers, and that share of the hidden rows under them."""
        size, expected_ms = self._place(variant, computed)
        lately, ratio = self._lately[variant], ms / expected_ms
        before = lately.get(size, 1.0)
        lately[size] = before + _QUEUE_GAIN * (min(ratio, 4 * before) - before)
        if fresh_share >= _LEAST_FRESH_SHARE and ms > 0:
            point = self._points[variant][size]
            step = math.log(ratio / fresh_share) - point.ratio
            point.batches, point.seen_at = point.batches + 1, now
            gain = max(_GAIN, 1 / point.batches)
            point.ratio += gain * max(min(step, _LARGEST_STEP), -_LARGEST_STEP)
            if point.batches >= _FEWEST_BATCHES:
                self._machine[size] = point.ratio

    def profiled_ms(self, variant: str, nodes: int) -> float:
        return self._place(variant, nodes)[1]

    def expected_ms(self, variant: str, computed: int) -> float:
        """What a queue should allow for: it follows the last few batches, with their reuse."""
        size, profiled_ms = self._place(variant, computed)
        return profiled_ms * self._lately[variant].get(size, 1.0)

    def unreused_ms(self, variant: str, nodes: int) -> float:
        """The same for work that cannot use kept rows."""
        return max(self.expected_ms(variant, nodes), interpolate(self.curves[variant], nodes))

    def publish(self, now: float) -> bool:
        """Call it about once a second. Return whether `curves` changed.

        A variant that has not run of late is taken to be slowed as the running ones are, up to
        twofold. Or a busy machine would make every idle variant look better than the chosen one.
        """
        changed = False
        for name, points in self._points.items():
            for size, point in points.items():
                machine = max(min(self._machine.get(size, 0), _MACHINE_AT_MOST), -_MACHINE_AT_MOST)
                trust = 0.5 ** ((now - point.seen_at) / _HALF_LIFE_SECONDS)
                trust *= point.batches >= _FEWEST_BATCHES
                ratio = trust * point.ratio + (1 - trust) * machine
                if abs(ratio - point.published) > _NOTICEABLE:
                    point.published, changed = ratio, True
                if now - point.seen_at > 1 and self._lately[name].get(size, 0) > math.exp(ratio):
                    # An estimate that turns all work away would never be corrected.
                    self._lately[name][size] = math.exp(ratio)
        if changed:
            self.curves = {
                name: {
                    size: round(self._profiled[name][size] * math.exp(point.published), 9)
                    for size, point in points.items()
                }
                for name, points in self._points.items()
            }
        return changed


def _place(curve: dict[int, float], nodes: int) -> tuple[int, float]:
    """The nearest profiled size, and the profiled time."""
    nearest = min(curve, key=lambda size: abs(math.log(size / max(nodes, 1))))
    return nearest, interpolate(curve, nodes)
