"""A request's headers into the variant that answers it."""

import reprlib
from functools import lru_cache
from typing import NamedTuple

from hoplane_client.errors import InvalidTolerance, UnknownVariant, VariantOutsideTolerance
from hoplane_profiler.policy import TIERS, Profile, ToleranceError, choose, parse_tolerance

CUSTOM, PINNED = "custom", "pinned"

_TIER_NAMES = {points: tier for tier, points in TIERS.items()}


class Route(NamedTuple):
    profile: Profile
    tier: str
    """A tier's name, CUSTOM or PINNED: never the client's own text, as it labels metrics."""
    estimate_ms: float
    reference: str


class Router:
    def __init__(self, profiles: list[Profile], reference: str) -> None:
        self._reference = reference
        self._profiles = {profile.name: profile for profile in profiles}
        self.route = lru_cache(maxsize=1024)(self._route)

    def __contains__(self, variant: str) -> bool:
        return variant in self._profiles

    def _route(self, tolerance: str | None, variant: str | None, size: int) -> Route:
        try:
            points = 0.0 if tolerance is None else parse_tolerance(tolerance)
        except ToleranceError as error:
            raise InvalidTolerance(str(error)) from None
        if variant is None:
            profile = choose(self._profiles.values(), points, size)
            return Route(
                profile, _TIER_NAMES.get(points, CUSTOM), profile.estimate_ms(size), self._reference
            )
        if variant not in self._profiles:
            raise UnknownVariant(
                f"there is no variant {reprlib.repr(variant)}; "
                f"choose from {', '.join(self._profiles)}"
            )
        profile = self._profiles[variant]
        if tolerance is not None and profile.max_loss > points:
            raise VariantOutsideTolerance(
                f"{variant} may lose {profile.max_loss:g} points, above the tolerance of "
                f"{points:g}; raise the tolerance, or send only one of the two"
            )
        return Route(profile, PINNED, profile.estimate_ms(size), self._reference)
