"""Prometheus's recording rules and alerts for one latency objective."""

from typing import Any

WINDOWS = ("5m", "30m", "1h", "6h", "3d", "30d")
# The long window, the short one that lets the alert clear soon, and the rate of burn over both.
BURNS = {
    "Fast": ("1h", "5m", 14.4, "page"),
    "Steady": ("6h", "30m", 6, "page"),
    "Slow": ("3d", "6h", 1, "ticket"),
}
# A refusal that is the client's fault spends no budget. Only predictions have a tier.
FAILED = (
    'hoplane_errors_total{tier!="",'
    'code=~"overloaded|deadline_exceeded|abandoned|unavailable|out_of_device_memory|internal_error"}'
)
ALL, GOOD = "model:hoplane_predictions:rate5m", "model:hoplane_predictions_in_time:rate5m"


def burn(window: str) -> str:
    """At 1, the error budget lasts exactly its 30 days."""
    return f"model:hoplane_slo_burn:ratio_rate{window}"


def bad(window: str) -> str:
    return f"model:hoplane_slo_bad:ratio_rate{window}"


def rules(threshold_ms: float, objective: float) -> dict[str, Any]:
    seconds, duration = float(threshold_ms / 1e3), "hoplane_request_duration_seconds"
    in_time = f'sum by (model) (rate({duration}_bucket{{le="{seconds}"}}[5m]))'
    recorded = {
        ALL: f"sum by (model) (rate({duration}_count[5m]) or rate({FAILED}[5m]))",
        GOOD: f"{in_time} or 0 * {ALL}",
    }
    for window in WINDOWS:
        good, total = (
            f"sum_over_time({s}[{window}])" if window != "5m" else s for s in (GOOD, ALL)
        )
        recorded[bad(window)] = f"1 - {good} / ({total} > 0)"
        recorded[burn(window)] = f"{bad(window)} / {1 - objective:.6g}"
    alerts = [
        _alert(
            f"HoplaneBudgetBurns{name}",
            f"{burn(long)} > {rate} and {burn(short)} > {rate}",
            "2m",
            severity,
            f"Predictions of {{{{ $labels.model }}}} fail or take over {threshold_ms:g} ms.",
        )
        for name, (long, short, rate, severity) in BURNS.items()
    ]
    alerts += [
        _alert(
            "HoplaneVariantDrifts",
            "max by (model, variant) (hoplane_variant_drift_points) > 1",
            "10m",
            "ticket",
            "{{ $labels.variant }} of {{ $labels.model }} disagrees more than it did.",
        ),
        _alert(
            "HoplaneReplicaLags",
            "hoplane_graph_staleness_seconds > 30",
            "2m",
            "page",
            "{{ $labels.instance }} may be answering for {{ $labels.model }} from an old graph.",
        ),
        _alert(
            "HoplaneDown",
            'up{job="hoplane"} == 0',
            "2m",
            "page",
            "{{ $labels.instance }} cannot be scraped.",
        ),
    ]
    recording = [{"record": name, "expr": query} for name, query in recorded.items()]
    return {"groups": [{"name": "hoplane", "rules": recording + alerts}]}


def _alert(name: str, query: str, lasting: str, severity: str, summary: str) -> dict[str, Any]:
    return {
        "alert": name,
        "expr": query,
        "for": lasting,
        "labels": {"severity": severity},
        "annotations": {"summary": summary},
    }
