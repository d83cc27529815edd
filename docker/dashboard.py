"""The Grafana dashboard."""

from typing import Any

from grafana_foundation_sdk.builders import common, dashboard, prometheus, stat, timeseries
from grafana_foundation_sdk.models.common import DataSourceRef
from grafana_foundation_sdk.models.dashboard import Threshold, ThresholdsMode, VariableRefresh

from rules import ALL, bad, burn

_SOURCE = DataSourceRef(type_val="prometheus", uid="${datasource}")
_MODEL = '{model="$model"}'


def build(threshold_ms: float, objective: float) -> dashboard.Dashboard:
    board = (
        dashboard.Dashboard("Hoplane")
        .uid("hoplane")
        .refresh("10s")
        .time("now-1h", "now")
        .with_variable(dashboard.DatasourceVariable("datasource").type("prometheus"))
        .with_variable(
            dashboard.QueryVariable("model")
            .datasource(_SOURCE)
            .query("label_values(hoplane_graph_version, model)")
            .refresh(VariableRefresh.ON_TIME_RANGE_CHANGED)
        )
    )
    goal = f"Objective: {100 * objective:g}% of predictions within {threshold_ms:g} ms"
    sections = {
        goal: _objective(objective),
        "Latency": _latency(),
        "Variants and accuracy": _accuracy(),
        "Saturation": _saturation(),
        "The graph": _graph(),
    }
    for title, panels in sections.items():
        board.with_row(dashboard.Row(title))
        for panel in panels:
            board.with_panel(panel.datasource(_SOURCE))
    return board


def _objective(objective: float) -> list[Any]:
    return [
        _figure(
            "Attainment, 30 days",
            "percentunit",
            f"1 - {bad('30d')}{_MODEL}",
            "red",
            (objective, "green"),
        ).decimals(2),
        _figure(
            "Error budget left",
            "percentunit",
            f"1 - {burn('30d')}{_MODEL}",
            "red",
            (0, "orange"),
            (0.25, "green"),
        ),
        _figure(
            "Burn rate, 1 hour", "none", burn("1h") + _MODEL, "green", (1, "orange"), (14.4, "red")
        ),
        _figure("Predictions", "reqps", ALL + _MODEL, "blue"),
        _chart("Attainment", "percentunit", {"5 minutes": f"1 - {bad('5m')}{_MODEL}"}).max(1),
        _chart(
            "Burn rate", "none", {window: burn(window) + _MODEL for window in ("5m", "1h", "6h")}
        ),
        _chart("Errors", "reqps", {"{{code}}": _rate("errors", "code")}),
    ]


def _latency() -> list[Any]:
    return [
        _chart(
            f"{name} by tier",
            "s",
            {"{{tier}}": _quantile(share, "request_duration_seconds", "tier")},
        )
        for name, share in (("Median", 0.5), ("95th percentile", 0.95), ("99th percentile", 0.99))
    ]


def _accuracy() -> list[Any]:
    def by_variant(gauge: str) -> dict[str, str]:
        return {"{{variant}}": f"max by (variant) (hoplane_variant_{gauge}{_MODEL})"}

    mix = f"{_rate('nodes', 'variant')} / ignoring (variant) group_left {_rate('nodes')}"
    return [
        _chart("Share of nodes by variant", "percentunit", {"{{variant}}": mix}),
        _chart("Requests by tier", "reqps", {"{{tier}}": _rate("requests", "tier")}),
        _chart("Shadowed nodes", "cps", {"nodes": _rate("shadowed_nodes")}),
        _chart("Max loss, in points", "none", by_variant("max_loss_points")),
        _chart("Drift, in points", "none", by_variant("drift_points")),
        _chart("Disagreement with the reference", "percentunit", by_variant("disagreement_ratio")),
    ]


def _saturation() -> list[Any]:
    busy = f"sum by (stage) (rate(hoplane_stage_duration_seconds_sum{_MODEL}[$__rate_interval]))"
    return [
        _chart("Queued requests", "none", {"requests": "sum(hoplane_queue_requests)"}),
        _chart("Expected wait", "s", {"longest": "max(hoplane_queue_wait_seconds)"}),
        _chart(
            "Shed and late",
            "reqps",
            {"{{code}}": _rate("shed_requests", "code"), "late": _rate("late_requests")},
        ),
        _chart("Seconds a second, by stage", "none", {"{{stage}}": busy}),
        _chart(
            "Nodes in a batch, 95th percentile",
            "none",
            {"{{variant}}": _quantile(0.95, "batch_nodes", "variant")},
        ),
        _chart("Shipped to the GPU", "Bps", {"{{variant}}": _rate("shipped_bytes", "variant")}),
    ]


def _graph() -> list[Any]:
    replica = "{{instance}} {{replica}}"
    return [
        _chart("Graph version", "none", {replica: f"hoplane_graph_version{_MODEL}"}),
        _chart("Replica lag", "s", {replica: f"hoplane_graph_staleness_seconds{_MODEL}"}),
        _chart(
            "Answers reused",
            "percentunit",
            {"reused": f"{_rate('reused_nodes')} / {_rate('nodes')}"},
        ),
    ]


def _rate(counter: str, by: str = "") -> str:
    return f"sum by ({by}) (rate(hoplane_{counter}_total{_MODEL}[$__rate_interval]))"


def _quantile(share: float, histogram: str, by: str) -> str:
    buckets = f"rate(hoplane_{histogram}_bucket{_MODEL}[$__rate_interval])"
    return f"histogram_quantile({share}, sum by (le, {by}) ({buckets}))"


def _chart(title: str, unit: str, queries: dict[str, str]) -> timeseries.Panel:
    panel = timeseries.Panel().title(title).unit(unit).span(8).height(7).fill_opacity(10)
    panel.legend(common.VizLegendOptions().show_legend(True))
    for letter, (legend, query) in zip("ABC", queries.items(), strict=False):
        panel.with_target(prometheus.Dataquery().ref_id(letter).expr(query).legend_format(legend))
    return panel


def _figure(
    title: str, unit: str, query: str, colour: str, *steps: tuple[float, str]
) -> stat.Panel:
    limits = [Threshold(color=colour), *(Threshold(value=v, color=c) for v, c in steps)]
    panel = stat.Panel().title(title).unit(unit).span(6).height(4)
    panel.thresholds(dashboard.ThresholdsConfig().mode(ThresholdsMode.ABSOLUTE).steps(limits))
    panel.reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
    return panel.with_target(prometheus.Dataquery().ref_id("A").expr(query).instant())
