"""Runs every variant over the held-out nodes, through the engine that will serve it."""

from pathlib import Path

import numpy as np

from hoplane_engine.arrays import Array, Floats, Rows
from hoplane_engine.engine import Engine
from hoplane_engine.errors import HoplaneError
from hoplane_engine.progress import Progress
from hoplane_profiler.evidence import TEST_SCORES, Evidence
from hoplane_profiler.metrics import assess, correct


def evaluate(
    engine: Engine,
    y: Array,
    *,
    trained_on: Rows,
    val: Rows,
    test: Rows,
    scratch: Path,
    progress: Progress,
) -> dict[str, Array]:
    """Return the bundle's evidence files. Test labels reach TEST_SCORES and nothing else."""
    others = np.ones(len(y), bool)
    for part in (trained_on, val, test):
        others[part] = False
    n_id = np.concatenate([val, test, np.flatnonzero(others)]).astype(np.int32)
    variants = engine.bundle.manifest.variants
    decisions, on_val, on_test = [], [], []
    with progress.task("Scoring the variants", len(variants)) as advance:
        for variant in variants:
            decided, logits = _run(engine, variant.name, n_id, len(val) + len(test), scratch)
            decisions.append(decided)
            on_val.append((logits[: len(val)].copy(), variant.calibration))
            if len(test):
                result = assess(engine.task, y[test], logits[len(val) :], variant.calibration)
                on_test.append((100 * result.score, 100 * result.standard_error))
            advance(1)
    labelled = len(val) + len(test)
    disagreement = np.array([[_differing(a, b, labelled) for a in decisions] for b in decisions])
    files = Evidence.gather(engine.task, y[val], on_val, disagreement).files()
    return files | ({TEST_SCORES: np.array(on_test)} if on_test else {})


def _differing(first: Array, second: Array, labelled: int) -> float:
    """Unlabelled nodes may be easy ones that nobody asks for, so they never lower the share."""
    differs = ~correct(first, second)
    return float(max(differs.mean(), differs[:labelled].mean()))


def _run(
    engine: Engine, variant: str, n_id: Rows, kept: int, scratch: Path
) -> tuple[Array, Floats]:
    """Every node's labels, packed, and the logits of the first `kept`."""
    decisions, logits = [], []
    for chunk in engine.sweep_rows(n_id, variant, scratch):
        if not np.isfinite(chunk.logits).all():
            raise HoplaneError(f"{variant} overflows: some of its logits are not finite")
        decided = engine.task.decide(chunk.logits, chunk.calibration)
        decisions.append(np.packbits(decided, 1) if decided.ndim == 2 else decided.astype(np.int16))
        logits.append(chunk.logits[:kept].copy())
        kept -= len(logits[-1])
    return np.concatenate(decisions), np.concatenate(logits)
