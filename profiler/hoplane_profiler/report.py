"""A bundle's evidence and latency, turned into the figures that routing and users rely on."""

import math
from dataclasses import dataclass

from hoplane_engine.bundle import Bundle, damage_in
from hoplane_engine.manifest import ITEM_BYTES, Label, Variant
from hoplane_profiler.evidence import TEST_SCORES, Evidence
from hoplane_profiler.latency import BATCH_SIZES, Latency
from hoplane_profiler.policy import TIERS, Profile, choose

_HEADLINE_SIZE = BATCH_SIZES[-1]
_WORTHWHILE_SPEEDUP = 1.1


@dataclass(frozen=True)
class Unlock:
    """A faster variant that only the width of its bound keeps out of a tier."""

    tier: str
    variant: str
    validation_nodes: int
    speedup: float


@dataclass(frozen=True)
class Report:
    bundle_id: str
    metric: str
    classes: list[Label]
    nodes: int
    edges: int
    validation_nodes: int
    hardware: str
    reference: str
    tiers: dict[str, str]
    """At the largest measured batch size."""
    tiers_by_size: dict[int, dict[str, str]]
    variants: list[Profile]
    more_labels: list[Unlock]


def make_report(bundle: Bundle, latency: Latency) -> Report:
    manifest = bundle.manifest
    with damage_in(bundle.path, "the validation results"):
        evidence = Evidence.from_files(bundle.files.arrays)
        curves = [latency.ms[variant.name] for variant in manifest.variants]
        reference = pick_reference(evidence.scores, [curve[max(curve)] for curve in curves])
        test_scores = bundle.files.arrays.get(TEST_SCORES)
        profiles = [
            Profile(
                name=variant.name,
                precision=variant.precision,
                columns=variant.columns,
                bytes_per_node=variant.bytes_per_node,
                size_bytes=_size_bytes(bundle, variant),
                val_score=round(evidence.scores[index], 3),
                test_score=None if test_scores is None else round(float(test_scores[index]), 3),
                max_loss=_round_up(evidence.max_loss(index, reference)),
                latency_ms=curves[index],
            )
            for index, variant in enumerate(manifest.variants)
        ]
    tiers_by_size = {
        size: {tier: choose(profiles, tolerance, size).name for tier, tolerance in TIERS.items()}
        for size in BATCH_SIZES
    }
    return Report(
        bundle_id=manifest.bundle_id,
        metric=manifest.metric,
        classes=list(manifest.classes),
        nodes=manifest.num_nodes,
        edges=manifest.num_edges,
        validation_nodes=len(evidence.labels),
        hardware=latency.hardware,
        reference=profiles[reference].name,
        tiers=tiers_by_size[_HEADLINE_SIZE],
        tiers_by_size=tiers_by_size,
        variants=profiles,
        more_labels=[
            unlock for tier in TIERS if (unlock := _unlock(tier, profiles, evidence, reference))
        ],
    )


def pick_reference(scores: list[float], latency_ms: list[float]) -> int:
    """The most accurate variant; the faster one in a tie."""
    return max(range(len(scores)), key=lambda index: (scores[index], -latency_ms[index]))


def _round_up(points: float) -> float:
    """Clients see the very number that routing compares, and it never flatters a variant."""
    return math.ceil(round(points * 1000, 6)) / 1000


def _size_bytes(bundle: Bundle, variant: Variant) -> int:
    parameters = sum(tensor.size for tensor in bundle.files.weights[variant.weights].values())
    return parameters * ITEM_BYTES[variant.precision]


def _unlock(
    tier: str, profiles: list[Profile], evidence: Evidence, reference: int
) -> Unlock | None:
    present_ms = choose(profiles, TIERS[tier], _HEADLINE_SIZE).estimate_ms(_HEADLINE_SIZE)
    options = [
        Unlock(tier, profile.name, nodes, round(speedup, 2))
        for index, profile in enumerate(profiles)
        if (speedup := present_ms / profile.estimate_ms(_HEADLINE_SIZE)) >= _WORTHWHILE_SPEEDUP
        and evidence.scores[reference] - evidence.scores[index] < TIERS[tier]
        and (nodes := evidence.labels_needed(index, reference, TIERS[tier]))
    ]
    return min(options, key=lambda option: (option.validation_nodes, -option.speedup), default=None)
