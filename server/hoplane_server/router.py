"""A request's tolerance and size into the variant that answers it."""

import math
import reprlib
from typing import NamedTuple

from hoplane_client.errors import InvalidTolerance, UnknownVariant, VariantOutsideTolerance
from hoplane_profiler.policy import (
    TIERS,
    Curves,
    Profile,
    ToleranceError,
    choose_live,
    parse_tolerance,
)

CUSTOM, PINNED = "custom", "pinned"

_TIER_NAMES = {points: tier for tier, points in TIERS.items()}
_MOST_ROUTES_KEPT = 4_096


class Route(NamedTuple):
    profile: Profile
    tier: str
    """A tier's name, CUSTOM or PINNED: never the client's own text, as it labels metrics."""
    reference: str
    admitted: list[Profile]
    """Those within the tolerance, the most accurate first."""
    watched: tuple[str, ...]
    """Those that would be within it but for an alarm, too. The reference is not among them."""


class Router:
    """It never changes: new figures make a new one."""

    def __init__(
        self, profiles: list[Profile], certified: dict[str, float], reference: str, live: Curves
    ) -> None:
        self.reference, self.live, self._certified = reference, live, certified
        self.profiles = {profile.name: profile for profile in profiles}
        self._by_accuracy = sorted(profiles, key=lambda p: (p.name != reference, p.max_loss))
        self._routes: dict[tuple[str | None, str | None, int], Route] = {}

    def route(self, tolerance: str | None, variant: str | None, size: int) -> Route:
        if not (route := self._routes.get(key := (tolerance, variant, size))):
            if len(self._routes) >= _MOST_ROUTES_KEPT:
                self._routes.clear()
            route = self._routes[key] = self._route(tolerance, variant, size)
        return route

    def _route(self, tolerance: str | None, variant: str | None, size: int) -> Route:
        try:
            unsaid = 0.0 if variant is None else math.inf
            points = unsaid if tolerance is None else parse_tolerance(tolerance)
        except ToleranceError as error:
            raise InvalidTolerance(str(error)) from None
        if variant is None:
            profile = choose_live(list(self.profiles.values()), self.live, points, size)
            tier = _TIER_NAMES.get(points, CUSTOM)
            admitted = [p for p in self._by_accuracy if p.max_loss <= points]
            watched = [name for name, loss in self._certified.items() if loss <= points]
        else:
            profile = self._pinned(variant, points)
            tier, admitted, watched = PINNED, [profile], [variant]
        others = tuple(name for name in watched if name != self.reference)
        return Route(profile, tier, self.reference, admitted, others)

    def _pinned(self, variant: str, points: float) -> Profile:
        if variant not in self.profiles:
            raise UnknownVariant(
                f"there is no variant {reprlib.repr(variant)}; "
                f"choose from {', '.join(self.profiles)}"
            )
        if (profile := self.profiles[variant]).max_loss > points:
            raise VariantOutsideTolerance(
                f"{variant} may lose {profile.max_loss:g} points, above the tolerance of "
                f"{points:g}; raise the tolerance, or send only one of the two"
            )
        return profile
