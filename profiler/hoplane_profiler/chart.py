"""Places points on two axes, for the report's SVG figures."""

import math
from collections.abc import Iterable

WIDTH, HEIGHT = 560, 340
_LEFT, _RIGHT, _TOP, _BOTTOM = 58, WIDTH - 24, 16, HEIGHT - 46


class Axis:
    """A linear scale from round numbers that cover `values`, onto pixels."""

    def __init__(self, title: str, values: Iterable[float], start: int, end: int) -> None:
        self.title, self.start, self.end = title, start, end
        low, *_, high = sorted([*values] * 2)
        margin = (high - low) / 20 or 1
        low, high = low - margin * (low != 0), high + margin
        unit = 10 ** math.floor(math.log10((high - low) / 7))
        step = next(unit * size for size in (1, 2, 5, 10) if (high - low) / (unit * size) <= 7)
        self.ticks: list[float] = [
            step * i for i in range(math.floor(low / step), math.ceil(high / step) + 1)
        ]

    def __call__(self, value: float) -> float:
        share = (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0])
        return round(self.start + share * (self.end - self.start), 1)


def across(title: str, values: Iterable[float]) -> Axis:
    return Axis(title, values, _LEFT, _RIGHT)


def upward(title: str, values: Iterable[float]) -> Axis:
    return Axis(title, values, _BOTTOM, _TOP)
