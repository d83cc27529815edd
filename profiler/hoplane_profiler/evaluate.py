"""Runs every variant over the held-out nodes, through the engine that will serve it."""

import numpy as np

from hoplane_engine.arrays import Array, Rows
from hoplane_engine.engine import Engine
from hoplane_engine.progress import Progress
from hoplane_profiler.evidence import TEST_SCORES, Evidence

_BATCH = 1 << 18  # large, because a batch computes each hidden row once


def predict_classes(engine: Engine, n_id: Rows, progress: Progress) -> Array:
    """Return [variants, len(n_id)] class numbers."""
    classes = np.empty((len(engine.variants), len(n_id)), np.int32)
    starts = range(0, len(n_id), _BATCH)
    with progress.task("Scoring the variants", len(classes) * len(starts)) as advance:
        for row, variant in zip(classes, engine.variants, strict=True):
            for start in starts:
                batch = slice(start, start + _BATCH)
                row[batch] = engine.predict(n_id[batch], variant).logits.argmax(axis=1)
                advance()
    return classes


def evaluate(
    engine: Engine, y: Array, trained_on: Rows, val: Rows, test: Rows, progress: Progress
) -> dict[str, Array]:
    """Return the bundle's evidence files. Test labels reach TEST_SCORES and nothing else."""
    held_out = np.setdiff1d(np.arange(len(y), dtype=np.int32), trained_on, assume_unique=True)
    classes = predict_classes(engine, held_out, progress)
    disagreement = np.array([(classes != row).mean(axis=1) for row in classes])
    files = Evidence(y[val], classes[:, np.searchsorted(held_out, val)], disagreement).files()
    if len(test):
        correct = classes[:, np.searchsorted(held_out, test)] == y[test]
        files[TEST_SCORES] = 100 * correct.mean(axis=1)
    return files
