"""The report as one page that needs no network."""

from collections import defaultdict
from importlib.resources import files
from itertools import cycle

from jinja2 import Environment, StrictUndefined

from hoplane_profiler import chart
from hoplane_profiler.policy import TIERS, choose
from hoplane_profiler.report import HEADLINE_SIZE, SHOWN_SIZES, Report

_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#7f7f7f")


def render(report: Report, title: str) -> str:
    source = files(__package__).joinpath("report.html").read_text(encoding="utf-8")
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    twins = defaultdict(list)
    for variant in report.variants:
        twins[variant.features, variant.graph_sparsity, variant.weight_sparsity].append(variant)
    return environment.from_string(source).render(
        title=title,
        report=report,
        tiers=TIERS,
        sizes=SHOWN_SIZES,
        size=HEADLINE_SIZE,
        chart=chart,
        staircase=_latency_under_tolerance(report),
        families=list(zip(cycle(_COLOURS), twins.values())),
    )


def _latency_under_tolerance(report: Report) -> list[tuple[float, float, str]]:
    """Wherever the choice can change: the tolerance, percent of exact's latency, and variant."""
    widest = max(TIERS.values())
    limits = {0, widest, *(v.max_loss for v in report.variants if v.max_loss < widest)}
    chosen = {limit: choose(report.variants, limit, HEADLINE_SIZE) for limit in sorted(limits)}
    exact_ms = chosen[0].estimate_ms(HEADLINE_SIZE)
    return [(t, 100 * v.estimate_ms(HEADLINE_SIZE) / exact_ms, v.name) for t, v in chosen.items()]
