"""One bundle's routers, kept up with live latency and live evidence."""

import threading
import time
from dataclasses import asdict, replace
from typing import Any

from hoplane_client.errors import UnseenNode
from hoplane_client.schemas import VARIANT_HEADER
from hoplane_engine import layout
from hoplane_engine.bundle import Bundle
from hoplane_profiler.evidence import Evidence
from hoplane_profiler.late_labels import LateLabels
from hoplane_profiler.latency import BATCH_SIZES, Latency
from hoplane_profiler.observed import Observed
from hoplane_profiler.pace import Pace
from hoplane_profiler.policy import TIERS
from hoplane_profiler.report import HEADLINE_SIZE, dense_reference, make_report, round_up
from hoplane_profiler.standing import Judge, Standing, Verdict
from hoplane_server.asking import Ask
from hoplane_server.router import Route, Router


class Routing:
    """The first of each pair is for the build's nodes. The last is for any node: it lacks PSGNN."""

    def __init__(self, bundle: Bundle, latency: Latency) -> None:
        manifest, arrays = bundle.manifest, bundle.files.arrays
        self._report = report = make_report(bundle, latency)
        self._described, self.pace = asdict(report), Pace(latency.ms)
        self.names = [variant.name for variant in manifest.variants]
        evidence = Evidence.from_files(manifest.task, arrays)
        dense = [index for index, variant in enumerate(manifest.variants) if not variant.sparsity]
        groups = [(list(range(len(self.names))), self.names.index(report.reference))]
        reference, self._has_dense = dense_reference(bundle, evidence, report), bool(dense)
        if reference is not None and len(dense) < len(self.names):
            groups.append((dense, reference))
        self._verdicts = [Verdict(best, dict.fromkeys(among, Standing())) for among, best in groups]
        self._judges: list[Judge] = []
        if evidence and len(self.names) > 1:
            held_out = len(evidence.labels) + len(arrays[layout.split_nodes("test")])
            is_fixed = manifest.reference is not None
            self._judges = [Judge(evidence, held_out, *group, is_fixed) for group in groups]
            self._verdicts = [judge.verdict for judge in self._judges]
        self._renewing = threading.Lock()
        self._renew()

    @property
    def is_judged(self) -> bool:
        return bool(self._judges)

    @property
    def references(self) -> set[str]:
        return {router.reference for router in self._routers}

    @property
    def standings(self) -> dict[str, Standing]:
        return {self.names[index]: s for index, s in self._verdicts[0].standings.items()}

    @property
    def worst_standings(self) -> dict[str, Standing]:
        """Each variant's among the build's nodes, or among all if its rise is larger there."""
        worst = self.standings
        for index, standing in self._verdicts[-1].standings.items():
            if standing.rise > worst[self.names[index]].rise:
                worst[self.names[index]] = standing
        return worst

    @property
    def promises(self) -> dict[str, Any]:
        """What changes when a variant leaves or joins a tier."""
        return {
            nodes: {
                "reference": router.reference,
                **{t: sorted(p.name for p in router.route(t, None, 1).admitted) for t in TIERS},
            }
            for nodes, router in zip(("tiers", "tiers_of_later_nodes"), self._routers, strict=False)
        }

    def route(self, ask: Ask, size: int, is_built: bool) -> Route:
        router, later = self._routers[0], self._routers[-1]
        if is_built:
            return router.route(ask.tolerance, ask.variant, size)
        if not self._has_dense or ask.variant in router.profiles.keys() - later.profiles.keys():
            raise UnseenNode(
                "a PSGNN variant answers only for nodes that its build saw; "
                f"send another {VARIANT_HEADER}, or none"
            )
        return later.route(ask.tolerance, ask.variant, size)

    def review(self, shadowed: Observed | None, labels: LateLabels | None) -> None:
        self._verdicts = [judge.review(shadowed, labels) for judge in self._judges]
        self._renew()

    def tick(self) -> None:
        if self.pace.publish(time.perf_counter()):
            self._renew()

    def describe(self) -> dict[str, Any]:
        router, standings = self._routers[0], self.standings
        tiers = {
            size: {tier: router.route(tier, None, size).profile.name for tier in TIERS}
            for size in BATCH_SIZES
        }
        variants = [
            described
            | {
                "max_loss": router.profiles[name].max_loss,
                "live": standings[name]._asdict() | {"latency_ms": router.live[name]},
            }
            for name, described in zip(self.names, self._described["variants"], strict=True)
        ]
        return self._described | {
            "reference": router.reference,
            "tolerances": TIERS,
            "tiers": tiers[HEADLINE_SIZE],
            "tiers_by_size": tiers,
            "variants": variants,
        }

    def _renew(self) -> None:
        with self._renewing:
            self._routers = [self._router(verdict) for verdict in self._verdicts]

    def _router(self, verdict: Verdict) -> Router:
        profiles, standings = self._report.variants, verdict.standings.items()
        return Router(
            [replace(profiles[i], max_loss=round_up(s.max_loss)) for i, s in standings],
            {self.names[i]: round_up(s.certified_loss) for i, s in standings},
            self.names[verdict.reference],
            self.pace.curves,
        )
