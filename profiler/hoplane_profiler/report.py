"""A bundle's evidence and latency, turned into the figures that routing and users rely on."""

import math
from dataclasses import dataclass

from hoplane_engine.bundle import Bundle, damage_in
from hoplane_engine.errors import BundleError
from hoplane_engine.manifest import ITEM_BYTES, Variant
from hoplane_engine.task import Label
from hoplane_profiler.evidence import TEST_SCORES, Evidence
from hoplane_profiler.flops import count_flops
from hoplane_profiler.latency import BATCH_SIZES, Latency
from hoplane_profiler.policy import TIERS, OnDevice, Profile, choose

HEADLINE_SIZE = BATCH_SIZES[-1]
SHOWN_SIZES = (1, 32, 1024)

_WORTHWHILE_SPEEDUP = 1.1


@dataclass(frozen=True)
class Unlock:
    """A faster variant that only the width of its bound keeps out of a tier."""

    tier: str
    variant: str
    validation_nodes: int
    speedup: float

    @property
    def sentence(self) -> str:
        return (
            f"More labels: with about {self.validation_nodes:,} validation nodes, {self.variant} "
            f"could serve `{self.tier}`, {self.speedup:.1f}x as fast."
        )


@dataclass(frozen=True)
class Input:
    """One column of the input schema."""

    name: str
    kind: str
    size: int
    categories: list[str]
    flags_empty: bool


@dataclass(frozen=True)
class Report:
    bundle_id: str
    metric: str
    classes: list[Label]
    multilabel: bool
    positive_label: Label | None
    thresholds: list[float]
    nodes: int
    edges: int
    directed: bool
    inputs: list[Input]
    validation_nodes: int
    hardware: str
    reference: str
    tiers: dict[str, str]
    """At the largest measured batch size."""
    tiers_by_size: dict[int, dict[str, str]]
    variants: list[Profile]
    more_labels: list[Unlock]


def stored_report(bundle: Bundle) -> Report:
    if latency := Latency.read(bundle):
        return make_report(bundle, latency)
    raise BundleError(f"{bundle.path} has no latency figures; `hoplane profile` measures them")


def make_report(bundle: Bundle, latency: Latency) -> Report:
    manifest, task = bundle.manifest, bundle.manifest.task
    with damage_in(bundle.path, "the validation results"):
        evidence = Evidence.from_files(task, bundle.files.arrays)
        curves = {index: latency.ms[v.name] for index, v in enumerate(manifest.variants)}
        reference = _reference(bundle, evidence, curves)
        profiles = _profiles(bundle, latency, evidence, reference)
    tiers_by_size = {
        size: {tier: choose(profiles, tolerance, size).name for tier, tolerance in TIERS.items()}
        for size in BATCH_SIZES
    }
    unlocks = (evidence and _unlock(tier, profiles, evidence, reference) for tier in TIERS)
    return Report(
        bundle_id=manifest.bundle_id,
        metric=task.metric,
        classes=list(task.classes),
        multilabel=task.multilabel,
        positive_label=None if task.positive is None else task.classes[task.positive],
        thresholds=list(task.thresholds),
        nodes=manifest.num_nodes,
        edges=manifest.num_edges,
        directed=manifest.directed,
        inputs=[
            Input(c.name, c.kind, c.size, [c.categories[code] for code in c.one_hot], c.flags_empty)
            for c in manifest.inputs.columns
        ],
        validation_nodes=len(evidence.labels) if evidence else 0,
        hardware=latency.hardware,
        reference=profiles[reference].name,
        tiers=tiers_by_size[HEADLINE_SIZE],
        tiers_by_size=tiers_by_size,
        variants=profiles,
        more_labels=[unlock for unlock in unlocks if unlock],
    )


def dense_reference(bundle: Bundle, evidence: Evidence | None, report: Report) -> int | None:
    """The best of the variants that can answer for a node which came after the build."""
    variants = zip(bundle.manifest.variants, report.variants, strict=True)
    curves = {i: profile.latency_ms for i, (v, profile) in enumerate(variants) if not v.sparsity}
    return _reference(bundle, evidence, curves) if curves else None


def _reference(
    bundle: Bundle, evidence: Evidence | None, curves: dict[int, dict[int, float]]
) -> int:
    """Among the variants whose latency `curves` are given."""
    manifest = bundle.manifest
    if evidence is None or manifest.reference:
        return [variant.name for variant in manifest.variants].index(manifest.reference or "")
    scores = [evidence.scores[index] for index in curves]
    return list(curves)[pick_reference(scores, [curve[max(curve)] for curve in curves.values()])]


def _profiles(
    bundle: Bundle, latency: Latency, evidence: Evidence | None, reference: int
) -> list[Profile]:
    names, on_test = bundle.manifest.inputs.feature_names, bundle.files.arrays.get(TEST_SCORES)
    profiles = []
    for index, variant in enumerate(bundle.manifest.variants):
        test_score, error = (None, None) if on_test is None else on_test[index].round(3).tolist()
        profiles.append(
            Profile(
                name=variant.name,
                precision=variant.precision,
                columns=variant.columns,
                bytes_per_node=variant.bytes_per_node,
                size_bytes=_size_bytes(bundle, variant),
                val_score=round(evidence.scores[index], 3) if evidence else None,
                test_score=test_score,
                test_standard_error=error,
                max_loss=round_up(evidence.max_loss(index, reference)) if evidence else 0.0,
                latency_ms=latency.ms[variant.name],
                graph_sparsity=round(variant.sparsity.graph, 6) if variant.sparsity else 0.0,
                weight_sparsity=round(variant.sparsity.weights, 6) if variant.sparsity else 0.0,
                flops=count_flops(bundle, variant),
                features=tuple(names[feature] for feature in bundle.scaling(variant).features),
                on_device=_on_device(latency, variant.name),
            )
        )
    return profiles


def _on_device(latency: Latency, variant: str) -> dict[int, OnDevice]:
    split = {}
    for size, (transfer_ms, *sizes) in latency.device_use.get(variant, {}).items():
        transfer_ms = min(round(transfer_ms, 5), whole_ms := latency.ms[variant][size])
        split[size] = OnDevice(transfer_ms, round(whole_ms - transfer_ms, 5), *sizes)
    return split


def pick_reference(scores: list[float], latency_ms: list[float]) -> int:
    """The most accurate variant; the faster one in a tie."""
    return max(range(len(scores)), key=lambda index: (scores[index], -latency_ms[index]))


def round_up(points: float) -> float:
    """Clients see the very number that routing compares, and it never flatters a variant."""
    return math.ceil(round(points * 1000, 6)) / 1000


def _size_bytes(bundle: Bundle, variant: Variant) -> int:
    parameters = sum(tensor.size for tensor in bundle.files.weights[variant.weights].values())
    return parameters * ITEM_BYTES[variant.precision]


def _unlock(
    tier: str, profiles: list[Profile], evidence: Evidence, reference: int
) -> Unlock | None:
    present_ms = choose(profiles, TIERS[tier], HEADLINE_SIZE).estimate_ms(HEADLINE_SIZE)
    options = [
        Unlock(tier, profile.name, nodes, round(speedup, 2))
        for index, profile in enumerate(profiles)
        if (speedup := present_ms / profile.estimate_ms(HEADLINE_SIZE)) >= _WORTHWHILE_SPEEDUP
        and evidence.scores[reference] - evidence.scores[index] < TIERS[tier]
        and (nodes := evidence.labels_needed(index, reference, TIERS[tier]))
    ]
    return min(options, key=lambda option: (option.validation_nodes, -option.speedup), default=None)
