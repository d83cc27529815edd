"""A report, for people and for programs."""

import json
from dataclasses import asdict

from hoplane_cli.console import out, table
from hoplane_profiler.policy import TIERS
from hoplane_profiler.report import SHOWN_SIZES, Report

_SHOWN_COLUMNS = 30


def print_inputs(report: Report) -> None:
    inputs = table("Input column", "Kind", "", text_columns=3)
    for column in report.inputs[:_SHOWN_COLUMNS]:
        sizes = {"list": f"{column.size:,} numbers", "category": f"{len(column.categories)} values"}
        details = (sizes.get(column.kind), "may be empty" * column.flags_empty)
        inputs.add_row(column.name, column.kind, ", ".join(filter(None, details)))
    if (more := len(report.inputs) - _SHOWN_COLUMNS) > 0:
        inputs.add_row(f"and {more:,} more", "", "--json lists them")
    out.print(inputs)


def _print_device_use(report: Report) -> None:
    uses = table("Variant", "Batch", "Transfer\nms", "Compute\nms", "Shipped\nMB", "Memory\nMB")
    for profile in report.variants:
        for size, use in profile.on_device.items():
            figures = use.transfer_ms, use.compute_ms, use.shipped_bytes / 1e6
            memory = f"{use.memory_bytes / 1e6:.1f}"
            uses.add_row(profile.name, str(size), *(f"{value:.3g}" for value in figures), memory)
    out.print(uses)


def print_json(report: Report) -> None:
    print(json.dumps(asdict(report), indent=1))


def print_report(report: Report) -> None:
    scores = table("Variant", "Columns", "Bytes\n/node", "Size\nKB", "Val", "Test", "Max\nloss")
    costs = table(
        "Variant", "Graph\nsparsity", "Weight\nsparsity", "MFLOP",
        *(f"ms for\n{size}" for size in SHOWN_SIZES),
    )  # fmt: skip
    for profile in report.variants:
        scores.add_row(
            profile.name + "*" * (profile.name == report.reference),
            str(profile.columns),
            str(profile.bytes_per_node),
            f"{profile.size_bytes / 1000:.0f}",
            *("-" if s is None else f"{s:.1f}" for s in (profile.val_score, profile.test_score)),
            f"{profile.max_loss:.2f}",
        )
        costs.add_row(
            profile.name,
            *(f"{100 * share:.3g}%" for share in (profile.graph_sparsity, profile.weight_sparsity)),
            f"{profile.flops / 1e6:,.1f}",
            *(f"{profile.estimate_ms(size):.3g}" for size in SHOWN_SIZES),
        )
    out.print(scores)
    out.print(
        f"* The reference. Max loss is a 95% bound on the points of {report.metric} lost against "
        f"it, from {report.validation_nodes:,} validation nodes."
    )
    out.print(costs)
    out.print(f"MFLOP are for a pass over all nodes. Timed on {report.hardware}.")
    if any(profile.on_device for profile in report.variants):
        _print_device_use(report)

    tiers = table(
        "Tier",
        "Tolerance",
        *(f"For {size} node{'s' * (size > 1)}" for size in SHOWN_SIZES),
        text_columns=5,
    )
    for tier, tolerance in TIERS.items():
        tiers.add_row(
            tier, f"{tolerance:g}", *(report.tiers_by_size[size][tier] for size in SHOWN_SIZES)
        )
    out.print(tiers)
    for unlock in report.more_labels:
        out.print(unlock.sentence)
