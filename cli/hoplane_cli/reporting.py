"""A report, for people and for programs."""

import json
from dataclasses import asdict

from hoplane_cli.console import out, table
from hoplane_engine.bundle import Bundle
from hoplane_engine.errors import BundleError
from hoplane_profiler.latency import Latency
from hoplane_profiler.policy import TIERS
from hoplane_profiler.report import Report, make_report

_SIZES = (1, 32, 1024)


def load_report(bundle: Bundle) -> Report:
    if latency := Latency.read(bundle):
        return make_report(bundle, latency)
    raise BundleError(f"{bundle.path} has no latency figures; `hoplane profile` measures them")


def print_json(report: Report) -> None:
    print(json.dumps(asdict(report), indent=1))


def print_report(report: Report) -> None:
    variants = table(
        "Variant", "Cols", "Bytes\n/node", "Size\nKB", "Val", "Test", "Max\nloss",
        *(f"ms for\n{size}" for size in _SIZES),
    )  # fmt: skip
    for profile in report.variants:
        variants.add_row(
            profile.name + "*" * (profile.name == report.reference),
            str(profile.columns),
            str(profile.bytes_per_node),
            f"{profile.size_bytes / 1000:.0f}",
            f"{profile.val_score:.1f}",
            "-" if profile.test_score is None else f"{profile.test_score:.1f}",
            f"{profile.max_loss:.2f}",
            *(f"{profile.estimate_ms(size):.3g}" for size in _SIZES),
        )
    out.print(variants)
    out.print(
        f"* The reference. Max loss is a 95% bound on the points of {report.metric} lost against "
        f"it, from {report.validation_nodes:,} validation nodes. Timed on {report.hardware}."
    )

    tiers = table(
        "Tier",
        "Tolerance",
        *(f"For {size} node{'s' * (size > 1)}" for size in _SIZES),
        text_columns=5,
    )
    for tier, tolerance in TIERS.items():
        tiers.add_row(
            tier, f"{tolerance:g}", *(report.tiers_by_size[size][tier] for size in _SIZES)
        )
    out.print(tiers)
    for unlock in report.more_labels:
        out.print(
            f"More labels: with about {unlock.validation_nodes:,} validation nodes, "
            f"{unlock.variant} could serve `{unlock.tier}`, {unlock.speedup:.1f}x as fast."
        )
